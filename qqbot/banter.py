"""Joining in unasked: a gate that only counts, then one cheap call that may stay silent.

Only a message opens the gate, never a timer, so a silent group costs nothing.
"""

import logging
import time
from typing import Annotated

from msgspec import Meta, Struct

from harness.agent.messages import SYSTEM, Message, Outside
from harness.agent.model import ModelError, Request, ask
from harness.agent.prompt import read_prompt
from harness.agent.tools import Context, Tool
from harness.host.errors import Problem
from harness.host.timing import DAY, in_hours
from qqbot.bot import Bot
from qqbot.history import Line
from qqbot.plain import plain

log = logging.getLogger(__name__)

RECENT = 40
FRESH = 1_800
"""Seconds for which a message counts towards the backlog."""
BACK_OFF = (1, 1.5, 2, 3)
"""What the backlog is multiplied by after this many silences in a row."""
BUDGET_SHARE = 0.8
"""The rest of the day's budget is kept for those who ask."""
BUBBLES, LONGEST_BUBBLE, BUBBLE_LASTS = 2, 120, 120
SAMPLE, LONGEST_STYLE = 150, 800


class BanterConfig(Struct, frozen=True):
    backlog: Annotated[int, Meta(ge=2)] = 8
    """Messages, from two people or more, before the bot thinks of joining in."""
    share: Annotated[float, Meta(ge=0, le=1)] = 0.15
    """It holds back while this part of the recent messages are its own."""
    daily_calls: Annotated[int, Meta(ge=0)] = 150
    """How often in a day it may think of joining in, in each group."""
    quiet_from: Annotated[int, Meta(ge=0, le=24)] = 1
    """The hour at which the quiet hours begin."""
    quiet_until: Annotated[int, Meta(ge=0, le=24)] = 7
    """The hour at which they end. Make both the same for none."""


class Banter:
    def __init__(self, bot: Bot) -> None:
        self._bot, self._config = bot, bot.config.section("banter", BanterConfig)
        self._backlog: dict[str, list[tuple[float, str]]] = {}
        self._silences: dict[str, int] = {}
        self._thinking: set[str] = set()
        self._say = Tool.of(self.say)
        bot.intake.listeners.append(self._hear)
        bot.briefing.append(self._style)

    async def say(self, context: Context, messages: list[str]) -> str:
        """Post one or two short messages."""
        group = context.conversation
        bubbles = [text for text in map(plain, messages) if 0 < len(text) <= LONGEST_BUBBLE]
        for bubble in bubbles[:BUBBLES] if self._welcome(group) else ():
            self._bot.sender.say(group, bubble, lasts=BUBBLE_LASTS)
            self._silences[group] = 0
        return ""

    def _hear(self, line: Line) -> None:
        bot, group, now = self._bot, line.group, time.time()
        if line.user in bot.ignored or not self._welcome(group):
            return
        if bot.addressed(line):  # It is about to speak anyway.
            self._backlog[group] = []
            return
        needed = self._config.backlog * BACK_OFF[self._silences.get(group, 0)]
        backlog = [*self._backlog.get(group, ()), (now, line.user)][-int(needed) :]
        self._backlog[group] = backlog
        busy = len(backlog) >= int(needed) and backlog[0][0] > now - FRESH
        if busy and len({user for _, user in backlog}) > 1 and self._may_think(group):
            self._backlog[group] = []
            self._thinking.add(group)
            bot.tasks.spawn(self._think(group))

    def _welcome(self, group: str) -> bool:
        return self._bot.groups.mode(group) == "banter" and not self._bot.groups.muted(group)

    def _may_think(self, group: str) -> bool:
        """If so, the call is counted."""
        bot, config, now = self._bot, self._config, self._bot.local(time.time())
        quiet = in_hours(now.hour, config.quiet_from, config.quiet_until)
        calls = bot.db.get(f"banter:{group}", {}).get(str(now.date()), 0)
        if quiet or group in self._thinking or calls >= config.daily_calls:
            return False
        own = sum(line.user == bot.onebot.self_id for line in bot.history.recent(group, RECENT))
        if own >= config.share * RECENT or bot.models.budget.share() >= BUDGET_SHARE:
            return False
        bot.db.set(f"banter:{group}", {str(now.date()): calls + 1})
        return True

    async def _think(self, group: str) -> None:
        bot = self._bot
        self._silences[group] = min(self._silences.get(group, 0) + 1, len(BACK_OFF) - 1)
        outside = (*filter(None, [self._style(group)]), self._chat(group, RECENT))
        system = f"{read_prompt(__file__, 'banter')}\n\n{bot.groups.persona(group)}"
        request = Request(
            system, [Message("user", outside=outside)], "banter", [self._say], "light"
        )
        try:
            # Only the tool speaks. Whatever the model writes as text is its way of saying no.
            for call in (await bot.models.reply(request)).calls[:1]:
                if call.name == self._say.name:
                    await self._say.run(Context(group, SYSTEM, "", call))
            await self._learn(group)
        except Problem as problem:
            level = logging.ERROR if isinstance(problem, ModelError) else logging.INFO
            log.log(level, "no banter in %s: %s", group, problem)
        finally:
            self._thinking.discard(group)

    async def _learn(self, group: str) -> None:
        bot, learnt = self._bot, self._bot.db.get(f"learnt:{group}", 0)
        if learnt > time.time() - DAY or len(bot.history.recent(group, RECENT, learnt)) < RECENT:
            return
        bot.db.set(f"learnt:{group}", time.time())
        style = await ask(
            bot.models,
            read_prompt(__file__, "style"),
            self._chat(group, SAMPLE).labelled(),
            "style",
        )
        bot.db.set(f"style:{group}", style[:LONGEST_STYLE])

    def _style(self, group: str) -> Outside | None:
        style = self._bot.db.get(f"style:{group}")
        return Outside("how this group talks", style) if style else None

    def _chat(self, group: str, count: int) -> Outside:
        history = self._bot.history
        return Outside("chat", history.render(history.recent(group, count), 150))
