"""A hosted model on loopback: Chat Completions, Anthropic Messages and Responses, all strict.

    async with ModelStandin() as model:
        model.script(call("read_file", path="a.txt"), say("Done."))
        ...  # point base_url at model.url
        seen = await model.expect("contents of a.txt")

Faults are replies too: `hang()`, `status(429, retry_after=1)`, `cut(reply)`, `end_early(reply)`
and `stream_error(reply)`.
"""

import asyncio
import inspect
import json
import uuid
from collections import deque
from dataclasses import dataclass, field, replace

from aiohttp import web

from tests.standins.model_requests import READERS, Refused, Seen, check
from tests.standins.model_streams import ERRORS, STREAMS

ROUTES = {"/v1/chat/completions": "chat", "/v1/messages": "messages", "/v1/responses": "responses"}


@dataclass(frozen=True)
class Reply:
    text: str = ""
    calls: tuple = ()
    """(name, arguments as text) pairs."""
    reasoning: str = ""
    usage: tuple | bool = True
    """(input, output, cached) tokens. True works them out; False leaves them out."""
    truncated: bool = False
    """It ran into the output limit."""
    pause: float = 0
    """Seconds between the stream's events."""
    fault: str = ""
    status: int = 200
    headers: dict = field(default_factory=dict)


def say(text, **more):
    return Reply(text, **more)


def call(tool, /, **arguments):
    return Reply(calls=((tool, json.dumps(arguments, ensure_ascii=False)),))


def calls(*replies):
    """Several calls in one reply, with the text of any `say` among them."""
    return Reply("".join(r.text for r in replies), tuple(c for r in replies for c in r.calls))


def hang(reply=None):
    """Send nothing, or all of `reply` but its end, and hold the connection open."""
    return replace(reply, fault="stall") if reply else Reply(fault="hang")


def status(code, message="Something went wrong.", retry_after=None):
    headers = {} if retry_after is None else {"Retry-After": str(retry_after)}
    return Reply(message, status=code, headers=headers)


def cut(reply=None):
    """Drop the connection at once, or before the end of `reply`."""
    return replace(reply, fault="cut") if reply else Reply(fault="drop", status=500)


def end_early(reply):
    """Close the stream properly, but before the reply's end."""
    return replace(reply, fault="early")


def stream_error(reply):
    """Send an error event, under status 200, in place of the reply's end."""
    return replace(reply, fault="error")


class ModelStandin:
    def __init__(self, *, key=None, thinking=False, vision=True, window=None):
        self.key = key
        """If set, any other key gets 401."""
        self.thinking = thinking
        """Every reply has reasoning and signatures, and they are demanded back."""
        self.vision = vision
        self.window = window
        """Requests of more tokens than this are refused."""
        self.models = ["standin"]
        self.respond = None
        """Takes the `Seen` and gives a reply, or None for the next scripted one. May be async."""
        self.requests = []
        self.refused = []
        """Why each malformed request got a 400. Those are not in `requests`."""
        self._queue = deque()
        self._issued = {}
        self._changed = asyncio.Event()

    async def __aenter__(self):
        app = web.Application(client_max_size=64 << 20)
        app.add_routes([web.post(path, self._serve) for path in ROUTES])
        app.add_routes([web.get("/v1/models", self._list)])
        self._runner = web.AppRunner(
            app, handler_cancellation=True, shutdown_timeout=0.01, access_log=None
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    def script(self, *replies):
        self._queue.extend(replies)

    async def expect(self, wanted, timeout=60):
        """The first request, past or coming, that holds this text or meets this predicate."""
        meets = wanted if callable(wanted) else lambda seen: wanted in seen.text
        try:
            async with asyncio.timeout(timeout):
                while not (found := next(filter(meets, self.requests), None)):
                    self._changed.clear()
                    await self._changed.wait()
        except TimeoutError:
            got = [seen.last[-200:] for seen in self.requests]
            raise AssertionError(
                f"no request had {wanted!r}: {got}, refused {self.refused}"
            ) from None
        return found

    def _admits(self, request):
        given = request.headers.get("x-api-key") or request.headers.get("Authorization", "")
        return self.key in (None, given.removeprefix("Bearer "))

    async def _list(self, request):
        if not self._admits(request):
            return _error("chat", status(401, "Incorrect API key provided."))
        return web.json_response({"data": [{"id": name} for name in self.models]})

    async def _serve(self, request):
        protocol, body = ROUTES[request.path], await request.json()
        if not self._admits(request):
            return _error(protocol, status(401, "Incorrect API key provided."))
        try:
            seen = Seen(protocol, body, request.headers, *READERS[protocol](body, request.headers))
            check(seen, self, self._issued)
        except (Refused, KeyError) as why:
            self.refused.append(str(why) if isinstance(why, Refused) else f"{why} is required")
            return _error(protocol, status(400, self.refused[-1]))
        self.requests.append(seen)
        number = len(self.requests)
        self._changed.set()
        reply = self.respond and self.respond(seen)
        if inspect.isawaitable(reply):
            reply = await reply
        reply = reply or (self._queue.popleft() if self._queue else say("ok"))
        if reply.fault == "hang":
            await asyncio.Future()
        if reply.fault == "drop":
            request.transport.close()
        if reply.status != 200:
            return _error(protocol, reply)
        if self.thinking and not reply.reasoning:
            reply = replace(reply, reasoning=f"Thought {number}, 想一想.")
        if reply.usage is True:
            reply = replace(
                reply, usage=(seen.tokens, len(f"{reply.text}{reply.calls}") // 4 + 1, 0)
            )
        ids = [f"call_{uuid.uuid4().hex[:24]}" for _ in reply.calls]
        self._issued |= dict.fromkeys(ids, reply.reasoning)
        opening, ending, whole = STREAMS[protocol](reply, seen, ids, number)
        if not body.get("stream"):
            return web.json_response(whole)
        return await _stream(request, protocol, reply, opening, ending)


def _error(protocol, reply):
    error = {"type": "api_error" if reply.status >= 500 else "invalid_request_error"}
    body = {"error": error | {"message": reply.text}}
    if protocol == "messages":
        body["type"] = "error"
    return web.json_response(body, status=reply.status, headers=reply.headers)


async def _stream(request, protocol, reply, opening, ending):
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    if reply.fault:
        ending = [ERRORS[protocol]] if reply.fault == "error" else []
    await response.write(b": keep-alive\n\n")
    for event in (*opening, *ending):
        name = "" if protocol == "chat" else f"event: {event['type']}\n"
        data = event if isinstance(event, str) else json.dumps(event)
        await response.write(f"{name}data: {data}\n\n".encode())
        if reply.pause:
            await asyncio.sleep(reply.pause)
    if reply.fault == "stall":
        await asyncio.Future()
    if reply.fault == "cut":
        request.transport.close()
    return response
