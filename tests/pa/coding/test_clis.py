"""Each real CLI, against the model stand-in."""

import pytest

from tests.standins.coding import FIX, WRONG_FIX


@pytest.mark.parametrize("cli", ["codex", "claude", "kimi", "pi"])
async def test_rework(cli, open_desk, coder):
    desk = await open_desk(cli)
    coder.does(WRONG_FIX, "First try.")
    coder.does(FIX, "Second try.")
    card = await desk.job("Mend the sum")
    assert "**Verified**" in card.text
    assert "First try." in (await coder.model.expect("6 != 5")).text
