"""How the two ends meet: the bot listens, the agent dials, with a token and TLS off loopback."""

import asyncio
import base64
import hmac
import logging
import ssl
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from pathlib import Path
from typing import Any, NoReturn, TypeVar
from urllib.parse import parse_qs, urlsplit

from websockets.asyncio.client import connect
from websockets.asyncio.connection import Connection
from websockets.asyncio.server import ServerConnection, serve
from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.http11 import Request, Response
from websockets.typing import Subprotocol

from bridge.frames import VERSION, Frame
from bridge.link import AWAY, LARGEST, Link
from bridge.settings import DialConfig, ListenConfig
from harness.host.config import Config
from harness.host.errors import Problem, describe
from harness.host.language import Text
from harness.host.network import is_loopback, proxy_for
from harness.host.tasks import backoff

T = TypeVar("T")
log = logging.getLogger(__name__)

IDENTITY = "bridge.pem"
"""The bot's key and certificate, in its home."""
OPTIONS: dict[str, Any] = {
    "subprotocols": [Subprotocol(f"pa-bridge.{VERSION}")],
    "max_size": LARGEST,
    "compression": None,
    "close_timeout": 1,
    "ping_timeout": 120,  # A ping waits behind a large frame on a slow line.
}

NO_TOKEN = Text("is missing, and a listener needs one.", "未设置，而监听必须有令牌。")
NOT_ADDRESS = Text(
    "must be a port, or a host and a port such as 127.0.0.1:8765.",
    "应为端口，或 127.0.0.1:8765 这样的地址加端口。",
)
NOT_URL = Text("must begin with ws:// or wss://.", "应以 ws:// 或 wss:// 开头。")
NEEDS_TLS = Text(
    "reaches beyond this machine, so it needs TLS. Run `qqbot pair` on the bot's machine.",
    "会连到本机以外，必须使用 TLS。请在机器人所在的机器上运行 `qqbot pair`。",
)
NOT_CERTIFICATE = Text("is damaged. Pair again.", "已损坏，请重新配对。")
CANNOT_LISTEN = Text(
    "Cannot listen on {address}: {why}. Choose another port.",
    "无法监听 {address}：{why}。请换一个端口。",
)
UNREACHABLE = Text(
    "Cannot reach the bot at {url} ({why}). Check that it runs and that its port is open.",
    "连不上 {url} 的机器人（{why}）。请检查它是否在运行、端口是否开放。",
)
STRANGER = Text(
    "What answers at {url} is not the bot that was paired. Pair again.",
    "{url} 上应答的不是已配对的机器人，请重新配对。",
)
REFUSALS = {
    401: Text("The bot refuses the token. Pair again.", "机器人拒绝了令牌，请重新配对。"),
    400: Text("The bot runs another version. Upgrade both.", "机器人的版本不同，请把两端都升级。"),
}


class Listener:
    """A websocket port that refuses whoever lacks the token."""

    def __init__(self, config: Config, section: str, listen: str, token: str) -> None:
        try:
            address = listen if ":" in listen else f":{listen}"
            parts = urlsplit(address if "//" in address else f"//{address}")
            self.host, self.port = parts.hostname or "127.0.0.1", parts.port or int("")
        except ValueError:
            raise config.problem(f"{section}.listen", NOT_ADDRESS()) from None
        if not token:
            raise config.problem(f"{section}.token", NO_TOKEN())
        self._token = token

    async def serve(
        self, handle: Callable[[ServerConnection], Awaitable[None]], **options: Any
    ) -> None:
        try:
            # Started by `serve_forever`, which gives the port back whenever it is cancelled.
            options |= {"process_request": self._admit, "start_serving": False}
            server = await serve(handle, self.host, self.port, **options)
            await server.serve_forever()
        except OSError as error:
            address = f"{self.host}:{self.port}"
            raise Problem(CANNOT_LISTEN(address=address, why=error.strerror)) from None

    def _admit(self, socket: ServerConnection, request: Request) -> Response | None:
        offered = [
            *(value.removeprefix("Bearer ") for value in request.headers.get_all("Authorization")),
            *parse_qs(request.path.partition("?")[2]).get("access_token", ()),
        ]
        token = self._token.encode()
        if any(hmac.compare_digest(each.encode(errors="replace"), token) for each in offered):
            return None
        log.info("port %d refused a connection without its token", self.port)
        return socket.respond(HTTPStatus.UNAUTHORIZED, "Wrong token.\n")


