"""`qqbot doctor`, `service`, `backup` and `restore`."""

import asyncio
from functools import partial
from pathlib import Path

import click

from harness.cli.backup import backup_command, restore_command
from harness.cli.doctor import daemon, doctor_command
from harness.cli.service import service_command
from harness.host import upkeep
from harness.host.errors import Problem
from harness.host.health import Finding
from harness.host.language import Text
from harness.host.program import Program
from harness.host.runtime import Runtime
from qqbot.app import assemble
from qqbot.commands.run import run
from qqbot.onebot import AWAY, STATES, OneBot
from qqbot.upkeep import STATE_FILE

EVERY_PART = {
    "QQBOT_ONEBOT__URL": "ws://unused.invalid",
    "QQBOT_BRIDGE__LISTEN": "127.0.0.1:1",
    "QQBOT_BRIDGE__TOKEN": "unused",
}

BOT = Program("qqbot", assemble, STATE_FILE, bare=EVERY_PART)
ONLINE = Text("NapCat is connected, and QQ is logged in", "NapCat 已连接，QQ 已登录")


async def _examine(home: Path, seconds: float, required: bool) -> list[Finding]:
    up = BOT.running
    async with BOT.rehearsal() as bot:
        checks = bot.health.checks() | {"onebot": partial(_try_napcat, up, seconds * 0.8)}
        found = await upkeep.examine(bot, checks, seconds, database=BOT.database)
    return [daemon("qqbot", up, required), *found]


async def _try_napcat(up: bool, seconds: float) -> str:
    """Over a connection of its own, on which no message is taken."""
    async with BOT.rehearsal(lambda home, environ: Runtime(home, "qqbot", environ)) as runtime:
        return await try_napcat(runtime, OneBot(runtime), up, seconds)


async def try_napcat(runtime: Runtime, onebot: OneBot, up: bool, seconds: float) -> str:
    if up and onebot.settings.listen:  # The running bot has the port.
        state = (BOT.home / STATE_FILE).read_text("utf-8")
        problem = next((said() for name, said in STATES.items() if name == state), "")
    else:
        runtime.start()
        for _ in range(int(seconds * 20) + 1):
            await asyncio.sleep(0.05)
            if (problem := runtime.health.parts["onebot"].problem) != AWAY():
                break
    if problem:
        raise Problem(problem)
    return ONLINE()


doctor = doctor_command(BOT, _examine)
service = service_command(BOT, lambda: click.get_current_context().invoke(run))
backup, restore = backup_command(BOT), restore_command(BOT)
