"""`pa doctor`."""

from contextlib import suppress
from pathlib import Path

import msgspec

from harness.cli.doctor import daemon, doctor_command
from harness.host.errors import Problem
from harness.host.health import Finding
from pa.client import connect, running
from pa.commands.program import PA


async def _examine(home: Path, seconds: float, required: bool) -> list[Finding]:
    up = False
    if client := running(home):
        with suppress(Problem):  # A crash leaves the address behind.
            up = await client.call("ping")
    found = []
    if client and up:
        found = await client.call("doctor", seconds=seconds, up=True, logins=not required)
    elif not required:
        async with connect() as client:
            found = await client.call("doctor", seconds=seconds, up=False, logins=True)
    return [daemon("pa", up, required), *msgspec.convert(found, list[Finding])]


doctor = doctor_command(PA, _examine)
