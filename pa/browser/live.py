"""The live view: a page for the owner's phone that shows a tab and passes their touches on."""

import asyncio
import contextlib
import hmac
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import msgspec
from aiohttp import WSMsgType, web
from playwright.async_api import Error
from yarl import URL

from harness.host.errors import Problem
from harness.host.language import Text, spoken
from pa.browser.actions import touch
from pa.browser.seat import Seat
from pa.browser.wire import BrowserConfig, Touch

PAGE = Path(__file__).with_name("live.html")
HEADERS = {"Cache-Control": "no-store", "X-Frame-Options": "DENY"}
REFUSED = 4001
"""The code with which a socket is closed for good."""

CANNOT_LISTEN = Text(
    "The live view cannot listen on {host}: {why}. Check browser.live_host and live_port.",
    "实时画面无法监听 {host}：{why}。请检查 browser.live_host 和 live_port。",
)


@dataclass
class _Pass:
    seat: Seat
    key: str
    expires: float
    hand_back: Callable[[], None]
    viewer: "asyncio.Task[None] | None" = None


class Live:
    def __init__(self, config: BrowserConfig) -> None:
        self._config, self._address = config, ""
        self._passes: dict[Seat, _Pass] = {}

    async def link(self, seat: Seat, hand_back: Callable[[], None]) -> str:
        """A link that works once, and ends any earlier one."""
        self._address = self._address or await self._listen()
        await self.revoke(seat)
        key, expires = secrets.token_urlsafe(24), time.time() + self._config.live_link_seconds
        self._passes[seat] = _Pass(seat, key, expires, hand_back)
        # A fragment is sent to no server, so a chat's link preview cannot use the link up.
        return f"{self._address}#{key}"

    async def revoke(self, seat: Seat) -> None:
        if (found := self._passes.pop(seat, None)) and found.viewer:
            found.viewer.cancel()
            await asyncio.wait([found.viewer])

    async def _listen(self) -> str:
        async def page(request: web.Request) -> web.Response:
            html = PAGE.read_text(encoding="utf-8").replace('lang="en"', f'lang="{spoken()}"', 1)
            return web.Response(text=html, content_type="text/html", headers=HEADERS)

        app, host = web.Application(), self._config.live_host
        app.add_routes([web.get("/", page), web.get("/socket", self._connect)])
        await (runner := web.AppRunner(app, access_log=None)).setup()
        try:
            await web.TCPSite(runner, host, self._config.live_port).start()
        except OSError as error:
            raise Problem(CANNOT_LISTEN(host=host, why=error.strerror)) from None
        own = URL.build(scheme="http", host=host, port=runner.addresses[0][1])
        return f"{(self._config.live_url or str(own)).rstrip('/')}/"

    async def _connect(self, request: web.Request) -> web.WebSocketResponse:
        socket = web.WebSocketResponse(heartbeat=20, max_msg_size=1 << 16, compress=False)
        await socket.prepare(request)
        with contextlib.suppress(TimeoutError, TypeError, ConnectionError):
            key = (await socket.receive_str(timeout=10)).encode()
            for found in list(self._passes.values()):
                if hmac.compare_digest(found.key.encode(), key) and time.time() < found.expires:
                    # Only this phone learns the new key, with which it comes back after a break.
                    found.key, found.expires = secrets.token_urlsafe(24), float("inf")
                    await socket.send_json({"key": found.key})
                    if found.viewer:
                        found.viewer.cancel()
                        await asyncio.wait([found.viewer])
                    found.viewer = asyncio.create_task(_serve(found, socket))
                    await asyncio.wait([found.viewer])
                    break
        await socket.close(code=REFUSED)
        return socket


async def _serve(found: _Pass, socket: web.WebSocketResponse) -> None:
    showing = asyncio.create_task(_show(found.seat, socket))
    try:
        async for message in socket:
            if message.type != WSMsgType.TEXT:
                break
            if message.data == "done":
                return found.hand_back()
            with contextlib.suppress(Error, Problem, msgspec.DecodeError, KeyError):
                await touch(found.seat, msgspec.json.decode(message.data, type=Touch))
    finally:
        showing.cancel()
        await asyncio.wait([showing])


async def _show(seat: Seat, socket: web.WebSocketResponse) -> None:
    """Send the front tab's newest frame, skipping those that a slow line has no time for."""
    frames: list[bytes] = []
    news = asyncio.Event()
    seat.on_change = news.set

    def keep(jpeg: bytes) -> None:
        frames[:] = [jpeg]
        news.set()

    with contextlib.suppress(Error, Problem, ConnectionError):
        while True:
            page = seat.page
            await page.screencast.start(
                on_frame=lambda frame: keep(frame["data"]), quality=70, size=page.viewport_size
            )
            try:
                while page is seat.page:
                    news.clear()
                    dialog = seat.dialog.message if seat.dialog else None
                    await socket.send_json({"site": URL(page.url).host, "dialog": dialog})
                    if frames:
                        await socket.send_bytes(frames.pop())
                    await news.wait()
            finally:
                with contextlib.suppress(Error):
                    await page.screencast.stop()
