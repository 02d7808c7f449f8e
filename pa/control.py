"""Lets the command line call the running hub: a line of JSON in, lines of JSON out.

It listens on loopback, and the token is in a file that only the owner can read.
"""

import asyncio
import contextlib
import hmac
import inspect
import json
import logging
import secrets
from collections.abc import AsyncGenerator, Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from harness.host.errors import Problem, describe
from harness.host.home import write_private
from harness.host.tasks import Tasks

log = logging.getLogger(__name__)

Api = Mapping[str, Callable[..., Any]]
ADDRESS_FILE = "control.json"
LONGEST_LINE = 32 << 20


async def invoke(api: Api, name: str, args: dict[str, Any]) -> AsyncGenerator[Any, None]:
    """What a call yields or returns, as plain JSON values."""
    if name not in api:
        raise Problem(f"The hub offers no {name}. Is that part configured? If so, restart the hub.")
    called = api[name](**args)
    if not inspect.isasyncgen(called):
        yield msgspec.json.decode(msgspec.json.encode(await called))
        return
    async with contextlib.aclosing(called):
        async for value in called:
            yield msgspec.json.decode(msgspec.json.encode(value))


async def listen(home: Path, api: Api, tasks: Tasks) -> None:
    token = secrets.token_urlsafe(32)
    answer = partial(_answer, api, token)
    server = await asyncio.start_server(
        lambda *streams: tasks.spawn(answer(*streams)) and None, "127.0.0.1", limit=LONGEST_LINE
    )
    address = {"port": server.sockets[0].getsockname()[1], "token": token}
    write_private(home / ADDRESS_FILE, json.dumps(address))
    try:
        await asyncio.Future()
    finally:
        (home / ADDRESS_FILE).unlink(missing_ok=True)
        server.close()


async def _answer(
    api: Api, token: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    async def send(line: object) -> None:
        writer.write(msgspec.json.encode(line) + b"\n")
        await writer.drain()

    async def work(name: str, args: dict[str, Any]) -> None:
        try:
            async with contextlib.aclosing(invoke(api, name, args)) as values:
                async for value in values:
                    await send({"value": value})
            await send({"done": True})
        except ConnectionError:
            pass
        except Exception as error:
            if not isinstance(error, Problem):
                log.exception("%s failed", name)
            await send({"problem": describe(error)})

    with contextlib.closing(writer), contextlib.suppress(OSError, EOFError, ValueError):
        async with asyncio.timeout(10):
            if not hmac.compare_digest(await reader.readexactly(len(token)), token.encode()):
                return
            name, args = json.loads(await reader.readline())
        working = asyncio.create_task(work(name, args))
        working.add_done_callback(lambda _: writer.close())
        try:
            await reader.read(1)  # Returns when either side hangs up.
        finally:
            working.cancel()
            await asyncio.wait([working])
