"""What every part of the bot is handed, and plugs itself into."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from msgspec import Struct

from bridge.frames import Greeting
from bridge.link import Link
from bridge.settings import ListenConfig
from bridge.sockets import listening
from harness.agent.conversations import Conversations
from harness.agent.loop import Agent
from harness.agent.messages import Outside
from harness.agent.models import Models
from harness.agent.prompt import read_prompt
from harness.agent.tools import Context, Toolbox
from harness.agent.turn import Turn, top
from harness.host.runtime import Runtime
from qqbot.asks import Asks
from qqbot.groups import PRIVATE, Groups
from qqbot.history import History, Line
from qqbot.intake import Intake
from qqbot.onebot import OneBot
from qqbot.sender import Sender

STEPS = 8
CHINA = "Asia/Shanghai"


class QQConfig(Struct, frozen=True):
    owner_id: int = 0
    """The owner's own QQ number. Pairing sets it."""
    ignore: tuple[int, ...] = ()
    """Accounts that are never answered, such as other bots."""


class Bot(Runtime):
    def __init__(self, home: Path, environ: Mapping[str, str] = os.environ) -> None:
        super().__init__(home, "qqbot", environ)
        self._adopt_zone(self.db.get("zone", ""))
        settings = self.config.section("qq", QQConfig)
        self.owner, self.ignored = str(settings.owner_id), set(map(str, settings.ignore))
        self.models = Models(self)
        self.groups = Groups(self)
        self.onebot = OneBot(self)
        self.history = History(self, self.onebot)
        self.asks = Asks(self, self.history)
        self.intake = Intake(self, self.onebot, self.groups, self.history, self.owner)
        self.sender = Sender(self)
        self.conversations = Conversations(self, self._agent_for)
        self.tools = Toolbox()
        self.commands: dict[str, Callable[[Line, str], str]] = {}
        """`@bot /name args`, for the owner and a group's admins. Each returns its answer."""
        self.briefing: list[Callable[[str], Outside | None]] = []
        """What the model is shown at the start of each turn, given the group."""

        bridge = self.config.section("bridge", ListenConfig)
        self.link = Link(self.db, bridge.rate)
        self.paired = bool(bridge.listen)
        """If not, nothing would ever take what is sent over `link`."""
        if self.paired:
            self.link.on(Greeting, self._greeted)
            self.service("bridge", listening(self.link, self.config, bridge, home))
        self._rules = read_prompt(__file__, "assistant")
        self.closers.append(self.conversations.suspend)

    def start(self) -> None:
        self.adopt_language("zh")  # A server's locale says nothing about the people in QQ groups.
        self.conversations.resume()
        super().start()

    def addressed(self, line: Line) -> bool:
        if line.group == PRIVATE or self.onebot.self_id in line.content.mentions:
            return True
        quoted = self.history.find(line.group, line.content.reply)
        return bool(quoted and quoted.user == self.onebot.self_id)

    def _greeted(self, greeting: Greeting) -> None:
        self.db.set("projects", greeting.projects)
        self.db.set("zone", greeting.zone)
        self._adopt_zone(greeting.zone)

    def _adopt_zone(self, owners: str) -> None:
        """The config's, else the owner's, else this machine's. UTC is only a server's default."""
        known = (name for name in (owners, self.zone.key) if name and not name.endswith("UTC"))
        if not self.locale.timezone:
            with suppress(ZoneInfoNotFoundError, ValueError):
                self.zone = ZoneInfo(next(known, CHINA))

    def _agent_for(self, turn: Turn) -> Agent:
        persona = self.groups.persona(group_of(turn))
        return Agent(self.models, f"{self._rules}\n\n{persona}", self.tools, steps=STEPS)


def group_of(work: Turn | Context) -> str:
    """Each member has a conversation of their own, named `group/account`.

    A tool takes its group from here and its member from `origin.id`, never from an argument.
    """
    return top(work.conversation)
