"""Fixtures for whatever involves the group bot. A conftest.py or a test module imports them.

`qqbot` is the real program, and `open_bot` the same bot in this process, which is much quicker.
`pair(pa, qqbot)` joins two programs over the bridge.
"""

import pytest

from tests.standins.model import ModelStandin
from tests.standins.napcat import GROUP, OTHER_GROUP, OWNER, NapCatStandin
from tests.support import Program, free_port

__all__ = ["bot", "bot_model", "napcat", "open_bot", "qqbot"]


def bot_program(folder, napcat, model):
    """The bot, not yet started, in two groups of the stand-in, unpaced and speaking English."""
    return Program("qqbot", folder).set(
        model__base_url=model.url,
        model__name="standin",
        onebot__url=napcat.url,
        onebot__token=napcat.token,
        onebot__send_gap=0,
        onebot__image_hosts="127.0.0.1",
        banter__quiet_from=0,
        banter__quiet_until=0,
        locale__language="en",
        qq__owner_id=OWNER,
        **{f"groups__{group}__mode": "assistant" for group in (GROUP, OTHER_GROUP)},
    )


def pair(pa, qqbot):
    settings = bridge_settings()
    pa.set(**settings["pa"])
    qqbot.set(**settings["qqbot"])


def bridge_settings():
    """What each of the two ends needs, as keywords for `Program.set`."""
    address, both = f"127.0.0.1:{free_port()}", {"bridge__token": "dummy-bridge-token"}
    return {
        "pa": both | {"bridge__url": f"ws://{address}", "qq__owner_id": OWNER},
        "qqbot": both | {"bridge__listen": address},
    }


@pytest.fixture
async def napcat():
    async with NapCatStandin() as standin:
        yield standin


@pytest.fixture
async def bot_model():
    """The bot's own model, so that what it is sent can be told from what the agent's is."""
    async with ModelStandin() as standin:
        yield standin


@pytest.fixture
async def qqbot(tmp_path, napcat, bot_model):
    program = bot_program(tmp_path, napcat, bot_model)
    yield program
    try:
        await program.stop()
    finally:
        print(program.output[-20_000:])


@pytest.fixture
async def open_bot(tmp_path, napcat, bot_model):
    """`await open_bot(a__b="c")` starts it. Opening again closes the last one, as a restart would."""
    from qqbot.app import assemble

    opened = []

    async def open_it(wait=True, **settings):
        while opened:
            await opened.pop().close()
            await napcat.cut()
        program = bot_program(tmp_path, napcat, bot_model).set(**settings)
        opened.append(assemble(program.home, program.env))
        opened[-1].start()
        if wait:
            await napcat.connected()
        return opened[-1]

    yield open_it
    for each in opened:
        await each.close()


@pytest.fixture
async def bot(open_bot):
    return await open_bot()
