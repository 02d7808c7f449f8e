"""The path of every event: stored first, then taken in order by its conversation."""

import asyncio
import logging
import sqlite3
import uuid
from collections.abc import Awaitable, Callable, Container
from functools import partial

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from harness.agent import loop
from harness.agent.calls import abandon
from harness.agent.events import Began, Ended, Event
from harness.agent.messages import SYSTEM, Call, Message, Origin
from harness.agent.transcript import Transcript
from harness.agent.turn import Turn
from harness.host.errors import Problem, describe
from harness.host.runtime import Runtime

log = logging.getLogger(__name__)

CRASHES = 3
"""Restarts with no progress after which a turn is set aside."""
GOAL_LENGTH, QUOTE_LENGTH = 2_000, 300

MIGRATIONS = [
    """CREATE TABLE received (key TEXT PRIMARY KEY) WITHOUT ROWID;
    CREATE TABLE inbox (id INTEGER PRIMARY KEY, conversation TEXT NOT NULL, event BLOB NOT NULL);
    CREATE TABLE turns (
        id INTEGER PRIMARY KEY, conversation TEXT NOT NULL, origin BLOB NOT NULL,
        errand TEXT NOT NULL, goal TEXT NOT NULL, steps INTEGER NOT NULL DEFAULT 0,
        begun TEXT NOT NULL DEFAULT '', crashes INTEGER NOT NULL DEFAULT 0,
        taken INTEGER NOT NULL DEFAULT 0, ended TEXT);
    CREATE INDEX turns_open ON turns (conversation) WHERE ended IS NULL;
    CREATE INDEX turns_of_errand ON turns (errand)"""
]


class Incoming(Struct, frozen=True, omit_defaults=True):
    conversation: str
    origin: Origin
    message: Message
    wake: bool = True
    """If false, it only enters the history and costs no model call."""
    errand: str = ""
    """The errand that it carries on. Without one it begins a new errand."""
    call: Call | None = None
    """An approved call, run as it stands before the model is asked anything."""


