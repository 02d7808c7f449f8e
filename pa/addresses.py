"""Where the agent may go on the network. The browser and the fetch tool obey the same rules.

Public addresses are open, and all others are closed unless the owner lists them. A name is looked
up once and the connection goes to the answer that was checked, so a changed answer gains nothing.
"""

import asyncio
import contextlib
import ipaddress
import re
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Self

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from msgspec import Struct
from yarl import URL

from harness.agent.tools import Context
from harness.host.errors import Problem
from harness.host.language import Text
from harness.host.network import Http, proxy_for
from harness.host.runtime import Runtime
from pa.markdown import escaped
from pa.policy import Permit, Policy, appeared

Ip = ipaddress.IPv4Address | ipaddress.IPv6Address
Network = ipaddress.IPv4Network | ipaddress.IPv6Network
Resolve = Callable[[str], Awaitable[list[str]]]

LONGEST = 8_000
REDIRECTS = 10
LOCAL_NAME = re.compile(r"[^.]+|.*\.(localhost|local|localdomain|lan|home|internal|home\.arpa)")
NAT64 = ipaddress.ip_network("64:ff9b::/96")

VISIT = Text(
    "Open an address on {site} that I wrote after reading outside text?",
    "要打开 {site} 上的这个地址吗？它是我读过外部内容之后自己写的。",
)
BAD_ENTRY = Text(
    "has {entry!r}, which is not a host, host:port, *.domain or range such as 10.0.0.0/8.",
    "中的 {entry!r} 无效。请写成主机名、主机:端口、*.域名，或 10.0.0.0/8 这样的网段。",
)


class AddressConfig(Struct, frozen=True):
    open: tuple[str, ...] = ()
    """Private places that the agent may reach: `jw.example.edu.cn`, `*.example.edu.cn`,
    `localhost:3000` or `10.8.0.0/16`."""
    fake_ip: tuple[str, ...] = ("198.18.0.0/15", "fc00::/18", "fdfe:dcba:9876::/64")
    """The ranges from which a fake-IP proxy answers for public names."""
    proxy: str = ""
    """The proxy for pages, `http://…` or `socks5://…`. The default is the system's; `none` uses
    no proxy."""


class Closed(Problem):
    """The rules forbid this address. The message names its host, which a page may have chosen."""


@dataclass(frozen=True)
class Route:
    """Through this proxy, or else straight to one of these checked addresses."""

    ips: tuple[str, ...] = ()
    proxy: str | None = None


def parse(address: str) -> URL:
    """A web address in the one form that we and a browser read alike. Raises `Problem`."""
    address = address.strip()
    if not re.match(r"[a-z][a-z0-9+.-]*:(?!\d+(/|$))", address, re.IGNORECASE):
        address = f"https://{address}"
    with contextlib.suppress(ValueError):
        url = URL(address)
        if (
            url.scheme in ("http", "https")
            and re.fullmatch(r"[\w.:-]+", url.raw_host or "", re.ASCII)
            and "@" not in url.raw_authority
            and len(address) <= LONGEST
        ):
            return url
    raise Problem(
        f"Give an http or https address of at most {LONGEST} characters, with no user name in it."
    )


def site(address: str | URL) -> str:
    """What a `site` grant is filed under: the host without `www.`, and any unusual port."""
    return (URL(address).host_port_subcomponent or "").removeprefix("www.")


def require_visit(policy: Policy, context: Context, address: str) -> URL:
    """Parse an address that the model gave, and park for a tap if it could be carrying data out."""
    url, given = parse(address), address.strip().removesuffix("/")
    # People name a site without its scheme, and the model adds one.
    forms = (given, given.partition("://")[2] or given)
    if context.marked and not any(appeared(context.history, form) for form in forms):
        title = VISIT(site=escaped(site(url)))
        policy.require(context, Permit("site", title, url.human_repr(), (site(url),)))
    return url


def is_public(ip: Ip) -> bool:
    if isinstance(ip, ipaddress.IPv6Address):
        inner = ipaddress.IPv4Address(int(ip) & 0xFFFFFFFF) if ip in NAT64 else None
        if inner := inner or ip.ipv4_mapped or ip.sixtofour:
            return is_public(inner)
        if ip.is_site_local:
            return False
    return ip.is_global and not (ip.is_multicast or ip.is_reserved)


async def look_up(host: str) -> list[str]:
    answers = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(answer[4][0]) for answer in answers))


