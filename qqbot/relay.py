"""Passes a request to the owner's agent, and tells the group how it stands."""

import time
from typing import Annotated

from msgspec import Meta

from bridge.frames import MOST_FILE_BYTES, File, Passage, Progress, Relay, Stage
from harness.agent.messages import Outside
from harness.agent.tools import Context, Park, Tool
from harness.host.errors import Problem
from harness.host.language import Text
from harness.host.timing import DAY
from qqbot import attachments
from qqbot.bot import Bot, group_of
from qqbot.history import Line
from qqbot.reports import recent_errors

PASSED = Text("Passed on to my owner's agent.", "已转交给主人的助手。")
KEPT = Text(
    "Noted. My owner's agent is offline, and gets it when it is back.",
    "记下了。主人的助手现在不在线，上线后就会收到。",
)
STAGES: dict[Stage, Text] = {
    "waiting": Text("This waits for my owner's approval.", "这件事要等主人确认。"),
    "declined": Text("This will not be taken up for now.", "这件事暂时不处理。"),
    "accepted": Text("My owner has taken this up.", "主人已经接手了。"),
    "started": Text("Work on this has started.", "已经开始处理了。"),
    "verified": Text("A change is ready, and its checks pass.", "改好了，检查已通过，等待合并。"),
    "unverified": Text("A change is ready for my owner to review.", "有了改动，等主人过目。"),
    "question": Text("It is stuck on a question for my owner.", "遇到一个问题，在等主人答复。"),
    "unchanged": Text("It was looked into, and nothing was changed.", "看过了，没有做改动。"),
    "failed": Text("It is not fixed yet. My owner has the details.", "这次没修好，已告知主人。"),
    "merged": Text("Fixed and merged.", "已修复并合并。"),
    "deployed": Text("Fixed and deployed. Please try again.", "已修复并上线，再试试看吧。"),
    "reverted": Text("The change did not work, and was rolled back.", "改动上线失败，已回滚。"),
    "dropped": Text("Work on this was stopped.", "这件事已停止处理。"),
}

MIGRATIONS = [
    """CREATE TABLE relays (
        key TEXT PRIMARY KEY, grp TEXT NOT NULL, user TEXT NOT NULL, line INTEGER NOT NULL,
        at REAL NOT NULL)"""
]


class Relays:
    def __init__(self, bot: Bot) -> None:
        bot.db.migrate("relays", MIGRATIONS)
        self._bot, self._db = bot, bot.db
        if bot.paired:
            bot.tools.add(Tool.of(self.relay))
            bot.briefing.append(self._projects)
            bot.link.on(Progress, self._progress)

    async def relay(
        self,
        context: Context,
        coding: bool = True,
        project: str = "",
        attach: Annotated[tuple[int, ...], Meta(max_length=10)] = (),
    ) -> str:
        """Pass the message that you are answering, word for word and with what it quotes, to
        your owner's agent. Use it for a bug report or a change to software, your own included,
        and for more instructions on one that is under way. For any other request that is meant
        for your owner, set coding to false. Attach the numbers of other messages only if it makes
        no sense without them. The group is told of the outcome without you.
        """
        bot, group, user = self._bot, group_of(context), context.origin.id
        if not (asked := bot.asks.of(context.errand)):
            raise Problem("The message was recalled, so it is not passed on.")
        sql = "SELECT count(*) FROM relays WHERE user = ? AND at > ?"
        today = self._db.value(sql, user, time.time() - DAY)
        if user != bot.owner and today >= bot.asks.limits.relays_daily:
            raise Problem("This member has had enough passed on for today. Tell them so.")
        quoted = [found for line in asked if (found := await attachments.quoted(bot, line))]
        attached = filter(None, (bot.history.get(group, number) for number in attach))
        # A picture that went with an earlier relay has its tag.
        before = bot.history.just_before(asked[0])
        pictures = (each for each in before if each.content.images and not each.tag)
        # The bot's tagged lines are progress reports, which say nothing about the request.
        others = {
            line.id: line
            for line in (*quoted, *attached, *pictures)
            if line not in asked and not (line.tag and line.user == bot.onebot.self_id)
        }
        said, *quotes = await self._passages(asked, list(others.values()))
        key, last = context.errand, asked[-1]
        # Before the agent has named its projects, the model can only have guessed.
        known = {name.casefold(): name for name in self._db.get("projects", ())}
        project = known.get(project.strip().casefold(), project[:100]) if known else ""
        follows = next((line.tag for line in quoted if line.tag), "")
        frame = Relay(
            key=key,
            group=group,
            name=last.name,
            said=said,
            quotes=tuple(quotes),
            coding=coding,
            project=project,
            follows=follows,
            errors=recent_errors(bot),
        )
        with self._db.transaction():
            sql = "INSERT OR IGNORE INTO relays VALUES (?, ?, ?, ?, ?)"
            if self._db.insert(sql, key, group, user, last.id, time.time()):
                bot.link.send(frame)
                for line in (last, *(each for each in before if each.id in others)):
                    bot.history.tag(line.id, key)
                receipt = PASSED if bot.link.connected else KEPT
                bot.sender.say(group, receipt(), reply_to=last.id, tag=key)
        # The turn ends here, so that the model cannot promise what has not happened.
        raise Park("Passed on.")

    async def _passages(self, asked: list[Line], others: list[Line]) -> list[Passage]:
        """The sender's own words first, and then each thing that came with them, by author."""
        passages, room = [], MOST_FILE_BYTES
        for lines in (asked, *([line] for line in others)):
            images = []
            for path in await attachments.images(self._bot, lines):
                if (size := path.stat().st_size) <= room:
                    images.append(File(path.name, path.read_bytes()))
                    room -= size
            words = "\n".join(line.content.words for line in lines)
            if missing := sum(len(line.content.images) for line in lines) - len(images):
                words += f"\n[Images that could not be passed on: {missing}.]"
            passages.append(Passage(lines[0].user, words, tuple(images)))
            for line in lines:
                shared = (*line.content.shared, *await attachments.forwards(self._bot, line))
                passages += (Passage("", text) for text in shared)
        return passages

    def _projects(self, group: str) -> Outside | None:
        names = self._db.get("projects")
        return Outside("projects that relay can name", ", ".join(names)) if names else None

    def _progress(self, frame: Progress) -> None:
        row = self._db.row("SELECT grp, line FROM relays WHERE key = ?", frame.key)
        if row:
            self._bot.sender.say(row[0], STAGES[frame.stage](), reply_to=row[1], tag=frame.key)
