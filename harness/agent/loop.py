"""The one loop. Agents differ only in the `Agent` that is passed in."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from harness.agent.calls import run_calls
from harness.agent.context import compact, size, summarise, view
from harness.agent.events import Emit, Ended, Retried, Spoke
from harness.agent.messages import Message, tokens
from harness.agent.model import Model, Overflow, Request, Tier
from harness.agent.tools import Toolbox
from harness.agent.turn import Turn

REPEATS = 3
CHECKPOINT = (
    "[Paused: {why}. Call no tool. In the language of the request, write a short checkpoint: "
    "what is done, what was decided, and what comes next.]"
)


@dataclass(frozen=True)
class Agent:
    model: Model
    prompt: str
    tools: Toolbox
    tier: Tier = "main"
    purpose: str = "chat"
    steps: int = 40
    """Model replies in one turn before it pauses."""
    context_tokens: int = 60_000
    """History past this is summarised even if the window has room: every call pays for it."""


async def run(agent: Agent, turn: Turn, steer: Callable[[], Awaitable[None]], emit: Emit) -> None:
    """Work until the turn ends. `steer` adds what arrived meanwhile.

    The last reply is stored in one transaction with whatever `emit` does about `Ended`.
    """
    while not await run_calls(turn, agent.tools, emit):
        await steer()
        if turn.pending():
            continue
        why = _reason_to_pause(agent, turn)
        if why:
            turn.add(Message("user", note=CHECKPOINT.format(why=why)))
        reply = await _think(agent, turn, emit, pausing=bool(why))
        with turn.db.transaction():
            reply = turn.add(replace(reply, derived=turn.marked))
            if not reply.calls:
                return emit(Ended("paused" if why else "answered", reply.text))
            if reply.text.strip():
                emit(Spoke(reply.text))
    return emit(Ended("parked"))


async def _think(agent: Agent, turn: Turn, emit: Emit, *, pausing: bool) -> Message:
    model, tools = agent.model, agent.tools.offered(turn.history)
    fixed = tokens(agent.prompt) + sum(tokens(f"{t.description}{t.schema}") for t in tools)
    room = max(min(agent.context_tokens, model.window(agent.tier) * 3 // 4 - fixed), 1000)
    refused = False
    while True:
        shown = view(turn.history, room, turn.goal)
        try:
            if (refused or size(shown) > room) and await compact(turn, model, room):
                shown = view(turn.history, room, turn.goal)
            tools = agent.tools.offered(shown)
            request = Request(agent.prompt, shown, agent.purpose, tools, agent.tier)
            reply = await model.reply(request, emit)
            if not (pausing and reply.calls):
                return reply
            # It works on regardless, so a summary is the checkpoint.
            emit(Retried())
            return Message("assistant", await summarise(shown, model, room))
        except Overflow:
            # The window is smaller than we were told.
            room, refused = min(room, size(shown)) // 2, True
            if room < 300:
                raise


def _reason_to_pause(agent: Agent, turn: Turn) -> str:
    if turn.steps >= agent.steps:
        return f"the limit of {agent.steps} steps is reached"
    if turn.steps >= REPEATS and _going_round(turn.history):
        return f"the same call gave the same result {REPEATS} times"
    return ""


def _going_round(history: Sequence[Message]) -> bool:
    """Whether the last steps were all alike, with nobody speaking in between."""
    steps: list[object] = []
    results: list[str] = []
    for message in reversed(history):
        if message.role == "tool":
            results.append(replace(message, note="").content)
        elif message.calls and len(steps) < REPEATS:
            steps.append(([(call.name, call.arguments) for call in message.calls], sorted(results)))
            results = []
        else:
            break
    return len(steps) == REPEATS and all(step == steps[0] for step in steps)
