"""Full-text search over messages or notes, in English and Chinese, with no model.

The FTS5 index is as lean as one can be: it knows only which entries hold a term. A search reads a
bounded part of it, rarest terms first, and scores the best few entries from their text. So its
cost hardly grows with the history.
"""

import asyncio
import json
import math
import re
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from datetime import datetime, tzinfo
from typing import TypeVar

from msgspec import Struct

from harness.agent.ranking import AROUND, damping, rank
from harness.agent.terms import day_terms, is_dense, key_terms, named_days, respellings, terms
from harness.host.database import Database

T = TypeVar("T")

QUERY_LENGTH, QUERY_TERMS = 1_000, 64
"""What lies past these in a query is left out."""
COUNTED = 2_000
"""A term's entries are counted this far back, and the rest is estimated."""
CHARACTER = 0.6
"""A single Chinese character says less than a word does."""
GUESS = 0.6
"""So does a word that is only like the one asked for."""
END_OF_TIME = 1e11

MIGRATIONS = [
    """CREATE TABLE {0} (
        id INTEGER PRIMARY KEY AUTOINCREMENT, size INTEGER NOT NULL, hidden INTEGER NOT NULL,
        marked INTEGER NOT NULL, at REAL NOT NULL, day TEXT NOT NULL, key NOT NULL,
        scope TEXT NOT NULL, session TEXT NOT NULL, position INTEGER NOT NULL,
        speaker TEXT NOT NULL, extra TEXT NOT NULL, text TEXT NOT NULL);
    CREATE INDEX {0}_by_key ON {0} (key, session);
    CREATE INDEX {0}_by_time ON {0} (at);
    CREATE INDEX {0}_in_order ON {0} (session, position);
    CREATE VIRTUAL TABLE {0}_terms USING fts5 (
        terms, content = '', detail = none, columnsize = 0, tokenize = ascii)"""
]


class Entry(Struct, frozen=True):
    key: str | int
    """The caller's name for it."""
    text: str
    at: float
    speaker: str = ""
    session: str = ""
    """Entries of one session are neighbours, in the order in which they were added."""
    scope: str = ""
    """A search can be held to one, such as a group. A session must lie within one scope."""
    extra: str = ""
    """Further words to find it by."""
    marked: bool = False
    hidden: bool = False
    """Kept, but never found."""
    id: int = 0
    """Given by the index. It rises, and is never used again."""


class Hit(Struct, frozen=True):
    entry: Entry
    score: float
    """About 1 if it has all of the query's words."""


class Query(Struct, frozen=True):
    text: str
    """Anything at all: none of it is syntax. With no words, the latest entries are found."""
    limit: int = 10
    scope: str = ""
    since: float = -END_OF_TIME
    until: float = END_OF_TIME
    effort: int = 50_000
    """How many index entries may be read, at about half a microsecond each."""
    guesses: int = 0
    """How many words that no entry holds may be taken as misspelt or cut short."""

    @property
    def dated(self) -> bool:
        return (self.since, self.until) != (-END_OF_TIME, END_OF_TIME)


