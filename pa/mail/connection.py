"""An IMAP connection that is kept between jobs, since providers throttle logins."""

import asyncio
import queue
import select
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

from harness.host.errors import Problem
from pa.mail.account import Account
from pa.mail.folders import State

if TYPE_CHECKING:
    from pa.mail.imap import Session

T = TypeVar("T")

KEPT_SECONDS = 240
"""Routers forget a silent connection, and the next job would wait on it in vain."""


class Connection:
    """Opens on first use, in a thread that takes one job at a time and never delays an exit."""

    def __init__(self, account: Account) -> None:
        self._account = account
        self._session: Session | None = None
        self._jobs: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] | None = None

    async def run(self, job: Callable[["Session"], T]) -> T:
        """The job must bear being run twice. Raises `MailError`, or the job's own `Problem`."""

        def attempt() -> T:
            if self._session:  # It may have died since it was last used.
                with suppress(OSError, self._session.Lost):
                    return job(self._session)
                self._drop()
            from pa.mail.imap import Session

            self._session = Session(self._account)
            return job(self._session)

        return await self._submit(attempt)

    async def rest(self, seen: State | None, seconds: float) -> None:
        """Wait until there may be new mail, the connection is wanted or the time is up."""

        def wait() -> None:
            with suppress(BlockingIOError):
                self._alarm.recv(1 << 16)
            if not (self._jobs and self._jobs.empty()):
                return
            if self._session:
                self._session.rest(seen, seconds, self._alarm)
            else:
                select.select([self._alarm], [], [], seconds)

        await self._submit(wait)

    async def rouse(self) -> None:
        """Cut a `rest` short."""
        await self._submit(lambda: None)

    async def close(self) -> None:
        if jobs := self._jobs:
            jobs.put(None)
            self._bell.close()

    async def _submit(self, job: Callable[[], T]) -> T:
        if not self._jobs:
            self._jobs = queue.SimpleQueue()
            self._bell, self._alarm = socket.socketpair()
            self._bell.setblocking(False)
            self._alarm.setblocking(False)
            threading.Thread(target=self._work, name="imap", daemon=True).start()
        future: Future[T] = Future()
        self._jobs.put((job, future))
        with suppress(BlockingIOError):
            self._bell.send(b".")
        return await asyncio.wrap_future(future)

    def _work(self) -> None:
        while self._jobs:
            try:
                task = self._jobs.get(timeout=KEPT_SECONDS if self._session else None)
            except queue.Empty:
                self._drop()
                continue
            if not task:
                break
            self._do(*task)
        self._drop()
        self._alarm.close()

    def _do(self, job: Callable[[], T], future: Future[T]) -> None:
        if not future.set_running_or_notify_cancel():
            return
        try:
            future.set_result(job())
        except Problem as problem:
            future.set_exception(problem)
        except Exception as error:
            self._drop()
            future.set_exception(self._account.imap.failure(error))

    def _drop(self) -> None:
        if self._session:
            self._session.close()
        self._session = None
