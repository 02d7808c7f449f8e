"""One end of the bridge: each frame that is sent arrives once and in order, however late.

A frame waits in the stored outbox until the other end says that it is on its disk. After a cut,
all that waits is sent again, and the other end knows the repeats by their keys.
"""

import asyncio
import contextlib
import logging
import sqlite3
import time
import uuid
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import msgspec
from msgspec import Raw, Struct
from websockets.asyncio.connection import Connection
from websockets.exceptions import ConnectionClosed

from bridge.frames import Frame
from harness.host.database import Database
from harness.host.errors import Problem, describe
from harness.host.language import Text
from harness.host.outbox import Outbox

F = TypeVar("F", bound=Frame)
T = TypeVar("T")
log = logging.getLogger(__name__)

LARGEST = 16 << 20
"""Bytes in a frame."""
MOST_HOPS = 3
"""How long a chain of frames may grow, each sent because of the one before."""
BURST_SECONDS = 10
QUESTIONS_AT_ONCE = 8

TOO_LARGE = Text(
    "That is more than the bridge carries at once ({most} MiB). Send less.",
    "内容超过了桥接单次能传送的大小（{most} MiB），请减少一些。",
)
AWAY = Text(
    "The other end of the bridge does not answer. Check that it is running.",
    "桥接的另一端没有回应，请检查它是否在运行。",
)

MIGRATIONS = ["CREATE TABLE bridge_received (key TEXT PRIMARY KEY) WITHOUT ROWID"]


class _Letter(Struct, frozen=True):
    key: str
    """Random rather than counted, so that it stays unique when either end restores a backup."""
    kind: str
    body: Raw
    hops: int


class _Data(Struct, tag="data"):
    number: int
    letter: _Letter


class _Ack(Struct, tag="ack"):
    through: int


class _Question(Struct, tag="question"):
    letter: _Letter


class _Answer(Struct, tag="answer"):
    key: str
    body: Raw = Raw(b"null")
    problem: str = ""


_decode = msgspec.json.Decoder(_Data | _Ack | _Question | _Answer).decode


