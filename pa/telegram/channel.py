"""Telegram's place in the hub. The library is imported only when the channel starts."""

import importlib
import sys
from functools import partial
from typing import Annotated

from msgspec import Meta, Struct

from harness.host.language import Text
from harness.host.tasks import keep_running
from pa.hub import Hub
from pa.telegram.ledger import Ledger

EXTRAS = ("cryptography", "httpx._main", "pytz")
"""Telegram Passport would cost 7 MiB, and the command line of httpx loads rich and pygments."""

WAITING = Text("{count} waiting to be sent", "{count} 条待发送")


class TelegramConfig(Struct, frozen=True):
    token: str = ""
    """The bot's token, from @BotFather. Without one, Telegram is off."""
    owner_id: int = 0
    """The owner's numeric user id. Without one, `pa run` shows a code that pairs the owner."""
    base_url: str = "https://api.telegram.org"
    """The Bot API's address, without `/bot`."""
    proxy: str = ""
    """Such as `http://127.0.0.1:7890` or `socks5://…`, or `none`. The default is the system's."""
    poll_seconds: Annotated[int, Meta(ge=1, le=50)] = 25
    """How long one poll waits. Lower it behind a proxy that cuts quiet connections."""


def install(hub: Hub) -> None:
    config = hub.config.section("telegram", TelegramConfig)
    if not config.token:
        return
    ledger = Ledger(hub.db, bot=config.token.partition(":")[0])
    outbox = hub.chat.outbox("telegram")
    hub.chat.express["telegram"] = hub.chat.outbox("telegram.express")
    hub.chat.home = "telegram:0"
    hub.service("telegram", partial(_start, hub, config, ledger))
    hub.health.watch(
        "telegram",
        check=partial(_check, hub),
        detail=lambda: WAITING(count=count) if (count := outbox.backlog()) else "",
    )


def import_library() -> None:
    """Keep it from loading the optional extras that we never use."""
    absent = [name for name in EXTRAS if name not in sys.modules]
    sys.modules.update(dict.fromkeys(absent))  # type: ignore[arg-type]
    try:
        importlib.import_module("telegram")
    finally:
        for name in absent:
            del sys.modules[name]


async def _start(hub: Hub, config: TelegramConfig, ledger: Ledger) -> None:
    import_library()
    from pa.telegram.api import Api
    from pa.telegram.drafts import Drafts
    from pa.telegram.inbox import Inbox
    from pa.telegram.sender import Sender

    api = Api(hub.http, config, hub.health)
    if not api.owner:
        from pa.telegram.pairing import pair

        # The code goes to the terminal alone, and not to the log.
        await pair(api, hub.config, partial(print, flush=True))
    sender = Sender(hub, api, ledger)
    hub.conversations.listeners.append(Drafts(hub, api).follow)
    inbox = Inbox(hub, api, ledger, sender)
    hub.chat.stoppers.append(inbox.drop)
    lanes = [partial(sender.run, lane) for lane in ("telegram", "telegram.express")]
    for work in (partial(inbox.run), *lanes):
        hub.tasks.spawn(keep_running("telegram", work, hub.health.failed))


async def _check(hub: Hub) -> str:
    from pa.telegram.api import Api

    return await Api(hub.http, hub.config.section("telegram", TelegramConfig)).check()
