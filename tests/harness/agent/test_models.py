import asyncio
import io
import json
import time
from dataclasses import replace as changed

import pytest
from PIL import Image

from harness.agent.events import Retried, Wrote
from harness.agent.messages import Call, Message, Native
from harness.agent.model import ModelError, Overflow, Request, ask
from harness.agent.models import Models
from harness.agent.providers import provider
from harness.agent.tools import Tool
from harness.agent.transcript import Transcript
from harness.host.errors import Problem
from harness.host.runtime import Runtime
from tests.standins.model import (
    ModelStandin,
    Reply,
    call,
    calls,
    cut,
    end_early,
    hang,
    say,
    status,
    stream_error,
)
from tests.support import eventually, free_port

protocols = pytest.mark.parametrize("protocol", ["chat", "messages", "responses"])


async def look(path: str) -> str:
    """Look at a file."""


class Talk:
    """A stored conversation with the models, whose tools all answer "seen"."""

    def __init__(self, home, model):
        self.home, self.runtime, self.events = home, None, []
        self.settings = {"base_url": model.url, "name": "standin", "api_key": "dummy-model-key"}
        self.tools = [Tool.of(look)]

    async def open(self, **settings):
        if self.runtime:
            await self.runtime.close()
        self.settings |= settings
        environ = {f"PA_MODEL__{key.upper()}": str(value) for key, value in self.settings.items()}
        self.runtime = Runtime(self.home, "pa", environ)
        self.transcript = Transcript(self.runtime.db, self.runtime.secrets)
        self.models = Models(self.runtime)

    def add(self, *messages):
        for message in messages:
            self.transcript.add("c", message)

    async def say(self, text="hi", **more):
        self.add(Message("user", text, **more))
        while True:
            request = Request("Be brief.", self.transcript.context("c"), "chat", self.tools)
            self.add(reply := await self.models.reply(request, self.events.append))
            if not reply.calls:
                return reply.text
            self.add(*(Message("tool", "seen", call_id=c.id) for c in reversed(reply.calls)))

    @property
    def shown(self):
        text = ""
        for event in self.events:
            text = "" if isinstance(event, Retried) else text + event.text
        return text


@pytest.fixture
async def talk(tmp_path, model, monkeypatch):
    monkeypatch.setattr(provider, "backoff", lambda failures: 0)
    talk = Talk(tmp_path, model)
    await talk.open()
    yield talk
    await talk.runtime.close()


@pytest.fixture
async def other():
    async with ModelStandin() as standin:
        yield standin


def image(path, size=(40, 30), colour="red", **options):
    Image.new("RGB", size, colour).save(path, **options)
    return str(path)


def pictures(seen):
    return [picture for message in seen.messages for picture in message.images]


@protocols
async def test_reasoning_goes_back_unchanged_after_a_restart(talk, model, protocol):
    model.thinking, model.key = True, "dummy-model-key"
    model.script(
        calls(say("查一下"), call("look", path="甲"), call("look", path="b")), say("好了 🎉")
    )
    await talk.open(protocol=protocol)
    assert await talk.say() == "好了 🎉"
    assert talk.shown == "查一下好了 🎉"
    await talk.open()
    await talk.say("more")
    _, asked, first, second, answer, _ = model.requests[-1].messages
    assert [c.arguments for c in asked.calls] == [{"path": "甲"}, {"path": "b"}]
    assert [first.call_id, second.call_id] == [c.id for c in asked.calls]
    assert [asked.reasoning, answer.reasoning] == ["Thought 1, 想一想.", "Thought 2, 想一想."]
    assert not model.refused


@protocols
@pytest.mark.parametrize("before", ["chat", "messages", "responses"])
async def test_a_strict_model_takes_over_anothers_calls(talk, model, other, before, protocol):
    model.thinking = other.thinking = True
    model.script(call("look", path="a"))
    await talk.open(protocol=before)
    await talk.say()
    await talk.open(
        provider="deepseek",
        base_url=other.url,
        name="strict",
        protocol=protocol,
        price__input=1,
        price__output=1,
    )
    await talk.say()
    assert not other.refused
    assert "Thought" not in json.dumps(other.requests[0].body)
    assert "extra_content" not in json.dumps(other.requests[0].body)


