import pytest

from tests.owner import Owner
from tests.standins.mail import MailServers
from tests.standins.model import call, say


@pytest.fixture
async def mail(request):
    async with MailServers(capabilities=getattr(request, "param", "")) as servers:
        yield servers


class Desk:
    """A hub in this process with a mailbox, and its owner."""

    def __init__(self, open_hub, model, mail):
        self._open_hub, self._model, self._mail = open_hub, model, mail

    async def open(self, *, watch=False, **settings):
        self.hub = await self._open_hub(**self._mail.settings | settings)
        self.owner = Owner(self.hub)
        if watch:
            self.hub.start()
            await self._mail.watched(self.hub.home)
        return self

    async def use(self, tool, **arguments):
        """Have the model call a tool. Returns the result, and keeps what was posted."""
        pending = [call(tool, **arguments)]
        self._model.respond = lambda seen: pending.pop() if seen.tools and pending else say("{}")
        self.posts = await self.owner.say("Go")
        return self.result

    async def approve(self, label="Once"):
        (card,) = (post for post in self.posts if label in (b.label for b in post.buttons))
        self.posts = await self.owner.tap(card, label)
        return self.result

    async def send(self, **arguments):
        await self.use("mail_send", **{"subject": "Plan", "body": "Hi"} | arguments)
        return await self.approve()

    async def newest(self, folder="inbox"):
        return (await self.use("mail_search", folder=folder)).splitlines()[1].split()[0]

    @property
    def result(self):
        history = self.hub.transcript.context(self.owner.conversation)
        self.message = [message for message in history if message.role == "tool"][-1]
        return self.message.content

    @property
    def arrived(self):
        return self.hub.db.value("SELECT count(*) FROM mail_arrived")


@pytest.fixture
def desk(mail, open_hub, model, monkeypatch):
    monkeypatch.setattr("pa.mail.watcher.HEAD_START", 0)
    return Desk(open_hub, model, mail)
