"""Where the bot is assembled: one line for each part."""

import contextlib
import os
from collections.abc import AsyncIterator, Mapping
from pathlib import Path

from harness.host.home import hold
from harness.host.logs import start_logging
from qqbot import (
    assistant,
    banter,
    controls,
    recollection,
    relay,
    reminders,
    reports,
    timetable,
    upkeep,
    web,
)
from qqbot.bot import Bot


def assemble(home: Path, environ: Mapping[str, str] = os.environ) -> Bot:
    bot = Bot(home, environ)
    assistant.install(bot)
    controls.install(bot)
    recollection.install(bot)
    web.install(bot)
    banter.Banter(bot)
    relay.Relays(bot)
    reports.install(bot)
    upkeep.install(bot)
    reminders.Reminders(bot)
    timetable.Timetables(bot)
    bot.config.check()
    return bot


@contextlib.asynccontextmanager
async def open_bot(home: Path, *, console: bool = False) -> AsyncIterator[Bot]:
    """Take the home and assemble its bot, not yet started. Raises `HomeTaken`."""
    with hold(home):
        bot = assemble(home)
        start_logging(home / "logs" / "qqbot.log", bot.secrets, console=console)
        try:
            yield bot
        finally:
            await bot.close()