async def test_what_an_unknown_service_demands_is_learnt_from_one_refusal(talk, model):
    model.thinking = True
    approved = Message("assistant", calls=(Call("approved_1", "look", "{}"),))
    talk.add(Message("user", "go"), approved, Message("tool", "done", call_id="approved_1"))
    assert [await talk.say(), await talk.say()] == ["ok", "ok"]
    assert model.refused == ["The `reasoning_content` must be passed back"]


async def test_gemini_gets_a_stand_in_signature_for_a_call_it_did_not_make(talk, model):
    await talk.open(provider="gemini", price__input=1, price__output=1)
    talk.add(Message("assistant", calls=(Call("approved_1", "look", "{}"),)))
    await talk.say()
    assert model.requests[0].messages[1].calls[0].signature == "skip_thought_signature_validator"


async def test_reasoning_that_is_no_longer_accepted_is_left_out(talk, model):
    await talk.open(protocol="messages")
    block = {"type": "thinking", "thinking": "old", "signature": "of another prefix"}
    native = Native(talk.models.current.endpoint.identity, [["reasoning", block]])
    talk.add(Message("user", "hi"), Message("assistant", "hello", native=native))
    model.script(say("one", reasoning="new"), say("two"))
    assert [await talk.say(), await talk.say()] == ["one", "two"]
    assert len(model.refused) == 1
    assert [m.reasoning for m in model.requests[-1].messages if m.reasoning] == ["new"]


async def test_an_unknown_optional_field_is_dropped_and_usage_still_counted(talk, model):
    refusal = status(400, "Unrecognized request argument: stream_options")
    model.respond = lambda seen: refusal if "stream_options" in seen.body else None
    assert [await talk.say("字" * 500), await talk.say()] == ["ok", "ok"]
    assert len(model.requests) == 3
    assert talk.models.budget.today().input > 1000


@protocols
async def test_the_prefix_stays_the_same(talk, model, protocol, tmp_path):
    model.thinking = True
    model.script(call("look", path="a"))
    await talk.open(protocol=protocol)
    await talk.say(images=(image(tmp_path / "a.png", (2500, 900)),))
    await talk.open()
    await talk.say()
    mark = ', "cache_control": {"type": "ephemeral"}'
    bodies = [seen.body for seen in model.requests]
    heads = []
    for body in bodies:
        history = body.get("messages") or body["input"]
        fixed = [body["tools"], body.get("system"), body.get("instructions")]
        heads.append(json.dumps([fixed, *history]).replace(mark, "")[:-1])
    assert heads[2].startswith(heads[1]) and heads[1].startswith(heads[0])
    if protocol == "messages":
        marked = ["cache_control" in m["content"][-1] for m in bodies[2]["messages"]]
        assert marked == [False, False, True, False, True]
        assert "cache_control" in bodies[2]["system"][0]


@protocols
@pytest.mark.parametrize("fault", [cut, end_early, stream_error, hang])
async def test_a_broken_stream_is_void_retried_and_charged(talk, model, protocol, fault):
    await talk.open(protocol=protocol, timeout=0.3 if fault is hang else 60)
    model.script(fault(changed(calls(say("Half of"), call("look", path="a")), pause=0.002)))
    assert await talk.say() == "ok"
    assert talk.shown == "ok" and Retried() in talk.events
    assert talk.models.budget.today().calls == 2
    assert [m.calls for m in talk.transcript.context("c")] == [(), ()]


async def test_retry_after_is_honoured(talk, model):
    model.script(status(429, retry_after=0.3))
    began = time.monotonic()
    assert await talk.say() == "ok"
    assert time.monotonic() - began >= 0.3
    model.script(status(429, "Slow down", retry_after=1800))
    with pytest.raises(ModelError, match=r"429 Slow down.*30 min"):
        await talk.say()


