"""What of a conversation the model sees, kept within its window."""

import dataclasses
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from harness.agent.messages import Message, Outside, tokens
from harness.agent.model import Model, ModelError, ask
from harness.agent.prompt import read_prompt
from harness.agent.tools import Context, Tool
from harness.agent.transcript import Transcript
from harness.agent.turn import Turn
from harness.host.errors import Problem
from harness.host.language import Text

PAGE = 12_000
"""Characters of a tool's output that are shown at once."""
IMAGE_TOKENS = 1_000
IMAGES_KEPT = 20

NO_SUMMARY = Text(
    "The model wrote no summary of the earlier messages. Try again, or use another model.",
    "模型没有写出之前对话的摘要。请重试，或换一个模型。",
)


def view(history: Sequence[Message], room: int, goal: str = "") -> list[Message]:
    """The history as it is sent, given `room` tokens: long messages cut, stale results dropped."""
    shown: list[Message] = []
    superseded: set[str] = set()
    images = 0
    for message in reversed(history):
        if message.supersedes in superseded:
            message = replace(message, text="[Replaced by a later result.]", outside=(), images=())
        elif message.supersedes:
            superseded.add(message.supersedes)
        if message.images and images >= IMAGES_KEPT:
            message = replace(message, images=(), note=f"{message.note}\n[Old images left out.]")
        images += len(message.images)
        if message.role != "assistant" and message.id:
            message = _cut(message, min(PAGE, room // 3) if message.role == "tool" else room // 2)
        shown.append(message)
    shown.reverse()
    if goal and shown and not shown[0].id and not any(goal in m.content for m in history):
        note = f"{shown[0].note}\n\nThe request that you are working on, word for word:\n{goal}"
        shown[0] = replace(shown[0], note=note)
    return shown


def _cut(message: Message, limit: int) -> Message:
    content = message.content
    if len(content) <= limit:
        return message
    # The end stays: it holds a command's verdict, and closes any label.
    head, tail = limit * 4 // 5, limit // 5
    gap = (
        f"\n[{len(content) - head - tail} characters cut. "
        f"See them with read_more(message={message.id}, offset={head}).]\n"
    )
    text = content[:head] + gap + content[-tail:]
    return replace(message, text=text, note="", outside=(), derived=message.marked)


def pager(transcript: Transcript) -> Tool:
    async def read_more(context: Context, message: int, offset: int) -> str | Outside:
        """Read on in a message that was cut."""
        found = transcript.get(message)
        if not found or found[0] != context.conversation:
            raise Problem(f"This conversation has no message {message}.")
        content, end = found[1].content, max(offset, 0) + PAGE - 200
        rest = f"[Next: message={message}, offset={end} of {len(content)}.]"
        rest = rest if end < len(content) else "[End.]"
        page = f"{content[max(offset, 0) : end]}\n{rest}"
        return Outside(f"message {message}", page) if found[1].marked else page

    # Offered with nothing to read on in, it lures a small model into making up a message.
    return dataclasses.replace(Tool.of(read_more, reads=True), cue="read_more(message=")


def size(messages: Sequence[Message]) -> int:
    return sum(
        tokens(message.content)
        + sum(tokens(call.arguments) + 20 for call in message.calls)
        + IMAGE_TOKENS * len(message.images)
        + (tokens(str(message.native.data)) // 2 if message.native else 0)
        for message in messages
    )


async def compact(turn: Turn, model: Model, room: int) -> bool:
    """Fold all but the newest messages into the summary. False if there is nothing to fold."""
    shown = view(turn.history, room)
    # A call and its results stay on the same side of the cut.
    starts = [index for index, message in enumerate(shown) if message.role != "tool"]
    cut = starts[-1]
    kept = size(shown[cut:])
    for start in reversed(starts[:-1]):
        kept += size(shown[start:cut])
        if kept > room // 4:
            break
        cut = start
    if cut == 0 or not shown[cut - 1].id:
        return False
    summary = await summarise(shown[:cut], model, room)
    marked = any(message.marked for message in turn.history[:cut])
    note = f"[Summary of the conversation so far.]\n{summary}"
    turn.transcript.summarise(
        turn.conversation, shown[cut - 1].id, Message("user", note=note, derived=marked)
    )
    turn.history = turn.transcript.context(turn.conversation)
    return True


async def summarise(messages: Sequence[Message], model: Model, room: int) -> str:
    """The goal, findings, decisions and what is left. The model is offered no tools for it."""
    summary, prompt = "", read_prompt(__file__, "summary")
    for part in _parts(messages, min(room, model.window("light") // 2)):
        summary = await ask(model, prompt, f"{summary}\n\n{part}".strip(), "summary")
        if not summary.strip():  # It would stand in for all that was said.
            raise ModelError(NO_SUMMARY())
    return summary


def _parts(messages: Sequence[Message], room: int) -> Iterator[str]:
    """The messages as text, in pieces that each fit `room` tokens."""
    part, used = "", 0
    for message in messages:
        calls = "".join(f"\n[called {c.name} {c.arguments[:500]}]" for c in message.calls)
        line = f"{message.role}: {_cut(message, room).content}{calls}\n\n"
        if part and used + tokens(line) > room:
            yield part
            part, used = "", 0
        part, used = part + line, used + tokens(line)
    yield part
