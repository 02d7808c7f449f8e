"""Proxies, and the process's HTTP client."""

import ipaddress
import urllib.request
from collections.abc import AsyncIterator
from urllib.parse import urlsplit

import aiohttp

from harness.host.errors import Problem

DIRECT = "none"


class TooLarge(Problem):
    """A download is past its limit."""


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def proxy_for(url: str, configured: str = "") -> str | None:
    """The proxy to reach `url` through: a service's own setting, else the system's."""
    parts = urlsplit(url)
    host = parts.hostname or ""
    if configured == DIRECT or is_loopback(host):
        return None
    if not configured and not urllib.request.proxy_bypass(host):
        system = urllib.request.getproxies()
        scheme = "http" if parts.scheme in ("http", "ws") else "https"
        configured = system.get(scheme) or system.get("all", "")
    if not configured:
        return None
    return configured if "://" in configured else f"http://{configured}"


def socks_url(proxy: str) -> str:
    """python-socks knows no `socks5h`. Pass it `rdns=True`, which means the same."""
    return proxy.replace("5h:", "5:", 1)


async def chunks(response: aiohttp.ClientResponse, largest: int) -> AsyncIterator[bytes]:
    """A body as it arrives. Raises `TooLarge` past `largest` bytes."""
    size = 0
    async for chunk in response.content.iter_any():
        if (size := size + len(chunk)) > largest:
            raise TooLarge(f"It has more than {largest >> 20} MB.")
        yield chunk


class Http:
    """One connection pool for each proxy in use."""

    def __init__(self) -> None:
        self._sessions: dict[str | None, aiohttp.ClientSession] = {}

    def session(self, url: str, proxy: str = "") -> aiohttp.ClientSession:
        """The session that reaches `url`. It limits silence, not a request's whole time."""
        route = proxy_for(url, proxy)
        if route not in self._sessions:
            connector = None
            if route and route.startswith("socks"):
                from aiohttp_socks import ProxyConnector

                connector = ProxyConnector.from_url(socks_url(route), rdns=True)
            self._sessions[route] = aiohttp.ClientSession(
                connector=connector,
                proxy=None if connector else route,
                timeout=aiohttp.ClientTimeout(total=None, sock_connect=20, sock_read=120),
                cookie_jar=aiohttp.DummyCookieJar(),
            )
        return self._sessions[route]

    async def close(self) -> None:
        for session in self._sessions.values():
            await session.close()
