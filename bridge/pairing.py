"""Pairing: the bot's end makes an invitation, and the agent's end accepts it."""

import base64
import secrets
from datetime import UTC, datetime
from pathlib import Path

import msgspec
from msgspec import Struct

from bridge.sockets import IDENTITY
from harness.host.config import Config
from harness.host.errors import Problem
from harness.host.home import write_private
from harness.host.language import Text

PORT = 8765
BAD_CODE = Text(
    "That is not a whole pairing code. Copy all that `qqbot pair` printed.",
    "配对码不完整。请完整复制 `qqbot pair` 输出的内容。",
)


class Invitation(Struct, frozen=True, array_like=True):
    url: str
    token: str
    certificate: bytes
    owner_id: int

    @property
    def code(self) -> str:
        return base64.urlsafe_b64encode(msgspec.msgpack.encode(self)).decode().rstrip("=")

    def accept(self, config: Config, bot_home: Path | None = None) -> None:
        """Save the agent's end. With `bot_home`, the agent also runs the bot."""
        config.save(
            {
                "bridge.url": self.url,
                "bridge.token": self.token,
                "bridge.certificate": base64.b64encode(self.certificate).decode() or None,
                "qq.owner_id": self.owner_id,
                "qq.bot_home": str(bot_home) if bot_home else None,
            }
        )


def read_code(code: str) -> Invitation:
    """Line breaks and spaces that copying put into it do no harm."""
    try:
        return msgspec.msgpack.decode(base64.urlsafe_b64decode(f"{code}=="), type=Invitation)
    except (ValueError, msgspec.DecodeError):
        raise Problem(BAD_CODE()) from None


def invite(home: Path, owner_id: int, host: str = "", port: int = PORT) -> Invitation:
    """Save the bot's end, which voids any earlier pairing.

    `host` is how the agent reaches this machine. Without one, both ends are on it.
    """
    token, certificate = secrets.token_urlsafe(24), b""
    url, listen = f"ws://127.0.0.1:{port}", f"127.0.0.1:{port}"
    (home / IDENTITY).unlink(missing_ok=True)
    if host:
        certificate = _make_identity(home / IDENTITY)
        host, every = (f"[{host.strip('[]')}]", "[::]") if ":" in host else (host, "0.0.0.0")
        url = f"wss://{host}:{port}"
        if host != "127.0.0.1":  # Through a tunnel, the port need not be open to anyone else.
            listen = f"{every}:{port}"
    changes = {"bridge.listen": listen, "bridge.token": token, "qq.owner_id": owner_id}
    Config(home, "qqbot").save(changes)
    return Invitation(url, token, certificate, owner_id)


def _make_identity(path: Path) -> bytes:
    """Write a key and its self-signed certificate, and return the certificate."""
    from cryptography import x509
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.hazmat.primitives.hashes import SHA256
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=qqbot")
    # It is pinned, so dates could only lock out a machine whose clock is wrong.
    first, last = datetime(2000, 1, 1, tzinfo=UTC), datetime(2999, 1, 1, tzinfo=UTC)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, first, last)
    certificate = builder.sign(key, SHA256())
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    write_private(path, (private + certificate.public_bytes(Encoding.PEM)).decode())
    return certificate.public_bytes(Encoding.DER)
