import pytest

from pa.notion import capability
from tests.owner import Owner
from tests.standins.notion import NotionStandin


class Desk:
    """A hub whose sync runs only when the test says so."""

    def __init__(self, hub, memory, coding):
        self.hub, self.memory, self.items, self.coding = hub, memory, memory.items, coding
        self.owner = Owner(hub)

    async def sync(self, verdict=""):
        return [status async for _, status in self.hub.api["notion.sync"](verdict)][-1]


@pytest.fixture
async def notion():
    async with NotionStandin() as standin:
        yield standin


@pytest.fixture
def open_desk(open_hub, notion, monkeypatch):
    made, install = [], capability.install
    monkeypatch.setattr(capability, "install", lambda *a: (install(*a), made.append(Desk(*a))))

    async def open_it(**settings):
        await open_hub(**notion.settings(**{"settle_seconds": 0} | settings))
        return made[-1]

    return open_it


@pytest.fixture
async def desk(open_desk):
    desk = await open_desk(chat=True)
    await desk.sync()
    return desk
