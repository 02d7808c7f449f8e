"""RSS and Atom feeds, and which of their items a digest has had."""

import asyncio
import hashlib
import html
import io
import re
from collections import Counter
from itertools import zip_longest
from typing import NamedTuple
from urllib.parse import urljoin

from harness.agent.messages import Outside
from harness.host.database import Database
from harness.host.errors import Problem
from pa.schedules.probes import Download, Probes, Unreachable

MOST = 40
"""Items in one digest. The older ones are dropped, or an archive would be news for weeks."""

MIGRATIONS = [
    """CREATE TABLE feed_items (
        conversation TEXT NOT NULL, name BLOB NOT NULL,
        PRIMARY KEY (conversation, name)) WITHOUT ROWID"""
]


class Item(NamedTuple):
    names: frozenset[bytes]
    """Its id and its link. Feeds change either, and carry each other's items."""
    text: Outside


class Reader:
    def __init__(self, db: Database, probes: Probes) -> None:
        db.migrate("feeds", MIGRATIONS)
        self._db, self._probes = db, probes

    async def fetch(self, addresses: tuple[str, ...]) -> tuple[list[list[Item]], list[Outside]]:
        """The items of each feed that works, and what is wrong with the others."""
        found = await asyncio.gather(*map(self._fetch, addresses))
        broken = [each for each in found if isinstance(each, Outside)]
        return [each for each in found if isinstance(each, list)], broken

    def take(self, conversation: str, feeds: list[list[Item]]) -> list[Outside]:
        """The newest items that this conversation has not had, which it then has."""
        sql = "SELECT 1 FROM feed_items WHERE conversation = ? AND name = ?"

        def fresh(item: Item) -> bool:
            return not any(self._db.value(sql, conversation, name) for name in item.names)

        taken: list[Outside] = []
        # The feeds take turns, so that a busy one does not crowd out the rest.
        for row in zip_longest(*(filter(fresh, feed) for feed in feeds)):
            for item in filter(fresh, filter(None, row)):
                taken.append(item.text)
                for name in item.names:
                    self._db.run("INSERT INTO feed_items VALUES (?, ?)", conversation, name)
        return taken[:MOST]

    async def _fetch(self, address: str) -> list[Item] | Outside:
        try:
            return await asyncio.to_thread(_items, address, await self._probes.download(address))
        except Problem as problem:
            return Outside(address, f"This feed cannot be read: {problem}")


def _items(address: str, download: Download) -> list[Item]:
    import feedparser

    kind = download.kind + (f"; charset={download.charset}" if download.charset else "")
    # Given bytes and not a stream, it would try them as a file's name.
    feed = feedparser.parse(
        io.BytesIO(download.data),
        response_headers={"content-type": kind},
        sanitize_html=False,
        resolve_relative_uris=False,
    )
    if not feed.get("version"):
        raise Unreachable("it is neither RSS nor Atom.")
    links = Counter(entry.get("link") for entry in feed.entries)
    items = []
    for entry in sorted(feed.entries, key=lambda e: e.get("published_parsed") or (), reverse=True):
        title, link = _text(entry.get("title", ""), 200), entry.get("link", "")
        summary = _text(entry.get("summary", ""), 250)
        whole = urljoin(address, link) if link else ""
        # Some feeds give every item the link of their front page.
        names = [entry.get("id") and f"{address} {entry.id}", whole * (links[link] == 1)]
        keys = list(filter(None, names)) or [f"{address} {title} {summary}"]
        digests = frozenset(hashlib.sha256(key.encode()).digest()[:12] for key in keys)
        source = _text(feed.feed.get("title", address), 60)
        items.append(Item(digests, Outside(source, f"{title}\n{whole}\n{summary}", foreign=True)))
    return items


def _text(markup: str, most: int) -> str:
    return " ".join(html.unescape(re.sub("<[^<>]*>", " ", markup[: 40 * most])).split())[:most]
