"""What keeps a running agent's data safe: the daily backup, and the doctor's look at it."""

import asyncio
import logging
import shutil
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from harness.host import health
from harness.host.database import refuse_if_set_aside, verify
from harness.host.errors import Problem
from harness.host.health import Check, Finding
from harness.host.language import Text
from harness.host.runtime import Runtime
from harness.host.timing import DAY

log = logging.getLogger(__name__)

PAUSE = 600.0
"""Seconds between looks at the clock. One long sleep would not count a laptop's nights."""
LITTLE_MB = 100

SOUND = Text("sound, {size} MB, with {free} MB free", "完好，{size} MB，磁盘剩余 {free} MB")
FULL = Text("Only {free} MB are free in {home}. Make room.", "{home} 仅剩 {free} MB，请清理磁盘。")
NO_BACKUP = Text("The daily backup failed. {why}", "每日备份失败。{why}")


def back_up_daily(runtime: Runtime, tell: Callable[[str], None] = log.error) -> None:
    """`tell` hears of the first failure in a row."""
    runtime.service("backup", partial(_back_up, runtime, tell))


async def _back_up(runtime: Runtime, tell: Callable[[str], None]) -> None:
    told = False
    while True:
        await asyncio.sleep(PAUSE)
        if 0 <= time.time() - runtime.db.get("backed_up", 0) < DAY:
            continue
        from harness.host import backups

        try:
            await asyncio.to_thread(backups.rotate, runtime.db.path, "daily")
        except Problem as problem:
            runtime.health.failed("backup", problem)
            if not told:
                tell(NO_BACKUP(why=problem))
            told = True
        else:
            runtime.db.set("backed_up", time.time())
            runtime.health.worked("backup")
            told = False


async def examine(
    runtime: Runtime, checks: Mapping[str, Check], seconds: float, *, database: Path
) -> list[Finding]:
    """What the checks and a look at the database find, with no secret in it."""
    findings = await health.examine({"database": partial(_check, database), **checks}, seconds)
    if (backup := runtime.health.parts.get("backup")) and backup.problem:
        findings.append(Finding("backup", False, backup.problem))
    return [replace(each, detail=runtime.secrets.scrub(each.detail)) for each in findings]


async def _check(database: Path) -> str:
    size, free = 0.0, shutil.disk_usage(database.parent).free >> 20
    refuse_if_set_aside(database)
    if database.exists():
        await asyncio.to_thread(verify, database)
        size = database.stat().st_size / (1 << 20)
    if free < LITTLE_MB:
        raise Problem(FULL(free=free, home=database.parent))
    return SOUND(size=f"{size:.1f}", free=free)