class Addresses:
    def __init__(self, config: AddressConfig, resolve: Resolve = look_up) -> None:
        """Raises `ValueError` with the entry that makes no sense."""
        self.config, self._resolve = config, resolve
        self._opened = [_entry(entry) for entry in config.open]
        self._fake = [_entry(entry)[0] for entry in config.fake_ip]

    @classmethod
    def of(cls, runtime: Runtime) -> Self:
        """The rules in the `[addresses]` section."""
        config = runtime.config.section("addresses", AddressConfig)
        try:
            return cls(config)
        except ValueError as error:
            key = "open" if str(error) in config.open else "fake_ip"
            raise runtime.config.problem(f"addresses.{key}", BAD_ENTRY(entry=str(error))) from None

    async def route(self, url: URL) -> Route:
        """How to reach a host now. Raises `Closed`, or `OSError` if its name is not found."""
        host, literal = (url.raw_host or "").rstrip("."), _literal(url.raw_host or "")
        opened = [place for place, port in self._opened if port in (None, url.port)]
        named = any(_has_name(place, host) for place in opened)
        local = not literal and bool(LOCAL_NAME.fullmatch(host))
        proxy = None if local else proxy_for(str(url), self.config.proxy)
        try:
            ips = (
                [literal] if literal else list(map(ipaddress.ip_address, await self._resolve(host)))
            )
        except OSError:
            if proxy:  # A name that is blocked here may be known to the proxy.
                return Route(proxy=proxy)
            raise
        # A fake address stands for whatever name was asked for, so only the name can vouch for it.
        fake = [] if literal or local else self._fake
        private = [ip for ip in ips if not (is_public(ip) or _has_ip(fake, ip))]
        if not (named or all(_has_ip(opened, ip) for ip in private)):
            where = url.host_port_subcomponent
            raise Closed(
                f"{where} is a private address, and closed. The owner can open it by adding "
                f'"{where}" to `open` under [addresses] in config.toml and restarting.'
            )
        return Route(proxy=proxy) if proxy and not private else Route(tuple(map(str, ips)))

    @contextlib.asynccontextmanager
    async def get(
        self, http: Http, url: URL, headers: Mapping[str, str] | None = None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """A GET whose every redirect is checked. The caller limits its time and size."""
        cookies = aiohttp.CookieJar()
        for _ in range(REDIRECTS + 1):
            route = await self.route(url)
            async with contextlib.AsyncExitStack() as stack:
                if route.proxy:
                    session = http.session(str(url), route.proxy)
                else:
                    connector = aiohttp.TCPConnector(resolver=_Pinned(route.ips))
                    session = aiohttp.ClientSession(connector=connector)
                    await stack.enter_async_context(session)
                request = session.get(
                    url, headers=headers, cookies=cookies.filter_cookies(url), allow_redirects=False
                )
                response = await stack.enter_async_context(request)
                if not (300 <= response.status < 400 and "Location" in response.headers):
                    yield response
                    return
                cookies.update_cookies(response.cookies, url)
                url = parse(str(url.join(URL(response.headers["Location"]))))
        raise Problem(f"The address redirects more than {REDIRECTS} times.")


class _Pinned(AbstractResolver):
    def __init__(self, ips: tuple[str, ...]) -> None:
        self._ips = ips

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        return [
            ResolveResult(
                hostname=host,
                host=ip,
                port=port,
                family=socket.AF_INET6 if ":" in ip else socket.AF_INET,
                proto=0,
                flags=socket.AI_NUMERICHOST,
            )
            for ip in self._ips
        ]

    async def close(self) -> None:
        pass


def _literal(host: str) -> Ip | None:
    """The address that a host spells out, also in old forms such as `0x7f.1`."""
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host)
    with contextlib.suppress(OSError):
        return ipaddress.ip_address(socket.inet_aton(host.rstrip(".")))
    return None


def _entry(entry: str) -> tuple[str | Network, int | None]:
    """A name or a range, and its port if it has one. A pasted address counts as its host."""
    with contextlib.suppress(ValueError):
        return ipaddress.ip_network(entry, strict=False), None
    wild, rest = ("*.", entry[2:]) if entry.startswith("*.") else ("", entry)
    try:
        url = parse(rest)
    except Problem:
        raise ValueError(entry) from None
    host = (url.raw_host or "").rstrip(".")
    literal = _literal(host)
    if literal and re.fullmatch(r"[\d.]+/\d+", rest):
        raise ValueError(entry)
    return ipaddress.ip_network(literal) if literal else wild + host, url.explicit_port


def _has_name(place: str | Network, host: str) -> bool:
    if isinstance(place, str) and place.startswith("*."):
        return f".{host}".endswith(place[1:])
    return place == host


def _has_ip(places: list[str | Network], ip: Ip) -> bool:
    return any(ip in place for place in places if not isinstance(place, str))
