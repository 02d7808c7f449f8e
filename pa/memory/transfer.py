"""Memory in and out: JSON Lines that lose nothing, and Markdown for people."""

import asyncio
import contextlib
import hashlib
import json
import re
import warnings
from collections.abc import AsyncIterator, Iterator
from datetime import datetime
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from harness.agent.messages import whole
from harness.agent.search import Entry
from harness.host.errors import Problem, describe
from harness.host.language import Text
from memory_sync.items import BY_OWNER, Item
from pa.hub import Hub
from pa.markdown import escaped
from pa.memory.browsing import KINDS
from pa.memory.memory import Memory

PAGE = 200
EARLIEST, LATEST = 1e8, 1e10
"""1973 and 2286. A number outside them, such as 20270131, is no Unix time."""
OUTSIDE_TAG = "#outside"

BAD_TIME = Text(
    "the timestamp {value!r} is unclear. Write it as 2027-01-31T09:30",
    "timestamp {value!r} 无法确定是什么时间，请写成 2027-01-31T09:30",
)
NOT_JSON = Text("not a JSON object on one line ({why})", "不是单行的 JSON 对象（{why}）")
BAD_ITEM = Text("an item needs a short key and a revision", "记忆条目需要简短的 key 和 revision")

Number = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]


class Line(Struct, frozen=True):
    """A past message, as a line of an import."""

    id: str | Number
    timestamp: str | float
    text: str | Number | None
    session: str | Number | None = None
    speaker: str | Number | None = None
    marked: bool = True
    """Someone else may have written it, unless our own export says otherwise."""
    hidden: bool = False


class Imported(Struct):
    added: int = 0
    known: int = 0
    bad: list[tuple[int, str]] = []
    """The place of each bad line in its batch, and what is wrong with it."""


class Transfer:
    def __init__(self, hub: Hub, memory: Memory) -> None:
        self._hub, self._items, self._archive = hub, memory.items, memory.archive

    async def import_lines(self, lines: list[str]) -> Imported:
        """A batch small enough not to hold up the chat."""
        result, index = Imported(), self._archive.index
        fresh: dict[object, Entry] = {}
        with self._hub.db.transaction():
            for place, line in enumerate(lines):
                if not line.strip():
                    continue
                try:
                    if isinstance(read := self._read(line), Item):
                        index.add(*fresh.values())  # The item may rest on them.
                        fresh.clear()
                        new = self._items.adopt(read)
                    else:
                        name = (read.key, read.session, read.text)
                        held = index.get(read.key, read.session)
                        if new := name not in fresh and all(e.text != read.text for e in held):
                            fresh[name] = read
                except (Problem, msgspec.ValidationError) as error:
                    result.bad.append((place, str(error)))
                else:
                    result.added += new
                    result.known += not new
            index.add(*fresh.values())
        return result

    async def import_notes(self, markdown: str) -> Imported:
        """Each paragraph or list item becomes a note, named after its words."""
        result = Imported()
        for text in notes(whole(markdown)):
            ours = re.search(r" \^([\w-]+)$", text)
            key = hashlib.sha256(text.encode()).hexdigest()[:12]
            if self._items.get(key) or (ours and self._items.get(ours[1])):
                result.known += 1
            else:
                self._items.add(Item("note", text, BY_OWNER, key, marked=OUTSIDE_TAG in text))
                result.added += 1
            await asyncio.sleep(0)
        return result

    async def export_lines(self) -> AsyncIterator[str]:
        """Every message, then every revision of every item, a page at a time."""
        after = 0
        while entries := self._archive.index.after(after, PAGE):
            after = entries[-1].id
            yield _lines(
                Line(
                    id=e.key,
                    timestamp=self._hub.local(e.at).isoformat(),
                    text=e.text,
                    session=e.session,
                    speaker=e.speaker,
                    marked=e.marked,
                    hidden=e.hidden,
                )
                for e in entries
            )
            await asyncio.sleep(0)
        # Digests go last, since importing a tombstone withdraws the digest of its day.
        for digests in (False, True):
            after = 0
            while items := self._items.changes(after, PAGE):
                after = items[-1].sequence
                keys = (item.key for item in items if (item.kind == "digest") == digests)
                yield _lines({"item": old} for key in keys for old in self._items.revisions(key))
                await asyncio.sleep(0)

    async def export_pages(self) -> AsyncIterator[list[tuple[str, str]]]:
        """The paths of an Obsidian folder's pages, each with some text to add to it."""
        for kind in KINDS:
            offset = 0
            while items := self._items.latest([kind], PAGE, offset):
                offset += PAGE
                yield [self._page(item) for item in items]
                await asyncio.sleep(0)

    def _page(self, item: Item) -> tuple[str, str]:
        day = self._archive.day(item.at)
        lines = [escaped(line) if item.marked else line for line in item.text.splitlines()]
        flags = {"#pinned": item.pinned, "#private": item.private, OUTSIDE_TAG: item.marked}
        tags = "".join(f" {tag}" for tag, on in flags.items() if on)
        if item.kind == "digest":
            return f"Journal/{day}.md", "\n".join(lines) + f"{tags} ^{item.key}\n"
        project = re.sub(r"[^\w-]+", " ", item.project).strip()[:60]
        path = f"Projects/{project} notes.md" if project else f"{KINDS[item.kind].en}.md"
        return path, "- " + "\n  ".join(lines) + f" [[{day}]]{tags} ^{item.key}\n"

    def _read(self, line: str) -> Entry | Item:
        try:
            value = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise Problem(NOT_JSON(why=describe(error))) from None
        if isinstance(value, dict) and value.keys() == {"item"}:
            item = msgspec.convert(value["item"], Item)
            item = replace(
                item, at=self._moment(item.at), updated=self._moment(item.updated or item.at)
            )
            if not (re.fullmatch(r"[\w-]{1,40}", item.key) and 0 < item.revision < 2**31):
                raise Problem(BAD_ITEM())
            return item
        said = msgspec.convert(value, Line, strict=False)
        session, speaker, text = (
            "" if part is None else whole(str(part))
            for part in (said.session, said.speaker, said.text)
        )
        at = self._moment(said.timestamp)
        return Entry(
            key=whole(said.id) if isinstance(said.id, str) else said.id,
            text=self._hub.secrets.scrub(text),
            at=at,
            speaker=speaker,
            session=session or self._archive.day(at),
            marked=said.marked,
            hidden=said.hidden,
        )

    def _moment(self, value: str | float) -> float:
        """A date, on the owner's clock unless it has a zone, or Unix time in any usual unit."""
        with contextlib.suppress(ValueError, OverflowError, Warning):
            if isinstance(value, str) and not re.fullmatch(r"(?!20\d{12}$)\d{9,}(\.\d+)?", value):
                when = _date(value.strip())
                return when.replace(tzinfo=when.tzinfo or self._hub.zone).timestamp()
            for unit in (1, 1e3, 1e6, 1e9):
                if EARLIEST < (seconds := float(value) / unit) < LATEST:
                    return seconds
        raise Problem(BAD_TIME(value=value))


