"""Markdown as Telegram's text and entities, in pieces that fit a message."""

import re
from typing import NamedTuple

from telegramify_markdown import convert

from pa.telegram.ledger import Json

TEXT_LIMIT, CAPTION_LIMIT = 4096, 1024
ENTITY_LIMIT, ADDRESS_LIMIT = 100, 6000
BREAKS = ("\n\n", "\n", "。", ". ", "！", "？", "；", "，", " ")
"""Where to cut, best first."""


class Piece(NamedTuple):
    text: str
    entities: list[Json]
    """Their offsets and lengths count UTF-16 units."""

    @property
    def size(self) -> int:
        return len(self.text.encode("utf-16-le")) // 2

    def then(self, other: "Piece") -> "Piece":
        """Both, as two paragraphs."""
        if not (self.text and other.text):
            return self if self.text else other
        shift = self.size + 2
        moved = [entity | {"offset": entity["offset"] + shift} for entity in other.entities]
        return Piece(f"{self.text}\n\n{other.text}", self.entities + moved)


def render(markdown: str) -> Piece:
    text, entities = convert(markdown, latex_escape=False)
    if not text.strip():
        return Piece(markdown.strip(), [])
    usable = [e.to_dict() for e in entities if re.fullmatch(r"https?://\S+", e.url or "http://_")]
    return Piece(text, usable)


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
