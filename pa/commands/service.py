"""`pa service`."""

import click

from harness.cli.service import service_command
from pa.commands.program import PA


def _run() -> None:
    from pa.commands.run import run

    click.get_current_context().invoke(run)


service = service_command(PA, _run)
