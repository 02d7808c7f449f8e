"""The `qqbot` command."""

import click

from harness.host.commands import Commands

COMMANDS = {
    "run": ("qqbot.commands.run:run", "Run the bot in the foreground."),
    "pair": ("qqbot.commands.pair:pair", "Join this bot to an agent on another machine."),
}


@click.group(cls=Commands, table=COMMANDS)
@click.version_option(package_name="pa-hub")
def main() -> None:
    """The restricted bot that lives in your QQ groups."""
