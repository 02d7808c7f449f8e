"""Keeps the items and the rows of Memory and Journal the same."""

import asyncio
import contextlib
import logging
import time
from datetime import UTC, datetime
from typing import Literal

from msgspec.structs import replace

from harness.host.errors import Problem
from harness.host.language import Text
from memory_sync.notion.api import TRIES, Api, Busy, Json, Missing, Refused, Stop, after
from memory_sync.notion.ledger import POLLED, RETRY_REFUSED, SWEPT, Ledger, Link, table_of
from memory_sync.notion.merge import Merge, withheld
from memory_sync.notion.rows import Row
from memory_sync.notion.workspace import Workspace, check

log = logging.getLogger(__name__)

Verdict = Literal["", "forget", "restore"]
"""What the owner says of rows that vanished in a mass."""
TABLES = ("memory", "journal")
OVERLAP = 180
"""Seconds by which polls overlap: Notion rounds times down to the minute, and its queries lag."""
AT_ONCE = 4
"""Requests under way together, since one takes longer than the rate limit allows for it."""

VANISHED = Text(
    "More than {count} rows have vanished from Notion at once. Is that what you meant? "
    "Answer here, or with `pa notion sync --vanished forget` or `restore`.",
    "Notion 里一下子少了 {count} 行以上，是你有意删除的吗？"
    "请在这里回答，或运行 `pa notion sync --vanished forget` 或 `restore`。",
)


class Vanished(Stop):
    pass


