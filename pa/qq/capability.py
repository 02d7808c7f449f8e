"""The agent's end of the bridge to the QQ group bot."""

from functools import partial
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta, Struct

from bridge.frames import AskStatus, Status
from bridge.settings import DialConfig
from harness.host.errors import Problem
from pa.coding.jobs import Coding
from pa.files import Files
from pa.hub import Hub

if TYPE_CHECKING:
    from bridge.link import Link

Group = Annotated[int, Meta(ge=0, lt=10**18)]
"""Models write a group's number with quotes or without, and this type takes both."""


class QQConfig(Struct, frozen=True):
    owner_id: int = 0
    """The owner's own QQ number. Pairing sets it."""
    bot_home: str = ""
    """The home of a bot on this machine, which `pa run` then starts and keeps running."""
    alert_after: Annotated[float, Meta(ge=0)] = 120
    """Seconds for which the bot may be away before the owner is told."""


def install(hub: Hub, coding: Coding, files: Files) -> "Link | None":
    """Returns the link to the bot, if one is paired."""
    config, settings = hub.config.section("qq", QQConfig), hub.config.section("bridge", DialConfig)
    if not settings.url:
        return None
    from bridge.link import Link
    from bridge.sockets import Dialer
    from pa.qq import alerts, relays, supervisor, tools

    link = Link(hub.db, settings.rate)
    dialer = Dialer(link, hub.config, settings)
    relays.Relays(hub, link, coding, str(config.owner_id))
    alerts.install(hub, link, config.alert_after)
    tools.install(hub, link, dialer, files)
    hub.service("qq", partial(dialer.run, partial(hub.health.failed, "qq")))
    if config.bot_home:
        hub.service("qqbot", partial(supervisor.run_bot, config.bot_home))
    return link


async def check_group(link: "Link | None", group: str) -> None:
    """Refuse a group that no post could reach, before the owner is asked for a tap."""
    if not link:
        raise Problem("No group bot is paired. The owner can run `pa bridge pair`.")
    if link.connected and group not in (known := (await link.ask(AskStatus(), Status)).groups):
        numbers = ", ".join(filter(str.isdigit, known))
        raise Problem(f"The bot does not serve that group. It serves: {numbers}.")
