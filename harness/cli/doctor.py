"""`doctor`, for either program."""

import asyncio
import sqlite3
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path

import click
import msgspec

from harness.host.errors import Problem, describe
from harness.host.health import Finding
from harness.host.language import Text
from harness.host.program import Program

Examine = Callable[[Path, float, bool], Awaitable[list[Finding]]]
"""Given the home, the deadline, and whether only a running daemon will do."""

RUNNING = Text("running", "运行中")
STOPPED = Text(
    "not running. Start it with `{name} run`, or for good with `{name} service install`.",
    "未运行。可用 `{name} run` 启动，或用 `{name} service install` 安装为服务。",
)
HUNG = Text(
    "It does not answer. Try `{name} service restart`.",
    "没有回应。请尝试 `{name} service restart`。",
)


def daemon(name: str, up: bool, required: bool) -> Finding:
    ok = up or not required
    return Finding("daemon", ok, RUNNING() if up else STOPPED(name=name), own=not ok)


def doctor_command(program: Program, examine: Examine) -> click.Command:
    async def findings(seconds: float, required: bool) -> list[Finding]:
        try:
            async with program.rehearsal():
                found = [Finding("config", True, str(program.home))]
        except (Problem, OSError, sqlite3.Error) as error:
            return [Finding("config", False, describe(error), own=True)]
        try:
            async with asyncio.timeout(seconds + 40):
                return found + await examine(program.home, seconds, required)
        except (Problem, OSError, sqlite3.Error) as error:
            why = HUNG(name=program.name) if isinstance(error, TimeoutError) else describe(error)
            return [*found, Finding("daemon", False, why, own=True)]

    @click.command()
    @click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
    @click.option(
        "--after-deploy",
        is_flag=True,
        help="Fail only if the daemon is down, or its code, config or database is broken.",
    )
    @click.option(
        "--timeout",
        type=click.FloatRange(0, min_open=True),
        help="Seconds for each check: 30, or 5 after a deploy.",
    )
    def doctor(as_json: bool, after_deploy: bool, timeout: float | None) -> None:
        """Really try each configured part, and say how to mend what fails.

        It makes one short call to each model. The exit code is 1 if anything fails.
        """
        found = asyncio.run(findings(timeout or (5 if after_deploy else 30), after_deploy))
        ok = not any(each.own if after_deploy else not each.ok for each in found)
        if as_json:
            click.echo(msgspec.json.encode({"ok": ok, "findings": found}))
        else:
            width = max(len(each.name) for each in found)
            for each in found:
                sign = click.style(*(("ok  ", "green") if each.ok else ("FAIL", "red")))
                click.echo(f"{sign} {each.name:{width}}  {each.detail}")
        sys.exit(not ok)

    return doctor
