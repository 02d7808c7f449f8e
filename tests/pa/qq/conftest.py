import pytest

from tests.owner import Owner
from tests.qq import *  # noqa: F403
from tests.qq import bridge_settings
from tests.support import eventually


@pytest.fixture
def join(open_hub, open_bot):
    """Starts a hub and a bot in this process. Jobs are stored, and never run."""

    async def join_them(hub=(), bot=()):
        settings = bridge_settings()
        bot = await open_bot(**settings["qqbot"] | dict(bot))
        hub = await open_hub(**settings["pa"] | dict(hub))
        hub.service("coding", nothing)
        hub.start()
        await eventually(lambda: bot.db.get("projects") is not None)
        return hub, bot, Owner(hub)

    return join_them


async def nothing():
    pass
