import time

import pytest

from harness.host.errors import Problem
from memory_sync.items import Item
from tests.support import eventually


@pytest.mark.parametrize("saved", [False, True])
async def test_a_clock_that_goes_back_strands_no_unclear_write(
    open_desk, notion, monkeypatch, saved
):
    ahead, true_time = 86_400, time.time
    monkeypatch.setattr(time, "time", lambda: true_time() + ahead)
    desk = await open_desk(settle_seconds=0.3)
    await desk.sync()
    desk.items.add(Item("fact", "Lives in Hangzhou"))
    notion.fail("POST pages$", 503, saved=saved)
    with pytest.raises(Problem):
        await desk.sync()
    ahead = 0
    desk.hub.start()
    await eventually(lambda: desk.hub.health.parts["notion"].detail() == "0 waiting")
    assert notion.texts() == ["Lives in Hangzhou"]
