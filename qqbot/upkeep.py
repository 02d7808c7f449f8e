"""The bot's daily backup, and the word that it leaves for its command line."""

from contextlib import suppress

from harness.host import upkeep
from harness.host.home import write_private
from qqbot.bot import Bot

STATE_FILE = "napcat.state"


def install(bot: Bot) -> None:
    def publish(state: str) -> None:
        with suppress(OSError):  # A full disk must not cost the connection.
            write_private(bot.home / STATE_FILE, state)

    async def announce() -> None:
        publish(bot.onebot.state)

    bot.onebot.watchers.append(publish)
    bot.service("announce", announce)
    upkeep.back_up_daily(bot)
