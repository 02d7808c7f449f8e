"""Posts tomorrow's classes each evening, from the bot's own copy, and looks days up."""

from datetime import date, datetime, timedelta
from typing import Annotated
from zoneinfo import ZoneInfo

from msgspec import Meta

from bridge.frames import Timetable, Undelivered
from harness.agent.messages import Outside
from harness.agent.schedule import Schedule, Scheduler
from harness.agent.tools import Context, Tool
from harness.host.errors import Problem
from harness.host.language import Text
from harness.host.timing import DAY, Timing
from qqbot.bot import Bot, group_of

TOMORROW = Text("Tomorrow's classes", "明天的课")
MISSED = Text(
    "The bot was off from {day} on, at the time to post.",
    "从 {day} 起，到发布时间时机器人没有运行。",
)


class Timetables:
    def __init__(self, bot: Bot) -> None:
        self.book = Scheduler(bot, "timetables", Timetable, self._post, self._missed)
        self._bot = bot
        bot.link.on(Timetable, self.receive)
        if bot.paired:
            bot.tools.add(Tool.of(self.classes, reads=True))

    async def classes(
        self, context: Context, day: date, days: Annotated[int, Meta(ge=1, le=14)] = 1
    ) -> Outside:
        """Look up this group's timetable (课表) from `day` on. Never answer about classes without it."""
        if not (tables := self._of(group_of(context))):
            raise Problem("This group has no timetable.")
        dates = [day + timedelta(n) for n in range(days)]
        lines = (f"{t.name}: {t.term.describe(each)}" for t in tables if t.term for each in dates)
        return Outside("the timetable", "\n\n".join(lines))

    def _of(self, group: str) -> list[Timetable]:
        return [each.job for each in self.book.where("group", group) if each.state == "on"]

    def receive(self, table: Timetable) -> None:
        key = f"{table.group} {table.name}"
        if not table.term:
            if old := self.book.get(key):
                self.book.switch(old, "deleted")
            return
        try:
            self._bot.groups.check(table.group)
        except Problem as problem:
            self._bot.link.send(Undelivered(table.group, table.name, str(problem)))
            return
        # After midnight it would no longer be tomorrow.
        minute, hour = map(int, table.cron.split()[:2])
        grace = DAY - 3_600 * hour - 60 * minute
        self.book.add(table, Timing(cron=table.cron, zone=table.zone), grace, key)

    def _post(self, schedule: Schedule[Timetable], due: float) -> None:
        bot, table = self._bot, schedule.job
        day = self._tomorrow(table, due)
        if table.term and self._wanted(table, day):
            heading = f"{TOMORROW()} ({table.name})" if self._of(table.group)[1:] else TOMORROW()
            text = f"{heading}\n{table.term.describe(day)}\n{self.book.lateness(due)}".strip()
            bot.sender.say(table.group, text, lasts=due + schedule.grace - self.book.clock())

    def _missed(self, stale: list[Schedule[Timetable]]) -> None:
        for schedule in stale:
            table, day = schedule.job, self._tomorrow(schedule.job, schedule.due or 0)
            if self._wanted(table, day):
                why = MISSED(day=day - timedelta(1))
                self._bot.link.send(Undelivered(table.group, TOMORROW(), why))

    def _wanted(self, table: Timetable, day: date) -> bool:
        groups = self._bot.groups
        heard = table.group in groups.listed and not groups.muted(table.group)
        return bool(heard and table.term and table.term.covers(day))

    def _tomorrow(self, table: Timetable, due: float) -> date:
        zone = ZoneInfo(table.zone) if table.zone else self._bot.zone
        return datetime.fromtimestamp(due, zone).date() + timedelta(1)
