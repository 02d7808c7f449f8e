"""A shared page for each coding project: results are added to it, and briefs read it."""

import asyncio
import contextlib
import logging
from collections.abc import Collection

from harness.host.errors import Problem, describe
from harness.host.text import both_ends
from memory_sync.notion.api import Api, Missing, Refused
from memory_sync.notion.blocks import Blocks, Paragraph
from memory_sync.notion.ledger import Ledger
from memory_sync.notion.rows import Table, rich

log = logging.getLogger(__name__)

OURS = "pa · "
"""Begins each result, which Notion's Markdown keeps on one line."""
LONGEST, PATIENCE = 20_000, 4


class ProjectPages:
    def __init__(
        self, api: Api, ledger: Ledger, blocks: Blocks, table: Table, settle: float
    ) -> None:
        self._api, self._db, self._clock = api, ledger.db, ledger.clock
        self._blocks, self._table, self._settle = blocks, table, settle

    async def refresh(self, names: Collection[str]) -> None:
        """See that each project has a page, and keep a copy for when Notion is out of reach."""
        for name in names:
            if await self._page(name):
                await self._read(name)

    async def notes(self, name: str) -> str:
        """What others wrote on a project's page."""
        try:
            async with asyncio.timeout(PATIENCE):
                await self._read(name)
        except (Problem, TimeoutError) as error:
            log.warning("a brief gets the last copy of its Notion page: %s", describe(error))
        return str(self._db.get(self._key("notes", name), ""))

    async def flush(self) -> None:
        for ref, name, heading, text in self._db.rows(
            "SELECT * FROM notion_results ORDER BY rowid"
        ):
            if not (page := await self._page(name)):
                continue
            try:
                await self._blocks.add(page, {ref: Paragraph(OURS + heading, text)})
            except (Missing, Refused):
                with contextlib.suppress(Missing):
                    if not (await self._api.call("GET", f"pages/{page}"))["in_trash"]:
                        log.warning("Notion will not take the result %s", ref)
                        page = ""
                if page:  # The page is gone, so the result waits for a new one.
                    self._db.set(self._key("page", name), None)
                    self._db.set(self._key("tried", name), self._clock())
                    continue
            self._db.run("DELETE FROM notion_results WHERE ref = ?", ref)

    async def _page(self, name: str) -> str:
        """Empty while an earlier try to make it may yet show up."""
        if page := self._db.get(self._key("page", name)):
            return str(page)
        if abs(self._clock() - self._db.get(self._key("tried", name), 0)) < self._settle:
            return ""
        column, source = self._table.ids["name"], self._table.source
        named = {"property": column, "title": {"equals": name}}
        if not (found := [page async for rows in self._api.rows(source, named) for page in rows]):
            self._db.set(self._key("tried", name), self._clock())
            await self._db.sync()
            body = {
                "parent": {"type": "data_source_id", "data_source_id": source},
                "properties": {column: {"title": rich(name)}},
            }
            found = [await self._api.call("POST", "pages", body)]
        self._db.set(self._key("page", name), found[0]["id"])
        return str(found[0]["id"])

    async def _read(self, name: str) -> None:
        text = ""
        if page := self._db.get(self._key("page", name)):
            with contextlib.suppress(Missing, Refused):
                text = (await self._api.call("GET", f"pages/{page}/markdown"))["markdown"]
        lines = (line for line in text.split("\n") if not line.lstrip("*").startswith(OURS))
        text = both_ends("\n".join(lines).strip(), LONGEST)
        self._db.set(self._key("notes", name), text or None)

    def _key(self, what: str, name: str) -> str:
        return f"notion.{what}.{self._table.source}.{name}"
