"""When each part last worked, and how to try it."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass

from msgspec import Struct

from harness.host.database import Damaged
from harness.host.errors import describe
from harness.host.language import Text

Check = Callable[[], Awaitable[str]]
BUGS = (ImportError, SyntaxError, NameError, AttributeError, TypeError)
"""What no outage explains."""

LATE = Text(
    "No answer within {seconds:g} s. Check the network and the proxy.",
    "{seconds:g} 秒内没有回应。请检查网络和代理。",
)


class Finding(Struct, frozen=True):
    name: str
    ok: bool
    detail: str
    """What was found, or the cause and the remedy."""
    own: bool = False
    """Whether the fault lies in this program or its data, and so will not pass by itself."""


@dataclass
class Part:
    worked: float = 0
    problem: str = ""
    detail: Callable[[], str] | None = None
    check: Check | None = None


class Health:
    def __init__(self) -> None:
        self.parts: dict[str, Part] = {}

    def watch(
        self,
        name: str,
        *,
        check: Check | None = None,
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

    def checks(self) -> dict[str, Check]:
        return {name: part.check for name, part in self.parts.items() if part.check}


async def examine(checks: Mapping[str, Check], seconds: float) -> list[Finding]:
    """Run the checks side by side."""

    async def one(name: str, check: Check) -> Finding:
        try:
            async with asyncio.timeout(seconds):
                return Finding(name, True, await check())
        except TimeoutError:
            return Finding(name, False, LATE(seconds=seconds))
        except Exception as error:
            return Finding(name, False, describe(error), isinstance(error, (*BUGS, Damaged)))

    return await asyncio.gather(*map(one, checks, checks.values()))
