"""`pa jobs`."""

import shutil
import sys
from pathlib import Path

import click

from pa.client import call

number = click.argument("number", type=click.IntRange(1, 1 << 62))


@click.group(invoke_without_command=True)
@click.option("--limit", type=click.IntRange(1, 10_000), default=20, help="How many to list.")
@click.pass_context
def jobs(context: click.Context, limit: int) -> None:
    """Show and manage coding jobs. By itself, it lists the latest."""
    if context.invoked_subcommand is None:
        _print(call("jobs.list", limit=limit))


@jobs.command()
@click.argument("project")
@click.argument("task")
@click.option(
    "--file",
    "files",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, resolve_path=True),
    help="Attach a file.",
)
@click.option("--cli", default="", help="The coding CLI to try first.")
def start(project: str, task: str, files: tuple[str, ...], cli: str) -> None:
    """Start a job."""
    click.echo(call("jobs.start", project=project, task=task, files=files, cli=cli))


@jobs.command()
@click.argument("project")
@click.argument("ref")
def review(project: str, ref: str) -> None:
    """Check, lint and review a branch or a pull request (#12), changing nothing."""
    click.echo(
        call("jobs.start", project=project, task=f"Review {ref}.", files=[], ref=ref or "HEAD")
    )


@jobs.command()
@number
def show(number: int) -> None:
    """Show a job's progress or result."""
    _print(call("jobs.show", number=number)["text"])


@jobs.command()
@number
def diff(number: int) -> None:
    """Print what a job has changed."""
    with Path(call("jobs.diff", number=number)).open("rb") as file:
        shutil.copyfileobj(file, sys.stdout.buffer)


@jobs.command("continue")
@number
@click.argument("text", default="")
def continue_(number: int, text: str) -> None:
    """Give a job an answer, or more to do."""
    click.echo(call("jobs.continue", number=number, text=text))


def _action(action: str, about: str) -> None:
    @jobs.command(action, help=about)
    @number
    def act(number: int) -> None:
        click.echo(call("jobs.act", number=number, action=action))


_action("merge", "Bring a job up to date, check it again, merge and deploy it.")
_action("cancel", "Stop a job, and keep its work.")
_action("discard", "Delete a job's worktree and branch.")


def _print(markdown: str) -> None:
    from rich.console import Console
    from rich.markdown import Markdown

    # Unwrapped, so that a path or a command can be copied whole.
    lines = Console(width=10_000).render_lines(Markdown(markdown), pad=False)
    click.echo(
        "\n".join("".join(part.text for part in line).rstrip() for line in lines).strip("\n")
    )