def listening(
    link: Link, config: Config, settings: ListenConfig, home: Path
) -> Callable[[], Awaitable[None]]:
    """Check the settings, and return the service that waits for the agent."""
    listener, tls = Listener(config, "bridge", settings.listen, settings.token), None
    if (home / IDENTITY).exists():
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(home / IDENTITY)
    elif not is_loopback(listener.host):
        raise config.problem("bridge.listen", NEEDS_TLS())
    return lambda: listener.serve(link.run, ssl=tls, **OPTIONS)


def check_url(config: Config, key: str, url: str) -> str:
    """The host of a websocket address."""
    try:
        parts = urlsplit(url)
        if parts.scheme in ("ws", "wss") and parts.hostname and parts.port != 0:
            return parts.hostname
    except ValueError:
        pass
    raise config.problem(key, NOT_URL())


class Dialer:
    def __init__(self, link: Link, config: Config, settings: DialConfig) -> None:
        self._link, self._settings, self._options = link, settings, dict(OPTIONS)
        self._running, self._why, self._dialling = False, AWAY(), asyncio.Lock()
        host = check_url(config, "bridge.url", settings.url)
        if not (settings.url.startswith("wss:") or is_loopback(host)):
            raise config.problem("bridge.url", NEEDS_TLS())
        if settings.url.startswith("wss:") and settings.certificate:
            # This certificate alone is trusted, so the name in it has nothing left to prove.
            tls = self._options["ssl"] = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            tls.check_hostname = False
            try:
                tls.load_verify_locations(cadata=base64.b64decode(settings.certificate))
            except (ValueError, ssl.SSLError):
                raise config.problem("bridge.certificate", NOT_CERTIFICATE()) from None

    async def run(self, failed: Callable[[Problem], None]) -> NoReturn:
        """Keep the link connected."""
        self._running, failures = True, 0
        while True:
            try:
                async with await self.connect() as socket:
                    failures = 0
                    await self._link.run(socket)
            except Problem as problem:
                self._why, failures = str(problem), failures + 1
                failed(problem)
            await asyncio.sleep(backoff(failures // 2, longest=15))

    async def ask(self, frame: Frame, kind: type[T]) -> T:
        """Like `Link.ask`, with the reason if the bot is away. Without `run`, it dials itself."""
        if self._running:
            if not self._link.connected:
                raise Problem(self._why)
            return await self._link.ask(frame, kind)
        async with self._dialling, await self.connect() as socket:
            carrying = asyncio.create_task(self._link.run(socket))
            try:
                await asyncio.sleep(0)
                return await self._link.ask(frame, kind)
            finally:
                carrying.cancel()
                await asyncio.wait([carrying])

    async def connect(self) -> Connection:
        """A socket to the bot, which has accepted our token and version."""
        url = self._settings.url
        proxy = proxy_for(url, self._settings.proxy)
        try:
            return await connect(
                url,
                additional_headers={"Authorization": f"Bearer {self._settings.token}"},
                # The proxy looks the name up, as it does for every other service.
                proxy=proxy and proxy.replace("socks5:", "socks5h:", 1),
                **self._options,
            )
        except ssl.SSLCertVerificationError:
            raise Problem(STRANGER(url=url)) from None
        except (OSError, EOFError, WebSocketException) as error:
            if isinstance(error, InvalidStatus) and error.response.status_code in REFUSALS:
                raise Problem(REFUSALS[error.response.status_code]()) from None
            raise Problem(UNREACHABLE(url=url, why=describe(error))) from None
