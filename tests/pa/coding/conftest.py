import pytest

from pa.coding import capability
from tests.owner import Owner
from tests.standins.coding import Coder, project_config, sample_repository
from tests.support import eventually, need


class Desk(Owner):
    """An owner with a running hub and the project `blog`."""

    def __init__(self, hub, coding, memory):
        super().__init__(hub)
        self.coding, self.memory, self.unread = coding, memory, []

    async def call(self, name, /, **args):
        return await self.hub.api[name](**args)

    async def start(self, task, **more):
        await self.call("jobs.start", **{"project": "blog", "task": task, "files": []} | more)

    async def next(self):
        """The next post."""
        await eventually(lambda: self.unread.extend(self.posts()) or self.unread)
        return self.unread.pop(0)

    async def job(self, task, **more):
        await self.start(task, **more)
        return await self.next()

    async def press(self, card, label):
        (button,) = (button for button in card.buttons if button.label == label)
        return await self.hub.chat.tap(card.conversation, button.data)

    async def after(self, card, label):
        await self.press(card, label)
        return await self.next()

    async def reply(self, card, text, **more):
        await self.write(text, reply_tag=card.tag, **more)
        assert "Passed on" in (await self.next()).text
        return await self.next()

    @property
    def tree(self):
        (tree,) = (self.hub.home / "worktrees").iterdir()
        return tree


@pytest.fixture
async def coder(tmp_path):
    async with Coder(tmp_path) as coder:
        yield coder


@pytest.fixture
def blog(tmp_path):
    return sample_repository(tmp_path / "我的 blog")


@pytest.fixture
def open_desk(tmp_path, open_hub, coder, blog, monkeypatch):
    """The default CLI is `shell`, which runs the task's `RUN` line."""

    installed, install = {}, capability.install

    def noting(hub, files, memory):
        installed.update(coding=install(hub, files, memory), memory=memory)
        return installed["coding"]

    monkeypatch.setattr(capability, "install", noting)

    async def open_it(*clis, settings=None, more="", serve=True, **project):
        need("bwrap")
        config = coder.config(*clis or ["shell"], **settings or {}) + project_config(
            blog, **project
        )
        (tmp_path / "pa").mkdir(exist_ok=True)
        (tmp_path / "pa" / "config.toml").write_text(config + more, encoding="utf-8")
        hub = await open_hub()
        if serve:
            hub.start()
        return Desk(hub, **installed)

    return open_it