class Link:
    def __init__(self, db: Database, rate: float) -> None:
        """Past `rate` frames a second, the other end is made to wait."""
        db.migrate("bridge", MIGRATIONS)
        self.outbox = Outbox(db, "bridge", _Letter)
        self.watchers: list[Callable[[bool], None]] = []
        """Told whether the other end is there, each time that a connection begins or ends."""
        self._db, self._rate = db, rate
        self._handlers: dict[str, Callable[[Raw], Any]] = {}
        self._answerers: dict[str, Callable[[Raw], Any]] = {}
        self._asked: dict[str, asyncio.Future[_Answer]] = {}
        self._socket: Connection | None = None
        self._hops = 0
        self._paid_until = 0.0

    @property
    def connected(self) -> bool:
        return self._socket is not None

    def on(self, kind: type[F], handle: Callable[[F], object]) -> None:
        """`handle` runs once for each frame, in the transaction that records its arrival."""
        self._handlers[kind.__name__] = lambda body: handle(msgspec.json.decode(body, type=kind))

    def answer(self, kind: type[F], reply: Callable[[F], Awaitable[object]]) -> None:
        self._answerers[kind.__name__] = lambda body: reply(msgspec.json.decode(body, type=kind))

    def send(self, frame: Frame) -> None:
        """Queue a frame, as part of the caller's transaction if there is one."""
        if self._hops >= MOST_HOPS:
            log.warning("a %s is dropped: frames are answering each other", type(frame).__name__)
        else:
            self.outbox.put(self._letter(frame))

    async def ask(self, frame: Frame, kind: type[T], timeout: float = 120) -> T:
        """A question that is worth nothing later, and so is not stored. Raises `Problem`."""
        if not self._socket:
            raise Problem(AWAY())
        letter = self._letter(frame)
        waiting = self._asked[letter.key] = asyncio.Future()
        try:
            async with asyncio.timeout(timeout):
                await _write(self._socket, _Question(letter))
                answer = await waiting
        except (TimeoutError, ConnectionClosed):
            raise Problem(AWAY()) from None
        finally:
            self._asked.pop(letter.key, None)
        if answer.problem:
            raise Problem(answer.problem)
        return msgspec.json.decode(answer.body, type=kind)

    async def run(self, socket: Connection) -> None:
        """Carry frames until the connection ends, or a newer one takes its place."""
        if self._socket:
            _drop(self._socket)
        self._socket = socket
        arrived: asyncio.Queue[int] = asyncio.Queue()
        try:
            self._tell(connected=True)
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._push(socket))
                tasks.create_task(self._acknowledge(socket, arrived))
                await self._read(socket, arrived, tasks)
        except* ConnectionClosed:
            pass
        finally:
            _drop(socket)
            if self._socket is socket:
                self._socket = None
                for key in list(self._asked):
                    self._settle(_Answer(key, problem=AWAY()))
                self._tell(connected=False)
        # A task group that is ending with an error swallows a cancellation.
        if (task := asyncio.current_task()) and task.cancelling():
            raise asyncio.CancelledError

    def _tell(self, connected: bool) -> None:
        for watcher in self.watchers:
            watcher(connected)

    def _letter(self, frame: Frame) -> _Letter:
        body = msgspec.json.encode(frame)
        if len(body) > LARGEST - 1024:
            raise Problem(TOO_LARGE(most=LARGEST >> 20))
        return _Letter(uuid.uuid4().hex, type(frame).__name__, Raw(body), self._hops + 1)

    async def _push(self, socket: Connection) -> None:
        sent = 0
        while True:
            parcels = await self.outbox.take(sent, limit=16)
            await self._db.sync()
            for parcel in parcels:
                await _write(socket, _Data(parcel.id, parcel.item))
            sent = parcels[-1].id

    async def _acknowledge(self, socket: Connection, arrived: asyncio.Queue[int]) -> None:
        while True:
            through = await arrived.get()
            while not arrived.empty():
                through = arrived.get_nowait()
            await self._db.sync()
            await _write(socket, _Ack(through))

    async def _read(
        self, socket: Connection, arrived: asyncio.Queue[int], tasks: asyncio.TaskGroup
    ) -> None:
        answering = asyncio.Semaphore(QUESTIONS_AT_ONCE)
        while True:
            match _decode(await socket.recv()):
                case _Data(number, letter):
                    await self._pace()
                    self._take(letter)
                    arrived.put_nowait(number)
                case _Ack(through):
                    self.outbox.confirm(through)
                case _Question(letter):
                    await self._pace()
                    await answering.acquire()
                    task = tasks.create_task(self._reply(socket, letter))
                    task.add_done_callback(lambda _: answering.release())
                case answer:
                    self._settle(answer)

    async def _pace(self) -> None:
        now = time.monotonic()
        self._paid_until = max(self._paid_until, now - BURST_SECONDS) + 1 / self._rate
        await asyncio.sleep(self._paid_until - now)

    def _take(self, letter: _Letter) -> None:
        record = "INSERT OR IGNORE INTO bridge_received VALUES (?)"
        self._hops = letter.hops
        try:
            with self._db.transaction():
                if self._db.run(record, letter.key).rowcount:
                    _find(self._handlers, letter)(letter.body)
        except sqlite3.OperationalError:
            raise  # The disk is full or locked. Unacknowledged, the frame comes again.
        except Exception:
            # Asking for it again would hold up every frame behind it for good.
            log.exception("a %s frame could not be taken", letter.kind[:50])
            self._db.run(record, letter.key)
        finally:
            self._hops = 0

    async def _reply(self, socket: Connection, letter: _Letter) -> None:
        try:
            value = await _find(self._answerers, letter)(letter.body)
            answer = _Answer(letter.key, Raw(msgspec.json.encode(value)))
        except Exception as error:
            answer = _Answer(letter.key, problem=describe(error))
        await _write(socket, answer)

    def _settle(self, answer: _Answer) -> None:
        with contextlib.suppress(KeyError, asyncio.InvalidStateError):  # The asker has given up.
            self._asked.pop(answer.key).set_result(answer)


def _find(handlers: dict[str, Callable[[Raw], Any]], letter: _Letter) -> Callable[[Raw], Any]:
    if letter.kind not in handlers:
        raise Problem(f"This end knows no {letter.kind[:50]} frame. Upgrade both ends.")
    return handlers[letter.kind]


def _drop(socket: Connection) -> None:
    """A closing handshake would wait behind frames that nobody reads any more."""
    if not socket.transport.is_closing():
        socket.transport.abort()


async def _write(socket: Connection, packet: Struct) -> None:
    await socket.send(msgspec.json.encode(packet))
