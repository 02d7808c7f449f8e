"""The child process that holds Playwright and the browser, so that stopping it frees them whole.

It reads `[number, method, arguments]` lines and writes `[number, result, problem]` lines. Number 0
names a seat that the owner handed back from the live view. It ends when its input does.
"""

import asyncio
import contextlib
import sys
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, get_type_hints
from weakref import WeakValueDictionary

import filelock
import msgspec
from playwright.async_api import Error, Playwright, Request

from harness.host.errors import Problem, describe
from harness.host.language import Language, speak
from harness.host.tasks import Tasks
from pa.browser import actions, grid, snapshot
from pa.browser.chromium import Chromium
from pa.browser.live import Live
from pa.browser.seat import HIDDEN, STUCK, Seat, page_of
from pa.browser.wire import Move, Picture, Setup, Step, Target, Touch, View

FOCUS = "e => { e.scrollIntoView({block: 'center'}); e.focus(); }"
SECOND_LOOK = 0.4
"""Seconds given to a click that seems to have done nothing."""


class Driver:
    """What the hub may call. Each method takes the seat that it is about."""

    def __init__(self, chromium: Chromium) -> None:
        self._chromium, self._live = chromium, Live(chromium.config)
        self._seats: dict[str, Seat] = {}
        self._last_shots: dict[Seat, bytes] = {}
        chromium.context.on("request", self._request_began)
        chromium.context.on("requestfinished", self._request_ended)
        chromium.context.on("requestfailed", self._request_ended)

    async def call(self, method: str, arguments: dict[str, Any]) -> object:
        work, name = getattr(self, method), arguments.pop("seat")
        kinds = get_type_hints(work)
        given = {key: msgspec.convert(value, kinds[key]) for key, value in arguments.items()}
        if name not in self._seats:
            self._seats[name] = Seat(self._chromium)
        async with self._seats[name].lock:
            return await work(self._seats[name], **given)

    async def open(self, seat: Seat, url: str, new_tab: bool) -> View:
        return await self._attempt(seat, lambda: seat.open(url, new_tab))

    async def look(self, seat: Seat, links: bool) -> View:
        try:
            return await seat.look(links)
        except (Error, Problem) as error:
            why = STUCK if "Timeout" in str(error) else _explain(error)
            return View(notes=tuple(seat.take_notes()), failure=why, readable=False)

    async def describe(self, seat: Seat, steps: list[Step]) -> list[Target]:
        if seat.dialog and any(step.ref != "" for step in steps):
            raise Problem("Answer the dialog first, in a step with no ref.")
        async with asyncio.timeout(self._chromium.config.page_seconds):
            return await actions.describe(seat, steps)

    async def act(self, seat: Seat, moves: list[Move]) -> View:
        async def run() -> None:
            for index, move in enumerate(moves, 1):
                began = time.monotonic()
                try:
                    await actions.perform(seat, move)
                except (Error, Problem, OSError) as error:
                    raise Problem(f"Stopped at step {index}: {_explain(error)}") from None
                if index < len(moves) and move.do in ("click", "follow", "press", "back"):
                    await seat.settle(began)

        before, began = [*map(snapshot.own_text, seat.every)], time.monotonic()
        view = await self._attempt(seat, run)
        unmoved = not (view.notes or view.failure) and before == [
            *map(snapshot.own_text, seat.every)
        ]
        if unmoved and moves[-1].do in ("click", "follow", "press"):
            await asyncio.sleep(SECOND_LOOK)
            await seat.settle(began)
            return await self.look(seat, False)
        return view

    async def texts(self, seat: Seat) -> list[tuple[str, str]]:
        """Each element's reference and text, so that the hub can say which to cover."""
        await seat.read()
        return [(node["near"], text) for node in seat.every if (text := snapshot.own_text(node))]

    async def picture(self, seat: Seat, cover: list[str], place: str | None) -> Picture:
        """A screenshot, under the grid of `place` if there is one."""
        page = seat.page
        ours = [n["near"] for n in seat.every if HIDDEN in seat.hide(snapshot.own_text(n))]
        if not seat.dialog:
            mask = [seat.locate(ref) for ref in {*cover, *ours}]
            shot = page.screenshot(
                type="jpeg", quality=80, scale="css", mask=mask, mask_color="gray"
            )
            if jpeg := await seat.unless_dialog(shot):
                self._last_shots[seat] = jpeg
        jpeg = self._last_shots.get(seat, b"")
        if jpeg and place is not None:
            jpeg = grid.draw(jpeg, place)
        return Picture(jpeg, page.url, seat.dialog.message if seat.dialog else None)

    async def focus(self, seat: Seat, ref: str) -> None:
        element = seat.locate(seat.find(ref)["ref"])
        await seat.unless_dialog(element.evaluate(FOCUS))

    async def restore(self, seat: Seat, url: str) -> bool:
        """Open `url` again if the page was lost in a restart, and say whether it was."""
        if lost := not seat.tabs:
            await self.open(seat, url, False)
        return lost

    async def touch(self, seat: Seat, given: Touch) -> None:
        began = time.monotonic()
        await actions.touch(seat, given)
        await asyncio.sleep(SECOND_LOOK / 2)
        await seat.settle(began)

    async def live(self, seat: Seat) -> str:
        (name,) = (name for name, each in self._seats.items() if each is seat)
        return await self._live.link(seat, lambda: _write(0, name))

    async def take_back(self, seat: Seat) -> None:
        await self._live.revoke(seat)
        await self._chromium.keep_cookies()

    async def leave(self, seat: Seat) -> None:
        await seat.close()
        self._seats = {name: each for name, each in self._seats.items() if each is not seat}
        self._last_shots.pop(seat, None)

    async def check(self, seat: Seat) -> str:
        page = await self._chromium.context.new_page()
        try:
            return str(await page.evaluate(r"navigator.userAgent.match(/\w*Chrome\/\d+/)[0]"))
        finally:
            await page.close()

    async def _attempt(self, seat: Seat, work: Callable[[], Awaitable[None]]) -> View:
        """Whether or not the work succeeds, say how the page stands afterwards."""
        began, failure = time.monotonic(), ""
        try:
            await work()
        except (Error, Problem) as error:
            failure = seat.hide(_explain(error))
        await seat.settle(time.monotonic() if failure else began)
        view, _ = await asyncio.gather(self.look(seat, False), self._chromium.keep_cookies())
        return msgspec.structs.replace(view, failure=f"{failure}\n{view.failure}".strip())

    def _request_began(self, request: Request) -> None:
        page = page_of(request)
        for seat in self._seats.values():
            if page is None or page in seat.tabs.values():
                seat.request_began(request)

    def _request_ended(self, request: Request) -> None:
        for seat in self._seats.values():
            seat.request_ended(request)


