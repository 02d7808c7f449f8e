import asyncio
import base64
import logging
import shutil
import time
from contextlib import AsyncExitStack
from unittest.mock import Mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed, InvalidStatus

from bridge.frames import Announcement, AskDiscussion, File, Frame
from bridge.link import LARGEST, MOST_HOPS, Link
from bridge.pairing import invite, read_code
from bridge.settings import DialConfig, ListenConfig
from bridge.sockets import OPTIONS, Dialer, listening
from harness.host.config import Config
from harness.host.database import Database
from harness.host.errors import Problem
from harness.host.tasks import Tasks
from tests.support import eventually, free_port


class End:
    """One end, which stores the text of each announcement as it takes it."""

    def __init__(self, home, name):
        self.home, self.name = home / name, name
        self.home.mkdir()
        self.problems, self.tasks = [], Tasks()
        self.open()

    def open(self, rate=1e6):
        self.db = Database(self.home / "db")
        self.link = Link(self.db, rate)
        self.link.on(Announcement, lambda frame: self.db.set("got", [*self.got, frame.text]))

    @property
    def got(self):
        return self.db.get("got", [])

    def start(self):
        config = Config(self.home, self.name, {})
        if self.name == "qqbot":
            section = config.section("bridge", ListenConfig)
            self.tasks.spawn(listening(self.link, config, section, self.home)())
        else:
            dialer = Dialer(self.link, config, config.section("bridge", DialConfig))
            self.tasks.spawn(dialer.run(lambda problem: self.problems.append(str(problem))))

    def send(self, *texts):
        for text in texts:
            self.link.send(Announcement("1", text))

    async def close(self):
        await self.tasks.close()
        self.db.close()

    def set(self, **changes):
        Config(self.home, self.name, {}).save({f"bridge.{k}": v for k, v in changes.items()})


@pytest.fixture
async def ends(tmp_path):
    async with AsyncExitStack() as stack:
        agent, bot = End(tmp_path, "pa"), End(tmp_path, "qqbot")
        stack.push_async_callback(bot.close)
        stack.push_async_callback(agent.close)
        bot.invitation = invite(bot.home, 1, port=free_port())
        bot.invitation.accept(Config(agent.home, "pa", {}))
        yield agent, bot


async def join(agent, bot):
    bot.start()
    await asyncio.sleep(0.02)
    agent.start()
    await eventually(lambda: agent.link.connected and bot.link.connected)


async def test_frames_wait_through_a_restart_and_arrive_in_order_both_ways(ends):
    agent, bot = ends
    texts = [f"第{n}条" for n in range(100)]
    for end in ends:
        end.send(*texts)
        await end.close()
        end.open()
    await join(agent, bot)
    await eventually(lambda: not (agent.link.outbox.backlog() or bot.link.outbox.backlog()))
    assert agent.got == bot.got == texts


@settings(max_examples=15)
@given(st.lists(st.tuples(st.booleans(), st.integers(0, 40), st.integers(0, 8)), max_size=6))
async def test_whenever_an_end_restarts_each_frame_arrives_once_in_order(tmp_path_factory, steps):
    folder = tmp_path_factory.mktemp("ends")
    ends = agent, bot = End(folder, "pa"), End(folder, "qqbot")
    invite(bot.home, 1, port=free_port()).accept(Config(agent.home, "pa", {}))
    texts = []
    try:
        await join(agent, bot)
        for bot_too, count, milliseconds in steps:
            fresh = [str(len(texts) + n) for n in range(count)]
            texts += fresh
            for end in ends:
                end.send(*fresh)
            await asyncio.sleep(milliseconds / 1000)
            for end in (bot, agent) if bot_too else (agent,):
                await end.close()
                end.open()
                end.start()
        await eventually(lambda: not (agent.link.outbox.backlog() or bot.link.outbox.backlog()))
        assert agent.got == bot.got == texts
    finally:
        for end in ends:
            await end.close()


@pytest.mark.parametrize("steps", range(6))
async def test_a_stop_at_the_moment_of_a_cut_is_not_lost(ends, steps):
    _, bot = ends
    reading, cut = asyncio.Event(), asyncio.Event()

    async def recv():
        reading.set()
        await cut.wait()
        raise ConnectionClosed(None, None)

    carrying = asyncio.create_task(bot.link.run(Mock(recv=recv)))
    await reading.wait()
    cut.set()
    for _ in range(steps):
        await asyncio.sleep(0)
    stopped = carrying.cancel()
    await asyncio.wait([carrying])
    assert carrying.cancelled() == stopped


async def test_a_restored_backup_repeats_nothing_and_loses_nothing_new(ends, tmp_path):
    agent, bot = ends
    agent.send("old")
    await agent.close()
    shutil.copy(agent.home / "db", tmp_path / "backup")
    agent.open()
    agent.send("later")
    await join(agent, bot)
    await eventually(lambda: len(bot.got) == 2)
    await agent.close()
    shutil.copy(tmp_path / "backup", agent.home / "db")
    agent.open()
    agent.send("new")
    agent.start()
    await eventually(lambda: not agent.link.outbox.backlog())
    assert bot.got == ["old", "later", "new"]


async def test_two_ends_that_always_answer_stop(ends):
    agent, bot = ends
    taken = []
    for end in ends:
        end.link.on(Announcement, lambda frame, end=end: (taken.append(1), end.send("thanks")))
    agent.send("thanks")
    await join(agent, bot)
    await eventually(lambda: not (agent.link.outbox.backlog() or bot.link.outbox.backlog()))
    assert len(taken) == MOST_HOPS