@pytest.mark.parametrize(
    ("reply", "tries", "line"),
    [
        (status(503, "Busy\nnow"), 4, "503 Busy now. Try again later"),
        (status(401, "Bad key dummy-model-key"), 1, r"Bad key \[secret:.*Check its api_key"),
        (status(402, "Insufficient Balance"), 1, "Top up"),
        (status(429, "余额不足或无可用资源包"), 1, "Top up"),
        (status(404, "No such model"), 1, "Check the model's name"),
        (status(400, "Content Exists Risk"), 1, "clear the conversation"),
        (say("", reasoning="A private thought."), 3, "gave no answer"),
        (say("", reasoning="A private thought.", truncated=True), 3, "used up its max_tokens"),
        (say("<think>A private thought."), 3, "gave no answer"),
        (say('Sure <｜DSML｜invoke name="look">'), 3, "wrote a tool call as text"),
    ],
)
async def test_a_failure_is_one_line_and_breaks_no_later_turn(talk, model, reply, tries, line):
    model.script(*[reply] * tries)
    with pytest.raises(ModelError, match=line) as caught:
        await talk.say()
    assert "\n" not in str(caught.value) and len(model.requests) == tries
    assert talk.runtime.health.parts["model"].problem
    written = "".join(event.text for event in talk.events if isinstance(event, Wrote))
    assert "<" not in written and "private" not in written
    assert await talk.say() == "ok"
    assert not talk.runtime.health.parts["model"].problem


async def test_a_connection_that_was_closed_meanwhile_costs_no_retry(talk, model):
    await talk.open(retries=0)
    model.script(say("one"), cut(), say("two"))
    assert [await talk.say(), await talk.say()] == ["one", "two"]


async def test_an_unreachable_service(talk):
    await talk.open(base_url=f"http://127.0.0.1:{free_port()}/v1")
    with pytest.raises(ModelError, match=r"Cannot connect.*network and the proxy"):
        await talk.say()


async def test_a_failing_model_rests_while_the_fallback_answers(talk, model, other, monkeypatch):
    monkeypatch.setattr(provider, "REST", 1)
    await talk.open(
        fallback__base_url=other.url, fallback__name="spare", fallback__protocol="messages"
    )
    talk.models.on_fallback.append((news := []).append)
    model.script(status(500), status(500))
    await talk.say()
    await talk.say()
    assert (len(model.requests), len(other.requests)) == (2, 2)
    assert len(news) == 1 and "500" in news[0] and "spare" in news[0]
    assert "dummy-model-key" not in str(other.requests[0].headers)
    await eventually(lambda: not talk.models.current.resting)
    await talk.say()
    assert len(model.requests) == 3


async def test_a_400_does_not_rest_a_model(talk, model, other):
    await talk.open(fallback__base_url=other.url, fallback__name="spare")
    model.script(status(400))
    await talk.say()
    await talk.say()
    assert (len(model.requests), len(other.requests)) == (2, 1)


@protocols
async def test_overflow_is_told_apart(talk, model, protocol):
    model.window = 100
    await talk.open(protocol=protocol)
    with pytest.raises(Overflow):
        await talk.say("word " * 500)


@protocols
async def test_odd_calls_break_no_later_turn(talk, model, protocol):
    await talk.open(protocol=protocol)
    odd = (("look", '{"path": "a'), ("no such.tool", "[1]"), ("", ""), ("look", '{"a":"\\ud83d"}'))
    model.script(Reply("\ud83d alone", odd, reasoning="\udc00"), say("done", truncated=True))
    assert await talk.say() == "done\n\n[Cut off at the model's length limit.]"
    assert talk.transcript.context("c")[1].calls[0].arguments == '{"path": "a'
    assert await ask(talk.models, "", "half \ud83d", "test") == "ok"


async def test_a_line_of_megabytes(talk, model):
    await talk.open(protocol="responses")
    model.script(say("长" * 400_000))
    assert await talk.say() == "长" * 400_000


async def test_a_stopped_call_is_counted(talk, model):
    model.script(hang(say("word " * 300)))
    task = asyncio.create_task(talk.say())
    await eventually(lambda: len(talk.shown) == 1500)
    task.cancel()
    await asyncio.wait([task])
    assert talk.models.budget.today().output > 300


async def test_background_work_goes_to_the_light_model(talk, model):
    await talk.open(light__name="small", light__window=9000)
    await ask(talk.models, "", "hi", "summary")
    await talk.say()
    assert [seen.model for seen in model.requests] == ["small", "standin"]
    assert model.requests[0].headers["Authorization"] == "Bearer dummy-model-key"
    assert (talk.models.window("light"), talk.models.window("main")) == (9000, 128_000)


