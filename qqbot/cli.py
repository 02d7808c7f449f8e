"""The `qqbot` command."""

import click

from harness.cli.group import Commands

COMMANDS = {
    "run": ("qqbot.commands.run:run", "Run the bot in the foreground."),
    "setup": ("qqbot.commands.setup:setup", "Set up or change a part, step by step."),
    "pair": ("qqbot.commands.pair:pair", "Join this bot to an agent on another machine."),
    "doctor": ("qqbot.commands.upkeep:doctor", "Try each part, and say how to mend it."),
    "service": ("qqbot.commands.upkeep:service", "Start at boot and after a crash."),
    "backup": ("qqbot.commands.upkeep:backup", "Write a backup, even while running."),
    "restore": ("qqbot.commands.upkeep:restore", "Restore a backup."),
    "completion": ("harness.cli.group:completion", "Print the script for shell completion."),
}


@click.group(cls=Commands, table=COMMANDS)
@click.version_option(package_name="pa-hub")
def main() -> None:
    """The restricted bot that lives in your QQ groups."""
