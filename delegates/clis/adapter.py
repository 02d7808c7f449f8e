"""What must be known about a coding CLI: how to start it, and how to read what it prints."""

import contextlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec import Struct

Event = dict[str, Any]


def amount(holder: object, *keys: str) -> float:
    """The number under these keys, else 0: a job must not fail over what it cost."""
    for key in keys:
        holder = holder.get(key) if isinstance(holder, dict) else None
    return float(holder) if isinstance(holder, int | float) and 0 < holder < 1e12 else 0


class Usage(Struct):
    """The total of one CLI conversation, as far as the CLI reports it."""

    dollars: float = 0
    tokens: int = 0


class Reading(Struct):
    """What the events of one turn have said so far."""

    session: str
    usage: Usage
    text: str = ""
    finished: bool = False
    """The CLI's own success marker. Its exit code is not enough: pi exits 0 on a 401."""
    error: str = ""
    retries: int = 0
    """Failed model calls since the last good one."""

    def said(self, text: str) -> None:
        self.text, self.error, self.retries = text or self.text, "", 0

    def retrying(self, error: str) -> None:
        self.error = error
        self.retries += 1

    @property
    def refused(self) -> bool:
        """Waiting will not help, though Claude Code would retry for three minutes."""
        return bool(self.retries and re.search(r"\b40[123]\b", self.error))


@dataclass(frozen=True)
class Adapter:
    arguments: Callable[[str, bool], list[str]]
    """Takes the session to resume, if any, and whether commands may use the network."""
    read: Callable[[Reading, Event], None]
    reopen: Callable[[str], list[str]]
    """The arguments that open a session in the CLI's own interface."""
    state: str
    """Where it keeps its login and sessions, under the owner's home."""
    moved_by: str
    """The variable that moves that folder."""
    guarded: tuple[str, ...]
    """What in or beside it could run code when the owner next starts the CLI: kept read-only."""
    confines: bool = False
    """It can keep its commands off the network."""

    def take(self, reading: Reading, line: bytes) -> None:
        """Events that we do not know, or that changed shape in a new version, are skipped."""
        with contextlib.suppress(ValueError, TypeError, KeyError, AttributeError, RecursionError):
            self.read(reading, msgspec.json.decode(line))
