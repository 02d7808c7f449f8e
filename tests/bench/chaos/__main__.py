"""The soak: `python -m tests.bench.chaos [--seed N] [--mount]`, about a quarter of an hour, on Linux.

Both real agents run with every part on, through 5,000 mixed events, 200 SIGKILLs, cut connections,
429s and 5xx, clock jumps and full disks. The target is no failure: each message of the owner's is
answered, each effect happens once or is reported, each job has a verdict, Notion converges, and
nothing grows. Events and faults are aimed only at the two programs and stand-ins that it starts.
"""

import argparse
import asyncio
import sys
import tempfile
from functools import partial
from pathlib import Path

from tests.bench.chaos.soak import Plan, soak

parser = argparse.ArgumentParser(description=__doc__)
for name in ("seed", "events", "kills", "storms", "pace", "patience"):
    parser.add_argument(f"--{name}", type=int, default=getattr(Plan, name))
parser.add_argument("--mount", action="store_true", help="also fill a real tmpfs, which takes root")
plan = Plan(**vars(parser.parse_args()))
folder = Path(tempfile.mkdtemp(prefix="chaos"))
print(f"{plan}, with logs in {folder}", flush=True)
print(report := asyncio.run(soak(folder, plan, partial(print, flush=True))))
sys.exit(bool(report.failures))
