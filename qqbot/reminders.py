"""Reminders that members set for their own group. Sending one costs no model call."""

from itertools import groupby
from typing import Annotated

from msgspec import Meta, Struct

from harness.agent.messages import Outside
from harness.agent.schedule import Schedule, Scheduler
from harness.agent.tools import Context, Tool
from harness.host.errors import Problem
from harness.host.language import Text
from harness.host.timing import HOUR, moment, parse
from qqbot.bot import Bot, group_of
from qqbot.groups import PRIVATE

GRACE = 2 * HOUR

REMINDER = Text("⏰ From {name}: {text}", "⏰ {name} 的提醒：{text}")
MISSED = Text("I was away, and missed these reminders:", "我之前不在线，错过了这些提醒：")


class RemindersConfig(Struct, frozen=True):
    person: Annotated[int, Meta(ge=0)] = 5
    """Reminders that one member may have waiting in a group."""
    group: Annotated[int, Meta(ge=0)] = 30
    """The same for a whole group."""
    gap_hours: Annotated[float, Meta(gt=0)] = 6
    """How often a member's reminder may repeat. None of these limits holds for the owner."""


class Reminder(Struct, frozen=True):
    group: str
    user: str
    name: str
    text: str
    line: int
    """The message that asked for it. QQ notifies whoever is quoted, even in a silenced group."""


class Reminders:
    def __init__(self, bot: Bot) -> None:
        self.book = Scheduler(bot, "reminders", Reminder, self._send, self._missed)
        self._bot, self._limits = bot, bot.config.section("reminders", RemindersConfig)
        bot.tools.add(Tool.of(self.remind), Tool.of(self.cancel_reminder))
        bot.briefing.append(self._listing)

    async def remind(
        self, context: Context, text: Annotated[str, Meta(min_length=1, max_length=200)], when: str
    ) -> str:
        """Post `text` in this chat at `when`: `2027-03-05 08:00`, `in 20m` or cron `0 8 * * 1-5`."""
        bot, limits, user = self._bot, self._limits, context.origin.id
        group, owner = group_of(context), user == bot.owner
        if not (asked := bot.asks.of(context.errand)):
            raise Problem("The message was recalled, so no reminder is set.")
        waiting = [each.job.user for each in self._of(group)]
        if not owner and (waiting.count(user) >= limits.person or len(waiting) >= limits.group):
            raise Problem("This member or group has as many reminders as it may. Tell them so.")
        gap = 60 if owner else limits.gap_hours * HOUR
        timing = parse(when, self.book.clock(), bot.zone, gap=gap)
        reminder = Reminder(group, user, asked[-1].name, text, asked[-1].id)
        schedule = self.book.add(reminder, timing, GRACE)
        return f"Set. Tell them when it is next due ({bot.zone} time): {self._line(schedule)}"

    async def cancel_reminder(self, context: Context, number: int) -> str:
        """Cancel a reminder of this chat."""
        user, asked = context.origin.id, self._bot.asks.of(context.errand)
        found = [each for each in self._of(group_of(context)) if each.id == number]
        if not found:
            raise Problem(f"This chat has no reminder {number}.")
        if user not in (found[0].job.user, self._bot.owner) and not (asked and asked[-1].admin):
            raise Problem("Only who set it, or an admin, may cancel it.")
        self.book.switch(found[0], "deleted")
        return "Cancelled."

    def _of(self, group: str) -> list[Schedule[Reminder]]:
        return [each for each in self.book.where("group", group) if each.state == "on"]

    def _listing(self, group: str) -> Outside | None:
        lines = [f"{self._line(each)}, by {each.job.user}" for each in self._of(group)]
        return Outside("reminders that are set", "\n".join(lines)) if lines else None

    def _line(self, schedule: Schedule[Reminder]) -> str:
        zone, text = self._bot.zone, " ".join(schedule.job.text.split())[:60]
        when = f"{moment(schedule.due or 0, zone)} ({schedule.timing.describe(zone)})"
        return f"{schedule.id}. {when} {text}"

    def _send(self, schedule: Schedule[Reminder], due: float) -> None:
        job = schedule.job
        text = REMINDER(name=job.name, text=job.text)
        self._say(job.group, text, self.book.lateness(due), reply_to=job.line)

    def _missed(self, stale: list[Schedule[Reminder]]) -> None:
        ordered = sorted(stale, key=lambda each: each.job.group)
        for group, schedules in groupby(ordered, lambda each: each.job.group):
            self._say(group, MISSED(), *map(self._line, schedules))

    def _say(self, group: str, *lines: str, reply_to: int = 0) -> None:
        groups = self._bot.groups
        if group in (*groups.listed, PRIVATE) and not groups.muted(group):
            self._bot.sender.say(group, "\n".join(lines).strip(), reply_to=reply_to, lasts=GRACE)
