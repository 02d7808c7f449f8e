"""A short run of the soak in tests/bench/chaos: every part, every kind of fault, every check."""

import sys

import pytest

from tests.bench.chaos.soak import FAULTS, Plan, soak
from tests.support import need


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can limit another process's files")
@pytest.mark.timeout(600)
async def test_nothing_is_lost_or_doubled_and_nothing_grows(tmp_path):
    need("bwrap")
    plan = Plan(events=180, kills=8, storms=3, pace=25, without=("browse", "mcp"))
    report = await soak(tmp_path, plan)
    print(*(log.read_text("utf-8", "replace")[-10_000:] for log in tmp_path.glob("*.log")))
    assert not report.failures, report
    faults = report.counts["faults"]
    assert sum(count for name, count in faults.items() if "SIGKILL" in name) == plan.kills
    assert len(faults) > len(FAULTS), faults
