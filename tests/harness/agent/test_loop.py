"""The loop and its conversations, on a real database, with a model that is a function."""

import asyncio
import itertools
import json
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from harness.agent.context import pager, size
from harness.agent.conversations import Conversations, Incoming
from harness.agent.events import Ended
from harness.agent.loop import Agent
from harness.agent.messages import OWNER, Call, Message, Native, Origin, Outside
from harness.agent.model import ModelError, Overflow
from harness.agent.tools import Park, Result, Tool, Toolbox
from harness.host.runtime import Runtime
from tests.support import eventually

IDS = itertools.count()


def calls(*pairs):
    made = (Call(f"c{next(IDS)}", name, json.dumps(args)) for name, args in pairs)
    return Message("assistant", calls=tuple(made))


class Bench:
    """One agent, which can be crashed and started again on the same home."""

    def __init__(self, home, **limits):
        self.home, self.limits = home, limits
        self.script, self.requests, self.endings, self.effects = [], [], [], []
        self.respond = lambda request: self.script.pop(0) if self.script else None
        self.real_window, self.gist = 100_000, "the gist"
        self.gate, self.inside = asyncio.Event(), 0
        self.open()

    def open(self):
        self.runtime = Runtime(self.home, "test", {})
        self.conversations = Conversations(
            self.runtime, lambda turn: Agent(self, "prompt", tools, **self.limits)
        )
        tools = Toolbox(pager(self.conversations.transcript), *map(Tool.of, (self.act, self.wait)))
        tools.add(Tool.of(self.look, reads=True))
        self.conversations.listeners.append(
            lambda turn, event: isinstance(event, Ended) and self.endings.append(event)
        )
        self.conversations.resume()

    async def crash(self):
        await self.runtime.close()
        self.open()

    def window(self, tier):
        return 100_000

    async def reply(self, request, emit=None):
        open_calls = set()
        for message in request.messages:
            if message.role == "tool":
                open_calls.remove(message.call_id)
            else:
                assert not open_calls
                open_calls = {call.id for call in message.calls}
        assert not open_calls
        self.requests.append(request)
        await asyncio.sleep(0)
        if size(request.messages) > self.real_window:
            raise Overflow("full")
        if request.purpose == "summary":
            return Message("assistant", self.gist)
        if isinstance(reply := self.respond(request), Exception):
            raise reply
        return reply or Message("assistant", "done")

    async def act(self, what: str, slow: bool = False) -> str:
        """Has an effect."""
        self.effects.append(what)
        await (self.gate.wait() if slow else asyncio.sleep(0))
        return str(1 / len(what))

    async def look(self, text: str = "", slow: bool = False, key: str = "") -> Result:
        """Reads."""
        self.inside += 1
        await (self.gate.wait() if slow else asyncio.sleep(0))
        return Result(outside=(Outside("page", text),), supersedes=key)

    async def wait(self) -> str:
        """Parks."""
        raise Park("later")

    def write(self, text, origin=OWNER, key="", name="main"):
        return self.conversations.submit(Incoming(name, origin, Message("user", text)), key)

    async def say(self, text):
        self.write(text)
        await self.conversations.settled("main")
        return self.endings[-1]

    @property
    def sent(self):
        return "\n".join(message.content for message in self.requests[-1].messages)


@pytest.fixture
async def bench(tmp_path):
    made = Bench(tmp_path, steps=12, context_tokens=8000)
    yield made
    await made.runtime.close()


async def test_every_kind_of_mistake_comes_back_as_an_error(bench):
    bench.script = [calls(("akt", {}), ("act", {}), ("act", {"what": ""}))]
    assert (await bench.say("go")).how == "answered"
    unknown, bad, failed = bench.requests[-1].messages[-3:]
    assert unknown.error and "Try: act" in unknown.text
    assert bad.error and "missing required field `what`" in bad.text
    assert failed.error and "ZeroDivisionError" in failed.text


async def test_reads_run_together_and_an_effect_waits_for_them(bench):
    bench.script = [calls(*[("look", {"slow": True})] * 3, ("act", {"what": "x"}))]
    bench.write("go")
    await eventually(lambda: bench.inside == 3)
    assert not bench.effects
    bench.gate.set()
    await eventually(lambda: bench.effects)


