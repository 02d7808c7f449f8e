"""Proxies, and the process's HTTP client."""

import ipaddress
import urllib.request
from urllib.parse import urlsplit

import aiohttp

DIRECT = "none"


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

                connector = ProxyConnector.from_url(route.replace("5h:", "5:", 1), rdns=True)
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
