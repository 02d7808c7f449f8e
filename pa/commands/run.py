"""`pa run`, and `pa` by itself."""

import asyncio
import gc
import sys
from pathlib import Path

import click

from harness.host.config import Config
from harness.host.home import find_home
from harness.host.language import speak, system_language
from pa.client import open_hub


@click.command()
def run() -> None:
    """Run the hub in the foreground, until Ctrl+C."""
    ensure_model()
    asyncio.run(_run(find_home("pa")))


async def _run(home: Path) -> None:
    async with open_hub(home, daemon=True) as hub:
        gc.freeze()  # What was imported stays, so the collector need not walk it again.
        await hub.serve()


def ensure_model() -> None:
    """If no model is set and someone is there to ask, ask."""
    if sys.stdin and sys.stdin.isatty():
        from pa.setup.model import choose_model, has_model

        if not has_model(config := Config(find_home("pa"), "pa")):
            speak(system_language())
            choose_model(config)


def begin(context: click.Context) -> None:
    context.invoke(run)