async def test_long_output_is_cut_and_can_be_paged_only_from_its_conversation(bench):
    text = "a" * 5000 + "NEEDLE" + "b" * 5000
    bench.script = [calls(("look", {"text": text}))]
    await bench.say("go")
    cut = bench.requests[-1].messages[-1]
    assert "NEEDLE" not in cut.content and cut.content.endswith("</outside>")
    offered = ["read_more" in [tool.name for tool in each.tools] for each in bench.requests]
    assert offered == [False, True]
    page = ("read_more", {"message": cut.id, "offset": 4900})
    bench.script = [calls(page)]
    await bench.say("more")
    assert "NEEDLE" in bench.sent
    bench.script = [calls(page)]
    bench.write("steal", name="other")
    await bench.conversations.settled("other")
    assert "NEEDLE" not in bench.sent


async def test_only_the_newest_snapshot_stays(bench):
    bench.script = [calls(("look", {"text": text, "key": "tab"})) for text in ("OLD", "NEW")]
    await bench.say("go")
    assert "NEW" in bench.sent and "OLD" not in bench.sent


async def test_a_repeated_call_pauses_and_can_go_on_once(bench):
    bench.respond = lambda request: calls(("act", {"what": "same"}))
    assert (await bench.say("go")).how == "paused"
    assert len(bench.effects) == 3 and "checkpoint" in bench.sent
    # The model called a tool when it was asked for a checkpoint.
    assert bench.endings[-1].text == "the gist" and not bench.requests[-1].tools
    bench.respond = lambda request: None
    assert bench.conversations.carry_on(1, "[go on]")
    assert not bench.conversations.carry_on(1, "[go on]")
    await bench.conversations.settled("main")
    assert bench.endings[-1].how == "answered"


async def test_a_long_task_keeps_its_goal_and_its_mark_through_summaries_up_to_the_limit(bench):
    bench.respond = lambda request: calls(("look", {"text": f"{next(IDS)}" + "长" * 2000}))
    assert (await bench.say("THE GOAL")).how == "paused"
    chats = [request for request in bench.requests if request.purpose == "chat"]
    assert len(chats) == 13
    assert all(size(request.messages) <= 8000 for request in chats)
    assert all(any("THE GOAL" in m.content for m in request.messages) for request in chats)
    assert "the gist" in chats[-1].messages[0].content and chats[-1].messages[0].marked


async def test_a_window_smaller_than_claimed_is_met_by_summarising(bench):
    for number in range(4):
        await bench.say(f"{number}" * 3000)
    bench.respond = lambda request: Overflow("full") if size(request.messages) > 2500 else None
    assert (await bench.say("last")).how == "answered"
    assert "the gist" in bench.sent and "last" in bench.sent


async def test_a_window_too_small_even_for_the_summary_is_met_in_smaller_parts(bench):
    for number in range(7):
        await bench.say(f"{number}" * 3000)
    bench.real_window = 1500
    assert (await bench.say("last")).how == "answered"
    assert "the gist" in bench.sent and "last" in bench.sent


async def test_an_empty_summary_replaces_nothing(bench):
    bench.gist = ""
    endings = [(await bench.say(f"{number}" * 3000)).how for number in range(9)]
    assert endings[-1] == "failed"
    assert bench.conversations.transcript.context("main")[0].text == "0" * 3000


async def test_long_reasoning_counts_towards_the_window(bench):
    def think_long(request):
        return replace(calls(("look", {"text": str(next(IDS))})), native=Native("m", "想" * 9000))

    bench.respond = think_long
    assert (await bench.say("go")).how == "paused"
    assert max(sum(bool(m.native) for m in r.messages) for r in bench.requests) == 1


async def test_the_model_is_told_the_time_in_a_form_that_has_one_meaning(bench):
    bench.runtime.zone = ZoneInfo("Asia/Shanghai")
    bench.conversations.submit(Incoming("main", OWNER, Message("user", "hi", at=1_800_000_000)))
    await bench.conversations.settled("main")
    assert "[Fri 2027-01-15 16:00 UTC+0800]" in bench.sent


@pytest.mark.parametrize("moment", range(8))
async def test_a_message_sent_while_a_stop_takes_effect_is_answered(bench, moment):
    bench.script = [calls(("act", {"what": "x"}))]
    bench.write("first")
    for _ in range(moment):
        await asyncio.sleep(0)
    stopping = asyncio.create_task(bench.conversations.stop("main"))
    await asyncio.sleep(0)
    bench.write("SECOND")
    await stopping
    await bench.conversations.settled("main")
    assert [ending.how for ending in bench.endings][1:] == ["answered"]
    assert "SECOND" in bench.sent


