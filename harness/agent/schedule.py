"""Stored schedules, each of whose due times fires once: through crashes, sleep and wrong clocks."""

import asyncio
import logging
import sqlite3
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Literal, NoReturn, TypeVar
from zoneinfo import ZoneInfo

import msgspec

from harness.host.language import Text
from harness.host.runtime import Runtime
from harness.host.tasks import within
from harness.host.timing import DAY, Timing, moment

T = TypeVar("T")
State = Literal["on", "paused", "done", "deleted"]
log = logging.getLogger(__name__)

LONGEST_SLEEP = 30
"""Seconds. Timers stand still while a PC sleeps, so the wall clock is looked at this often."""
LATE = 60
KEPT = 30 * DAY
"""How long one that is over can still be snoozed, run or brought back."""
WAS_DUE = Text("Late: this was due {when}.", "迟到了：原定于 {when}。")

MIGRATIONS = [
    """CREATE TABLE schedules (
        id INTEGER PRIMARY KEY AUTOINCREMENT, book TEXT NOT NULL, key TEXT, job BLOB NOT NULL,
        timing BLOB NOT NULL, grace REAL NOT NULL, state TEXT NOT NULL, due REAL,
        planned REAL NOT NULL, UNIQUE (book, key));
    CREATE INDEX schedules_due ON schedules (book, due);
    CREATE INDEX schedules_planned ON schedules (book, planned);
    CREATE TABLE schedule_runs (
        schedule INTEGER NOT NULL REFERENCES schedules ON DELETE CASCADE, due REAL NOT NULL,
        PRIMARY KEY (schedule, due)) WITHOUT ROWID"""
]


@dataclass(frozen=True)
class Schedule(Generic[T]):
    id: int
    job: T
    timing: Timing
    grace: float
    """Seconds after which a run is too stale to be made."""
    state: State
    due: float | None