async def test_a_frame_that_cannot_be_taken_holds_up_no_other(ends, caplog):
    class FromTheFuture(Frame, frozen=True):
        pass

    agent, bot = ends
    agent.link.send(FromTheFuture())
    agent.link.send(Announcement("<b>1</b>", "bad id"))
    agent.send("after")
    await join(agent, bot)
    assert await eventually(lambda: bot.got) == ["after"]
    assert "Upgrade both ends" in caplog.text


async def test_size_is_limited_at_both_ends(ends):
    agent, bot = ends
    with pytest.raises(Problem, match="16 MiB"):
        agent.link.send(Announcement("1", "", (File("big", bytes(LARGEST)),)))
    agent.link.send(Announcement("1", "fits", (File("big", bytes(10 << 20)),)))
    await join(agent, bot)
    assert await eventually(lambda: bot.got) == ["fits"]
    await agent.tasks.close()
    url = f"{bot.invitation.url}/?access_token={bot.invitation.token}"
    socket = await connect(url, **OPTIONS)
    with pytest.raises(ConnectionClosed, match="too big"):
        await socket.send(bytes(LARGEST + 1))
        await socket.recv()


async def test_past_the_rate_frames_wait_and_none_is_lost(ends, monkeypatch):
    agent, bot = ends
    monkeypatch.setattr("bridge.link.BURST_SECONDS", 0)
    await bot.close()
    bot.open(rate=50)
    await join(agent, bot)
    began = time.monotonic()
    agent.send(*map(str, range(15)))
    await eventually(lambda: len(bot.got) == 15)
    assert time.monotonic() - began > 0.25


async def test_a_question_gets_its_answer_or_its_problem(ends):
    async def answer(question):
        if question.group == "2":
            raise Problem("No such group.")
        return await asyncio.sleep(60 * question.hours, "all quiet")

    agent, bot = ends
    bot.link.answer(AskDiscussion, answer)
    with pytest.raises(Problem, match="does not answer"):
        await agent.link.ask(AskDiscussion("1", 0), str)
    await join(agent, bot)
    slow = asyncio.create_task(agent.link.ask(AskDiscussion("1", 1), str))
    assert await agent.link.ask(AskDiscussion("1", 0), str) == "all quiet"
    with pytest.raises(Problem, match="No such group"):
        await agent.link.ask(AskDiscussion("2", 0), str)
    await bot.tasks.close()
    with pytest.raises(Problem, match="does not answer"):
        await slow


@pytest.mark.parametrize("headers", [{}, {"Authorization": "Bearer wrong"}])
async def test_the_listener_refuses_without_its_token(ends, headers):
    agent, bot = ends
    await join(agent, bot)
    with pytest.raises(InvalidStatus, match="401"):
        await connect(bot.invitation.url, additional_headers=headers, **OPTIONS)
    assert bot.link.connected


async def test_a_wrong_token_and_another_version_are_named(ends, monkeypatch, caplog):
    agent, bot = ends
    caplog.set_level(logging.CRITICAL)
    bot.start()
    agent.set(token="wrong-token")
    agent.start()
    await eventually(lambda: "refuses the token" in str(agent.problems))
    await agent.tasks.close()
    agent.set(token=bot.invitation.token)
    monkeypatch.setitem(OPTIONS, "subprotocols", ["pa-bridge.0"])
    agent.start()
    await eventually(lambda: "another version" in str(agent.problems))


async def test_tls_trusts_the_paired_certificate_alone(ends, tmp_path):
    agent, bot = ends
    code = invite(bot.home, 1, "127.0.0.1", free_port()).code
    invitation = read_code(f" {code[:80]}\r\n{code[80:]}\n")
    invitation.accept(Config(agent.home, "pa", {}))
    assert invitation.url.startswith("wss://")
    agent.send("over TLS")
    await join(agent, bot)
    assert await eventually(lambda: bot.got) == ["over TLS"]

    await agent.tasks.close()
    other = invite(tmp_path, 1, "127.0.0.1").certificate
    agent.set(certificate=base64.b64encode(other).decode())
    agent.start()
    await eventually(lambda: "not the bot that was paired" in str(agent.problems))


@pytest.mark.parametrize("code", ["", "abc", "配对码", "lLR3czovLzEyNy4wLjAu"])
def test_a_broken_code_is_named(code):
    with pytest.raises(Problem, match="not a whole pairing code"):
        read_code(code)


@pytest.mark.parametrize(
    ("name", "changes", "complaint"),
    [
        ("qqbot", {"listen": "0.0.0.0:8765"}, "needs TLS"),
        ("qqbot", {"token": None}, "listener needs one"),
        ("qqbot", {"listen": "localhost"}, "must be a port"),
        ("pa", {"url": "ws://bot.invalid:8765"}, "needs TLS"),
        ("pa", {"url": "127.0.0.1:8765"}, "must begin with ws://"),
    ],
)
async def test_unsafe_settings_are_refused_before_any_socket_opens(ends, name, changes, complaint):
    (end,) = (end for end in ends if end.name == name)
    end.set(**changes)
    config = Config(end.home, name, {})
    with pytest.raises(Problem, match=complaint):
        if name == "pa":
            Dialer(end.link, config, config.section("bridge", DialConfig))
        else:
            listening(end.link, config, config.section("bridge", ListenConfig), end.home)