async def test_only_the_same_origin_joins_a_running_turn(bench):
    bench.script = [calls(("act", {"what": "x", "slow": True}))]
    bench.write("first")
    await eventually(lambda: bench.effects)
    bench.write("STRANGER", Origin("member", "1"))
    bench.write("STEER")
    bench.gate.set()
    await bench.conversations.settled("main")
    texts = [[m.text for m in request.messages if m.role == "user"] for request in bench.requests]
    assert texts[1:] == [["first", "STEER"], ["first", "STEER", "STRANGER"]]


async def test_after_a_crash_an_effect_is_unknown_and_a_read_is_repeated(bench):
    bench.script = [calls(("act", {"what": "x", "slow": True}), ("look", {"slow": True}))]
    bench.write("go")
    await eventually(lambda: bench.effects)
    await bench.crash()
    await eventually(lambda: bench.inside == 1)
    await bench.crash()
    await eventually(lambda: bench.inside == 2)
    bench.gate.set()
    await bench.conversations.settled("main")
    assert bench.effects == ["x"] and "outcome is unknown" in bench.sent


async def test_a_message_that_keeps_crashing_is_set_aside(bench):
    bench.script = [calls(("look", {"slow": True}))]
    bench.write("POISON")
    bench.write("INNOCENT")
    for times in (1, 2, 3):
        await eventually(lambda times=times: bench.inside == times)
        await bench.crash()
    await bench.conversations.settled("main")
    assert bench.endings == [Ended("set_aside", 'POISON\nINNOCENT\n→ look {"slow": true}')]
    await bench.say("next")
    assert "POISON" not in bench.sent


@pytest.mark.parametrize("trouble", ["stop", "park", "failure"])
async def test_a_turn_cut_short_leaves_a_usable_history(bench, trouble):
    first = ("wait", {}) if trouble == "park" else ("act", {"what": "x", "slow": True})
    reply = calls(first, ("act", {"what": "never"}))
    bench.script = [ModelError("down") if trouble == "failure" else reply]
    bench.write("go")
    if trouble == "stop":
        await eventually(lambda: bench.effects)
        assert await bench.conversations.stop("main")
    await bench.conversations.settled("main")
    assert (await bench.say("again")).how == "answered"
    assert "never" not in bench.effects and len(bench.endings) == 2


async def test_half_a_character_and_a_secret_are_cleaned_before_storing(bench):
    bench.runtime.secrets.add("key", "hunter2hunter2")
    await bench.say("a\ud83d hunter2hunter2")
    assert "a\ufffd [secret:key]" in bench.sent


@settings(max_examples=40)
@given(st.lists(st.one_of(st.sampled_from(["write", "again", "note", "crash"]), st.integers(1, 9))))
def test_whatever_the_order_of_crashes_nothing_is_lost_or_doubled(tmp_path_factory, moves):
    async def play():
        bench = Bench(tmp_path_factory.mktemp("home"))

        def respond(request):
            if request.messages[-1].role == "user":
                return calls(("act", {"what": f"effect {next(IDS)}"}), ("look", {}))
            return None

        bench.respond = respond
        written = []
        for move in moves:
            if move == "write":
                written.append(f"message {len(written)}")
                assert bench.write(written[-1], key=written[-1])
            elif move == "again" and written:
                assert not bench.write(written[0], key=written[0])
            elif move == "note":
                bench.conversations.record("main", Message("user", note="news"))
            elif move == "crash":
                await bench.crash()
            elif move != "again":
                for _ in range(move):
                    await asyncio.sleep(0)
        await bench.conversations.settled("main")
        stored = [message for _, message in bench.conversations.transcript.since(0, 10_000)]
        await bench.runtime.close()
        assert [m.text for m in stored if m.origin == OWNER] == written
        assert [m.note for m in stored].count("news") == moves.count("note")
        assert len(set(bench.effects)) == len(bench.effects)
        assert {ending.how for ending in bench.endings} <= {"answered", "set_aside"}
        assert bool(bench.endings) == bool(written)

    asyncio.run(play())
