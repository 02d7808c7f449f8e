"""What every capability is handed, and plugs itself into."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct

from harness.agent.context import pager
from harness.agent.conversations import Conversations
from harness.agent.loop import Agent
from harness.agent.models import Models
from harness.agent.prompt import read_prompt
from harness.agent.tools import Family, Tool, Toolbox
from harness.agent.turn import Turn
from harness.host.runtime import Runtime
from pa.answers import Answers
from pa.audit import Audit
from pa.chat import Chat
from pa.policy import Policy

TRUSTED = ("owner", "schedule")
"""The kinds of origin that may cause a turn with tools and private memory."""


class AgentConfig(Struct, frozen=True):
    steps: Annotated[int, Meta(ge=1)] = 40
    """Model replies in one turn before it pauses with a checkpoint."""
    context_tokens: Annotated[int, Meta(ge=1000)] = 60_000
    """History past this size is summarised, even if the model's window has room."""


class Hub(Runtime):
    def __init__(self, home: Path, environ: Mapping[str, str] = os.environ) -> None:
        super().__init__(home, "pa", environ)
        self.workspace = home / "workspace"
        self.workspace.mkdir(exist_ok=True)
        self.limits = self.config.section("agent", AgentConfig)
        self.models = Models(self)
        self.conversations = Conversations(self, self._agent_for)
        self.transcript = self.conversations.transcript
        self.transcript.erasers.append(self.models.sight.erase)
        self.chat = Chat(self, self.conversations)
        self.audit = Audit(self, self.chat, self.conversations)
        self.policy = Policy(self.db, self.chat, self.conversations, self.audit)
        self.tools = Toolbox(pager(self.transcript))
        self.prompt: list[Callable[[str], str]] = []
        """Parts of the system prompt, given the conversation. They must seldom change."""
        self.shapers: list[Callable[[Turn, Agent], Agent]] = []
        """Each may give a turn another prompt, tier or set of tools."""
        self.api: dict[str, Callable[..., Any]] = {}
        """What the command line may call: coroutine functions or async generators, on JSON."""
        self._handbook = read_prompt(__file__, "handbook")

        self.answers = Answers(self.chat, self.conversations)
        errors = Tool.of(self.audit.recent_errors, reads=True)
        self.tools.add_family(Family("errors", "your own recent failures", [errors]))
        self.api["audit"] = self.audit.entries
        self.api |= self.policy.grants.api()
        self.closers.append(self.conversations.suspend)

    def start(self) -> None:
        self.conversations.resume()
        super().start()

    def _agent_for(self, turn: Turn) -> Agent:
        if turn.origin.kind not in TRUSTED:
            raise PermissionError(f"{turn.origin} may not start a turn")
        parts = (part(turn.conversation) for part in self.prompt)
        agent = Agent(
            self.models,
            "\n\n".join(filter(None, (self._handbook, *parts))),
            self.tools,
            purpose="chat" if turn.origin.kind == "owner" else turn.origin.kind,
            steps=self.limits.steps,
            context_tokens=self.limits.context_tokens,
        )
        for shape in self.shapers:
            agent = shape(turn, agent)
        return agent
