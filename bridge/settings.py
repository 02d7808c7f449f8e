"""The `[bridge]` section of each end."""

from typing import Annotated

from msgspec import Meta, Struct

from harness.host.network import DIRECT


class _EndConfig(Struct, frozen=True):
    token: str = ""
    """Shared by both ends. Pairing makes it."""
    rate: Annotated[float, Meta(gt=0)] = 20
    """Frames a second that are taken from the other end. The rest wait."""


class ListenConfig(_EndConfig, frozen=True):
    listen: str = ""
    """Where the bot waits for the agent, as `host:port`. Pairing sets it."""


class DialConfig(_EndConfig, frozen=True):
    url: str = ""
    """Where the agent finds the bot. Pairing sets it."""
    certificate: str = ""
    """The one certificate that the bot may show. Without it, a public one is expected."""
    proxy: str = DIRECT
    """A proxy's address, or `""` for the system's."""
