"""How an MCP server is configured."""

from typing import Annotated

from msgspec import Meta, Struct


class ServerConfig(Struct, frozen=True):
    about: str = ""
    """A few words from which the agent can tell when to load this server's tools."""
    command: str = ""
    """The program that serves over standard input and output. It runs unconfined."""
    args: tuple[str, ...] = ()
    """Its arguments."""
    env: dict[str, str] = {}
    """Its variables, beside the few that every program needs. Put keys in `secrets`."""
    url: str = ""
    """In place of `command`: the address of a server that speaks Streamable HTTP."""
    token: str = ""
    """The bearer token for `url`."""
    proxy: str = ""
    """The proxy to reach `url` through, or `none`. The default is the system's."""
    secrets: dict[str, str] = {}
    """Variables, or headers for `url`, and the vault secret that each is set to."""
    tools: tuple[str, ...] = ("*",)
    """The tools to offer. `*` stands for any text."""
    read_only: tuple[str, ...] = ()
    """The tools that change nothing and tell nobody, such as `get_*`. They run without a tap."""
    believe_hints: bool = False
    """Also take a tool to be read-only when the server says that it is."""
    seconds: Annotated[float, Meta(gt=0)] = 120
    """How long it may take to start, or to answer a call."""
    idle_seconds: Annotated[float, Meta(gt=0)] = 600
    """How long it keeps running after its last use."""
