import pytest

from tests.owner import Owner
from tests.standins.model import call, say
from tests.standins.pilot import act, fly, visit
from tests.standins.sites import Site
from tests.support import need


class Agent:
    """Makes one call in each turn, and gives back the result as the model saw it."""

    def __init__(self, hub, model, conversation="terminal:main"):
        self.hub, self.model, self.owner = hub, model, Owner(hub, conversation)

    async def do(self, reply, words="Go on"):
        seen = []
        fly(self.model, reply, lambda request: seen.append(request) or say("ok"))
        self.posts = await self.owner.say(words)
        self.seen = seen[0] if seen else None
        return self.seen and self.seen.last

    async def open(self, url, **more):
        return await self.do(visit(url, **more), f"Open {url}")

    async def act(self, *steps):
        return await self.do(act(*steps))

    async def read(self, **how):
        return await self.do(call("browser_read", **how))


@pytest.fixture
async def site():
    need("chromium")
    async with Site() as site:
        yield site


@pytest.fixture
async def other():
    async with Site() as site:
        yield site


@pytest.fixture
def start(open_hub, model, site, other):
    """An agent that may reach `site` and `other`, and act on `site`."""

    async def start_it(**settings):
        hub = await open_hub(addresses__open=f'["{site.host}", "{other.host}"]', **settings)
        hub.policy.grants.add("site", [site.host])
        return Agent(hub, model)

    return start_it