class Index:
    def __init__(self, db: Database, name: str, zone: tzinfo) -> None:
        """`name` names its tables. `zone` decides on which day an entry lies."""
        db.migrate(name, [step.format(name) for step in MIGRATIONS])
        self.name, self._db, self._zone = name, db, zone

    def add(self, *entries: Entry) -> None:
        """Store entries, in the caller's transaction if there is one."""
        name, indexed = self.name, []
        with self._db.transaction():
            for entry in entries:
                day = datetime.fromtimestamp(entry.at, self._zone).date().isoformat()
                size, words = _prepare(entry, day)
                number = self._db.insert(
                    f"""INSERT INTO {name} VALUES (NULL, ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8,
                    (SELECT coalesce(max(position), 0) + 1 FROM {name} WHERE session = ?8),
                    ?9, ?10, ?11)""",
                    size,
                    entry.hidden,
                    entry.marked,
                    entry.at,
                    day,
                    entry.key,
                    entry.scope,
                    entry.session,
                    entry.speaker,
                    entry.extra,
                    entry.text,
                )
                indexed.append((number, words))
            # All together, since FTS5 writes a segment whenever another statement comes between.
            sql = f"INSERT INTO {name}_terms (rowid, terms) VALUES (?, ?)"
            self._db.connection.executemany(sql, indexed)

    def get(self, key: str | int, session: str | None = None) -> list[Entry]:
        if session is None:
            return self._select("key = ?", key)
        return self._select("key = ? AND session = ?", key, session)

    def after(self, number: int, limit: int) -> list[Entry]:
        """The entries that follow an id, hidden ones too."""
        return self._select("id > ? ORDER BY id LIMIT ?", number, limit)

    def between(self, since: float, until: float, after: int = 0, limit: int = -1) -> list[Entry]:
        """The visible entries of a stretch of time that follow the id `after`."""
        where = "at >= ? AND at < ? AND +id > ? AND NOT hidden ORDER BY +id LIMIT ?"
        return self._select(where, since, until, after, limit)

    def of_session(self, session: str) -> list[Entry]:
        return self._select("session = ? ORDER BY position", session)

    def last(self, session: str) -> Entry | None:
        return next(iter(self._select("session = ? ORDER BY position DESC LIMIT 1", session)), None)

    def around(self, entry: Entry, before: int, after: int) -> list[Entry]:
        """An entry among its neighbours, hidden ones too."""
        at = self._db.value(f"SELECT position FROM {self.name} WHERE id = ?", entry.id)
        if at is None or not entry.session:
            return [entry]
        where = "session = ? AND position BETWEEN ? AND ? ORDER BY position"
        return self._select(where, entry.session, at - before, at + after)

    def hide(self, key: str | int, hidden: bool = True) -> None:
        self._db.run(f"UPDATE {self.name} SET hidden = ? WHERE key = ?", hidden, key)

    def remove(self, key: str | int) -> None:
        """Its terms stay in the file until `compact`."""
        name = self.name
        with self._db.transaction():
            for row in self._db.rows(f"DELETE FROM {name} WHERE key = ? RETURNING *", key):
                self._db.run(
                    f"INSERT INTO {name}_terms ({name}_terms, rowid, terms) VALUES (?, ?, ?)",
                    "delete",
                    row["id"],
                    _prepare(_entry(row), row["day"])[1],
                )

    async def compact(self) -> None:
        """Rewrite the index without the terms of removed entries, a little at a time."""
        sql = f"INSERT INTO {self.name}_terms ({self.name}_terms, rank) VALUES ('merge', ?)"
        pages = -100  # A negative number begins a merge of everything; a positive one goes on.
        while True:
            before = self._db.connection.total_changes
            self._db.run(sql, pages)
            if self._db.connection.total_changes - before < 2:
                return
            pages = 100
            await asyncio.sleep(0)

    def search(self, query: Query, alike: Mapping[int, float] | None = None) -> list[Hit]:
        """The best entries first. It holds up the event loop, so give it a small `effort`.

        `alike` gives entries, by id, a likeness in meaning from 0 to 1.
        """
        return _Search(self._db.connection, self.name, query).run(alike or {})

    async def find(self, query: Query, alike: Mapping[int, float] | None = None) -> list[Hit]:
        """Like `search`, in a thread."""
        return await self.read(lambda reader: _Search(reader, self.name, query).run(alike or {}))

    async def read(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Run `work` in a thread, on a snapshot of the database."""

        def run() -> T:
            with closing(sqlite3.connect(self._db.path, timeout=10)) as reader:
                reader.row_factory = sqlite3.Row
                reader.execute("BEGIN")
                return work(reader)

        return await asyncio.to_thread(run)

    def _select(self, where: str, *args: object) -> list[Entry]:
        return list(map(_entry, self._db.rows(f"SELECT * FROM {self.name} WHERE {where}", *args)))


class _Search:
    def __init__(self, reader: sqlite3.Connection, name: str, query: Query) -> None:
        self._run, self._name, self._query = reader.execute, name, query
        self._allowed = (
            "NOT e.hidden AND e.at >= :since AND e.at < :until AND :scope IN ('', e.scope)"
        )
        self._args = {"since": query.since, "until": query.until, "scope": query.scope}
        self._last = self._run(f"SELECT max(id) FROM {name}").fetchone()[0] or 0

    def run(self, alike: Mapping[int, float]) -> list[Hit]:
        query, name = self._query, self._name
        if not self._last:
            return []
        if not query.text.strip():
            sql = f"SELECT * FROM {name} e WHERE {self._allowed} ORDER BY at DESC, id DESC LIMIT :n"
            return [Hit(_entry(row), 0) for row in self._run(sql, self._args | {"n": query.limit})]
        text = query.text[:QUERY_LENGTH]
        asked = dict.fromkeys([*named_days(text), *(key_terms(text) or terms(text))])
        counts = {term: self._count(term) for term in list(asked)[:QUERY_TERMS]}
        weights = {term: self._weight(term, count) for term, count in counts.items()}
        unknown = [t for t, count in counts.items() if not count and re.fullmatch("[a-z]{4,20}", t)]
        for term in sorted(unknown, key=len, reverse=True)[: query.guesses]:
            for guess, count in self._guesses(term):
                counts[guess] = count
                weights.setdefault(guess, GUESS * self._weight(guess, count))
        sql = f"SELECT avg(size) FROM (SELECT size FROM {name} ORDER BY id DESC LIMIT 200)"
        usual = self._run(sql).fetchone()[0] or 1
        wanted = max(min(query.effort // 500, 100), 2 * query.limit)
        closest = sorted(alike, key=alike.__getitem__, reverse=True)[:wanted]
        chosen = self._candidates(counts, weights, usual, wanted) + closest
        rows = self._with_neighbours(chosen)
        scores = rank(rows.values(), weights, usual, alike)
        best = sorted(scores, key=lambda number: (-scores[number], -number))[: query.limit]
        return [Hit(_entry(rows[number]), scores[number]) for number in best]

    def _count(self, term: str) -> int:
        count, oldest = self._run(
            f"""SELECT count(*), min(rowid) FROM
            (SELECT rowid FROM {self._name}_terms(?) ORDER BY rowid DESC LIMIT ?)""",
            (f'"{term}"', cap := min(COUNTED, self._query.effort // 20)),
        ).fetchone()
        return int(count if count < cap else count * self._last / (self._last - oldest + 1))

    def _guesses(self, term: str) -> list[tuple[str, int]]:
        """The commonest terms that are one slip away from this one, or begin with it."""
        name = self._name
        self._run(
            f"CREATE VIRTUAL TABLE IF NOT EXISTS temp.{name}_held "
            f"USING fts5vocab(main, {name}_terms, row)"
        )
        rows = self._run(
            f"""SELECT value FROM json_each(?2)
            WHERE EXISTS (SELECT 1 FROM {name}_terms('"' || value || '"'))
            UNION ALL SELECT term FROM {name}_held
            WHERE term >= ?1 AND term <= ?1 || '~' LIMIT 10""",
            # A short word is one slip away from too many others.
            (term, json.dumps(respellings(term) if len(term) > 4 else [])),
        ).fetchall()
        return Counter({near: self._count(near) for (near,) in rows}).most_common(3)

    def _weight(self, term: str, count: int) -> float:
        rarity = math.log(1 + (self._last - count + 0.5) / (max(count, 1) + 0.5))
        return rarity * (CHARACTER if len(term) == 1 and is_dense(term) else 1)

    def _candidates(
        self, counts: Mapping[str, int], weights: Mapping[str, float], usual: float, wanted: int
    ) -> list[int]:
        """The entries that hold the most weight for their size."""
        name, query, left = self._name, self._query, self._query.effort
        first, last = 1, self._last
        if query.dated:
            sql = f"SELECT min(+id), max(+id) FROM {name} WHERE at >= :since AND at < :until"
            if (span := self._run(sql, self._args).fetchone())[0] is None:
                return []
            first, last = span
        args: dict[str, object] = {**self._args, "first": first, "last": last}
        scope = [_scope_term(query.scope)] if query.scope else []

        def read(group: list[str], columns: str, most: int) -> str:
            args[match := f"match{len(args)}"] = " ".join(f'"{term}"' for term in group + scope)
            return f"""SELECT * FROM (SELECT rowid AS id, {columns} FROM {name}_terms(:{match})
                WHERE rowid BETWEEN :first AND :last ORDER BY rowid DESC LIMIT {most})"""

        parts, common = [], []
        for term in sorted(filter(counts.get, counts), key=counts.__getitem__):
            if (cost := counts[term] * (last - first + 1) // self._last) <= left:
                parts.append(read([term], f"{weights[term]} AS rare, 0 AS common", query.effort))
                left -= cost
            else:
                common.append(term)
        # Terms too common to read through may still be rare together.
        for group in (common[:size] for size in (1, 2, 3, 5) if size <= len(common)):
            weight = sum(weights[term] for term in group)
            parts.append(read(group, f"0 AS rare, {weight} AS common", query.effort // 30))
        if not parts:
            return []
        rows = self._run(
            f"""SELECT id, held, size FROM (
                SELECT id, sum(rare) + max(common) AS held FROM ({" UNION ALL ".join(parts)})
                GROUP BY id ORDER BY held DESC, id DESC LIMIT {-1 if query.dated else 20 * wanted}
            ) CROSS JOIN {name} e USING (id) WHERE {self._allowed} LIMIT {5 * wanted}""",
            args,
        ).fetchall()
        rows.sort(key=lambda row: -row["held"] / (1 + damping(row["size"], usual)))
        return [row["id"] for row in rows[:wanted]]

    def _with_neighbours(self, numbers: Iterable[int]) -> dict[int, sqlite3.Row]:
        rows = self._run(
            f"""SELECT * FROM {self._name} e WHERE {self._allowed} AND id IN (
                SELECT value FROM json_each(:ids) UNION ALL
                SELECT near.id FROM json_each(:ids) CROSS JOIN {self._name} hit ON hit.id = value
                CROSS JOIN {self._name} near ON near.session = hit.session AND hit.session != ''
                AND near.position BETWEEN hit.position - :reach AND hit.position + :reach)""",
            self._args | {"ids": json.dumps(list(numbers)), "reach": max(AROUND)},
        )
        return {row["id"]: row for row in rows}


def _prepare(entry: Entry, day: str) -> tuple[int, str]:
    """An entry's size in terms, and all that the index holds for it."""
    words = terms(f"{entry.text} {entry.extra}")
    labels = [*terms(entry.speaker), *day_terms(day)]
    if entry.scope:
        labels.append(_scope_term(entry.scope))
    return len(words), " ".join(words + labels)


def _scope_term(scope: str) -> str:
    return f"¶{scope.encode().hex()}"


def _entry(row: sqlite3.Row) -> Entry:
    return Entry(
        key=row["key"],
        text=row["text"],
        at=row["at"],
        speaker=row["speaker"],
        session=row["session"],
        scope=row["scope"],
        extra=row["extra"],
        marked=bool(row["marked"]),
        hidden=bool(row["hidden"]),
        id=row["id"],
    )
