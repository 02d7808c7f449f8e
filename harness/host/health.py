"""When each part last worked, and how to try it."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from harness.host.errors import describe


@dataclass
class Part:
    worked: float = 0
    problem: str = ""
    detail: Callable[[], str] | None = None
    check: Callable[[], Awaitable[str]] | None = None


class Health:
    def __init__(self) -> None:
        self.parts: dict[str, Part] = {}

    def watch(
        self,
        name: str,
        *,
        check: Callable[[], Awaitable[str]] | None = None,
        detail: Callable[[], str] | None = None,
    ) -> None:
        """List a configured part.

        `check` is for the doctor: it really exercises the part, and says what it found or raises
        `Problem`. `detail` is a few words for the status, and must not wait for anything.
        """
        part = self.parts.setdefault(name, Part())
        part.check, part.detail = check, detail

    def worked(self, name: str) -> None:
        part = self.parts.setdefault(name, Part())
        part.worked, part.problem = time.time(), ""

    def failed(self, name: str, error: Exception) -> None:
        self.parts.setdefault(name, Part()).problem = describe(error)
