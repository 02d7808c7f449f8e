"""Our own parsers, fed well-formed input with parts of it swapped for anything at all.

For a long pass: `FUZZ_EXAMPLES=50000 pytest tests/test_fuzz.py --timeout 0`.
"""

import asyncio
import contextlib
import copy
import json
import math
import os
import time
from types import SimpleNamespace

import msgspec
import pytest
from aiohttp import web
from hypothesis import given, settings
from hypothesis import strategies as st
from websockets.exceptions import ConnectionClosed

from bridge import frames
from bridge.link import Link
from bridge.pairing import Invitation, read_code
from delegates import evidence
from delegates.clis.adapter import Reading, Usage
from delegates.turns import ADAPTERS
from harness.agent.messages import Message
from harness.agent.model import ModelError, Request
from harness.host.database import Database
from harness.host.errors import Problem
from qqbot.segments import Content, parse_cq, read
from tests.standins.model import call, calls, say
from tests.standins.model_streams import STREAMS
from tests.standins.napcat import as_cq, part
from tests.standins.sites import Site

LONG = int(os.environ.get("FUZZ_EXAMPLES", "0"))
fuzz = settings(max_examples=LONG or 100, derandomize=not LONG)

ODD = [None, True, 0, -1, 1.5, 10**30, math.inf, math.nan, "", "7", "\ud83d", "\0", "好", [], {}]
values = st.recursive(
    st.sampled_from(ODD) | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=3,
)


def places(value):
    """Each container within a JSON value, with each of its keys."""
    keys = range(len(value)) if isinstance(value, list) else value
    for key in keys if isinstance(value, list | dict) else ():
        yield value, key
        yield from places(value[key])


@st.composite
def damaged(draw, sound):
    """A list of JSON values in which up to three things are gone, or are something else."""
    value = copy.deepcopy(sound)
    for _ in range(draw(st.integers(1, 3))):
        if found := list(places(value)):
            holder, key = draw(st.sampled_from(found))
            other, its_key = draw(st.sampled_from(found))
            holder[key] = copy.deepcopy(other[its_key] if draw(st.booleans()) else draw(values))
            if draw(st.integers(0, 4)) == 4:
                del holder[key]
    return value


def stored(value, kind):
    """What comes back from the database or from a run's folder."""
    return msgspec.json.decode(msgspec.json.encode(value), type=kind)


# A model's event stream.

REPLY = calls(say("先看看"), call("look", path="a"))
REPLY = type(REPLY)(REPLY.text, REPLY.calls, reasoning="Hmm.", usage=(120, 30, 100))


@pytest.mark.parametrize("protocol", STREAMS)
async def test_a_damaged_stream_is_a_reply_or_a_failure_and_spoils_no_later_call(
    open_hub, protocol
):
    seen = SimpleNamespace(model="standin", body={"stream_options": {"include_usage": True}})
    seen.body["include"] = ["reasoning.encrypted_content"]
    opening, ending, _ = STREAMS[protocol](REPLY, seen, ["call_" + "0" * 24], 1)
    sound, serving = [event for event in (*opening, *ending) if event != "[DONE]"], []

    async def serve(request):
        events = "".join(f"data: {json.dumps(event)}\n\n" for event in serving)
        return web.Response(text=events, content_type="text/event-stream")

    async def ask(events, history):
        serving[:] = events
        return await hub.models.reply(Request("", history, "chat"))

    async def check(events):
        history, before = [Message("user", "hi")], hub.models.budget.share()
        with contextlib.suppress(ModelError):
            reply = stored(hub.transcript.clean(await ask(events, history)), Message)
            history += [reply, *(Message("tool", "ok", call_id=c.id) for c in reply.calls)]
        assert before <= hub.models.budget.share() < before + 0.01
        assert (await ask(sound, [*history, Message("user", "and?")])).text == REPLY.text

    async with Site() as site:
        site.pages = dict.fromkeys(("/v1/chat/completions", "/v1/messages", "/v1/responses"), serve)
        model = {"base_url": f"{site.url}/v1", "protocol": protocol, "retries": 0}
        hub = await open_hub(
            budget__daily_tokens=10**12, **{f"model__{key}": value for key, value in model.items()}
        )
        loop = asyncio.get_running_loop()

        @fuzz
        @given(damaged(sound))
        def run(events):
            asyncio.run_coroutine_threadsafe(check(events), loop).result()

        await asyncio.to_thread(run)


