"""One model, asked until it answers or there is no point: retried, and humoured when it refuses."""

import asyncio
import itertools
import logging
import re
import time
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, replace

from harness.agent.budget import Budget
from harness.agent.context import size
from harness.agent.events import Emit, Retried
from harness.agent.messages import Message, tokens, whole
from harness.agent.model import Request
from harness.agent.providers import wire
from harness.agent.providers.catalogue import Catalogue
from harness.agent.providers.draft import Draft
from harness.agent.providers.embedded import Embedded
from harness.agent.providers.faults import Fault
from harness.agent.providers.history import Prompt, arrange
from harness.agent.providers.pictures import Picture
from harness.agent.providers.vendors import Endpoint
from harness.host.language import Text
from harness.host.runtime import Runtime
from harness.host.tasks import backoff

log = logging.getLogger(__name__)

LONGEST_WAIT, SHORT_WAIT = 60, 5
"""The longest Retry-After that is sat out: when there is no other model, and when there is."""
REST = 60
OPTIONAL = ("stream_options", "max_tokens", "max_output_tokens", "include", "cache_control")
NUDGE = Message(
    "user",
    note="[Your reply was empty, or had a tool call written as text. Answer, or make a real call.]",
)

EMPTY = Text("it gave no answer", "它没有给出回答")
THOUGHT_OUT = Text(
    "its reasoning used up its max_tokens or its window", "它的推理耗尽了 max_tokens 或上下文窗口"
)
LEAKED = Text("it wrote a tool call as text", "它把工具调用写成了文本")
DECLINED = Text("its content filter withheld the reply", "回复被它的内容审核拦截")
TRUNCATED = Text("[Cut off at the model's length limit.]", "[已达模型的长度上限，回复被截断。]")

Show = Callable[[str, bool], Awaitable[Picture | str]]
"""Takes an image's path and whether it may be sent. Gives it, or the text to send instead."""


@dataclass(frozen=True)
class Quirks:
    """What a service has taught us by refusing requests."""

    needs: frozenset[str]
    omitted: frozenset[str] = frozenset()
    """Optional fields that it does not know."""
    stale: frozenset[int] = frozenset()
    """Messages whose reasoning it no longer takes. Claude's is tied to all that came before it,
    which a summary or a newly loaded tool changes."""
    refused: frozenset[str] = frozenset()
    """Images."""


