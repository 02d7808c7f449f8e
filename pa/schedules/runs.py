"""What happens when one of the owner's schedules is due, and when its run ends."""

import asyncio
import dataclasses
import uuid
from collections.abc import Callable
from datetime import timedelta
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from harness.agent.conversations import Incoming
from harness.agent.events import Ended, Event
from harness.agent.loop import Agent
from harness.agent.messages import Message, Origin, Outside
from harness.agent.prompt import read_prompt
from harness.agent.schedule import Schedule, Scheduler
from harness.agent.tools import Context, Park, Tool
from harness.agent.turn import Turn
from harness.host.errors import Problem, describe
from harness.host.language import Text
from harness.host.text import both_ends
from harness.host.timing import in_hours
from pa.chat import Post
from pa.grants import shown
from pa.hub import Hub
from pa.policy import WAITING
from pa.schedules import cards
from pa.schedules.feeds import Reader
from pa.schedules.jobs import Command, Feeds, Job, Page, Server
from pa.schedules.probes import Lapsed, Probes, Sight, difference
from pa.shell import Shell

Hour = Annotated[int, Meta(ge=0, le=23)]

FAILURES = 3
CHECKS_AT_ONCE = 16
SHOWN = 6_000
"""Characters of what a watch saw that go to the model."""

FAILING = Text("⚠️ {name}: the check fails.", "⚠️ {name}：检查未通过。")
NO_FEED = Text("none of its feeds can be read", "它的订阅源都无法读取")
UNFINISHED = Text("it did not finish within its steps", "它没能在限定的步数内完成")


class SchedulesConfig(Struct, frozen=True):
    quiet_from: Hour = 23
    """The hour at which quiet hours begin."""
    quiet_until: Hour = 7
    """The hour at which they end. The same hour for both turns them off."""
    recheck: Annotated[float, Meta(ge=0)] = 30
    """Seconds after which a watch looks again, before it believes a failure."""


