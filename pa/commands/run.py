"""`pa run`, and `pa` by itself."""

import asyncio
import gc
import sys
from pathlib import Path

import click

from harness.host.config import Config
from harness.host.errors import Problem
from harness.host.language import Text
from pa.client import open_hub
from pa.commands.program import PA

RUNNING = Text(
    "pa is running, until Ctrl+C. `pa service install` keeps it running in the background.",
    "pa 已启动，按 Ctrl+C 停止。`pa service install` 可让它在后台持续运行。",
)


@click.command()
def run() -> None:
    """Run the hub in the foreground, until Ctrl+C."""
    ensure_model()
    asyncio.run(_run(PA.home))


async def _run(home: Path) -> None:
    async with open_hub(home, daemon=True) as hub:
        if _at_terminal():
            click.echo(RUNNING())
        gc.freeze()  # What was imported stays, so the collector need not walk it again.
        await hub.serve()


def ensure_model() -> None:
    """If no model is set and someone is there to ask, ask."""
    if _at_terminal() and not _has_model():
        from harness.cli.model_choice import MODEL  # A daemon must not load the prompts.
        from harness.cli.wizard import Wizard

        with (wizard := Wizard(PA)).conversation():
            wizard.do(MODEL)
        _require_model()


def begin(context: click.Context) -> object:
    """Set up if need be. Then run, or chat if this terminal is the way to reach the agent."""
    if _at_terminal():
        from pa.commands.chat import chat
        from pa.telegram.channel import TelegramConfig

        if not _has_model():
            from harness.cli.wizard import Wizard
            from pa.commands.setup import guide

            with (wizard := Wizard(PA)).conversation():
                guide(wizard)
            _require_model()
        if PA.running or not Config(PA.home, "pa").section("telegram", TelegramConfig).token:
            return context.invoke(chat)
    return context.invoke(run)


def _at_terminal() -> bool:
    return bool(sys.stdin and sys.stdin.isatty())


def _has_model() -> bool:
    from harness.agent.providers.vendors import has_model

    return has_model(Config(PA.home, "pa"))


def _require_model() -> None:
    if not _has_model():
        from harness.agent.models import NO_MODEL

        raise Problem(NO_MODEL(command="pa", file=PA.home / "config.toml"))
