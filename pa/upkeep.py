"""The hub's side of `pa doctor`, its daily backup, and tidying its memory after work."""

import asyncio
import sys
from functools import partial

import msgspec
from msgspec.structs import replace

from harness.host import processes, system, upkeep
from harness.host.errors import Problem
from harness.host.health import Check, Finding
from harness.host.home import SOURCE
from pa.hub import Hub
from pa.markdown import escaped
from pa.qq.capability import QQConfig


def install(hub: Hub) -> None:
    async def ping() -> bool:
        return True

    hub.api |= {"ping": ping, "doctor": partial(_examine, hub)}
    upkeep.back_up_daily(hub, lambda why: hub.chat.post(escaped(why)))
    worked = asyncio.Event()
    hub.transcript.listeners.append(lambda *_: worked.set())
    hub.service("tidying", partial(_tidy, worked))


async def _tidy(worked: asyncio.Event) -> None:
    while True:
        await worked.wait()
        await asyncio.sleep(5)
        worked.clear()
        system.return_memory()


async def _examine(hub: Hub, seconds: float, up: bool, logins: bool) -> list[Finding]:
    checks, bot_home = hub.health.checks(), hub.config.section("qq", QQConfig).bot_home
    if logins and "coding" in checks:
        checks |= _logins(hub, seconds * 0.8)
    own = partial(upkeep.examine, hub, checks, seconds, database=hub.db.path)
    if not bot_home:
        return await own()
    if not up:  # The bot runs only while the hub does, so nobody is at the bridge's other end.
        checks.pop("qq", None)
    bots = hub.tasks.spawn(_examine_bot(bot_home, seconds))
    return await own() + await bots


def _logins(hub: Hub, seconds: float) -> dict[str, Check]:
    from pa.coding.logins import logins

    try:
        return {f"coding {name}": check for name, check in logins(hub.config, seconds).items()}
    except Problem:  # The check of coding itself says that no CLI is here.
        return {}


async def _examine_bot(home: str, seconds: float) -> list[Finding]:
    from pa.qq.supervisor import bot_environment

    argv = [sys.executable, "-m", "qqbot", "doctor", "--json", "--timeout", str(seconds)]
    done = await processes.run(argv, cwd=SOURCE, env=bot_environment(home), seconds=seconds + 30)
    last = done.output.strip().rpartition("\n")[2]
    try:
        found = msgspec.convert(msgspec.json.decode(last)["findings"], list[Finding])
    except msgspec.DecodeError:
        return [Finding("qqbot", False, last, own=not done.exceeded)]
    return [replace(each, name=f"qqbot {each.name}") for each in found if each.name != "daemon"]
