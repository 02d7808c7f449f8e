"""Backups of a large home, and how quickly the commands start: `python -m tests.bench.upkeep`."""

import asyncio
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness.host import backups
from harness.host.database import Database
from tests.support import Program


async def timed(db, work):
    """Seconds, and the longest that a chat's write had to wait meanwhile, in ms."""
    began, task, longest = time.monotonic(), asyncio.create_task(asyncio.to_thread(work)), 0
    while not task.done():
        before = time.monotonic()
        db.set("turn", before)
        await asyncio.sleep(0.01)
        longest = max(longest, time.monotonic() - before - 0.01)
    await task
    return f"{time.monotonic() - began:.1f} s, longest stall {longest * 1000:.0f} ms (target 100)"


async def measure(folder, scale):
    (home := folder / f"home-{scale}").mkdir()
    db = Database(home / "pa.db")
    db.run("CREATE TABLE said (text)")
    with db.transaction():
        for _ in range(20_000 * scale):
            db.run("INSERT INTO said VALUES (?)", os.urandom(200).hex())
    for number in range(2000 * scale):
        (place := home / "workspace" / str(number // 100)).mkdir(parents=True, exist_ok=True)
        (place / f"{number}.txt").write_text(os.urandom(5000).hex())
    print(f"{db.path.stat().st_size >> 20} MB of database, {2000 * scale} files of 10 KB")
    print("  daily:", await timed(db, lambda: backups.rotate(db.path, "daily")))
    print("  whole:", await timed(db, lambda: backups.write(db.path, folder / f"{scale}.zip")))
    db.close()
    began = time.monotonic()
    backups.restore(db.path, folder / f"{scale}.zip", lambda _: None)
    print(f"  restore: {time.monotonic() - began:.1f} s")


def start(folder, name, *args):
    times = []
    for _ in range(7):
        began, argv = time.monotonic(), [sys.executable, "-m", name, *args]
        subprocess.run(argv, env=Program(name, folder).env, capture_output=True)
        times.append(time.monotonic() - began)
    return f"{name} {' '.join(args)}: {statistics.median(times) * 1000:.0f} ms"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for program in ("pa", "qqbot"):
            print(start(Path(scratch), program, "--help"), "(target 150)")
            print(start(Path(scratch), program, "service", "status"))
        for times in (1, 10):
            asyncio.run(measure(Path(scratch), times))
