"""A command line that imports a command only when it is run, and reports problems in a line."""

import errno
import importlib
import io
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

from harness.host.errors import Problem
from harness.host.language import Text, speak, system_language

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

FULL = Text("The disk is full. Make room, and try again.", "磁盘已满。请腾出空间后重试。")
SQLITE_FULL = 13


class Commands(click.Group):
    def __init__(self, *args: Any, table: Mapping[str, tuple[str, str]], **kwargs: Any) -> None:
        """`table` gives each name its `module:attribute` and its line in the help."""
        settings = {"help_option_names": ["-h", "--help"], "show_default": True}
        super().__init__(*args, context_settings=settings, **kwargs)
        self._table = table

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self._table)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self._table:
            return None
        module, _, attribute = self._table[cmd_name][0].partition(":")
        command: click.Command = getattr(importlib.import_module(module), attribute)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, about) for name, (_, about) in self._table.items()])

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in self._table and not ctx.resilient_parsing:
            import difflib

            if near := difflib.get_close_matches(args[0], self._table, 1):
                ctx.fail(f"No such command '{args[0]}'. Did you mean '{near[0]}'?")
        return super().resolve_command(ctx, args)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list["CompletionItem"]:
        from click.shell_completion import CompletionItem

        names = [name for name in self._table if name.startswith(incomplete)]
        commands = [CompletionItem(name, help=self._table[name][1]) for name in names]
        return commands + click.Command.shell_complete(self, ctx, incomplete)

    def invoke(self, ctx: click.Context) -> Any:
        speak(system_language())
        # On Windows a pipe would get the system's code page, which may have no Chinese or emoji.
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding="utf-8", errors="backslashreplace")
        try:
            return super().invoke(ctx)
        except Problem as problem:
            raise click.ClickException(str(problem)) from None
        except Exception as error:
            if (
                getattr(error, "errno", 0) == errno.ENOSPC
                or getattr(error, "sqlite_errorcode", 0) == SQLITE_FULL
            ):
                raise click.ClickException(FULL()) from None
            raise


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish", "powershell"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that completes commands and options. Load it in your shell's profile."""
    from click.shell_completion import shell_complete

    root = context.find_root()
    name = root.info_name or ""
    context.exit(
        shell_complete(root.command, {}, name, f"_{name.upper()}_COMPLETE", f"{shell}_source")
    )