# QQ's messages.

CQ = [*"[],&=:好 \n", "[CQ:", "&amp;", "&#91;", "&#93;", "&#44;", "text", "at", "qq=", "\ud83d"]
CQ += ["reply,id=", "image,url=", "forward,id=", "json,data=", "face,raw=", "{}", '{"meta":{"a":']
CARD = json.dumps({"prompt": "标题", "meta": {"news": {"desc": "d", "jumpUrl": "u"}}})
FORWARDED = {"sender": {"nickname": "甲"}, "message": [part("text", text="a")]}
SEGMENTS = [
    *(part("reply", id="1"), part("at", qq="7"), part("text", text="看"), part("image", url="u")),
    *(part("face", raw={"faceText": "/微笑"}), part("json", data=CARD), part("file", file="f")),
    *(part("forward", id="1"), part("forward", content=[FORWARDED]), part("markdown", content="m")),
]
cq_strings = st.lists(st.sampled_from(CQ), max_size=25).map("".join)


@fuzz
@given(cq_strings)
def test_any_cq_string_is_read_and_can_be_stored(text):
    assert stored(content := read(text, "7"), Content) == content


@fuzz
@given(cq_strings)
def test_what_a_member_types_never_becomes_a_code(text):
    assert parse_cq(as_cq([part("text", text=text)])) == [part("text", text=text)] * bool(text)


@fuzz
@given(damaged(SEGMENTS))
def test_a_damaged_segment_does_not_cost_the_rest_of_the_message(segments):
    content = stored(read([*segments, part("text", text="the end")], "7"), Content)
    assert content.words.endswith("the end")


@pytest.mark.parametrize("unit", ["[CQ:", "[CQ:a,", "[", "&", "[CQ:json,data=&#91;]", ","])
def test_a_long_cq_string_takes_no_runaway_time(unit):
    began = time.process_time()
    read(f"[CQ:{unit * 30_000}")
    assert time.process_time() - began < 2


# The bridge.

PASSAGE = frames.Passage("1", "words", (frames.File("a.png", b"png"),))
FRAMES = [
    frames.Relay("k", "1", "name", PASSAGE, (PASSAGE,), errors=(frames.Error(1, "where", "why"),)),
    *(frames.Progress("k", "merged"), frames.Trouble("logged_out", group="1")),
    frames.AskDiscussion("1", 2),
]


def packet(kind, key, frame):
    letter = {"key": key, "kind": type(frame).__name__, "body": frame, "hops": 1}
    return json.loads(msgspec.json.encode({"type": kind, "number": 1, "letter": letter}))


PACKETS = [packet("data", f"k{n}", frame) for n, frame in enumerate(FRAMES[:3])]
PACKETS += [packet("question", "q", FRAMES[3]), {"type": "answer", "key": "q", "body": 1}]
PACKETS += [{"type": "ack", "through": 0}]


class Socket:
    """Delivers what is left in `packets`, and then closes."""

    transport = SimpleNamespace(is_closing=lambda: True)

    def __init__(self, packets):
        self._packets = packets

    async def recv(self):
        await asyncio.sleep(0)
        if not self._packets:
            raise ConnectionClosed(None, None)
        return json.dumps(self._packets.pop(0)).encode()

    async def send(self, data):
        json.loads(data)