class Scheduler(Generic[T]):
    """The schedules of one book, such as a bot's reminders."""

    def __init__(
        self,
        runtime: Runtime,
        book: str,
        kind: type[T],
        fire: Callable[[Schedule[T], float], object],
        missed: Callable[[list[Schedule[T]]], object],
    ) -> None:
        """`fire` gets the due time, and `missed` all that went stale together. What they store
        commits with the step to the next due time.
        """
        runtime.db.migrate("schedules", MIGRATIONS)
        self.clock: Callable[[], float] = time.time
        self.held: Callable[[Schedule[T]], float | None] = lambda schedule: None
        """The time until which a due schedule must wait, if it must."""
        self._runtime, self._db, self._health = runtime, runtime.db, runtime.health
        self._book, self._kind, self._fire, self._missed = book, kind, fire, missed
        self._changed = asyncio.Event()
        runtime.service(book, self._run)

    @property
    def _zone(self) -> ZoneInfo:
        return self._runtime.zone

    def add(self, job: T, timing: Timing, grace: float, key: str | None = None) -> Schedule[T]:
        """Store a schedule, in the place of any other with the same key."""
        over = "book = ? AND planned < ? AND state IN ('done', 'deleted')"
        with self._db.transaction():
            self._db.run(f"DELETE FROM schedules WHERE {over}", self._book, self.clock() - KEPT)
            (row,) = self._db.rows(
                """INSERT INTO schedules (book, key, job, timing, grace, state, planned)
                VALUES (?1, ?2, ?3, ?4, ?5, 'on', 0)
                ON CONFLICT (book, key) DO UPDATE SET job = ?3, timing = ?4, grace = ?5 RETURNING *""",
                self._book,
                key,
                msgspec.json.encode(job),
                msgspec.json.encode(timing),
                grace,
            )
            return self.switch(self._schedule(row), "on")

    def get(self, number: int | str) -> Schedule[T] | None:
        """By its id or its key."""
        column = "id" if isinstance(number, int) else "key"
        return next(iter(self._select(f"{column} = ?2", number)), None)

    def live(self) -> list[Schedule[T]]:
        """Those that are on, the next one first, and then the paused."""
        return self._select("state IN ('on', 'paused') ORDER BY state, due, id")

    def where(self, field: str, value: str) -> list[Schedule[T]]:
        """Those, in any state, whose job has this value."""
        return self._select("json_extract(CAST(job AS TEXT), ?2) = ?3", f"$.{field}", value)

    def count(self) -> int:
        sql = "SELECT count(due) FROM schedules WHERE book = ?"
        return int(self._db.value(sql, self._book))

    def save(self, schedule: Schedule[T]) -> None:
        """Store the changes to its job."""
        sql = "UPDATE schedules SET job = ? WHERE id = ?"
        self._db.run(sql, msgspec.json.encode(schedule.job), schedule.id)

    def switch(self, schedule: Schedule[T], state: State) -> Schedule[T]:
        """One that is switched on goes on from now. With no time left, it is done."""
        now, timing = self.clock(), schedule.timing
        due = timing.after(now, self._zone) if state == "on" else None
        ran = "SELECT 1 FROM schedule_runs WHERE schedule = ? AND due = ?"
        while due and self._db.value(ran, schedule.id, due):
            due = timing.after(due, self._zone)
        state = "done" if state == "on" and not due else state
        sql = "UPDATE schedules SET state = ?, due = ?, planned = ? WHERE id = ?"
        self._db.run(sql, state, due, now, schedule.id)
        self._changed.set()
        return Schedule(schedule.id, schedule.job, timing, schedule.grace, state, due)

    def lateness(self, due: float) -> str:
        """What a run says if it is late."""
        return WAS_DUE(when=moment(due, self._zone)) if self.clock() - due > LATE else ""

    def tick(self) -> None:
        """Fire what is due."""
        now = self.clock()
        # The clock was ahead when these were planned, and may have stepped over their times.
        for schedule in self._select("planned > ?2 AND state IN ('on', 'done')", now + LATE):
            self.switch(schedule, "on")
        if not (ripe := self._select("due <= ?2 ORDER BY due, id", now)):
            return
        stale = []
        with self._db.transaction():
            for schedule in ripe:
                if until := self.held(schedule):
                    sql = "UPDATE schedules SET due = ?, planned = ? WHERE id = ?"
                    self._db.run(sql, until, now, schedule.id)
                    continue
                first = schedule.due or now
                if first < now - schedule.grace:
                    stale.append(schedule)
                self.switch(schedule, "on")
                if due := self._latest(schedule, first, now):
                    self._start(schedule, due)
            if stale:
                self._missed(stale)

    def _latest(self, schedule: Schedule[T], first: float, now: float) -> float | None:
        """Of several times that have passed, only the last one runs, and only if it is fresh."""
        fresh = now - schedule.grace
        latest = first if first >= fresh else None
        while (due := schedule.timing.after(latest or fresh, self._zone)) and due <= now:
            latest = due
        return latest

    def _start(self, schedule: Schedule[T], due: float) -> None:
        sql = "DELETE FROM schedule_runs WHERE schedule = ? AND due < ?"
        self._db.run(sql, schedule.id, due - 2 * DAY)
        sql = "INSERT OR IGNORE INTO schedule_runs VALUES (?, ?)"
        if not self._db.run(sql, schedule.id, due).rowcount:
            return
        try:
            self._fire(schedule, due)
            self._health.worked(self._book)
        except sqlite3.OperationalError:
            raise  # The disk is full or locked. Nothing has advanced, so all is tried again.
        except Exception as error:  # It must not hold up the others.
            log.exception("schedule %d could not start", schedule.id)
            self._health.failed(self._book, error)

    async def _run(self) -> NoReturn:
        while True:
            if self._db.get(key := f"{self._book}.zone") != str(self._zone):
                for schedule in self._select("due > ?2", self.clock()):
                    self.switch(schedule, "on")
                self._db.set(key, str(self._zone))
            self.tick()
            self._changed.clear()
            due = self._db.value("SELECT min(due) FROM schedules WHERE book = ?", self._book)
            wait = min(due - self.clock(), LONGEST_SLEEP) if due else LONGEST_SLEEP
            await within(wait, self._changed.wait())

    def _select(self, condition: str, *args: object) -> list[Schedule[T]]:
        sql = f"SELECT * FROM schedules WHERE book = ?1 AND {condition}"
        return [self._schedule(row) for row in self._db.rows(sql, self._book, *args)]

    def _schedule(self, row: sqlite3.Row) -> Schedule[T]:
        job = msgspec.json.decode(row["job"], type=self._kind)
        timing = msgspec.json.decode(row["timing"], type=Timing)
        return Schedule(row["id"], job, timing, row["grace"], row["state"], row["due"])
