"""A hub in this process whose schedules run on a clock that the test sets."""

import gc

import pytest

from pa.schedules.runs import Runs
from tests.clock import Clock
from tests.owner import Owner
from tests.standins.model import call


def part(runtime, kind):
    """The part of this class that was installed in an assembled hub or bot."""
    return next(
        each for each in gc.get_objects() if type(each) is kind and runtime in vars(each).values()
    )


class Rota(Owner):
    def __init__(self, open_hub, model):
        self.open_hub, self.model = open_hub, model
        self.clock, self.settings = Clock("2027-03-01 12:00"), {}

    async def open(self, **settings):
        """Opening again is a restart."""
        self.settings |= settings
        usual = {"locale__timezone": "Asia/Shanghai", "schedules__recheck": 0}
        super().__init__(await self.open_hub(**usual | self.settings))
        self.runs = part(self.hub, Runs)
        self.clock.drive(self.runs.book)
        return self

    async def ask(self, tool, /, **arguments):
        """Have the model make one call. Returns the posts, without its closing words."""
        self.model.script(call(tool, **arguments))
        return [post for post in await self.say("please") if post.text != "ok"]

    async def jump(self, to):
        """Returns the posts that this causes."""
        self.clock.jump(to)
        for schedule in self.runs.book.where("stage", "checking"):
            await self.runs.settled(schedule)
        return await self.settled()


@pytest.fixture
async def rota(open_hub, model):
    return await Rota(open_hub, model).open()
