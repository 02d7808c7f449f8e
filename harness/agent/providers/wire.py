"""One HTTP exchange with a model service."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, NamedTuple

import aiohttp
import msgspec

from harness.agent.messages import whole
from harness.agent.providers import chat, messages, responses
from harness.agent.providers.draft import Draft
from harness.agent.providers.faults import Fault, refusal
from harness.agent.providers.history import Prompt
from harness.agent.providers.vendors import Endpoint
from harness.host.errors import describe
from harness.host.language import Text
from harness.host.network import Http

LONGEST_CALL = 30 * 60
LARGEST_STREAM = 64 << 20
MISREAD = (ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError)
LINGER = 2
"""Seconds to wait, after a reply's end, for its usage and for a connection that can be reused."""

SILENT = Text("no answer in time", "等待回复超时")
CUT = Text("the reply broke off", "回复中途断开")
UNREADABLE = Text("the reply made no sense ({why})", "无法解析回复（{why}）")
NOT_API = Text("a web page came in place of a reply", "返回的是网页而不是回复")
ENDLESS = Text("the reply would not end", "回复一直不结束")


class Adapter(NamedTuple):
    path: str
    body: Callable[[Prompt], dict[str, Any]]
    reader: type[chat.Reader | messages.Reader | responses.Reader]


ADAPTERS = {
    "chat": Adapter(chat.PATH, chat.body, chat.Reader),
    "messages": Adapter(messages.PATH, messages.body, messages.Reader),
    "responses": Adapter(responses.PATH, responses.body, responses.Reader),
}


class Events:
    """Splits server-sent events. aiohttp's own lines have a limit that replies exceed."""

    def __init__(self) -> None:
        self._line: list[bytes] = []

    def feed(self, chunk: bytes) -> list[bytes]:
        """The data of each line that `chunk` completes. No vendor spreads an event over lines."""
        *lines, rest = chunk.split(b"\n")
        if lines:
            lines[0], self._line = b"".join((*self._line, lines[0])), []
        self._line.append(rest)
        return [data for line in lines if line.startswith(b"data:") and (data := line[5:].strip())]


def encode(body: dict[str, Any]) -> bytes:
    try:
        return msgspec.json.encode(body)
    except UnicodeEncodeError:
        return whole(json.dumps(body, ensure_ascii=False, default=_parse_raw)).encode()


def _parse_raw(raw: msgspec.Raw) -> Any:
    return json.loads(bytes(raw))


async def stream(http: Http, endpoint: Endpoint, body: bytes, draft: Draft) -> None:
    """Fill `draft` with the reply, or raise `Fault`."""
    adapter = ADAPTERS[endpoint.protocol or "chat"]
    reader, events = adapter.reader(draft), Events()

    def read(data: bytes) -> None:
        if data == b"[DONE]":
            draft.ended = True
            return
        try:
            reader.read(json.loads(data.decode(errors="replace")))
        except MISREAD as error:
            raise Fault("busy", UNREADABLE(why=describe(error))) from None
        draft.began = True

    try:
        async with _request(http, endpoint, adapter.path, body) as (response, deadline):
            if response.content_type == "application/json":
                read(data := await response.read())
                if not draft.ended:
                    raise refusal(200, _parsed(data))
            async for chunk in response.content.iter_any():
                for data in events.feed(chunk):
                    read(data)
                if response.content.total_bytes > LARGEST_STREAM:
                    raise Fault("rejected", ENDLESS())
                if draft.ended:
                    deadline.reschedule(asyncio.get_running_loop().time() + LINGER)
            for data in events.feed(b"\n"):
                read(data)
    except Fault:
        if not draft.ended:
            raise
    if not draft.ended:
        raise Fault("busy", CUT())
    draft.flush()


async def list_models(http: Http, endpoint: Endpoint) -> list[str]:
    """The names that the service offers. This costs nothing, and most refuse a wrong key."""
    async with _request(http, endpoint, "/models") as (response, _):
        listing = _parsed(await response.read())
    models = listing.get("data") if isinstance(listing, dict) else None
    return [model["id"].removeprefix("models/") for model in models or ()]


@asynccontextmanager
async def _request(
    http: Http, endpoint: Endpoint, path: str, body: bytes | None = None
) -> AsyncIterator[tuple[aiohttp.ClientResponse, asyncio.Timeout]]:
    try:
        async with (
            asyncio.timeout(max(LONGEST_CALL, endpoint.timeout or 0)) as deadline,
            await _send(http, endpoint, path, body) as response,
        ):
            page = response.content_type == "text/html"
            if response.status != 200:
                said = response.reason if page else _parsed(await response.read())
                raise refusal(response.status, said, response.headers)
            if page:
                raise Fault("address", NOT_API())
            yield response, deadline
    except aiohttp.ConnectionTimeoutError as error:
        raise Fault("busy", describe(error)) from None
    except TimeoutError:
        raise Fault("silent", SILENT()) from None
    except aiohttp.ClientPayloadError:
        raise Fault("busy", CUT()) from None
    except Exception as error:
        # A SOCKS proxy's errors share no base with aiohttp's, and their module is loaded late.
        if isinstance(error, aiohttp.ClientError | OSError) or "socks" in type(error).__module__:
            raise Fault("busy", describe(error)) from None
        raise


async def _send(
    http: Http, endpoint: Endpoint, path: str, body: bytes | None
) -> aiohttp.ClientResponse:
    url, headers = endpoint.base_url + path, {"Content-Type": "application/json"}
    if endpoint.protocol == "messages":
        headers |= {"x-api-key": endpoint.api_key, "anthropic-version": "2023-06-01"}
    elif endpoint.api_key:
        headers["Authorization"] = f"Bearer {endpoint.api_key}"
    silence = endpoint.timeout or (900 if endpoint.vendor.free else 120)
    send = partial(
        http.session(url, endpoint.proxy).request,
        "POST" if body else "GET",
        url,
        data=body,
        headers=headers,
        timeout=aiohttp.ClientTimeout(sock_connect=min(silence, 10), sock_read=silence),
        allow_redirects=False,  # The key must not follow one.
    )
    try:
        return await send()
    except aiohttp.ClientConnectorError:
        raise
    except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError):
        # The server had closed the connection that we kept. llama.cpp does so after every reply.
        return await send()


def _parsed(data: bytes) -> Any:
    text = data.decode(errors="replace")
    try:
        return json.loads(text)
    except ValueError:
        return text
