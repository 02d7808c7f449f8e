"""Paragraphs that we add to pages which others write on too. Each is added once, and only ours go."""

import contextlib
from collections.abc import Collection, Mapping
from typing import NamedTuple

from harness.host.database import Database
from harness.host.secrets import Secrets
from harness.host.text import beginning
from memory_sync.notion.api import Api, Json, Missing, Refused
from memory_sync.notion.rows import fingerprint, plain, rich

LONGEST = 60_000
"""Characters in a paragraph and in a request. With the markup, that stays below 500 KB."""
MOST = 100


class Paragraph(NamedTuple):
    heading: str
    text: str


class Blocks:
    def __init__(self, api: Api, db: Database, secrets: Secrets) -> None:
        self._api, self._db, self._secrets = api, db, secrets

    async def add(self, page: str, paragraphs: Mapping[str, Paragraph]) -> None:
        """Append those, by reference, that the page has never had."""
        await self._claim(page)
        had, batch, size = self._held(page), dict[str, Paragraph](), 0
        for ref, (heading, text) in paragraphs.items():
            if had.get(ref):
                continue
            text = beginning(self._secrets.scrub(text).strip(), LONGEST)
            if batch and (len(batch) == MOST or size + len(text) > LONGEST):
                await self._append(page, batch)
                batch, size = {}, 0
            batch[ref] = Paragraph(self._secrets.scrub(heading), f"\n{text}")
            size += len(text)
        if batch:
            await self._append(page, batch)

    async def keep_only(self, page: str, refs: Collection[str]) -> None:
        """Blank and delete the rest of ours."""
        await self._claim(page)
        for ref, block in self._held(page).items():
            if ref in refs:
                continue
            with contextlib.suppress(Missing, Refused):  # Someone has deleted it already.
                blank: Json = {"paragraph": {"rich_text": []}}
                found = await self._api.call("PATCH", f"blocks/{block}", blank)
                if not found["has_children"]:
                    await self._api.call("DELETE", f"blocks/{block}")
            self._db.run("DELETE FROM notion_blocks WHERE page = ? AND ref = ?", page, ref)

    def _held(self, page: str) -> dict[str, str]:
        rows = self._db.rows("SELECT ref, block FROM notion_blocks WHERE page = ?", page)
        return {row["ref"]: row["block"] for row in rows}

    async def _append(self, page: str, batch: Mapping[str, Paragraph]) -> None:
        children = []
        for ref, (heading, text) in batch.items():
            sql = "REPLACE INTO notion_blocks VALUES (?, ?, ?, '')"
            self._db.run(sql, page, ref, fingerprint((heading + text).strip()))
            pieces = rich(heading, annotations={"bold": True}) + rich(text)
            children.append({"type": "paragraph", "paragraph": {"rich_text": pieces}})
        await self._db.sync()
        added = await self._api.call("PATCH", f"blocks/{page}/children", {"children": children})
        with self._db.transaction():
            for ref, block in zip(batch, added["results"], strict=False):
                sql = "UPDATE notion_blocks SET block = ? WHERE page = ? AND ref = ?"
                self._db.run(sql, block["id"], page, ref)

    async def _claim(self, page: str) -> None:
        """After an append that got no clear answer, see what of it was saved."""
        held = set(self._held(page).values())
        if "" not in held:
            return
        async for block in self._api.each(f"blocks/{page}/children"):
            if block["type"] == "paragraph" and block["id"] not in held:
                self._db.run(
                    """UPDATE notion_blocks SET block = ? WHERE rowid = (SELECT min(rowid)
                    FROM notion_blocks WHERE page = ? AND print = ? AND block = '')""",
                    block["id"],
                    page,
                    fingerprint(plain(block["paragraph"]["rich_text"]).strip()),
                )
        self._db.run("DELETE FROM notion_blocks WHERE page = ? AND block = ''", page)
