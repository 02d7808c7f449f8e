"""What the loop needs of a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from harness.agent.events import Emit
from harness.agent.messages import Message
from harness.agent.tools import Tool
from harness.host.errors import Problem

Tier = Literal["main", "light"]


class ModelError(Problem):
    """Every retry and fallback failed. The message is one line for the owner."""


class Overflow(ModelError):
    """The request does not fit the model's window."""


class OverBudget(ModelError):
    """Today's cap is reached, so no call was made."""


@dataclass(frozen=True)
class Request:
    system: str
    messages: Sequence[Message]
    """Each call is followed by its result."""
    purpose: str
    """What the spending is counted under: chat, summary, memory and so on."""
    tools: Sequence[Tool] = ()
    tier: Tier = "main"
    max_tokens: int | None = None


class Model(Protocol):
    def window(self, tier: Tier) -> int:
        """How many tokens a request may hold."""

    async def reply(self, request: Request, emit: Emit | None = None) -> Message:
        """An assistant message with text, calls or both. Emits `Wrote` and `Retried`.

        Call ids are never empty and never repeat. Raises `ModelError`.
        """


async def ask(model: Model, system: str, text: str, purpose: str, tier: Tier = "light") -> str:
    """One question, with no tools and no history."""
    reply = await model.reply(Request(system, [Message("user", text)], purpose, tier=tier))
    return reply.text
