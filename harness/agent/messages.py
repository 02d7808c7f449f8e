"""What a conversation is made of, in the form that is stored and that every provider adapts."""

import re
from typing import Any, Literal

from msgspec import Struct


class Origin(Struct, frozen=True, omit_defaults=True):
    """Who caused something. Code stamps it; nothing that a model or a stranger writes can."""

    kind: str
    id: str = ""

    def __str__(self) -> str:
        return f"{self.kind}:{self.id}" if self.id else self.kind


OWNER = Origin("owner")
SYSTEM = Origin("system")


class Outside(Struct, frozen=True, omit_defaults=True):
    """Text that the owner did not write: a page, a mail, a file, a forward."""

    source: str
    text: str
    foreign: bool = False
    """The model cannot have shaped it, as it can a file or a command's output. So the links in
    it, those of a page, a search or a mail, are free to follow."""

    def labelled(self) -> str:
        source = re.sub(r'[\s"<>]+', " ", self.source)
        text = re.sub(r"<(?=\s*/?\s*outside)", "&lt;", self.text, flags=re.IGNORECASE)
        return f'<outside source="{source}">\n{text}\n</outside>'


class Call(Struct, frozen=True, omit_defaults=True):
    id: str
    name: str
    arguments: str
    """As the model wrote them, which need not be valid JSON."""
    approved: tuple[str, ...] = ()
    """What the owner allowed this very call. Only code sets it."""


class Native(Struct, frozen=True):
    """Reasoning and signatures that go back unchanged, and only to the model that made them."""

    model: str
    data: Any


class Message(Struct, frozen=True, omit_defaults=True):
    role: Literal["user", "assistant", "tool"]
    text: str = ""
    """The speaker's own words, or what a tool says for itself."""
    note: str = ""
    """What code adds for the model: the time, what was recalled, what happened meanwhile."""
    outside: tuple[Outside, ...] = ()
    images: tuple[str, ...] = ()
    """Paths of image files."""
    calls: tuple[Call, ...] = ()
    native: Native | None = None
    call_id: str = ""
    """The call that this is the result of."""
    error: bool = False
    supersedes: str = ""
    """Of the results that share this key, only the newest stays in the context."""
    derived: bool = False
    """Made from outside text, though it quotes none."""
    origin: Origin | None = None
    at: float = 0
    id: int = 0

    @property
    def marked(self) -> bool:
        return self.derived or bool(self.outside)

    @property
    def content(self) -> str:
        """All the text that the model reads."""
        if not (self.note or self.outside):
            return self.text
        parts = (self.note, *(piece.labelled() for piece in self.outside), self.text)
        return "\n".join(filter(None, parts))


def whole(text: str) -> str:
    """Text that can be stored: surrogate pairs are joined and stray halves replaced."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def tokens(text: str) -> int:
    """A cautious estimate: three Latin letters, or one Chinese character, to a token."""
    return len(text.encode()) // 3 + 1
