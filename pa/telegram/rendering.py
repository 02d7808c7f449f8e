"""Markdown as Telegram's text and entities, in pieces that fit a message."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from pyromark import Options, events_with_range
from telegram import MessageEntity
from telegramify_markdown import RenderConfig
from telegramify_markdown.converter import EventWalker

from pa.markdown import GLUE, glued
from pa.telegram.ledger import Json

TEXT_LIMIT, CAPTION_LIMIT = 4096, 1024
ENTITY_LIMIT, ADDRESS_LIMIT = 100, 6000
BREAKS = ("\n\n", "\n", "。", ". ", "！", "？", "；", "，", " ")
"""Where to cut, best first."""
SYNTAX = Options.ENABLE_TABLES | Options.ENABLE_STRIKETHROUGH | Options.ENABLE_TASKLISTS

STYLE = RenderConfig.isolated()
STYLE.cite_expandable = False
vars(STYLE.markdown_symbol).update({f"heading_level_{level}": "" for level in range(1, 7)})
STYLE.markdown_symbol.unordered_list_item = "•"


class Piece(NamedTuple):
    text: str
    entities: list[Json]
    """Their offsets and lengths count UTF-16 units."""

    @property
    def size(self) -> int:
        return len(self.text.encode("utf-16-le")) // 2

    @property
    def styles(self) -> tuple[MessageEntity, ...] | None:
        """The entities as the bot's library wants them."""
        return MessageEntity.de_list(self.entities) or None

    def then(self, other: "Piece") -> "Piece":
        """Both, as two paragraphs."""
        if not (self.text and other.text):
            return self if self.text else other
        shift = self.size + 2
        moved = [entity | {"offset": entity["offset"] + shift} for entity in other.entities]
        return Piece(f"{self.text}\n\n{other.text}", self.entities + moved)


def render(markdown: str) -> Piece:
    """The library's `convert` is not used: it drops HTML, and takes `$`, `||` and `\\(` for markup,
    even in code. A card must show exactly the command that will run.
    """
    source = glued(markdown)
    text, entities, _ = EventWalker(STYLE, source).walk(tuple(_events(source)))
    if not text.strip():
        return Piece(markdown.strip(), [])
    usable = [e.to_dict() for e in entities if e.url is None or re.match(r"https?://\S+$", e.url)]
    return Piece(text, usable)


def _events(source: str) -> Iterator[tuple[Any, Any]]:
    """The parser's events, with what only looks like markup turned back into text."""
    raw, endings, in_table = source.encode(), [], False
    event: Any
    for event, span in events_with_range(source, options=SYNTAX):
        match event:
            case {"Start": tag}:
                mark = _false_mark(tag, raw, span["start"], span["end"])
                endings.append([{"Text": mark}] if mark else [])
                if mark:
                    event = {"Text": mark}
                elif isinstance(tag, dict) and (link := tag.get("Link") or tag.get("Image")):
                    link["dest_url"] = address = link["dest_url"].replace(GLUE, "")
                    if in_table:  # A table is a block of code, where no link can be.
                        endings[-1] = [{"End": "Link"}, {"Text": f" ({address})"}]
                elif tag == "HtmlBlock":
                    event, endings[-1] = {"Start": "Paragraph"}, [{"End": "Paragraph"}]
                in_table = in_table or tag == "TableHead"
            case {"End": tag}:
                in_table = in_table and tag != "Table"
                yield from ((ending, span) for ending in endings.pop() or [event])
                continue
            case {"InlineHtml": "<br>" | "<br/>" | "<br />"}:
                event = "SoftBreak"
            case {"Text": text} | {"Html": text} | {"InlineHtml": text}:
                event = {"Text": text.replace(GLUE, "")}
            case {"Code": text}:
                event = {"Code": text.replace(GLUE, "")}
        yield event, span


def _false_mark(tag: object, raw: bytes, start: int, end: int) -> str:
    """The characters that open and close a style, where they mean none: 5~9, __init__, 2*3*4."""
    if tag == "Strikethrough" and not raw.startswith(b"~~", start):
        return "~"
    if tag == "Strong" and raw.startswith(b"__", start):
        return "__"
    inside_word = raw[start - 1 : start].isalnum() and raw[end : end + 1].isalnum()
    return "*" if tag == "Emphasis" and inside_word else ""


def split(whole: Piece) -> list[Piece]:
    """Cut between paragraphs if possible. A style that spans a cut goes on after it."""
    # With one character for each UTF-16 unit, indices are Telegram's offsets.
    units = re.sub("[\U00010000-\U0010ffff]", _surrogates, whole.text)
    ahead = sorted(whole.entities, key=lambda entity: entity["offset"])
    pieces, start = [], 0
    while start < len(units):
        ahead = [entity for entity in ahead if entity["offset"] + entity["length"] > start]
        end = _cut(units, start, _reach(ahead, start))
        if text := units[start:end].rstrip():
            spans = (_clip(entity, start, start + len(text)) for entity in ahead[:ENTITY_LIMIT])
            text = text.encode("utf-16-le", "surrogatepass").decode("utf-16-le")
            pieces.append(Piece(text, [span for span in spans if span["length"] > 0]))
        start = end
    return pieces


def _surrogates(match: re.Match[str]) -> str:
    high, low = divmod(ord(match[0]) - 0x10000, 0x400)
    return chr(0xD800 + high) + chr(0xDC00 + low)


def _reach(entities: list[Json], start: int) -> int:
    """How far a message can go. Past the limits on entities, Telegram drops them or refuses it."""
    addresses = 0
    for count, entity in enumerate(entities, 1):
        addresses += len(entity.get("url", ""))
        if (count > ENTITY_LIMIT or addresses > ADDRESS_LIMIT) and entity["offset"] > start:
            return int(min(entity["offset"], start + TEXT_LIMIT))
    return start + TEXT_LIMIT


def _cut(units: str, start: int, end: int) -> int:
    if end >= len(units):
        return len(units)
    for mark in BREAKS:
        if (at := units.rfind(mark, (start + end) // 2, end)) >= 0:
            return at + len(mark)
    return end - 1 if "\udc00" <= units[end] <= "\udfff" else end


def _clip(entity: Json, start: int, end: int) -> Json:
    first, last = max(entity["offset"], start), min(entity["offset"] + entity["length"], end)
    return entity | {"offset": first - start, "length": last - first}
