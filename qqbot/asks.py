"""The messages that addressed the bot: how many are let in, and which turn each went to."""

import time
from typing import Annotated

from msgspec import Meta, Struct

from harness.host.runtime import Runtime
from harness.host.timing import DAY
from qqbot.history import History, Line

Count = Annotated[int, Meta(ge=0)]

WINDOW = 600

MIGRATIONS = [
    """CREATE TABLE asks (
        line INTEGER PRIMARY KEY, grp TEXT NOT NULL, user TEXT NOT NULL, at REAL NOT NULL,
        errand TEXT);
    CREATE INDEX asks_in_order ON asks (grp, at);
    CREATE INDEX asks_of_errand ON asks (errand)"""
]


class LimitsConfig(Struct, frozen=True):
    person: Count = 12
    """Messages of one person in one group that are answered in ten minutes."""
    person_daily: Count = 60
    """The same in 24 hours."""
    group: Count = 40
    """Messages of one group that are answered in ten minutes."""
    group_daily: Count = 400
    """The same in 24 hours. None of these limits holds for the owner."""
    relays_daily: Count = 5
    """Requests that one member may have passed to the owner's agent in 24 hours."""


class Asks:
    def __init__(self, runtime: Runtime, history: History) -> None:
        runtime.db.migrate("asks", MIGRATIONS)
        self.limits = runtime.config.section("limits", LimitsConfig)
        self._db, self._history = runtime.db, history

    def allowed(self, line: Line) -> bool:
        """Another bot runs into these limits too, and its talk ends with the first silence."""
        now, limits = time.time(), self.limits
        counts = self._db.rows(
            """SELECT total(user = ?1 AND at > ?2), total(user = ?1), total(at > ?2), count(*)
            FROM asks WHERE grp = ?3 AND at > ?4""",
            line.user,
            now - WINDOW,
            line.group,
            now - DAY,
        )[0]
        most = (limits.person, limits.person_daily, limits.group, limits.group_daily)
        return all(count < limit for count, limit in zip(counts, most, strict=True))

    def add(self, line: Line) -> float:
        """Returns the time by which `take` finds it."""
        now = time.time()
        self._db.run(
            "INSERT INTO asks VALUES (?, ?, ?, ?, NULL)", line.id, line.group, line.user, now
        )
        return now

    def take(self, group: str, user: str, at: float, errand: str) -> list[Line]:
        sql = "UPDATE asks SET errand = ? WHERE grp = ? AND at = ? AND user = ? RETURNING grp, line"
        return self._lines(sql, errand, group, at, user)

    def of(self, errand: str) -> list[Line]:
        """What triggered a turn, oldest first, without what has been recalled since."""
        return self._lines("SELECT grp, line FROM asks WHERE errand = ? ORDER BY line", errand)

    def _lines(self, sql: str, *args: object) -> list[Line]:
        found = (self._history.get(*row) for row in self._db.rows(sql, *args))
        return [line for line in found if line]
