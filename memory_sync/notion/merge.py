"""The rules by which a row and its item come to agree. Nothing here talks to Notion."""

import re
from collections.abc import Collection
from typing import Any, cast

from msgspec.structs import replace

from harness.host.secrets import Secrets
from memory_sync.archive import Archive
from memory_sync.items import BY_AGENT, BY_DISTILLER, BY_OWNER, Item, Kind
from memory_sync.notion.api import Json
from memory_sync.notion.ledger import UNKNOWN, Ledger, Link, table_of
from memory_sync.notion.rows import BY_OTHERS, SOURCES, Row
from memory_sync.notion.workspace import Workspace

EDITABLE = ("text", "kind", "project", "day", "pinned", "trashed")
"""The other fields are ours alone, and are put right if someone changes them."""
FLAGS = ("essential", "coding")


def withheld(item: Item) -> bool:
    """Whether its words must not be in Notion, not even in the trash."""
    redone = item.kind == "digest" and item.deleted and item.author == BY_DISTILLER
    return item.private or not item.text or redone


class Merge:
    def __init__(
        self, ledger: Ledger, archive: Archive, secrets: Secrets, workspace: Workspace, owner: str
    ) -> None:
        self._ledger, self._items, self._archive = ledger, ledger.items, archive
        self._secrets, self._workspace, self._owner = secrets, workspace, owner
        self._bots = {workspace.bot, *(table.maker for table in workspace.tables.values())}

    def wanted(self, item: Item) -> Row:
        """The row that an item should have."""
        row = self._whole(item)
        if not withheld(item):
            return row
        # A day's page stays without its digest, since others may have written on it.
        stays = item.kind == "digest" and (not item.deleted or item.author == BY_DISTILLER)
        return replace(row, text="", project="", hints="", trashed=not stays)

    def unsent(self, link: Link) -> set[str]:
        """The fields that have changed here."""
        prints = self.wanted(self._items.need(link.key)).prints()
        return {name for name, value in prints.items() if value != link.ours[name]}

    def absorb(self, link: Link, page: Json) -> Row:
        """Take in what has changed in a page that was just read. Where both sides did, it wins."""
        row, item = self._workspace.tables[link.table].read(page), self._items.need(link.key)
        prints, changed = row.prints(), set()
        for name, value in prints.items():
            renewed = link.theirs[name] == UNKNOWN and (
                name != "text" or item.text.strip().startswith(row.text)
            )
            if renewed or link.sent.get(name) == value:
                link.ours[name] = value
            elif value != link.theirs[name]:
                changed.add(name)
        # A blank cell is on its way to being retyped, or holds an option that we do not know.
        changed -= {name for name in ("text", "kind", "day") if not getattr(row, name)}
        with self._ledger.db.transaction():
            item = self._edit(item, row, self._accepted(item, link, changed), page)
            ours = self.wanted(item).prints()
            for name in changed:
                agreed = name in EDITABLE and not withheld(item)
                link.ours[name] = ours[name] if agreed else prints[name]
            link.theirs, link.sent, link.trashed = prints, {}, row.trashed
            self._ledger.save(link)
        return row

    def adopt(self, table: str, page: Json) -> bool:
        """Give a row that has no link its item. False if it is a stray copy that we made."""
        place, ledger = self._workspace.tables[table], self._ledger
        if not (row := place.read(page)).text:
            return True
        restoring = ledger.restoring
        bots, maker = self._bots, page["created_by"]["id"]
        usable = (restoring or maker in bots or maker == self._owner) and bool(
            re.fullmatch(r"[\w-]{1,40}", row.key, re.ASCII)
        )
        item = self._items.get(row.key) if usable else None
        link, prints = ledger.link(row.key) if item else None, row.prints()
        echo = page["last_edited_by"]["id"] in bots and any(
            self._whole(old).text == row.text for old in self._items.revisions(row.key)
        )
        if item and link and link.page and maker in bots and echo:
            return False
        with ledger.db.transaction():
            free = not (link and link.page) and (
                restoring or maker in bots or not (link and link.sent)
            )
            if item and free and (link or restoring) and table_of(item) == table:
                base = link.sent if link and link.sent else self._whole(item, False).prints()
                base = prints if echo else base
                link = Link(item.key, table, page["id"], dict(base), dict(base))
                self.absorb(link, page)
            else:
                item = self._new(replace(row, key=row.key * (usable and not item)), page)
                ours = prints | {"text": self.wanted(item).prints()["text"]}
                link = Link(item.key, table, page["id"], ours, prints)
                ledger.save(link)
            if self.unsent(link):
                ledger.look_at(link.key)
        return True

    def _whole(self, item: Item, trashed: bool | None = None) -> Row:
        scrub = self._secrets.scrub
        source = BY_OTHERS if item.marked else item.author
        row = Row(
            scrub(item.text).strip(),
            day=self._archive.day(item.at),
            trashed=item.deleted if trashed is None else trashed,
            key=item.key,
            source=source
            if source in SOURCES and (item.marked or source != BY_OTHERS)
            else BY_AGENT,
        )
        if item.kind == "digest":
            return row
        hints = " ".join([*(f"#{flag}" for flag in FLAGS if getattr(item, flag)), item.terms])
        fields = {"project": scrub(item.project), "hints": scrub(hints).strip()}
        return replace(row, kind=item.kind, pinned=item.pinned, **fields)

    def _accepted(self, item: Item, link: Link, changed: set[str]) -> set[str]:
        if not withheld(item):
            return changed.intersection(EDITABLE)
        # An edit of words that are being purged would bring them back.
        purging = not item.text and link.theirs["text"] != Row().prints()["text"]
        return changed & {"" if purging else "text", "trashed" if item.kind == "digest" else ""}

    def _edit(self, item: Item, row: Row, fields: Collection[str], page: Json) -> Item:
        held = self._whole(item)
        edits: dict[str, Any] = {
            name: getattr(row, name) for name in fields if getattr(row, name) != getattr(held, name)
        }
        if not edits:
            return item
        author = self._author(row, page)
        if "day" in edits:
            edits["at"] = self._moment(edits.pop("day"), item.at)
        if "trashed" in edits:
            edits["deleted"] = edits.pop("trashed") or not item.text
        if "text" in edits:
            # Correcting one line of outside text does not vouch for the others.
            kept = set(filter(None, held.text.split("\n"))) & set(row.text.split("\n"))
            edits |= {"terms": "", "marked": item.marked and bool(kept)}
            if not item.private:
                edits["deleted"] = row.trashed
        if author == BY_OTHERS and edits != {"deleted": True}:
            edits["marked"] = True
        return self._items.change(item.key, author, **edits)

    def _new(self, row: Row, page: Json) -> Item:
        author = self._author(row, page)
        # The owner may only have pinned a row that another made, or copied one of outside text.
        if row.source == BY_OTHERS or not (
            page["created_by"]["id"] == self._owner or (self._ledger.restoring and row.source)
        ):
            author = BY_OTHERS
        words = row.hints.split() if author != BY_OTHERS else []
        item = Item(
            kind=cast(Kind, row.kind or "note"),
            text=row.text,
            author=author,
            key=row.key,
            project=row.project,
            at=self._moment(row.day, 0),
            terms=" ".join(word for word in words if word[1:] not in FLAGS),
            pinned=row.pinned,
            marked=author == BY_OTHERS,
            essential="#essential" in words,
            coding="#coding" in words,
        )
        return self._items.add(item)

    def _author(self, row: Row, page: Json) -> str:
        """Agents that share our token look like us, so its word counts only in a restore."""
        editor = page["last_edited_by"]["id"]
        if editor == self._owner:
            return BY_OWNER
        ours = self._ledger.restoring and editor in self._bots
        return row.source if ours and row.source else BY_OTHERS

    def _moment(self, day: str, otherwise: float) -> float:
        """Years that some systems cannot turn into a time are passed over."""
        return self._archive.span(day)[0] if "1971" <= day < "3000" else otherwise
