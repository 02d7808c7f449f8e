"""How a command reaches the hub: it calls the running one, or else opens the home itself."""

import asyncio
import contextlib
import json
import sys
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.host.errors import Problem
from harness.host.home import HomeTaken, find_home, hold
from harness.host.language import Text
from harness.host.logs import start_logging
from pa import control

if TYPE_CHECKING:
    from pa.hub import Hub

GONE = Text(
    "The hub stopped before it answered. What it had stored goes on at its next start.",
    "主程序在回答之前停止了。已保存的工作会在下次启动时继续。",
)
WAITING = Text("Waiting for another pa command to finish…", "正在等待另一个 pa 命令结束……")


@dataclass(frozen=True)
class Client:
    open: Callable[[str, dict[str, Any]], AsyncGenerator[Any, None]]

    def stream(self, name: str, /, **args: Any) -> AsyncGenerator[Any, None]:
        """Each value that `hub.api[name]` yields."""
        return self.open(name, args)

    async def call(self, name: str, /, **args: Any) -> Any:
        """What `hub.api[name]` returns."""
        return [value async for value in self.open(name, args)][-1]


def call(name: str, /, **args: Any) -> Any:
    """One call, for a command that needs no more."""

    async def once() -> Any:
        async with connect() as client:
            return await client.call(name, **args)

    return asyncio.run(once())


@contextlib.asynccontextmanager
async def open_hub(home: Path, *, daemon: bool = False) -> AsyncIterator["Hub"]:
    """Take the home and assemble its hub, not yet started. Raises `HomeTaken`."""
    with hold(home):
        from delegates.trial import Trial
        from pa.app import assemble

        (home / control.ADDRESS_FILE).unlink(missing_ok=True)
        trial = Trial(home)
        trial.prepare()
        hub = assemble(home)
        start_logging(home / "logs" / "pa.log", hub.secrets, console=daemon)
        listen = partial(control.listen, home, hub.api, hub.tasks)
        hub.service("control", listen)
        try:
            if daemon and trial.pending:
                # A version on trial serves only the command line, which checks its health.
                listening = hub.tasks.spawn(listen())
                await trial.wait()
                listening.cancel()
                await asyncio.wait([listening])
            yield hub
        finally:
            await hub.close()
            trial.keep()


@contextlib.asynccontextmanager
async def connect(*, serve: bool = False) -> AsyncIterator[Client]:
    """With `serve`, a hub that had to be opened here also runs its services meanwhile."""
    home = find_home("pa")
    async with contextlib.AsyncExitStack() as stack:
        for attempt in range(sys.maxsize):
            with contextlib.suppress(HomeTaken):
                hub = await stack.enter_async_context(open_hub(home))
                if serve:
                    hub.start()
                client = Client(partial(control.invoke, hub.api))
                break
            if remote := running(home):
                client = remote
                break
            if attempt == 30:
                print(WAITING(), file=sys.stderr)
            await asyncio.sleep(0.1)
        yield client


def running(home: Path) -> Client | None:
    """The hub that has announced itself there. This never takes the home."""
    try:
        address = json.loads((home / control.ADDRESS_FILE).read_bytes())
    except FileNotFoundError:
        return None
    return Client(partial(_remote, address["port"], address["token"]))


async def _remote(
    port: int, token: str, name: str, args: dict[str, Any]
) -> AsyncGenerator[Any, None]:
    with contextlib.suppress(OSError):
        reader, writer = await asyncio.open_connection(
            "127.0.0.1", port, limit=control.LONGEST_LINE
        )
        with contextlib.closing(writer):
            writer.write(f"{token}{json.dumps([name, args])}\n".encode())
            while (line := await reader.readline()).endswith(b"\n"):
                reply = json.loads(line)
                if "problem" in reply:
                    raise Problem(reply["problem"])
                if "done" in reply:
                    return
                yield reply["value"]
    raise Problem(GONE())
