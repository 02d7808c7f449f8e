"""`qqbot run`."""

import asyncio
import gc
import logging
import os
import threading
from collections.abc import Callable

import click

from harness.agent.models import NO_MODEL
from harness.agent.providers.vendors import has_model
from harness.host.errors import Problem
from harness.host.home import find_home
from qqbot.app import open_bot

log = logging.getLogger(__name__)


@click.command()
@click.option("--attached", is_flag=True, help="Stop when standard input closes.")
def run(attached: bool) -> None:
    """Run the bot in the foreground, until Ctrl+C."""
    asyncio.run(_run(attached))


async def _run(attached: bool) -> None:
    async with open_bot(find_home("qqbot"), console=True) as bot:
        if not has_model(bot.config):
            raise Problem(NO_MODEL(command="qqbot", file=bot.config.path))
        log.info("serving the groups: %s", ", ".join(bot.groups.listed) or "none is listed")
        if attached:
            _when_input_closes(bot.stop)
        gc.freeze()
        await bot.serve()


def _when_input_closes(stop: Callable[[], None]) -> None:
    loop, pipe = asyncio.get_running_loop(), os.dup(0)
    # On Windows, a pending read of standard input holds up whatever else touches it.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def wait() -> None:
        while os.read(pipe, 1024):
            pass
        loop.call_soon_threadsafe(stop)

    threading.Thread(target=wait, daemon=True).start()