class Conversations:
    def __init__(self, runtime: Runtime, agent_for: Callable[[Turn], loop.Agent]) -> None:
        runtime.db.migrate("conversations", MIGRATIONS)
        self.transcript = Transcript(runtime.db, runtime.secrets)
        self.listeners: list[Callable[[Turn, Event], None]] = []
        """Told of each event. What one stores on `Ended` commits together with the turn's end."""
        self.annotators: list[Callable[[Turn, Message], Awaitable[Message]]] = []
        """Each may add to a message, once, before it is stored and the model sees it."""
        self.running: dict[str, Turn] = {}
        self._runtime, self._db, self._agent_for = runtime, runtime.db, agent_for
        self._workers: dict[str, asyncio.Task[None]] = {}
        self.transcript.erasers.append(self._erase_goal)

    def submit(self, event: Incoming, key: str = "") -> bool:
        """Store an event, in the caller's transaction if any. False if `key` was seen before."""
        name = event.conversation
        message = self.transcript.clean(replace(event.message, origin=event.origin))
        with self._db.transaction():
            if key and not self._db.run("INSERT OR IGNORE INTO received VALUES (?)", key).rowcount:
                return False
            if event.wake or self._waiting(name) or self._open_turn(name):
                stored = msgspec.json.encode(replace(event, message=message))
                self._db.run("INSERT INTO inbox (conversation, event) VALUES (?, ?)", name, stored)
            else:
                self.transcript.add(name, message)
        if event.wake:
            self._wake(name)
        return True

    def record(self, conversation: str, message: Message) -> None:
        """Put something that happened into the history, without starting a turn."""
        self.submit(Incoming(conversation, SYSTEM, message, wake=False))

    def carry_on(self, turn_id: int, note: str) -> bool:
        """Go on with a turn that paused or failed. False if that was done already."""
        if not (row := self._db.row("SELECT * FROM turns WHERE id = ?", turn_id)):
            return False
        turn, message = self._turn(row), Message("user", note=note)
        event = Incoming(turn.conversation, turn.origin, message, errand=turn.errand)
        return self.submit(event, f"carry on:{turn_id}")

    def resume(self) -> None:
        """Pick up whatever the last process left unfinished."""
        self._db.run("UPDATE turns SET crashes = crashes + 1 WHERE ended IS NULL")
        sql = """SELECT conversation FROM inbox
            UNION SELECT conversation FROM turns WHERE ended IS NULL"""
        for (name,) in self._db.rows(sql):
            self._wake(name)

    async def suspend(self) -> None:
        """At a clean shutdown: the coming restart is no crash."""
        self._db.run("UPDATE turns SET crashes = -1 WHERE ended IS NULL")

    def busy(self, conversation: str) -> list[str]:
        """Which of a conversation and those under it (`name/…`) have work to do."""
        return [name for name in self._workers if f"{name}/".startswith(f"{conversation}/")]

    async def settled(self, conversation: str) -> None:
        """Wait until it is no longer `busy`."""
        while names := self.busy(conversation):
            await asyncio.wait([self._workers[name] for name in names])
            await asyncio.sleep(0)  # A stop may be about to clear its workers away.

    async def stop(self, conversation: str) -> bool:
        """End the turns of a conversation and of those under it. False if none ran."""
        names = self.busy(conversation)
        workers = [self._workers[name] for name in names]
        # A tool may be slow to let go, and what is said meanwhile is not stopped.
        queued = {number for name in names for number, _ in self._waiting(name)}
        for worker in workers:
            worker.cancel()
        await asyncio.gather(*workers, return_exceptions=True)
        for name, worker in zip(names, workers, strict=True):
            if self._workers.get(name) is not worker:
                continue  # Another stop saw to it, or it had finished.
            del self._workers[name]
            if turn := self._open_turn(name) or self._new_turn(name):
                self._close(turn, Ended("stopped"), queued)
            self._wake(name)
        return bool(names)

    def _erase_goal(self, turn: int, _: Message) -> None:
        sql = "UPDATE turns SET goal = '' WHERE errand = (SELECT errand FROM turns WHERE id = ?)"
        self._db.run(sql, turn)

    def _wake(self, name: str) -> None:
        if name not in self._workers:
            self._workers[name] = self._runtime.tasks.spawn(self._work(name))

    async def _work(self, name: str) -> None:
        while True:
            try:
                if not (turn := self._open_turn(name) or self._new_turn(name)):
                    del self._workers[name]
                    return
                await self._run(turn)
            except Exception as error:  # Even the failure could not be stored: the disk is full.
                log.exception("%s waits", name)
                self._runtime.health.failed("database", error)
                await asyncio.sleep(2)

    async def _run(self, turn: Turn) -> None:
        if self._db.value("SELECT crashes FROM turns WHERE id = ?", turn.id) >= CRASHES:
            return self._close(turn, Ended("set_aside", self._account(turn)))
        turn.history = self.transcript.context(turn.conversation)
        emit = partial(self._emit, turn)
        self.running[turn.conversation] = turn
        try:
            emit(Began())
            await loop.run(self._agent_for(turn), turn, partial(self._steer, turn), emit)
        except sqlite3.OperationalError:
            raise
        except Exception as error:
            log.error("turn %d failed: %s", turn.id, error, exc_info=not isinstance(error, Problem))
            self._close(turn, Ended("failed", describe(error), error))
        finally:
            del self.running[turn.conversation]
        return None

    def _account(self, turn: Turn) -> str:
        """A line for each thing that was asked in a turn, and for each call that it came to."""
        messages = self.transcript.of_turn(turn.id, turn.conversation)
        calls = [call for message in messages for call in message.calls]
        if self._is_first(turn):
            calls += [event.call for _, event in self._waiting(turn.conversation)[:1] if event.call]
        asked = [turn.goal, *(message.text for message in messages if message.role == "user")]
        lines = (*asked, *(f"→ {call.name} {call.arguments}" for call in calls))
        return "\n".join(dict.fromkeys(line[:QUOTE_LENGTH] for line in lines if line))

    def _emit(self, turn: Turn, event: Event) -> None:
        if not isinstance(event, Ended):
            return self._tell(turn, event)
        with self._db.transaction():
            self._db.run("UPDATE turns SET ended = ? WHERE id = ?", event.how, turn.id)
            return self._tell(turn, event)

    def _tell(self, turn: Turn, event: Event) -> None:
        for listener in self.listeners:
            listener(turn, event)

    def _close(self, turn: Turn, ending: Ended, queued: Container[int] = ()) -> None:
        """End a turn that the loop did not, leaving a history that later turns can build on.

        A stop covers those of the `queued` events that were for this turn; a failure only the
        event that began it.
        """
        stopped = ending.how == "stopped"
        with self._db.transaction():
            if ending.how == "set_aside":
                self.transcript.set_aside(turn.id)
            turn.history = self.transcript.context(turn.conversation)
            abandon(turn, "Not run: the turn ended.")
            for number, event in self._waiting(turn.conversation):
                if stopped and number not in queued:
                    break
                if self._is_first(turn) or (stopped and _joins(turn, event)):
                    self._take(turn, number, event.message)
            if stopped:
                turn.add(Message("user", note="[Stopped by the user. Do not go on unasked.]"))
            self._emit(turn, ending)

    async def _steer(self, turn: Turn) -> None:
        """Take the event that began the turn, and all that may join it."""
        for number, event in self._waiting(turn.conversation):
            if not (self._is_first(turn) or _joins(turn, event) or not event.wake):
                continue
            message = await self._annotate(turn, event.message) if event.wake else event.message
            with self._db.transaction():
                self._take(turn, number, message)
                if event.call:
                    call = replace(event.call, id=f"call_{uuid.uuid4().hex[:24]}")
                    turn.add(Message("assistant", calls=(call,), derived=turn.marked))
                    return

    async def _annotate(self, turn: Turn, message: Message) -> Message:
        # By offset, since CST is both China's time and Chicago's.
        stamp = f"[{self._runtime.local(message.at):%a %Y-%m-%d %H:%M UTC%z}]"
        message = replace(message, note=f"{stamp}\n{message.note}".strip())
        for annotate in self.annotators:
            try:
                message = await annotate(turn, message)
            except Exception:
                log.exception("a message goes on without its annotation")
        return message

    def _take(self, turn: Turn, number: int, message: Message) -> None:
        self._db.run("DELETE FROM inbox WHERE id = ?", number)
        self._db.run("UPDATE turns SET taken = 1 WHERE id = ?", turn.id)
        turn.add(message)

    def _is_first(self, turn: Turn) -> bool:
        return not self._db.value("SELECT taken FROM turns WHERE id = ?", turn.id)

    def _waiting(self, name: str) -> list[tuple[int, Incoming]]:
        rows = self._db.rows("SELECT id, event FROM inbox WHERE conversation = ? ORDER BY id", name)
        return [(number, msgspec.json.decode(event, type=Incoming)) for number, event in rows]

    def _open_turn(self, name: str) -> Turn | None:
        row = self._db.row("SELECT * FROM turns WHERE conversation = ? AND ended IS NULL", name)
        return self._turn(row) if row else None

    def _new_turn(self, name: str) -> Turn | None:
        with self._db.transaction():
            for number, event in self._waiting(name):
                if not event.wake:
                    self._db.run("DELETE FROM inbox WHERE id = ?", number)
                    self.transcript.add(name, event.message)
                    continue
                errand = event.errand or uuid.uuid4().hex
                sql = "SELECT goal FROM turns WHERE errand = ? AND conversation = ? LIMIT 1"
                goal = self._db.value(sql, errand, name) or event.message.text or event.message.note
                self._db.run(
                    "INSERT INTO turns (conversation, origin, errand, goal) VALUES (?, ?, ?, ?)",
                    name,
                    msgspec.json.encode(event.origin),
                    errand,
                    goal[:GOAL_LENGTH],
                )
                return self._open_turn(name)
        return None

    def _turn(self, row: sqlite3.Row) -> Turn:
        origin = msgspec.json.decode(row["origin"], type=Origin)
        return Turn(
            id=row["id"],
            conversation=row["conversation"],
            origin=origin,
            errand=row["errand"],
            goal=row["goal"],
            db=self._db,
            transcript=self.transcript,
            steps=row["steps"],
            begun=row["begun"],
        )


def _joins(turn: Turn, event: Incoming) -> bool:
    return event.origin == turn.origin and event.errand in ("", turn.errand)
