"""`pa grants` and `pa audit`."""

import json

import click

from harness.host.errors import Problem
from harness.host.language import Text
from pa.client import call
from pa.grants import NONE

KINDS = ("command", "network", "site", "recipient", "group", "project", "merge", "mcp", "notion")

NO_GRANT = Text(
    "There is no grant {number}. See `pa grants`.", "没有编号为 {number} 的授权，请看 `pa grants`。"
)


@click.group(invoke_without_command=True)
@click.pass_context
def grants(context: click.Context) -> None:
    """List what is always allowed."""
    if context.invoked_subcommand is None:
        lines = [f"{g['id']}\t{g['kind']}\t{_visible(g['target'])}" for g in call("grants")]
        click.echo("\n".join(lines) or NONE())


@grants.command()
@click.argument("kind", type=click.Choice(KINDS))
@click.argument("target")
def add(kind: str, target: str) -> None:
    """Always allow something: `command "git status"`, `recipient ann@example.com`."""
    if kind in ("command", "network"):
        call("grant_command", command=target, access="host" if kind == "command" else kind)
    elif kind == "site":
        from pa.addresses import site

        call("grant", kind=kind, target=site(target if "://" in target else f"https://{target}"))
    elif kind == "notion":
        from memory_sync.notion.settings import page_id

        call("grant", kind=kind, target=page_id(target))
    else:
        call("grant", kind=kind, target=target)


@grants.command()
@click.argument("number", type=int)
def revoke(number: int) -> None:
    """Take a grant back, by its number in the list."""
    if not call("revoke", number=number):
        raise Problem(NO_GRANT(number=number))


@click.command()
@click.option("--limit", type=click.IntRange(1), default=50, help="How many of the latest calls.")
@click.option("--errors", is_flag=True, help="Only those that failed or were denied.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON array.")
def audit(limit: int, errors: bool, as_json: bool) -> None:
    """Show the record of tool calls: when, for whom, what was decided, and how it went."""
    entries = call("audit", limit=limit, trouble=errors)
    if as_json:
        click.echo(json.dumps(entries))
        return
    for entry in entries:
        fields = ("at", "origin", "decision", "outcome", "tool", "arguments", "error")
        click.echo(_visible("  ".join(" ".join(entry[f].split())[:200] for f in fields).rstrip()))


def _visible(text: str) -> str:
    """The model wrote it, so its control codes must not reach the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
