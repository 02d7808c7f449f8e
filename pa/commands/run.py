"""`pa run`, and `pa` by itself."""

import asyncio
import gc
from pathlib import Path

import click

from harness.host.home import find_home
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


def begin(context: click.Context) -> None:
    context.invoke(run)