def _date(text: str) -> datetime:
    """Raises `ValueError` if it can be read in two ways, and a `Warning` for an unknown zone."""
    try:
        when = datetime.fromisoformat(text)
    except ValueError:
        from dateutil.parser import parse

        text = re.sub(r"(\d+) ?年 ?(\d+) ?月 ?(\d+) ?[日号]", r"\1-\2-\3 ", text[:100])
        text = re.sub(
            r"([上下])午 ?([\d:]+)", lambda m: m[2] + ("am" if m[1] == "上" else "pm"), text
        )
        text = re.sub(r"[()]", " ", text)
        with warnings.catch_warnings(action="error"):
            when = parse(text, default=datetime(2000, 1, 1))
            other = parse(text, default=datetime(2004, 3, 3), dayfirst=not text[:4].isdecimal())
        if when != other:
            raise ValueError from None
    if not 1900 < when.year < 2286:
        raise ValueError
    return when


def notes(markdown: str) -> Iterator[str]:
    """The paragraphs and top-level list items of a page, each under the name of its heading."""
    body = re.sub(r"\A---\n.*?\n---\n", "", markdown, flags=re.DOTALL)
    heading, fenced = "", False
    block: list[str] = []
    for line in [*body.split("\n"), None]:
        title = re.match(r"#{1,6}\s+(.*)", line or "")
        bullet = re.match(r"(?:[-*+]|\d+[.)])\s+", line or "")
        # Hermes parts its notes with a section sign.
        gap = line is None or line.strip() in ("", "§", "---")
        if line is None or (not fenced and (title or bullet or gap)):
            if text := "\n".join(block).strip():
                yield f"{heading}: {text}" if heading else text
            block = [line[bullet.end() :]] if line and bullet else []
            heading = title[1].strip() if title else heading
        else:
            block.append(line)
            fenced ^= line.lstrip().startswith("```")


def _lines(values: Iterator[Any]) -> str:
    return msgspec.json.Encoder().encode_lines(values).decode()
