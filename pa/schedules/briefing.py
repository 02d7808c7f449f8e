"""What the morning briefing is shown without having to ask."""

from harness.agent.messages import Outside
from harness.agent.schedule import Scheduler
from harness.host.timing import DAY, moment
from pa.coding import cards, records
from pa.coding.jobs import Coding
from pa.hub import Hub
from pa.schedules.jobs import Job

MOST = 50
CHANGES = "briefing.jobs"
WAITING = ("verified", "unverified", "needs_answer", "blocked")


class Briefing:
    def __init__(self, hub: Hub, book: Scheduler[Job], coding: Coding) -> None:
        self._hub, self._book, self._coding = hub, book, coding
        coding.listeners.append(self._note)

    def agenda(self) -> Outside | None:
        today = self._hub.local(self._book.clock()).date()
        lines = [
            f"{moment(each.due, self._hub.zone)} {each.job.kind}: {each.job.title}"
            for each in self._book.live()
            if each.due and self._hub.local(each.due).date() == today and not each.job.probe
        ]
        return Outside("still scheduled for today", "\n".join(lines[:MOST])) if lines else None

    def jobs(self) -> Outside | None:
        """Those that changed in the last day, and older ones that still wait for the owner."""
        changes = self._changes()
        lines = [
            f"{moment(at, self._hub.zone) if at else 'Earlier'}: {cards.heading(job)}"
            for job in self._coding.latest(MOST)
            if (at := changes.get(str(job.id))) or job.state in WAITING
        ]
        return Outside("coding jobs", "\n".join(lines)) if lines else None

    def _note(self, job: records.Job) -> None:
        self._hub.db.set(CHANGES, self._changes() | {str(job.id): self._book.clock()})

    def _changes(self) -> dict[str, float]:
        changes = self._hub.db.get(CHANGES, {})
        return {job: at for job, at in changes.items() if at > self._book.clock() - DAY}
