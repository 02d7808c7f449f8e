"""What a turn reports as it goes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from harness.agent.messages import Call, Message


@dataclass(frozen=True)
class Began:
    """The turn starts, or goes on after a restart."""


@dataclass(frozen=True)
class Wrote:
    """More of the reply that the model is writing."""

    text: str


@dataclass(frozen=True)
class Retried:
    """What was written of this reply so far is void."""


@dataclass(frozen=True)
class Spoke:
    """What the model said beside its tool calls."""

    text: str


@dataclass(frozen=True)
class Called:
    call: Call


@dataclass(frozen=True)
class Returned:
    call: Call
    result: Message


@dataclass(frozen=True)
class Ended:
    how: Literal["answered", "parked", "paused", "stopped", "failed", "set_aside"]
    text: str = ""
    """The answer, the checkpoint, why it failed, or what was set aside."""
    error: Exception | None = None


Event = Began | Wrote | Retried | Spoke | Called | Returned | Ended
Emit = Callable[[Event], None]
