"""A reply as it arrives, whatever the protocol."""

import json
import re
import secrets
from collections.abc import Container
from dataclasses import dataclass
from typing import Any

from msgspec.structs import astuple

from harness.agent.budget import Usage
from harness.agent.events import Emit, Wrote
from harness.agent.messages import Call, Message, Native, tokens, whole

THINK, END_THINK = "<think>", "</think>"
LEAKS = (
    "<｜DSML｜",
    "<｜｜DSML",
    "<｜tool▁call",
    "<|tool_call",
    "<tool_call>",
    "<minimax:tool_call>",
)
"""How a model's own notation for calls begins. It gets into the text when a server misreads it."""
MARKERS = (THINK, *LEAKS)
LONGEST = max(map(len, MARKERS))
MOST_TOKENS = 10**8


@dataclass
class PartCall:
    id: str = ""
    name: str = ""
    arguments: str = ""

    def add(self, piece: Any) -> None:
        """Some servers send the arguments whole, as an object."""
        if piece:
            self.arguments += piece if isinstance(piece, str) else json.dumps(piece)


class Draft:
    def __init__(self, emit: Emit | None = None) -> None:
        self.text = ""
        """What may be shown: no reasoning and no leaked call."""
        self.calls: list[PartCall] = []
        self.native: Any = None
        self.usage = Usage()
        self.began = self.ended = self.truncated = self.declined = self.leaked = False
        self._emit, self._held, self._hidden = emit, "", 0

    def write(self, piece: str) -> None:
        """Show text, but hold back an end that may turn out to be part of something else."""
        text, self._held = self._held + piece, ""
        if self.leaked:
            self._hidden += tokens(whole(piece))
            return
        if not self.text and text.lstrip().startswith(THINK):
            self._hidden += tokens(whole(piece))
            thought, closed, text = text.partition(END_THINK)
            if not closed:
                self._held = THINK + thought[-len(END_THINK) :]
                return
        for match in re.finditer(r"<|[\ud800-\udbff]\Z", text):
            at, rest = match.start(), text[match.start() : match.start() + LONGEST]
            # Between backticks it is being quoted.
            self.leaked = rest.startswith(LEAKS) and not (self.text + text[:at]).count("`") % 2
            unsure = match[0] != "<" or any(m != rest and m.startswith(rest) for m in MARKERS)
            if self.leaked or unsure:
                text, self._held = text[:at], "" if self.leaked else rest
                break
        self._show(text)

    def flush(self) -> None:
        if not self._held.startswith(THINK):
            self._show(self._held)
        self._held = ""

    def counted(self) -> Usage:
        """The service's counts, with 0 for one past belief, which would close or open the cap."""
        counts = (n if isinstance(n, int | float) else 0 for n in astuple(self.usage))
        return Usage(*(int(n) if 0 < n < MOST_TOKENS else 0 for n in counts))

    def written(self) -> int:
        """An estimate of the tokens written, for when the service gives no count."""
        rest = "".join(f"{call.name}{call.arguments}" for call in self.calls) + str(
            self.native or ""
        )
        return self._hidden + tokens(self.text + whole(rest))

    def message(self, identity: str, taken: Container[str]) -> Message:
        calls: list[Call] = []
        for part in self.calls:
            # Short ids are counters, which start again with each reply or conversation.
            part.id, part.name = str(part.id), str(part.name)
            unique = re.fullmatch(r"[\w-]{20,40}", part.id, re.ASCII) and part.id not in taken
            if not unique or any(call.id == part.id for call in calls):
                part.id = f"call_{secrets.token_hex(12)}"
            calls.append(Call(part.id, whole(part.name), whole(part.arguments) or "{}"))
        native = None
        if self.native:
            native = Native(
                identity, json.loads(whole(json.dumps(self.native, ensure_ascii=False)))
            )
        return Message("assistant", self.text, calls=tuple(calls), native=native)

    def _show(self, text: str) -> None:
        if text := whole(text if self.text else text.lstrip()):
            self.text += text
            if self._emit:
                self._emit(Wrote(text))
