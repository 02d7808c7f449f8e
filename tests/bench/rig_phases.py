"""The rig's own `turns` and `start` phases for one hub, as JSON. `rig.py` starts it."""

import json
import os
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import bench
import measure
from hub import Spec
from model import NO_MARKER, marker

job = SimpleNamespace(**json.load(sys.stdin))
job.ranks, job.log = Path(job.ranks), Path(job.log)


class Asking(bench.Bench):
    """The rig's own messages would give recall nothing to find."""

    def __init__(self, telegram, *others):
        super().__init__(telegram, *others)
        # Both phases use one home, which would take the same ids for repeats.
        telegram._update_id = telegram._message_id = int(time.time()) % 10**5 * 10**4

    def say(self, number):
        Asking.calls = self.model.exchanges
        if number == NO_MARKER or not job.questions:
            return super().say(number)
        return self.telegram.say(f"{job.questions[number % len(job.questions)]} {marker(number)}")


async def main():
    bench.Bench = Asking
    spec = Spec(**json.loads(json.dumps(job.spec).replace("{{PREFIX}}", job.prefix)))
    turns = await measure.turns(spec, job) | {"load": round(os.getloadavg()[0], 1)}
    idle = sum(call.arrived > time.monotonic() - job.idle for call in Asking.calls)
    start = await measure.start(spec, job) | {"load": round(os.getloadavg()[0], 1)}
    json.dump({"turns": turns, "start": start, "idle_calls": idle}, sys.stdout)


bench.run_isolated(main)