class Provider:
    def __init__(self, endpoint: Endpoint, runtime: Runtime, budget: Budget, show: Show) -> None:
        self.endpoint = endpoint
        self._runtime, self._budget, self._show = runtime, budget, show
        self._catalogue = Catalogue(runtime)
        self._quirks = Quirks(endpoint.vendor.needs)
        self._accepted: set[str] = set()
        self._rests_until = 0.0
        self._server = None
        if endpoint.provider == "local":
            self._server = Embedded(endpoint, runtime.home / "llama.log")
            runtime.closers.append(self._server.stop)

    @property
    def window(self) -> int:
        return self._catalogue.window(self.endpoint)

    @property
    def resting(self) -> bool:
        """It failed a moment ago, so any other model should be asked first."""
        return time.monotonic() < self._rests_until

    async def reply(self, request: Request, emit: Emit | None, *, patient: bool) -> Message:
        """`patient` says that no other model is left to ask. Raises `Fault`."""
        retries = self.endpoint.retries if patient else min(self.endpoint.retries, 1)
        for failures in itertools.count(1):
            try:
                message = await self._humour(request, emit)
                break
            except Fault as fault:
                log.warning("%s: %s", self.endpoint.label, self._runtime.secrets.scrub(str(fault)))
                # Silence has cost minutes already, and odd replies cost money.
                allowed = {"silent": int(patient), "odd": 2}.get(fault.kind, retries)
                too_long = fault.wait > (LONGEST_WAIT if patient else SHORT_WAIT)
                if not fault.passing or failures > min(allowed, retries) or too_long:
                    if fault.general:
                        self._rests_until = time.monotonic() + max(REST, fault.wait)
                    raise
                if fault.kind != "odd":
                    await asyncio.sleep(fault.wait or backoff(failures))
                elif NUDGE not in request.messages[-1:]:
                    # Reasoning may have used up a tight limit.
                    request = replace(request, messages=[*request.messages, NUDGE], max_tokens=None)
        self._rests_until = 0
        return message

    async def _humour(self, request: Request, emit: Emit | None) -> Message:
        """A refusal costs nothing, so try what might mend it, and keep to what does."""
        trials, seen, first = [self._quirks], {self._quirks}, None
        while trials:
            quirks = trials.pop(0)
            try:
                message = await self._call(request, quirks, emit)
            except Fault as fault:
                if fault.kind != "rejected":
                    raise
                first = first or fault
                fresh = [each for each in self._mends(request, quirks, fault) if each not in seen]
                trials += fresh
                seen.update(fresh)
                continue
            if first:
                self._quirks = quirks
            self._accepted |= _images(request) - quirks.refused
            return message
        assert first
        raise first

    def _mends(self, request: Request, quirks: Quirks, fault: Fault) -> Iterator[Quirks]:
        words = set(re.findall(r"\w+", fault.why.lower()))
        if needs := words & {"reasoning_content", "thought_signature"}:
            yield replace(quirks, needs=quirks.needs | needs)
        if re.search(r"reasoning|thinking|signature|encrypted|\bitem\b", fault.why, re.IGNORECASE):
            signed = {message.id for message in request.messages if message.native}
            yield replace(quirks, stale=quirks.stale | signed)
        if named := words.intersection(OPTIONAL):
            yield replace(quirks, omitted=quirks.omitted | named)
        # Each vendor has its own words for a bad image, so any refusal casts doubt on them.
        if sent := _images(request) - quirks.refused:
            yield replace(quirks, refused=quirks.refused | (sent - self._accepted or sent))

    async def _call(self, request: Request, quirks: Quirks, emit: Emit | None) -> Message:
        body = await self._body(request, quirks)
        endpoint = await self._server.endpoint() if self._server else self.endpoint
        price, draft = await self._catalogue.price(self.endpoint), Draft(emit)
        self._budget.check()
        try:
            await wire.stream(self._runtime.http, endpoint, body, draft)
            if draft.declined:
                raise Fault("rejected", DECLINED())
            if not draft.calls and draft.leaked:
                raise Fault("odd", LEAKED())
            if not (draft.calls or draft.text):
                raise Fault("odd", THOUGHT_OUT() if draft.truncated else EMPTY())
        except Fault:
            if emit and draft.text:
                emit(Retried())
            raise
        finally:
            # A reply that was cut or stopped is charged for too.
            if draft.began:
                usage = draft.counted()
                usage.input = usage.input or _estimate(request)
                usage.output = usage.output if draft.ended and usage.output else draft.written()
                self._budget.record(request.purpose, self.endpoint.name, usage, price)
        if draft.truncated and not (draft.calls or request.max_tokens):
            draft.write(f"\n\n{TRUNCATED()}")
        taken = {c.id for message in request.messages for c in message.calls} if draft.calls else ()
        return draft.message(self.endpoint.identity, taken)

    async def _body(self, request: Request, quirks: Quirks) -> bytes:
        endpoint, paths = self.endpoint, _images(request)
        sees = endpoint.images is not False
        shown = await asyncio.gather(
            *(self._show(p, sees and p not in quirks.refused) for p in paths)
        )
        images = dict(zip(paths, shown, strict=True))
        entries = arrange(request.messages, endpoint.identity, quirks.stale, images)
        limit = request.max_tokens or endpoint.max_tokens
        prompt = Prompt(endpoint.name, request.system, entries, request.tools, limit, quirks.needs)
        fields = wire.ADAPTERS[endpoint.protocol or "chat"].body(prompt)
        body = {k: v for k, v in fields.items() if v is not None and k not in quirks.omitted}
        return wire.encode({"model": endpoint.name, "stream": True} | body | endpoint.extra)


def _images(request: Request) -> set[str]:
    return {path for message in request.messages for path in message.images}


def _estimate(request: Request) -> int:
    tools = "".join(f"{tool.description}{tool.schema}" for tool in request.tools)
    return tokens(whole(request.system + tools)) + size(request.messages)
