"""`pa secret`."""

import sys

import click

from pa.client import call


@click.group()
def secret() -> None:
    """Keep passwords and keys in the vault. The agent uses them by name and never sees them."""


@secret.command("set")
@click.argument("name")
@click.option("--for", "places", multiple=True, help="A site (https://example.com) or a program.")
def set_(name: str, places: tuple[str, ...]) -> None:
    """Store a secret, typed unseen or piped in. Without --for, its first use asks you."""
    if sys.stdin.isatty():
        value = click.prompt(name, hide_input=True)
    else:
        value = sys.stdin.buffer.read().decode("utf-8-sig", "replace")
    _show(call("secrets", action="set", name=name, value=value.strip(), places=places), name)


@secret.command()
@click.argument("name")
@click.argument("places", nargs=-1, required=True)
def bind(name: str, places: tuple[str, ...]) -> None:
    """Allow a secret on further sites or programs."""
    _show(call("secrets", action="bind", name=name, places=places), name)


@secret.command("list")
def list_() -> None:
    """Show the names, and where each may be used."""
    names = call("secrets")
    _show(names, *names)


@secret.command()
@click.argument("name")
def show(name: str) -> None:
    """Print a value, such as a password that the agent made when it signed up."""
    click.echo(call("secret_value", name=name))


@secret.command()
@click.argument("name")
def remove(name: str) -> None:
    """Delete a secret."""
    call("secrets", action="remove", name=name)


def _show(places: dict[str, list[str]], *names: str) -> None:
    for name in names:
        click.echo(f"{name}\t{', '.join(places[name]) or '-'}")
