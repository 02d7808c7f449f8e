"""`pa schedules`."""

import json
from typing import Any

import click

from harness.host.language import Text
from harness.host.text import printable
from pa.client import call

NONE = Text("Nothing is scheduled.", "目前没有定时安排。")
ACTIONS = {
    "pause": "Stop a schedule until it is resumed.",
    "resume": "Go on with a paused schedule, or bring back a deleted one.",
    "run": "Run a schedule now. What it has to say goes to its chat.",
    "delete": "Delete a schedule.",
}


@click.group(invoke_without_command=True)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON array.")
@click.pass_context
def schedules(context: click.Context, as_json: bool) -> None:
    """List reminders, tasks and watches. To make one, ask the agent."""
    if context.invoked_subcommand is None:
        listed = call("schedules")
        click.echo(json.dumps(listed) if as_json else "\n".join(map(_line, listed)) or NONE())


def _line(schedule: dict[str, Any]) -> str:
    """The model wrote the title, so its control codes must not reach the terminal."""
    return "\t".join(printable(str(schedule[key])) for key in ("id", "kind", "standing", "title"))


def _add(action: str, about: str) -> None:
    @schedules.command(action, help=about)
    @click.argument("number", type=int)
    def act(number: int) -> None:
        click.echo(_line(call("schedules.act", action=action, number=number)))


for _action, _about in ACTIONS.items():
    _add(_action, _about)
