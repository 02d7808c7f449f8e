"""What a message holds, whether it came as an array of segments or as a CQ string."""

import json
import re
from typing import Any

from msgspec import Struct

from harness.agent.messages import whole

Segment = dict[str, Any]

DEEPEST_FORWARD = 3
LONGEST_FORWARD = 6_000
KINDS = {"record": "voice message", "mface": "sticker", "rps": "rock-paper-scissors"}
# `&amp;` comes last, or the text `&#91;` would turn into a bracket.
ESCAPES = {"&#91;": "[", "&#93;": "]", "&#44;": ",", "&amp;": "&"}


class Content(Struct, frozen=True, omit_defaults=True):
    words: str = ""
    """What the sender typed."""
    shared: tuple[str, ...] = ()
    """What came with it that others may have written: cards, file names, forwards."""
    mentions: tuple[str, ...] = ()
    reply: str = ""
    """The `message_id` that it quotes."""
    images: tuple[str, ...] = ()
    """Addresses."""
    forwards: tuple[str, ...] = ()
    """Ids of forwards whose messages were not included."""

    @property
    def text(self) -> str:
        marks = ["[image]"] * len(self.images) + ["[forwarded messages]"] * len(self.forwards)
        return " ".join(filter(None, (self.words, *marks, *self.shared)))


def segment(kind: str, **data: object) -> Segment:
    return {"type": kind, "data": data}


def parse_cq(message: str) -> list[Segment]:
    segments = []
    for index, piece in enumerate(re.split(r"\[CQ:([^\[\]]+)\]", message)):
        if index % 2:
            kind, *fields = piece.split(",")
            pairs = (field.partition("=") for field in fields)
            segments.append({"type": kind, "data": {k: _unescape(v) for k, _, v in pairs}})
        elif piece:
            segments.append(segment("text", text=_unescape(piece)))
    return segments


def _unescape(text: str) -> str:
    for escape, character in ESCAPES.items():
        text = text.replace(escape, character)
    return text


def read(message: str | list[Segment], me: str = "", depth: int = 0) -> Content:
    """Mentions of the account `me` are noted, and left out of the words."""
    words, shared, mentions, images, forwards, reply = [], [], [], [], [], ""
    for each in _objects(parse_cq(message) if isinstance(message, str) else message):
        data = _object(each.get("data"))
        match each.get("type"):
            case "text":
                words.append(str(data.get("text", "")))
            case "at":
                mentions.append(str(data.get("qq")))
                words.append("" if mentions[-1] == me else f"@{mentions[-1]} ")
            case "face":
                name = _object(data.get("raw")).get("faceText")
                words.append(f"[{str(name or 'emoji').strip('/[]')}]")
            case "reply":
                reply = str(data.get("id", ""))
            case "image" if "emoji_id" in data:
                shared.append(f"[sticker {data.get('summary', '')}]")
            case "image":
                images.append(str(data.get("url", "")))
            case "forward" if isinstance(data.get("content"), list):
                shared.append(read_forward(data["content"], depth + 1))
            case "forward":
                forwards.append(str(data.get("id")))
            case "file":
                shared.append(f"[file {data.get('file', '')}]")
            case "json":
                shared.append(_card(data.get("data")))
            case "markdown":
                shared.append(str(data.get("content", "")))
            case kind:
                shared.append(f"[{KINDS.get(str(kind), kind)}]")
    return Content(
        words=whole("".join(words).strip()),
        shared=tuple(map(whole, shared)),
        mentions=tuple(map(whole, mentions)),
        reply=whole(reply),
        images=tuple(map(whole, images)),
        forwards=tuple(map(whole, forwards)),
    )


def _object(value: object) -> dict[str, Any]:
    """One odd segment must not cost a message, or a whole page of history."""
    return value if isinstance(value, dict) else {}


def _objects(value: object) -> list[dict[str, Any]]:
    return list(map(_object, value)) if isinstance(value, list) else []


def name_of(event: dict[str, Any]) -> str:
    sender = _object(event.get("sender"))
    return whole(str(sender.get("card") or sender.get("nickname") or ""))[:60]


def read_forward(events: list[dict[str, Any]], depth: int = 1) -> str:
    if depth > DEEPEST_FORWARD:
        return "[forwarded messages]"
    said = ((name_of(e), read(e.get("message", ""), depth=depth)) for e in _objects(events))
    lines = (f"{name}: {content.text}" for name, content in said)
    return "[forwarded messages:\n" + "\n".join(lines)[:LONGEST_FORWARD] + "]"


def _card(data: Any) -> str:
    try:
        card = json.loads(data)
        details: Any = next(iter(card.get("meta", {}).values()), {})
        found = [card.get("prompt"), *map(details.get, ("desc", "jumpUrl", "qqdocurl"))]
    except (ValueError, TypeError, AttributeError, RecursionError):
        found = []
    return f"[{' '.join(['card', *map(str, filter(None, found))])[:500]}]"
