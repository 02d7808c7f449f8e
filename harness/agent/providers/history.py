"""Any history, put into the one shape that every vendor accepts.

The user speaks first and last, nobody speaks twice in a row, nothing is empty, and each call has
valid arguments and is followed at once by its result.
"""

import re
from collections.abc import Container, Mapping, Sequence
from typing import Any, Literal

import msgspec
from msgspec import Struct

from harness.agent.messages import Call, Message
from harness.agent.providers.pictures import Picture
from harness.agent.tools import Tool

FILLER = "[Go on.]"
NO_RESULT = "This call has no result, and its outcome is unknown."
TOOL_IMAGES = "[These images are part of the tool results above. The user did not send them.]"

_is_name = re.compile(r"[\w-]{1,64}", re.ASCII).fullmatch
_decode_object = msgspec.json.Decoder(dict[str, Any]).decode


class Entry(Struct, gc=False):
    role: Literal["user", "assistant", "tool"]
    text: str
    images: Sequence[Picture] = ()
    """Only a user's entry has any."""
    calls: Sequence[Call] = ()
    native: Any = None
    call_id: str = ""
    error: bool = False


class Prompt(Struct, frozen=True):
    """All that a protocol needs to write a request."""

    model: str
    system: str
    entries: Sequence[Entry]
    tools: Sequence[Tool]
    max_tokens: int | None
    needs: Container[str]


def arrange(
    messages: Sequence[Message],
    identity: str,
    stale: Container[int],
    images: Mapping[str, Picture | str],
) -> list[Entry]:
    """`stale` has the ids of messages whose reasoning is left out although `identity` wrote it.

    `images` gives each path its picture, or the text that stands in for it.
    """
    entries: list[Entry] = []
    results = {message.call_id: message for message in messages if message.role == "tool"}

    def split(message: Message) -> tuple[str, list[Picture]]:
        if not message.images:
            return message.content, []
        shown = [images[path] for path in message.images]
        words = "\n".join([message.content, *(each for each in shown if isinstance(each, str))])
        return words.strip(), [each for each in shown if isinstance(each, Picture)]

    def user(text: str, pictures: Sequence[Picture] = ()) -> None:
        if entries and (last := entries[-1]).role == "user":
            last.text, last.images = f"{last.text}\n\n{text}", (*last.images, *pictures)
        else:
            entries.append(Entry("user", text, pictures))

    for message in messages:
        if message.role == "tool":
            continue
        text, pictures = split(message)
        text = "" if text.isspace() else text
        if message.role == "user" and (text or pictures):
            user(text or "[Image]", pictures)
        elif message.role == "assistant" and (text or message.calls):
            if not entries or entries[-1].role == "assistant":
                user(FILLER)
            own = message.native if message.id not in stale else None
            native = own.data if own and own.model == identity else None
            entries.append(Entry("assistant", text, (), list(map(_valid, message.calls)), native))
            pictures = []
            for call in message.calls:
                result = results.get(call.id) or Message("tool", NO_RESULT, error=True)
                text, more = split(result)
                text = text if text.strip() else "(no text)"
                entries.append(Entry("tool", text, call_id=call.id, error=result.error))
                pictures += more
            if pictures:
                user(TOOL_IMAGES, pictures)
    if not entries or entries[-1].role == "assistant":
        user(FILLER)
    return entries


def _valid(call: Call) -> Call:
    """The call's result has told the model what was wrong with it."""
    name = call.name if _is_name(call.name) else "unknown_tool"
    try:
        _decode_object(call.arguments)
    except (ValueError, RecursionError):
        return Call(call.id, name, "{}")
    return call if name is call.name else Call(call.id, name, call.arguments)


def weave(layout: Any, text: list[dict[str, Any]], calls: list[dict[str, Any]]) -> list[Any]:
    """A reply's blocks in the order that its model wrote them.

    `layout` holds the reasoning as it came, and the shell of each other block. The words come
    from the stored message, where secrets are scrubbed.
    """
    blocks, slots = [], {"text": text, "call": calls}
    for slot, block in layout or ():
        if slot not in slots:
            blocks.append(block)
        elif slots[slot]:
            blocks.append(block | slots[slot].pop(0))
    return [*blocks, *text, *calls]