class Runs:
    def __init__(self, hub: Hub, shell: Shell) -> None:
        self.book = Scheduler(hub, "schedules", Job, self.start, self._missed)
        self.probes = Probes(hub, shell)
        self.reader = Reader(hub.db, self.probes)
        self.briefing: list[Callable[[], Outside | None]] = []
        """What the morning briefing is shown."""
        self._hub, self._db = hub, hub.db
        self._config = hub.config.section("schedules", SchedulesConfig)
        self._slots = asyncio.Semaphore(CHECKS_AT_ONCE)
        self._checks: dict[int, asyncio.Task[None]] = {}
        self._silence = Tool.of(self.stay_silent)
        self.book.held = lambda schedule: self.quiet_until() if self.rests(schedule) else None
        hub.shapers.append(self._shape)
        hub.answers.editors.append(self._edit)
        hub.conversations.listeners.append(self._ended)
        hub.service("watches", self._resume)

    def quiet_until(self) -> float | None:
        """When the quiet hours end, if they are now."""
        now = self._hub.local(self.book.clock())
        if not in_hours(now.hour, self._config.quiet_from, self._config.quiet_until):
            return None
        end = now.replace(hour=self._config.quiet_until, minute=0, second=0, microsecond=0)
        return (end + timedelta(days=end <= now)).timestamp()

    def rests(self, schedule: Schedule[Job]) -> bool:
        """Whether it sits out the quiet hours. A time that the owner named is always kept."""
        quiet = self._config.quiet_from != self._config.quiet_until
        return quiet and schedule.timing.round_the_clock and not schedule.job.urgent

    def start(self, schedule: Schedule[Job], due: float) -> bool:
        """False if its last run is still under way."""
        job, late = schedule.job, self.book.lateness(due)
        if job.kind == "reminder":
            self._hub.chat.post(cards.reminder(schedule, due, late), job.conversation)
        elif job.stage == "thinking" or schedule.id in self._checks:
            return False
        elif job.probe:
            job.stage, job.preface = "checking", late
            self.book.save(schedule)
            self._spawn_check(schedule)
        else:
            job.preface = late
            why, parts = (
                (read_prompt(__file__, "briefing"), self.briefing)
                if job.kind == "briefing"
                else ("", [])
            )
            self._wake(schedule, why, *filter(None, (part() for part in parts)))
        return True

    async def settled(self, schedule: Schedule[Job]) -> None:
        if check := self._checks.get(schedule.id):
            await asyncio.wait([check])
        await self._hub.conversations.settled(schedule.job.conversation)

    def remember(self, schedule: Schedule[Job], sight: Sight) -> None:
        """What the next check is compared with."""
        schedule.job.faults = sight.faults
        self.book.save(schedule)
        if schedule.job.changes and not sight.faults:
            self._db.set(f"schedules.seen:{schedule.id}", self._hub.secrets.scrub(sight.text))

    def forget(self, schedule: Schedule[Job]) -> None:
        self._db.set(f"schedules.seen:{schedule.id}", None)

    def done(self, context: Context) -> None:
        """The tool that is a run's duty has worked."""
        if schedule := self._running(context.origin):
            schedule.job.undone = False
            self.book.save(schedule)

    async def stay_silent(self, context: Context) -> str:
        """End this scheduled run with no message, because the owner need not hear of it."""
        if (schedule := self._running(context.origin)) and schedule.job.undone:
            raise Problem(f"{schedule.job.duty} has not worked in this run. Tell the owner why.")
        self._hub.policy.grants.end(context.errand)
        raise Park("The run ended in silence.")

    async def _resume(self) -> None:
        for schedule in self.book.where("stage", "checking"):
            if schedule.id not in self._checks and schedule.state in ("on", "done"):
                self._spawn_check(schedule)

    def _spawn_check(self, schedule: Schedule[Job]) -> None:
        task = self._checks[schedule.id] = self._hub.tasks.spawn(self._check(schedule))
        task.add_done_callback(lambda _: self._checks.pop(schedule.id))

    async def _check(self, schedule: Schedule[Job]) -> None:
        try:
            if isinstance(probe := schedule.job.probe, Feeds):
                await self._read_feeds(schedule, probe)
            elif probe:
                await self._watch(schedule, probe)
        except Exception as error:
            with self._db.transaction():
                if current := self._checked(schedule):
                    self._failed(current, describe(error), at_once=isinstance(error, Lapsed))

    def _checked(self, schedule: Schedule[Job]) -> Schedule[Job] | None:
        """The schedule as it is after its check, unless it was deleted meanwhile."""
        if current := self.book.get(schedule.id):
            current.job.stage = "idle"
            self.book.save(current)
        return current if current and current.state != "deleted" else None

    async def _read_feeds(self, schedule: Schedule[Job], probe: Feeds) -> None:
        feeds, broken = await self.reader.fetch(probe.addresses)
        if broken:  # A PC that has just woken may have no network yet.
            await asyncio.sleep(self._config.recheck)
            feeds, broken = await self.reader.fetch(probe.addresses)
        if not feeds:
            raise Problem(f"{NO_FEED()}: {broken[0].text}")
        with self._db.transaction():
            if not (current := self._checked(schedule)):
                return
            if items := self.reader.take(current.job.conversation, feeds):
                self._wake(current, read_prompt(__file__, "digest"), *items, *broken)
            else:
                self._worked(current)

    async def _watch(self, schedule: Schedule[Job], probe: Command | Page | Server) -> None:
        async def look() -> Sight:
            async with self._slots:
                return await self.probes.look(probe, schedule.job.changes, schedule.job.faults)

        sight, known = await look(), set(schedule.job.faults)
        if set(sight.faults) - known:
            await asyncio.sleep(self._config.recheck)
            sight = await look()
        with self._db.transaction():
            if not (current := self._checked(schedule)):
                return
            job, key = current.job, f"schedules.seen:{current.id}"
            old = self._db.get(key)
            self.remember(current, sight)
            if known and not sight.faults:
                self._tell(current, cards.recovered(current))
            if set(sight.faults) - known:
                job.preface = FAILING(name=cards.name(current))
                found = f"Failing: {', '.join(sight.faults)}\n{both_ends(sight.text, SHOWN)}"
                self._wake(
                    current, read_prompt(__file__, "failure"), Outside(_source(probe), found)
                )
            elif old is not None and (changes := difference(old, self._db.get(key))):
                self._wake(
                    current,
                    read_prompt(__file__, "change"),
                    Outside(_source(probe), both_ends(changes, SHOWN)),
                )
            else:
                self._worked(current)

    def _wake(self, schedule: Schedule[Job], why: str, *outside: Outside) -> None:
        job, errand = schedule.job, uuid.uuid4().hex
        job.stage, job.undone = "thinking", bool(job.duty)
        self.book.save(schedule)
        for kind, target in job.grants:
            self._hub.policy.grants.add(kind, [target], errand)
        allowed = "; ".join(f"{kind} {shown(target)}" for kind, target in job.grants)
        parts = (
            read_prompt(__file__, "run").format(id=schedule.id, title=job.title),
            job.preface and f"[The hub puts this above your answer: {job.preface}]",
            allowed and f"[The owner has approved for this run: {allowed}]",
            why,
            job.instruction,
        )
        note = "\n".join(filter(None, parts))
        message = Message("user", note=note, outside=outside, derived=job.marked)
        origin = Origin("schedule", str(schedule.id))
        self._hub.conversations.submit(Incoming(job.conversation, origin, message, errand=errand))

    def _running(self, origin: Origin) -> Schedule[Job] | None:
        ours = origin.kind == "schedule" and origin.id.isdigit()
        return self.book.get(int(origin.id)) if ours else None

    def _of(self, turn: Turn) -> Schedule[Job] | None:
        return None if turn.nested else self._running(turn.origin)

    def _shape(self, turn: Turn, agent: Agent) -> Agent:
        tools = agent.tools.plus(self._silence) if self._of(turn) else agent.tools
        return dataclasses.replace(agent, tools=tools)

    def _edit(self, turn: Turn, post: Post) -> Post:
        if not (schedule := self._of(turn)):
            return post
        job = schedule.job
        # A post with buttons tells of a failure or a pause, and not of what it belongs to.
        preface = job.preface or (cards.name(schedule) if post.buttons else "")
        quiet = bool(self.quiet_until()) and not (job.urgent or schedule.timing.once)
        text = f"{preface}\n\n{post.text}".strip()
        return replace(post, text=text, quiet=quiet, marked=post.marked or job.marked)

    def _ended(self, turn: Turn, event: Event) -> None:
        if not (isinstance(event, Ended) and (schedule := self._of(turn))):
            return
        if event.how == "parked":
            self._explain(turn, schedule)
        if schedule.job.stage == "thinking":
            schedule.job.stage, schedule.job.preface = "idle", ""
        if event.how in ("failed", "paused", "set_aside"):
            self._failed(schedule, event.text if event.how == "failed" else UNFINISHED())
        elif event.how == "answered" and schedule.job.undone:
            self._failed(schedule, event.text)
        elif schedule.job.undone:
            self.book.save(schedule)
        else:
            self._worked(schedule)

    def _explain(self, turn: Turn, schedule: Schedule[Job]) -> None:
        """A run that ends with no answer must not hide a failing check, or leave a card bare."""
        job = schedule.job
        start = max(index for index, message in enumerate(turn.history) if message.calls)
        reply, *results = turn.history[start:]
        if any(result.text == WAITING for result in results):
            text = f"{job.preface or cards.name(schedule)}\n\n{reply.text}".strip()
            self._hub.chat.send(job.conversation, Post(text, quiet=True, marked=turn.marked))
        elif job.faults and job.preface:
            self._tell(schedule, Post(job.preface, marked=job.marked))

    def _worked(self, schedule: Schedule[Job]) -> None:
        schedule.job.failures, schedule.job.trouble = 0, ""
        self.book.save(schedule)

    def _failed(self, schedule: Schedule[Job], why: str, *, at_once: bool = False) -> None:
        job = schedule.job
        job.failures, job.trouble = job.failures + 1, self._hub.secrets.scrub(why)[:300]
        self.book.save(schedule)
        if schedule.state == "on" and (at_once or job.failures >= FAILURES):
            self._tell(schedule, cards.given_up(self.book.switch(schedule, "paused")))

    def _tell(self, schedule: Schedule[Job], post: Post) -> None:
        post = replace(post, quiet=bool(self.quiet_until()) and not schedule.job.urgent)
        self._hub.chat.post(post, schedule.job.conversation)

    def _missed(self, stale: list[Schedule[Job]]) -> None:
        # A watch loses nothing by a gap: its next check sees how things stand.
        if lost := [schedule for schedule in stale if not _is_watch(schedule.job)]:
            post = cards.missed(lost, self._hub.zone)
            self._hub.chat.post(replace(post, quiet=bool(self.quiet_until())))


def _is_watch(job: Job) -> bool:
    return isinstance(job.probe, Command | Page | Server)


def _source(probe: Command | Page | Server) -> str:
    if isinstance(probe, Command):
        return f"`{probe.line[:300]}`, with access={probe.access}"
    return probe.address if isinstance(probe, Page) else "this machine"
