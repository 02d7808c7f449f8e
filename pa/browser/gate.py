"""The proxy that Chromium sends everything through, so that no request escapes the address rules.

Watching requests from inside the browser would miss websockets and workers, and would leave the
browser to look a name up again after it was checked.
"""

import asyncio
import base64
import contextlib
import hmac
import re
import secrets

from python_socks import ProxyError
from python_socks.async_.asyncio import Proxy
from yarl import URL

from harness.host.errors import Problem, describe
from harness.host.network import socks_url
from pa.addresses import Addresses, parse

NOWHERE = "http://nowhere.invalid/"
"""The gate answers this itself."""
CONNECT_SECONDS = 15
HOP = re.compile(rb"(proxy-[\w-]+|connection|keep-alive):", re.IGNORECASE)
WHO = b"HTTP/1.1 407 Who\r\nProxy-Authenticate: Basic realm=pa\r\nConnection: close\r\n\r\n"
NOTHING = b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nConnection: close\r\n\r\n"

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class Gate:
    def __init__(self, addresses: Addresses, failures: dict[str, str]) -> None:
        """`failures` is told why each host could not be reached."""
        self.token = secrets.token_urlsafe(24)
        self._addresses, self._failures = addresses, failures

    async def listen(self) -> asyncio.Server:
        return await asyncio.start_server(self._serve, "127.0.0.1", limit=1 << 18)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        broken = (OSError, EOFError, ValueError, Problem, asyncio.LimitOverrunError)
        with contextlib.closing(writer), contextlib.suppress(*broken):
            first, *headers = (await reader.readuntil(b"\r\n\r\n"))[:-4].split(b"\r\n")
            method, address, _ = first.decode("latin-1").split(" ")
            wanted = b"Basic " + base64.b64encode(f"pa:{self.token}".encode())
            if not hmac.compare_digest(_header(headers, b"proxy-authorization"), wanted):
                writer.write(WHO)
                return
            tunnel = method == "CONNECT"
            authority, _, path = address.removeprefix("http://").partition("/")
            url = parse(f"{'https' if tunnel else 'http'}://{authority}")
            if url.host == URL(NOWHERE).host:
                writer.write(NOTHING)
                return
            far_reader, far_writer = await self._connect(url)
            with contextlib.closing(far_writer):
                if tunnel:
                    writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
                    up, down = _pipe(reader, far_writer), _pipe(far_reader, writer)
                else:
                    kept = [header for header in headers if not HOP.match(header)]
                    line = f"{method} /{path} HTTP/1.1".encode("latin-1")
                    far_writer.write(b"\r\n".join([line, *kept, b"Connection: close", b"", b""]))
                    # One request only: the next on this connection could be for another host.
                    length = int(_header(headers, b"content-length") or 0)
                    up, down = _pipe(reader, far_writer, length), _respond(far_reader, writer)
                await _either(asyncio.create_task(up), asyncio.create_task(down))

    async def _connect(self, url: URL) -> Streams:
        host, port = url.raw_host or "", url.port or 0
        self._failures.pop(f"{host}:{port}", None)
        try:
            route = await self._addresses.route(url)
            async with asyncio.timeout(CONNECT_SECONDS):
                if route.proxy:
                    proxy = Proxy.from_url(socks_url(route.proxy), rdns=True)
                    return await asyncio.open_connection(sock=await proxy.connect(host, port))
                for ip in route.ips[:-1]:
                    with contextlib.suppress(OSError):
                        async with asyncio.timeout(2):
                            return await asyncio.open_connection(ip, port)
                return await asyncio.open_connection(route.ips[-1], port)
        except (Problem, OSError, EOFError, ValueError, ProxyError) as error:
            self._failures[f"{host}:{port}"] = describe(error)
            raise OSError from error


def _header(headers: list[bytes], name: bytes) -> bytes:
    pairs = (header.partition(b":") for header in headers)
    return next((value.strip() for key, _, value in pairs if key.lower() == name), b"")


async def _pipe(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, most: float = float("inf")
) -> None:
    while (data := await reader.read(1 << 16)) and (most := most - len(data)) >= 0:
        writer.write(data)
        await writer.drain()


async def _respond(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    while re.match(rb"\S+\s+1\d\d", status := await reader.readline()):
        await reader.readuntil(b"\r\n\r\n")
    # Chromium would take a site's 407 for ours, and forget the token.
    writer.write(re.sub(rb"\b407\b", b"502", status))
    await _pipe(reader, writer)


async def _either(*tasks: asyncio.Task[None]) -> None:
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