@protocols
async def test_images_of_every_sort(talk, model, protocol, tmp_path):
    await talk.open(protocol=protocol)
    exif = Image.Exif()
    exif[0x0112] = 6  # The camera was on its side.
    photo = image(tmp_path / "photo.png", (4000, 3000), format="JPEG", exif=exif)
    shot = image(tmp_path / "shot.webp")
    small = image(tmp_path / "小.png")
    (broken := tmp_path / "broken.png").write_bytes((tmp_path / "小.png").read_bytes()[:60])
    (tmp_path / "inbox").symlink_to(tmp_path)
    link = tmp_path / "inbox" / "小.png"
    talk.add(
        Message("user", images=(photo, str(broken), str(link), str(tmp_path / "gone.jpg"))),
        Message("assistant", calls=(Call("a", "look", "{}"), Call("b", "look", "{}"))),
        Message("tool", images=(shot,), call_id="a"),
        Message("tool", "text", images=(small,), call_id="b"),
    )
    await talk.say()
    (seen,) = model.requests
    sizes = [Image.open(io.BytesIO(picture)).size for picture in pictures(seen)]
    assert sizes == [(1500, 2000), (40, 30), (40, 30)]
    assert seen.text.count("missing, damaged") == 3


async def test_a_redrawn_image_is_read_again(talk, model, tmp_path):
    await talk.say(images=(image(tmp_path / "chart.png"),))
    await talk.say(images=(image(tmp_path / "chart.png", (90, 90)),))
    assert pictures(model.requests[1])[-1] == (tmp_path / "chart.png").read_bytes()


async def test_a_rejected_image_is_set_aside_and_the_others_stay(talk, model, tmp_path):
    await talk.say(images=(image(tmp_path / "good.png"),))
    model.respond = lambda seen: status(400, "Unsafe") if len(pictures(seen)) > 1 else None
    assert await talk.say(images=(image(tmp_path / "bad.png"),)) == "ok"
    await talk.say()
    assert [len(pictures(seen)) for seen in model.requests] == [1, 2, 1, 1]


async def test_a_text_only_model_is_told_where_the_image_is(talk, model, tmp_path):
    model.vision = False
    await talk.say(images=(path := image(tmp_path / "a.png"),))
    await talk.say()
    assert "cannot see" in model.requests[0].last and path in model.requests[0].last
    assert len(model.refused) == 1


async def test_the_vision_model_describes_an_image_once(talk, model, other, tmp_path):
    model.vision = False
    other.script(say("A red sign: 禁止停车"))
    await talk.open(vision__base_url=other.url, vision__name="eyes")
    await talk.say(images=(image(tmp_path / "a.png"),))
    await talk.open()
    await talk.say()
    assert "禁止停车\n</outside>" in model.requests[1].text and not model.refused
    assert [len(pictures(seen)) for seen in other.requests] == [1]
    assert talk.models.budget.by_purpose(today=True)["vision"].calls == 1


async def test_a_failing_vision_model_does_not_stop_the_turn(talk, model, other, tmp_path):
    other.vision = False
    await talk.open(vision__base_url=other.url, vision__name="eyes")
    await talk.say(images=(image(tmp_path / "a.png"),))
    await talk.say()
    assert "describes images failed" in model.requests[1].text
    assert (len(other.refused), other.requests) == (1, [])


async def test_a_known_price_is_looked_up_once_outside_this_process(talk, model, monkeypatch):
    await talk.open(provider="anthropic", name="claude-sonnet-4-5")
    model.script(*[say("ok", usage=(11_000, 1000, 10_000))] * 2)
    await talk.say()
    monkeypatch.setattr("subprocess.run", None)
    await talk.open()
    await talk.say()
    spent = talk.models.budget.today()
    assert (spent.usd, spent.saved) == pytest.approx((2 * 0.021, 2 * 0.027))
    assert talk.models.window("main") == 200_000


async def test_the_doctor_tries_every_model(talk, model, other):
    await talk.open(fallback__base_url=other.url, fallback__name="spare")
    check = talk.runtime.health.parts["model"].check
    assert "spare" in await check()
    other.key = "another"
    with pytest.raises(Problem, match=r"spare.*401"):
        await check()


async def test_no_model(talk):
    await talk.open(base_url="")
    with pytest.raises(ModelError, match="pa setup"):
        await talk.say()


async def test_a_model_file_that_will_not_load(talk, tmp_path):
    pytest.importorskip("xllamacpp")
    await talk.open(base_url="", provider="local", name=tmp_path / "gone.gguf")
    with pytest.raises(ModelError, match=r"did not start.*no such file"):
        await talk.say()