async def test_damaged_frames_reach_no_handler_and_hold_up_no_sound_one(tmp_path, caplog):
    caplog.set_level("CRITICAL")
    db, loop = Database(tmp_path / "db"), asyncio.get_running_loop()
    link, taken = Link(db, rate=1e9), []
    for frame in FRAMES[:3]:
        link.on(type(frame), taken.append)
    link.answer(frames.AskDiscussion, lambda ask: asyncio.sleep(0, ask.group))

    async def check(packets):
        taken.clear()
        last = frames.Progress(os.urandom(8).hex(), "merged")
        db.run("DELETE FROM bridge_received")
        packets += [packet("data", last.key, last)] * 2
        while packets:  # A packet that makes no sense ends its connection, and another is made.
            try:
                await link.run(Socket(packets))
            except* (msgspec.DecodeError, OverflowError):
                pass
        assert taken.count(last) == 1 and not link.connected
        assert [stored(frame, type(frame)) for frame in taken] == taken

    @fuzz
    @given(damaged(PACKETS))
    def run(packets):
        asyncio.run_coroutine_threadsafe(check(packets), loop).result()

    with contextlib.closing(db):
        await asyncio.to_thread(run)


CODE = Invitation("wss://bot.example:1", "token", b"certificate", 7).code


@fuzz
@given(st.integers(0, len(CODE)), st.integers(0, 9), st.text(max_size=3))
def test_a_damaged_pairing_code_is_read_or_named(start, length, junk):
    with contextlib.suppress(Problem):
        assert read_code(CODE[:start] + junk + CODE[start + length :]).owner_id is not None


# What coding CLIs and checks print.

USED = {"input_tokens": 3, "output_tokens": 4}
ASSISTANT = {"role": "assistant", "content": [{"type": "text", "text": "Done."}]}
LOGS = {
    "codex": [
        {"type": "thread.started", "thread_id": "s"},
        {"type": "error", "message": "503"},
        {"type": "turn.failed", "error": {"message": "503"}},
        {"type": "item.completed", "item": {"type": "agent_message", "text": "Done."}},
        {"type": "turn.completed", "usage": USED},
    ],
    "claude": [
        {"type": "system", "subtype": "init", "session_id": "s"},
        {"type": "system", "subtype": "api_retry", "error_status": 503, "error": "busy"},
        {"type": "assistant"},
        {"type": "result", "is_error": True, "result": "503"},
        {
            "type": "result",
            "is_error": False,
            "result": "Done.",
            "usage": USED,
            "total_cost_usd": 1,
        },
    ],
    "kimi": [
        {"type": "turn.step.retrying", "status_code": 503, "error_message": "busy"},
        {"role": "assistant", "content": "Done."},
        {"type": "session.resume_hint", "session_id": "s"},
    ],
    "pi": [
        {"type": "session", "id": "s"},
        {
            "type": "message_end",
            "message": ASSISTANT | {"stopReason": "error", "errorMessage": "x"},
        },
        {
            "type": "message_end",
            "message": ASSISTANT | {"usage": {"totalTokens": 7, "cost": {"total": 0.1}}},
        },
    ],
}


def reading_of(name, events):
    reading = Reading("", Usage())
    for event in events:
        ADAPTERS[name].take(reading, json.dumps(event).encode())
        assert reading.refused in (True, False)
    return reading


@pytest.mark.parametrize("name", ADAPTERS)
def test_the_sound_log_is_understood(name):
    reading = reading_of(name, LOGS[name])
    assert (reading.session, reading.text, reading.finished) == ("s", "Done.", True)


@pytest.mark.parametrize("name", ADAPTERS)
@fuzz
@given(data=st.data())
def test_a_damaged_log_leaves_a_record_that_the_hub_can_read(name, data):
    reading = reading_of(name, data.draw(damaged(LOGS[name])))
    assert stored(reading, Reading) == reading


WORDS = ["FAILED ", "FAIL: ", "a.py", "::", "[", "]", " - ", " (", "not ok 1 ", "● ", "\x1b[31m"]
WORDS += ["diff --git ", " b/", "tests/", "deleted file", "@@", "+", "-", "def test_", "it('", " "]


@fuzz
@given(st.lists(st.lists(st.sampled_from(WORDS) | st.text(max_size=2)).map("".join)))
def test_any_output_of_a_check_and_any_diff_can_be_read(lines):
    assert all(0 < len(name) <= 200 for name in evidence.failures(lines))
    assert all(line[0] in "+-" for line in evidence.weakened(lines))
