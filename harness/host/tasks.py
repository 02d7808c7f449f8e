"""Background work that is neither lost nor left behind."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from harness.host.errors import Problem

T = TypeVar("T")
log = logging.getLogger(__name__)

CLEANUP_SECONDS = 20


def backoff(failures: int, longest: float = 30) -> float:
    """Seconds to wait after this many earlier failures in a row."""
    return min(0.25 * 2.0 ** min(failures, 20), longest)


async def within(seconds: float | None, work: Awaitable[object]) -> bool:
    """Whether `work` ends in time. If not, it is cancelled.

    Unlike Python 3.11's `asyncio.wait_for`, this never swallows the caller's own cancellation.
    """
    try:
        async with asyncio.timeout(seconds):
            await work
    except TimeoutError:
        return False
    return True


class Tasks:
    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Run `work` in the background. Its failure is logged."""
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._finished)
        return task

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("background work failed", exc_info=error)

    async def close(self) -> None:
        while self._running:
            for task in self._running:
                task.cancel()
            # A cancellation can be lost, as when Python 3.11's `wait_for` ends at the same moment.
            await asyncio.wait(self._running, timeout=CLEANUP_SECONDS)


async def keep_running(
    name: str, work: Callable[[], Awaitable[object]], failed: Callable[[str, Exception], None]
) -> None:
    """Run `work` until it returns, starting it again whenever it raises."""
    failures = 0
    while True:
        began = time.monotonic()
        try:
            await work()
            return
        except Exception as error:
            log.error("%s failed: %s", name, error, exc_info=not isinstance(error, Problem))
            failed(name, error)
        failures = 0 if time.monotonic() - began > 60 else failures + 1
        await asyncio.sleep(backoff(failures, 60))
