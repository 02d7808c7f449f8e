"""Runs a reply's tool calls. Whatever happens, each gets exactly one result."""

import asyncio
import logging
from itertools import takewhile

from msgspec.structs import replace

from harness.agent.events import Called, Emit, Returned
from harness.agent.messages import Call, Message, Outside
from harness.agent.tools import Context, Output, Park, Result, Toolbox
from harness.agent.turn import Turn
from harness.host.errors import Problem, describe

log = logging.getLogger(__name__)

READS_AT_ONCE = 8
REMIND_EVERY = 10
UNKNOWN = "This call was interrupted, and its outcome is unknown. Check before you repeat it."
HELD = "Not run, because an earlier call is waiting. Call it again afterwards if it is needed."


async def run_calls(turn: Turn, tools: Toolbox, emit: Emit) -> bool:
    """Run the pending calls: neighbouring reads together, the rest in order. True if one parks."""
    reads = {name for name, tool in tools.all().items() if tool.reads}
    while pending := turn.pending():
        batch = list(takewhile(lambda call: call.name in reads, pending[:READS_AT_ONCE]))
        if not batch and pending[0].id == turn.begun:
            _finish(turn, pending[0], Result(UNKNOWN, error=True), emit)
            continue
        if not batch:
            batch = pending[:1]
            await turn.begin(batch[0])
        if any(await asyncio.gather(*(_run(turn, call, tools, emit) for call in batch))):
            abandon(turn, HELD)
            return True
    return False


def abandon(turn: Turn, why: str) -> None:
    """Close the calls that will not be run."""
    for call in turn.pending():
        text = UNKNOWN if call.id == turn.begun else why
        turn.add(Message("tool", text, call_id=call.id, error=True))


async def _run(turn: Turn, call: Call, tools: Toolbox, emit: Emit) -> bool:
    emit(Called(call))
    # Results of the same reply are left out: the model had not seen them when it made this call.
    made = max(index for index, message in enumerate(turn.history) if message.calls)
    context = Context(turn.conversation, turn.origin, turn.errand, call, turn.history[: made + 1])
    output: Output
    parked = False
    try:
        output = await tools.find(call.name).run(context)
    except Park as park:
        output, parked = str(park), True
    except Exception as error:
        if not isinstance(error, Problem):
            log.exception("the tool %s failed", call.name)
        output = Result(f"Error: {describe(error)}", error=True)
    _finish(turn, call, output, emit)
    return parked


def _finish(turn: Turn, call: Call, output: Output, emit: Emit) -> None:
    if isinstance(output, str):
        output = Result(output)
    elif isinstance(output, Outside):
        output = Result(outside=(output,))
    result = Message("tool", call_id=call.id, **vars(output))
    if not result.content:
        result = replace(result, text="(no output)")
    if turn.goal and turn.steps % REMIND_EVERY == 0:
        result = replace(result, note=f"[Stop as soon as this request is met: {turn.goal}]")
    with turn.db.transaction():
        emit(Returned(call, turn.add(result)))
