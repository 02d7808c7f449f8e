"""Whose mailbox it is, where its servers are, and how to reach them."""

import base64
import functools
import re
import socket
import ssl
from dataclasses import dataclass, field
from typing import Annotated, Literal, Self
from urllib.parse import unquote, urlsplit

from msgspec import Meta, Struct

from harness.host.errors import Problem, describe
from harness.host.language import Text
from harness.host.network import is_loopback, proxy_for, socks_url

TIMEOUT = 60
"""Seconds of silence from a server."""
ADDRESS = re.compile(r"[\w.#$%&'*+/=?^`{|}~!-]{1,64}@[a-z\d-]+(\.[a-z\d-]+)+", re.ASCII | re.I)
PRESETS = {
    "163": "163.com",
    "126": "126.com",
    "yeah": "yeah.net",
    "qq": "qq.com",
    "gmail": "gmail.com",
}
"""Each provider's servers are `imap.` and `smtp.` under its domain."""
DOMAINS = {domain: name for name, domain in PRESETS.items()} | {
    "foxmail.com": "qq",
    "vip.qq.com": "qq",
    "googlemail.com": "gmail",
}
STARTTLS_PORTS = (25, 143, 587, 2525)

NO_ADDRESS = Text("must be an address such as me@163.com.", "应为 me@163.com 这样的邮箱地址。")
NO_PASSWORD = Text(
    "must be set, in ASCII: the provider's authorisation code or app password.",
    "须填写邮箱服务商的授权码或应用专用密码（半角字符）。",
)
NO_SERVER = Text(
    "must name this mailbox's server, as mail.example.com or mail.example.com:{port}.",
    "须填写这个邮箱的服务器，如 mail.example.com 或 mail.example.com:{port}。",
)
LOGIN = Text(
    "{host} refused the login. Switch IMAP and SMTP on in the webmail's settings, and set "
    "mail.password to the authorisation code or app password, not the account's password.",
    "{host} 拒绝登录。请在网页邮箱的设置中开启 IMAP 和 SMTP，"
    "并将 mail.password 设为授权码或应用专用密码，而不是账号密码。",
)
FAILED = Text(
    "The mail server {host} failed. If this lasts, check the network, and the servers and the "
    'proxy under [mail] (proxy = "none" uses none).',
    '邮件服务器 {host} 出错。若持续如此，请检查网络，以及 [mail] 中的服务器和代理（proxy = "none" 表示不用代理）。',
)


class MailConfig(Struct, frozen=True):
    address: str = ""
    """The agent's own address. Without one there is no mail."""
    password: str = ""
    """The authorisation code (163, 126, QQ), the app password (Gmail) or the password."""
    name: str = ""
    """The sender's name that recipients see."""
    provider: Literal["", "163", "126", "yeah", "qq", "gmail"] = ""
    """Whose servers to use, if the address's domain does not tell."""
    imap: str = ""
    """Any other server, as `host` or `host:port`. `tls://` or `starttls://` may come first."""
    smtp: str = ""
    """Likewise, for sending."""
    username: str = ""
    """The login, if it is not the address."""
    proxy: str = ""
    """An `http://` or `socks5://` proxy, or `none`. The default is the system's."""
    poll_seconds: Annotated[float, Meta(gt=0, le=1500)] = 30
    """How often to look for mail that the server does not announce."""
    notice_seconds: Annotated[float, Meta(ge=0)] = 60
    """The least time between two notices of new mail. It doubles while a flood lasts."""
    largest_mb: Annotated[int, Meta(ge=1)] = 25
    """Larger mail is neither downloaded nor sent."""
    daily_limit: Annotated[int, Meta(ge=0)] = 30
    """Mails that may be sent in 24 hours."""


class MailError(Problem):
    """A server failed. Its own words are kept apart, for they are outside text."""

    def __init__(self, advice: str, cause: BaseException) -> None:
        self.advice, self.said = advice, describe(cause)[:500]
        super().__init__(f"{advice} ({self.said})")


class LoginRefused(MailError):
    """Trying again soon may get the account locked."""


@dataclass(frozen=True)
class Server:
    host: str
    port: int
    security: str
    """tls, starttls or, on loopback only, plain."""
    proxy: str = field(repr=False)

    def dial(self) -> socket.socket:
        """A bare connection. This blocks."""
        if not (proxy := proxy_for(f"https://{self.host}", self.proxy)):
            return socket.create_connection((self.host, self.port), TIMEOUT)
        if proxy.startswith("http://"):
            return _tunnel(proxy, self.host, self.port)
        from python_socks.sync import Proxy

        route = Proxy.from_url(socks_url(proxy), rdns=True)
        return route.connect(self.host, self.port, TIMEOUT)

    def failure(self, cause: BaseException) -> MailError:
        return MailError(FAILED(host=self.host), cause)

    def refusal(self, cause: BaseException) -> LoginRefused:
        return LoginRefused(LOGIN(host=self.host), cause)


@dataclass(frozen=True)
class Account:
    config: MailConfig = field(repr=False)
    address: str
    login: str
    imap: Server
    smtp: Server

    @classmethod
    def of(cls, config: MailConfig) -> Self:
        """Raises a `Problem` that names the setting to mend."""
        if not ADDRESS.fullmatch(config.address):
            raise Problem(f"mail.address {NO_ADDRESS()}")
        if not (config.password.isascii() and config.password.isprintable() and config.password):
            raise Problem(f"mail.password {NO_PASSWORD()}")
        address = config.address.lower()
        domain = PRESETS.get(config.provider or DOMAINS.get(address.partition("@")[2], ""))

        def server(key: str, given: str, port: int) -> Server:
            try:
                return _server(given or (f"{key}.{domain}" if domain else ""), port, config.proxy)
            except ValueError:
                raise Problem(f"mail.{key} {NO_SERVER(port=port)}") from None

        servers = server("imap", config.imap, 993), server("smtp", config.smtp, 465)
        return cls(config, address, config.username or config.address, *servers)

    @property
    def largest(self) -> int:
        return self.config.largest_mb << 20


def _server(text: str, usual: int, proxy: str) -> Server:
    parts = urlsplit(text if "://" in text else f"//{text}")
    host, port = parts.hostname or "", parts.port or usual
    if not re.fullmatch(r"[\w.:-]+", host) or parts.scheme not in ("", "tls", "starttls"):
        raise ValueError(text)
    security = "plain" if is_loopback(host) else "starttls" if port in STARTTLS_PORTS else "tls"
    return Server(host, port, parts.scheme or security, proxy)


def _tunnel(proxy: str, host: str, port: int) -> socket.socket:
    """Libraries read past an HTTP proxy's answer, and so lose a greeting that comes with it."""
    parts, goal = urlsplit(proxy), f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    lines = [f"CONNECT {goal} HTTP/1.1", f"Host: {goal}"]
    if parts.username:
        login = unquote(f"{parts.username}:{parts.password or ''}").encode()
        lines.append(f"Proxy-Authorization: Basic {base64.b64encode(login).decode()}")
    with socket.create_connection((parts.hostname, parts.port or 80), TIMEOUT) as sock:
        sock.sendall("\r\n".join([*lines, "", ""]).encode())
        with sock.makefile("rb", buffering=0) as answer:
            if (status := answer.readline(8000)).split()[1:2] != [b"200"]:
                raise ConnectionError(f"the proxy said {status.decode('latin-1').strip()!r}")
            while answer.readline(8000).strip():
                pass
        return sock.dup()


@functools.cache
def tls_context() -> ssl.SSLContext:
    return ssl.create_default_context()