class Mirror:
    """One of its methods runs at a time. Each may be cut short at any point, and run again."""

    def __init__(
        self, api: Api, ledger: Ledger, merge: Merge, workspace: Workspace, settle: float
    ) -> None:
        self.lost: list[str] = []
        """The keys of items whose rows were moved away or deleted for good. The caller clears it."""
        self._api, self._ledger, self._merge, self._settle = api, ledger, merge, settle
        self._db, self._items, self._tables = ledger.db, ledger.items, workspace.tables

    async def poll(self) -> None:
        """Find the rows that were edited lately."""
        since, began = self._db.get(POLLED) - OVERLAP, time.monotonic()
        recent = after("last_edited_time", datetime.fromtimestamp(since, UTC).isoformat())
        for table in TABLES:
            await self._list(table, recent)
        self._listed(began)

    async def sweep(self, verdict: Verdict = "") -> None:
        """Compare every row, and find those that are gone."""
        began = time.monotonic()
        for table in TABLES:
            await check(self._api, self._tables[table])
            expected = self._ledger.live(table)
            most = max(10, min(len(expected) // 5, 100))
            await self._list(table, unseen=expected)
            absent = [link for page in expected if (link := self._ledger.link_at(page))]
            if len(absent) > most and verdict != "forget":
                await self._doubt(absent, most, verdict)
            for link in absent:
                self._ledger.look_at(link.key)
        with self._db.transaction():
            self._listed(began)
            self._db.set(SWEPT, self._ledger.clock())

    async def flush(self, seconds: float) -> bool:
        """Work through the queue for about this long. True if time ran out."""
        deadline, failures = time.monotonic() + seconds, list[Exception]()
        held: set[str] = set()

        async def work() -> bool:
            while not failures and (taken := self._ledger.take(self._settle, held)):
                held.add(key := taken[0])
                try:
                    if await self._reconcile(*taken):
                        self._ledger.done(key)
                        held.discard(key)
                except Exception as error:
                    failures.append(error)
                await asyncio.sleep(0)
                if time.monotonic() > deadline:
                    return True
            return False

        async with asyncio.TaskGroup() as group:
            workers = [group.create_task(work()) for _ in range(AT_ONCE)]
        self._ledger.end_restoring()
        if failures:
            raise failures[0]
        return any(worker.result() for worker in workers)

    def _listed(self, began: float) -> None:
        """The next poll goes on from when this pass began, by Notion's clock."""
        self._db.set(POLLED, self._api.time - (time.monotonic() - began))

    async def _list(self, table: str, *conditions: Json, unseen: set[str] | None = None) -> None:
        """A listing may be out of date, so a row that differs is only queued to be read."""
        async for pages in self._api.rows(self._tables[table].source, *conditions):
            for page in pages:
                if unseen:
                    unseen.discard(page["id"])
                if not (link := self._ledger.link_at(page["id"])):
                    await self._adopt(table, page)
                elif self._tables[table].read(page).prints() != link.theirs:
                    self._ledger.look_at(link.key)

    async def _adopt(self, table: str, page: Json) -> None:
        place, path = self._tables[table], f"pages/{page['id']}"
        try:
            if not self._merge.adopt(table, page):
                page = await self._api.call("GET", path)
                if not (page["in_trash"] or self._merge.adopt(table, page)):
                    blank = place.write(Row(), ("text", "project", "hints"), page)
                    await self._api.call("PATCH", path, {"properties": blank, "in_trash": True})
        except Stop:
            raise
        except Problem as problem:
            log.warning("the row %s is passed over: %s", page["id"], problem)
        await asyncio.sleep(0)

    async def _doubt(self, absent: list[Link], most: int, verdict: Verdict) -> None:
        """Absence is only a hint: new rows take a while to be listed."""
        gone = 0
        for link in absent:
            page = await self._fetch(link)
            if page and not page["in_trash"]:
                continue
            if verdict == "restore":
                for prints in (link.ours, link.theirs):
                    prints["trashed"] = Row(trashed=True).prints()["trashed"]
                with self._db.transaction():
                    self._ledger.save(link if page else Link(link.key, link.table))
                    self._ledger.look_at(link.key)
            elif (gone := gone + 1) > most:
                raise Vanished(VANISHED(count=most))

    async def _fetch(self, link: Link) -> Json | None:
        """A row as it is now, or None if it has left the database."""
        with contextlib.suppress(Missing):
            page = await self._api.call("GET", f"pages/{link.page}")
            if self._tables[link.table].holds(page):
                return page
        return None

    async def _reconcile(self, key: str, look: bool) -> bool:
        """False if it has to wait."""
        for attempt in range(1, TRIES + 1):
            link = self._ledger.link(key) or Link(key, table_of(self._items.need(key)))
            try:
                return await (self._update(link, look) if link.page else self._create(link))
            except Busy:
                if attempt == TRIES:
                    raise
            except Problem as problem:
                if type(problem) not in (Refused, Problem):
                    raise
                await check(self._api, self._tables[link.table])
                self._ledger.put_off(key, RETRY_REFUSED, refused=True)
                break
        return False

    async def _create(self, link: Link) -> bool:
        table, key = self._tables[link.table], link.key
        if link.sent:
            if link.tried > self._ledger.clock():  # The clock went back, so the wait begins anew.
                self._ledger.save(link := replace(link, tried=self._ledger.clock()))
            if (wait := link.tried + self._settle - self._ledger.clock()) > 0:
                self._ledger.put_off(key, wait)
                return False
            await self._list(
                link.table, {"property": table.ids["key"], "rich_text": {"equals": key}}
            )
            if (found := self._ledger.link(key)) and found.page:
                return await self._update(found, True)
        row = self._merge.wanted(self._items.need(key))
        if row.trashed or not row.text:
            return True
        body = {
            "parent": {"type": "data_source_id", "data_source_id": table.source},
            "properties": table.write(row, row.__struct_fields__),
        }
        intent = replace(link, sent=row.prints(), tried=self._ledger.clock())
        page = await self._send(link, intent, "POST", "pages", body)
        self._ledger.save(Link(key, link.table, page["id"], intent.sent, table.read(page).prints()))
        return True

    async def _update(self, link: Link, look: bool) -> bool:
        if not (look or link.sent or self._merge.unsent(link)):
            return True
        page = await self._fetch(link)
        if not page or (page["in_trash"] and not link.trashed):
            await check(self._api, self._tables[link.table])  # All of it may be gone.
        if not page:
            if not link.trashed:
                self.lost.append(link.key)
            self._ledger.save(anew := Link(link.key, link.table))
            return not (link.trashed or self._merge.unsent(link)) or await self._create(anew)
        for _ in range(TRIES):
            if not (step := self._step(link, self._merge.absorb(link, page))):
                self._ledger.save(link)
                return True
            page = await self._write(link, page, *step)
        return False

    def _step(self, link: Link, held: Row) -> tuple[Row, set[str]] | None:
        """The next write: a row in the trash cannot be edited, so it comes out first or goes last."""
        item = self._items.need(link.key)
        wanted, fields = self._merge.wanted(item), self._merge.unsent(link)
        for name in [name for name in fields if getattr(wanted, name) == getattr(held, name)]:
            link.ours[name] = link.theirs[name]
            fields.remove(name)
        if held.trashed:
            out = "trashed" in fields or (withheld(item) and held.text)
            return (replace(wanted, trashed=False), {"trashed"}) if out else None
        return (wanted, fields - {"trashed"} or fields) if fields else None

    async def _write(self, link: Link, page: Json, row: Row, fields: set[str]) -> Json:
        table, path = self._tables[link.table], f"pages/{link.page}"
        written = table.write(row, fields, page)
        body: Json = {"in_trash": row.trashed} if "trashed" in fields else {"properties": written}
        sent = {name: value for name, value in row.prints().items() if name in fields}
        saved = await self._send(link, replace(link, sent=sent), "PATCH", path, body)
        # Only what we wrote counts as agreed. Anything else that is new in the answer is an edit.
        ours = {n: p for n, p in saved["properties"].items() if p["id"] in written}
        expected = page | {"properties": page["properties"] | ours, "in_trash": row.trashed}
        prints = table.read(expected).prints()
        link.ours |= sent
        link.theirs |= {name: prints[name] for name in fields}
        return saved

    async def _send(self, link: Link, intent: Link, method: str, path: str, body: Json) -> Json:
        """The intent is on the disk first, so that we know our own write if its answer is lost."""
        self._ledger.save(intent)
        await self._db.sync()
        try:
            return await self._api.call(method, path, body, fresh=True)
        except (Busy, Refused):
            self._ledger.save(link)
            raise