def _explain(error: Exception) -> str:
    """Of Playwright's long log, only what says why."""
    if not isinstance(error, Error):
        return STUCK if isinstance(error, TimeoutError) else describe(error)
    first, *log = error.message.splitlines() or [""]
    causes = [line for line in log if "intercepts pointer" in line or "element is not" in line]
    return " ".join([first.partition(": ")[2] or first, *causes[-1:]])


def _write(number: int, result: object, problem: str = "") -> None:
    with contextlib.suppress(OSError):  # The hub is gone, and the end of input will say so.
        sys.stdout.buffer.write(msgspec.json.encode((number, result, problem)) + b"\n")
        sys.stdout.buffer.flush()


async def _answer(driver: Driver, number: int, method: str, arguments: dict[str, Any]) -> None:
    try:
        _write(number, await driver.call(method, arguments))
    except Exception as error:
        _write(number, None, _explain(error))


async def _read(driver: Driver, tasks: Tasks) -> None:
    calls: WeakValueDictionary[int, asyncio.Task[None]] = WeakValueDictionary()
    while line := await asyncio.to_thread(sys.stdin.buffer.readline):
        number, method, arguments = msgspec.json.decode(line)
        if method != "cancel":
            calls[number] = tasks.spawn(_answer(driver, number, method, arguments))
        elif call := calls.get(number):
            call.cancel()


async def serve(playwright: Playwright) -> None:
    language, setup = msgspec.json.decode(sys.stdin.buffer.readline(), type=tuple[Language, Setup])
    speak(language)
    chromium, tasks = Chromium(setup), Tasks()
    try:
        # The driver of a hub that was killed may still be closing the profile.
        with filelock.FileLock(Path(setup.folder) / "lock", timeout=30):
            async with chromium.running(playwright):
                over = asyncio.Event()
                chromium.context.on("close", lambda _: over.set())
                tasks.spawn(_read(Driver(chromium), tasks)).add_done_callback(lambda _: over.set())
                _write(1, None)
                await over.wait()
                await tasks.close()
    except Exception as error:
        _write(1, None, _explain(error))
