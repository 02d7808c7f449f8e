import os

import pytest

from harness.host import offload
from harness.host.errors import Problem
from harness.host.offload import Offload


async def test_it_runs_elsewhere_without_our_keys(monkeypatch):
    monkeypatch.setenv("PA_MODEL__API_KEY", "made-up")
    assert await Offload()("os:getpid") != os.getpid()
    assert await Offload()("os:getenv", "PA_MODEL__API_KEY", "没有") == "没有"


async def test_a_failure_does_not_quote_the_input():
    with pytest.raises(Problem, match="ValueError") as failure:
        await Offload()("builtins:int", "PLANTED")
    assert "PLANTED" not in str(failure.value)


async def test_it_is_ended_at_its_limits(monkeypatch):
    with pytest.raises(Problem, match=r"0\.3 s"):
        await Offload(0.3)("time:sleep", 60)
    monkeypatch.setattr(offload, "MEMORY_MB", 1)
    with pytest.raises(Problem, match="1 MB"):
        await Offload(600)("time:sleep", 600)
    with pytest.raises(Problem, match="crashed"):
        monkeypatch.undo()
        await Offload()("os:_exit", 3)
