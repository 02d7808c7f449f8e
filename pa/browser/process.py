"""The hub's end of the driver: started on first use, and stopped when nothing needs it."""

import asyncio
import contextlib
import itertools
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from harness.host import processes, system
from harness.host.errors import Problem
from harness.host.language import Text, spoken
from harness.host.runtime import Runtime
from harness.host.tasks import within
from pa.browser.wire import Setup

T = TypeVar("T")

ALSO_INHERITED = ("DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY", "PLAYWRIGHT_BROWSERS_PATH")
LONGEST_CALL = 600

STOPPED = Text(
    "The browser stopped unexpectedly. Open the page again; logins are kept.",
    "浏览器意外停止了。请重新打开页面，登录状态仍在。",
)
RUNNING = Text("running", "运行中")
RESTING = Text("stopped until needed", "已停止，需要时启动")


class Failed(Problem):
    """What the driver reported, which may quote a page."""


class Process:
    def __init__(self, runtime: Runtime, setup: Setup) -> None:
        self.config = setup.config
        self.is_needed: Callable[[], bool] = lambda: False
        """Whether an errand is waiting."""
        self.on_hand_back: Callable[[str], object] = lambda seat: None
        self.on_stop: Callable[[], object] = lambda: None
        self._runtime, self._setup = runtime, setup
        self._child: asyncio.subprocess.Process | None = None
        self._turning = asyncio.Lock()
        self._answers: dict[int, asyncio.Future[Any]] = {}
        self._numbers = itertools.count(2)
        self._used = 0.0

    def status(self) -> str:
        return RUNNING() if self._child else RESTING()

    async def call(self, kind: type[T], method: str, seat: str, **arguments: object) -> T:
        """Call a method of `Driver`."""
        child, number = await self._running(), next(self._numbers)
        try:
            result = await self._ask(child, number, (number, method, arguments | {"seat": seat}))
        finally:
            self._used = time.monotonic()
        return msgspec.convert(result, kind)

    def tell(self, method: str, seat: str) -> None:
        """Have the driver tidy up in the background, if it is running."""
        if self._child:
            processes.send_line(self._child, (next(self._numbers), method, {"seat": seat}))

    async def warm_up(self) -> None:
        """Start now, while the model is still thinking. Its first call will hear of a failure."""
        with contextlib.suppress(Problem):
            await self._running()

    async def check(self) -> str:
        resting = not self._child
        version = await self.call(str, "check", "")
        if resting and not (self._answers or self.is_needed()):
            await self.stop()
        return version

    async def stop(self) -> None:
        async with self._turning:
            if child := self._child:
                await self._end(child)

    async def _running(self) -> asyncio.subprocess.Process:
        self._used = time.monotonic()
        async with self._turning:
            return self._child or await self._start()

    async def _start(self) -> asyncio.subprocess.Process:
        folder = Path(self._setup.folder)
        folder.mkdir(mode=0o700, exist_ok=True)
        also = {name: os.environ[name] for name in ALSO_INHERITED if name in os.environ}
        also["NODE_COMPILE_CACHE"] = str(folder / "compiled")  # Playwright then starts sooner.
        with (folder / "driver.log").open("wb") as log:
            self._child = child = await processes.start_helper(
                "-m",
                "pa.browser",
                env=system.environment(proxy=True) | also,
                stderr=log,
                longest_line=64 << 20,
            )
        self._runtime.tasks.spawn(self._listen(child))
        try:
            await self._ask(child, 1, (spoken(), self._setup))
        except Problem as problem:
            self._runtime.health.failed("browser", problem)
            await self._end(child)
            raise Problem(str(problem)) from None
        self._runtime.health.worked("browser")
        return child

    async def _ask(self, child: asyncio.subprocess.Process, number: int, line: object) -> Any:
        self._answers[number] = answer = asyncio.get_running_loop().create_future()
        processes.send_line(child, line)
        try:
            async with asyncio.timeout(LONGEST_CALL):
                return await answer
        except asyncio.CancelledError:  # After /stop, the rest of a form must not be sent.
            processes.send_line(child, (number, "cancel", None))
            raise
        except TimeoutError:
            await self._end(child)
            raise Problem(STOPPED()) from None
        finally:
            del self._answers[number]

    async def _listen(self, child: asyncio.subprocess.Process) -> None:
        assert child.stdout
        resting = self._runtime.tasks.spawn(self._stop_when_idle(child))
        while (line := await child.stdout.readline()).endswith(b"\n"):
            number, result, problem = msgspec.json.decode(line)
            if not number:
                self.on_hand_back(result)
            elif (answer := self._answers.get(number)) and not answer.done():
                if problem:
                    answer.set_exception(Failed(problem))
                else:
                    answer.set_result(result)
        resting.cancel()
        if self._child is child:
            self._forget()

    async def _stop_when_idle(self, child: asyncio.subprocess.Process) -> None:
        while True:
            await asyncio.sleep(self._used + self.config.idle_seconds - time.monotonic())
            if self._answers or self.is_needed():
                self._used = time.monotonic()
            elif time.monotonic() >= self._used + self.config.idle_seconds:
                return await self.stop()

    async def _end(self, child: asyncio.subprocess.Process) -> None:
        assert child.stdin
        child.stdin.close()
        await within(15, child.wait())
        if child.returncode is None:
            await asyncio.to_thread(processes.end_tree, child.pid)
        if self._child is child:
            self._forget()

    def _forget(self) -> None:
        self._child = None
        for answer in self._answers.values():
            if not answer.done():
                answer.set_exception(Problem(STOPPED()))
        self.on_stop()
