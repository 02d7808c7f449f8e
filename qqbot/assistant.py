"""Answers whoever addresses the bot.

Each turn starts from the group's recent chat and not from earlier turns. So its cost is bounded,
a recalled message is gone from it, and nobody can plant something in it for good.
"""

import time
import unicodedata
from functools import partial

from msgspec.structs import replace

from harness.agent.conversations import Incoming
from harness.agent.events import Ended, Event
from harness.agent.messages import Message, Origin, Outside
from harness.agent.model import OverBudget
from harness.agent.turn import Turn
from harness.host.language import Text
from qqbot import attachments
from qqbot.asks import WINDOW
from qqbot.bot import Bot, group_of
from qqbot.history import Line
from qqbot.plain import plain

RECENT = 30
ANSWER_LASTS = 1_800

TOO_MANY = Text("That is a lot of messages. Let me rest a while.", "消息有点多，让我歇一会儿再聊。")
SPENT = Text("Today's budget is used up. See you tomorrow.", "今天的额度用完了，明天再来找我吧。")
FAILED = Text("I cannot answer just now. Try again later.", "我这会儿答不上来，请稍后再试。")


def install(bot: Bot) -> None:
    bot.intake.listeners.append(partial(_hear, bot))
    bot.conversations.annotators.append(partial(_brief, bot))
    bot.conversations.listeners.append(partial(_answer, bot))


def _hear(bot: Bot, line: Line) -> None:
    if line.user in bot.ignored or not bot.addressed(line):
        return
    owner = line.user == bot.owner
    name, *args = unicodedata.normalize("NFKC", line.content.words).split() or [""]
    command = bot.commands.get(name[1:].lower()) if name.startswith("/") else None
    if command and (owner or line.admin):
        _reply(bot, line, command(line, " ".join(args)))
    elif not owner and bot.groups.muted(line.group):
        return
    elif not owner and not bot.asks.allowed(line):
        _excuse(bot, line, TOO_MANY)
    else:
        who = "your owner" if owner else "a member"
        note = f"[#{line.id}, to you from {who}, {line.speaker}:]"
        message = Message("user", line.content.words, note, at=bot.asks.add(line))
        origin = Origin("member", line.user)
        bot.conversations.submit(Incoming(f"{line.group}/{line.user}", origin, message))


async def _brief(bot: Bot, turn: Turn, message: Message) -> Message:
    group, history = group_of(turn), bot.history
    asked = bot.asks.take(group, turn.origin.id, message.at, turn.errand)
    outside: list[Outside] = []
    if not turn.history:
        outside += filter(None, (part(group) for part in bot.briefing))
        outside.append(Outside("recent chat", history.render(history.recent(group, RECENT))))
    shown = list(asked)
    for line in asked:
        if quoted := await attachments.quoted(bot, line):
            outside.append(Outside("the message it quotes", history.render([quoted], 3_000)))
            shown.append(quoted)
        outside += (Outside("shared with it", text) for text in line.content.shared)
        if not turn.history:
            shown += history.just_before(line)
    for line in shown:
        outside += (Outside(f"in #{line.id}", t) for t in await attachments.forwards(bot, line))
    images = tuple(map(str, await attachments.images(bot, shown)))
    text = message.text if asked else ""  # It was recalled while it waited.
    return replace(message, text=text, outside=tuple(outside), images=images)


def _answer(bot: Bot, turn: Turn, event: Event) -> None:
    if not isinstance(event, Ended):
        return
    bot.conversations.transcript.clear(turn.conversation)
    group, asked = group_of(turn), bot.asks.of(turn.errand)
    if not asked or (turn.origin.id != bot.owner and bot.groups.muted(group)):
        return
    if event.how in ("answered", "paused"):
        _reply(bot, asked[-1], plain(event.text))
    elif event.how != "parked":
        _excuse(bot, asked[-1], SPENT if isinstance(event.error, OverBudget) else FAILED)


def _excuse(bot: Bot, line: Line, excuse: Text) -> None:
    """Seldom, or the excuses would be a flood of their own."""
    key = f"excused:{line.group}:{excuse.en}"
    if line.user == bot.owner or bot.db.get(key, 0) < time.time() - WINDOW:
        bot.db.set(key, time.time())
        _reply(bot, line, excuse())


def _reply(bot: Bot, line: Line, text: str) -> None:
    bot.sender.say(line.group, text, reply_to=line.id, lasts=ANSWER_LASTS)
