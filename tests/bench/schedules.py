"""With 1,000 schedules in a real `pa run`: how late runs start (target: 1 s), and idle CPU (0.1%)."""

import asyncio
import sys
import tempfile
import time
from pathlib import Path

import psutil

from harness.agent.schedule import Scheduler
from harness.host.runtime import Runtime
from harness.host.timing import HOUR, Timing
from pa.schedules.jobs import Job
from tests.standins.model import ModelStandin
from tests.support import Program

LATEST, IDLE_PERCENT, IDLE_SECONDS = 1, 0.1, 65


async def measure(folder, count, model):
    """Every schedule falls due in the same second, which is the worst case."""
    pa = Program("pa", folder).set(model__base_url=model.url, model__name="standin")
    runtime = Runtime(pa.home, "pa", pa.env)
    book, due = Scheduler(runtime, "schedules", Job, print, print), time.time() + 10
    with runtime.db.transaction():
        for number in range(count):
            job = Job("reminder", f"提醒 {number}", conversation="terminal:main", urgent=True)
            book.add(job, Timing(due, every=HOUR), HOUR)
    await pa.start()
    try:
        await pa.ready()
        while runtime.db.value("SELECT count(*) FROM outbox") < count:
            await asyncio.sleep(0.01)
        late = time.time() - due
        await asyncio.sleep(2)
        process = psutil.Process(pa.process.pid)
        before = sum(process.cpu_times()[:2])
        await asyncio.sleep(IDLE_SECONDS)
        idle = 100 * (sum(process.cpu_times()[:2]) - before) / IDLE_SECONDS
    finally:
        await pa.stop()
        await runtime.close()
    print(f"{count} schedules: the last started {late:.2f} s late; idle CPU {idle:.3f}%")
    return late <= LATEST and idle <= IDLE_PERCENT and not model.requests


async def main(count=1_000):
    with tempfile.TemporaryDirectory() as folder:
        async with ModelStandin() as model:
            return await measure(Path(folder), count, model)


if __name__ == "__main__":
    sys.exit(not asyncio.run(main(*map(int, sys.argv[1:]))))
