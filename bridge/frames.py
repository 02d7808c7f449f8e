"""What the agent and the bot may say to each other.

A new kind of frame is a class here and a `Link.on` or `Link.answer` on the side that takes it.
Its class name goes over the wire. A field may be added if it has a default; any other change
needs a new `VERSION`.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from bridge.timetable import Term

VERSION = 1
MOST_FILE_BYTES = 10 << 20
"""What the files of one frame may hold together."""

Id = Annotated[str, Meta(pattern=r"^[0-9a-z]{0,40}\Z")]
"""Too plain to carry markup or an instruction, so it may be shown as it is."""


class Frame(Struct, frozen=True, omit_defaults=True):
    pass


class File(Struct, frozen=True):
    name: str
    data: bytes


class Passage(Struct, frozen=True, omit_defaults=True):
    """What somebody wrote, copied by code."""

    author: Id
    """An account id. Empty for what nobody in the group typed: a forward or a share card."""
    text: str
    images: tuple[File, ...] = ()


class Error(Struct, frozen=True):
    """A line of the bot's log."""

    at: float
    where: str
    """The kind of error and the place in the source. It holds nothing that a member wrote."""
    message: str


class Relay(Frame, frozen=True):
    """Bot to agent: a request. The bot's model chooses `coding` and `project`, and writes nothing."""

    key: str
    group: Id
    name: str
    """What the sender calls themselves, which proves nothing."""
    said: Passage
    quotes: tuple[Passage, ...] = ()
    coding: bool = False
    project: str = ""
    follows: str = ""
    """The key of the relay that this one replies to."""
    errors: tuple[Error, ...] = ()


Stage = Literal[
    "waiting",
    "declined",
    "accepted",
    "started",
    "verified",
    "unverified",
    "question",
    "unchanged",
    "failed",
    "merged",
    "deployed",
    "reverted",
    "dropped",
]


class Progress(Frame, frozen=True):
    """Agent to bot: how a relay stands. It has no room for text, so nothing private can ride on it."""

    key: str
    stage: Stage


class Greeting(Frame, frozen=True):
    """Agent to bot, at each connection: the projects open to the bridge, and the owner's zone."""

    projects: tuple[str, ...]
    zone: str = ""


class Announcement(Frame, frozen=True):
    """Agent to bot: something that the owner let it post."""

    group: Id
    text: str
    files: tuple[File, ...] = ()


class Timetable(Frame, frozen=True):
    """Agent to bot: a timetable that the owner let it post each evening. No term withdraws it."""

    group: Id
    name: str
    term: Term | None = None
    cron: str = ""
    zone: str = ""


Fault = Literal["logged_out", "napcat_gone", "sends_fail"]


class Trouble(Frame, frozen=True):
    """Bot to agent: a fault began, or is over."""

    fault: Fault
    over: bool = False
    group: Id = ""


class Undelivered(Frame, frozen=True):
    """Bot to agent: the start of a message that it gave up on."""

    group: Id
    text: str
    why: str


class AskStatus(Frame, frozen=True):
    """Answered with a `Status`."""


class Status(Struct, frozen=True):
    problem: str
    """Why it cannot use QQ, if it cannot."""
    parts: dict[str, str]
    groups: dict[str, str]
    """A description of each group, by id."""
    errors: tuple[Error, ...]


class AskDiscussion(Frame, frozen=True):
    """Answered with the chat of the last hours, or a summary of it."""

    group: Id
    hours: float
