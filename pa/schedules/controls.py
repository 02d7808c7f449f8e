"""/schedules, its buttons and the command line's calls. None of them needs the model."""

from typing import Any

from harness.agent.messages import Message
from harness.agent.schedule import Schedule, State
from harness.host.errors import Problem
from harness.host.language import Text
from harness.host.timing import DAY, Timing, moment
from pa.chat import Command, Post
from pa.hub import Hub
from pa.schedules import cards
from pa.schedules.jobs import Job
from pa.schedules.runs import Runs

SWITCHES: dict[str, State] = {"pause": "paused", "resume": "on", "delete": "deleted"}

ABOUT = Text("List, pause, run and delete schedules", "查看、暂停、运行和删除定时安排")
UNKNOWN = Text("There is no schedule {number}.", "没有编号为 {number} 的定时安排。")
BUSY = Text("Its last run is still under way.", "上一次运行还没有结束。")
SNOOZED = Text("Again on {when}.", "{when} 再提醒。")
COUNT = Text("{count} on", "{count} 项已启用")


class Controls:
    def __init__(self, hub: Hub, runs: Runs) -> None:
        self._hub, self._runs, self._book = hub, runs, runs.book
        hub.chat.commands["schedules"] = Command(ABOUT, lambda *_: self._page("", "0::"))
        hub.chat.buttons |= {
            "schedules": self._page,
            "schedule": self._tap,
            "rerun": self._rerun,
            "snooze": self._snooze,
        }
        hub.api |= {"schedules": self._listed, "schedules.act": self._call}
        hub.health.watch("schedules", detail=lambda: COUNT(count=self._book.count()))

    def find(self, number: int) -> Schedule[Job]:
        if not (0 < number < 1 << 62 and (schedule := self._book.get(number))):
            raise Problem(UNKNOWN(number=number))
        return schedule

    def act(self, action: str, number: int) -> Schedule[Job]:
        schedule = self.find(number)
        with self._hub.db.transaction():
            if action == "delete":
                self._runs.forget(schedule)
            if action != "run":
                schedule.job.failures, schedule.job.trouble = 0, ""
                self._book.save(schedule)
                return self._book.switch(schedule, SWITCHES[action])
            if schedule.state == "deleted":
                raise Problem(UNKNOWN(number=number))
            if not self._runs.start(schedule, self._book.clock()):
                raise Problem(BUSY())
        return schedule

    async def _page(self, conversation: str, arg: str) -> Post:
        start, action, number = arg.split(":")
        if action:
            self.act(action, int(number))
        return cards.listing(self._book.live(), int(start), self._hub.zone)

    async def _tap(self, conversation: str, arg: str) -> str:
        action, number = arg.split(":")
        schedule = self.act(action, int(number))
        outcome = f"#{number}: {cards.standing(schedule, self._hub.zone)}"
        note = f"[The owner tapped {action} on schedule {outcome}]"
        self._hub.conversations.record(conversation, Message("user", note=note))
        return outcome

    async def _rerun(self, conversation: str, number: str) -> None:
        self.act("run", int(number))

    async def _snooze(self, conversation: str, arg: str) -> str:
        number, due, minutes = map(int, arg.split(":"))
        if not minutes:
            return cards.DONE()
        at = self._book.clock() + 60 * minutes
        self._book.add(self.find(number).job, Timing(at), DAY, key=f"snooze {number} {due}")
        return SNOOZED(when=moment(at, self._hub.zone))

    async def _listed(self) -> list[dict[str, Any]]:
        return [self._facts(schedule) for schedule in self._book.live()]

    async def _call(self, action: str, number: int) -> dict[str, Any]:
        schedule = self.act(action, number)
        if action == "run":
            await self._runs.settled(schedule)
        return self._facts(self.find(number))

    def _facts(self, schedule: Schedule[Job]) -> dict[str, Any]:
        return {
            "id": schedule.id,
            "kind": schedule.job.kind,
            "title": schedule.job.title,
            "state": schedule.state,
            "next": schedule.due and self._hub.local(schedule.due).isoformat(timespec="seconds"),
            "standing": cards.standing(schedule, self._hub.zone),
        }
