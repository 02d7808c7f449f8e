"""Specialists: the same loop in a fresh conversation, whose conclusion goes back to its caller."""

import dataclasses
import re
from collections.abc import Callable, Sequence
from typing import Literal

from msgspec import Struct

from harness.agent.conversations import Incoming
from harness.agent.events import Ended, Event
from harness.agent.loop import Agent
from harness.agent.messages import Message, Outside
from harness.agent.model import Tier
from harness.agent.prompt import read_prompt
from harness.agent.tools import Context, Family, Tool
from harness.agent.turn import Turn
from harness.host.errors import Problem
from pa.hub import Hub
from pa.policy import appeared

Role = Literal["planner", "researcher", "coder", "critic", "errand"]

AT_ONCE = 6
LINK = re.compile(r"https?://[!#-&*-;=?-Z_a-z~]*[\w/=]", re.ASCII)
TOOLS: dict[str, Callable[[Tool], bool]] = {
    "planner": lambda tool: tool.reads,
    "researcher": lambda tool: tool.reads,
    "critic": lambda tool: tool.reads or tool.name == "shell",
    "coder": lambda tool: tool.name != "specialist",
    "errand": lambda tool: tool.name != "specialist",
}


class SpecialistsConfig(Struct, frozen=True):
    planner: Tier = "main"
    """The model that plans."""
    researcher: Tier = "light"
    """The model that searches and reads."""
    coder: Tier = "main"
    """The model that writes code in the workspace."""
    critic: Tier = "main"
    """The model that checks a claim."""
    errand: Tier = "main"
    """The model that runs a long errand, such as one in the browser."""


class Specialists:
    def __init__(self, hub: Hub) -> None:
        self._tiers = hub.config.section("specialists", SpecialistsConfig)
        self._conversations, self._db = hub.conversations, hub.db

    async def specialist(self, context: Context, role: Role, brief: str) -> str:
        """Start a specialist in the background. It sees only the brief, so put everything in it.

        A critic checks a claim of "done" against evidence; an errand is any long task with tools.
        Start several at once if they are independent. Their conclusions come back to you.
        """
        if len(self._others(context.conversation)) >= AT_ONCE:
            raise Problem(f"{AT_ONCE} specialists are at work. Wait for their conclusions.")
        outside = _links(context.history, brief)
        message = Message("user", note=brief, outside=outside, derived=context.marked)
        with self._db.transaction():
            number = self._db.get("specialists.started", 0) + 1
            self._db.set("specialists.started", number)
            name = f"{context.conversation}/{role}-{number}"
            self._conversations.submit(
                Incoming(name, context.origin, message, errand=context.errand)
            )
        return f"{role}-{number} has started. Do not wait or poll: you will be told."

    def shape(self, turn: Turn, agent: Agent) -> Agent:
        if not (role := _role(turn.conversation)):
            return agent
        duties = (read_prompt(__file__, f"specialists/{name}") for name in ("common", role))
        return dataclasses.replace(
            agent,
            prompt="\n\n".join((agent.prompt, *duties)),
            tools=agent.tools.only(TOOLS[role]),
            tier=getattr(self._tiers, role),
            purpose=role,
        )

    def report(self, turn: Turn, event: Event) -> None:
        if not (isinstance(event, Ended) and _role(turn.conversation)) or event.how == "stopped":
            return
        caller, _, name = turn.conversation.rpartition("/")
        # Only the last one to end wakes the caller, which then reads every conclusion at once.
        wake, unread = self._others(caller) == [turn.conversation], f"specialists.unread:{caller}"
        if event.how != "parked":
            message = _conclusion(name, turn, event)
        elif wake and self._db.get(unread) == turn.errand:  # A tap may be hours away.
            message = Message("user", note=f"[{name} is waiting, and will report later.]")
        else:
            return
        self._db.set(unread, None if wake else turn.errand)
        self._conversations.submit(Incoming(caller, turn.origin, message, wake, turn.errand))

    def _others(self, caller: str) -> list[str]:
        """Other work under a conversation, such as a schedule's, would never wake it."""
        busy = self._conversations.busy(caller)
        return [name for name in busy if name.rpartition("/")[0] == caller and _role(name)]


def _conclusion(name: str, turn: Turn, event: Ended) -> Message:
    ending = "concluded" if event.how == "answered" else f"ended early ({event.how})"
    note = f"[{name} {ending}:]"
    if not turn.marked:
        return Message("user", note=f"{note}\n{event.text}")
    sources = _links(turn.history, event.text)
    return Message("user", note=note, outside=(Outside(name, event.text), *sources))


def _links(history: Sequence[Message], text: str) -> tuple[Outside, ...]:
    """The links in `text` that its writer could follow freely. They stay free for its reader."""
    links = "\n".join(link for link in LINK.findall(text) if appeared(history, link))
    return (Outside("links", links, foreign=True),) if links else ()


def _role(conversation: str) -> str:
    role = conversation.partition("/")[2].rpartition("/")[2].partition("-")[0]
    return role if role in TOOLS else ""


def install(hub: Hub) -> None:
    specialists = Specialists(hub)
    hub.shapers.append(specialists.shape)
    hub.conversations.listeners.append(specialists.report)
    summary = "background planner, researcher, coder, critic or long errand, for big tasks only"
    hub.tools.add_family(Family("specialists", summary, [Tool.of(specialists.specialist)]))
