"""`qqbot run`."""

import asyncio
import gc
import os
import threading

import click

from harness.host.home import find_home
from qqbot.app import open_bot


@click.command()
@click.option("--attached", is_flag=True, help="Stop when standard input closes.")
def run(attached: bool) -> None:
    """Run the bot in the foreground, until Ctrl+C."""
    asyncio.run(_run(attached))


async def _run(attached: bool) -> None:
    loop = asyncio.get_running_loop()
    async with open_bot(find_home("qqbot"), console=True) as bot:

        def follow_parent() -> None:
            while os.read(0, 1024):
                pass
            loop.call_soon_threadsafe(bot.stop)

        if attached:
            threading.Thread(target=follow_parent, daemon=True).start()
        gc.freeze()
        await bot.serve()
