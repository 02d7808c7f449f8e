"""How the model makes and changes schedules."""

from collections.abc import Sequence
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from harness.agent.messages import OWNER, Outside
from harness.agent.prompt import read_prompt
from harness.agent.schedule import Schedule
from harness.agent.tools import Context, Family, Park, Result, Tool
from harness.agent.turn import top
from harness.host.errors import Problem
from harness.host.language import Text
from harness.host.timing import DAY, HOUR, Timing, parse
from pa import addresses
from pa.chat import ASK
from pa.grants import shown
from pa.hub import Hub
from pa.policy import Permit, appeared
from pa.schedules import cards
from pa.schedules.controls import Controls
from pa.schedules.jobs import Command, Feeds, Job, Page, Server
from pa.schedules.runs import Runs
from pa.shell import Reach, Shell

Service = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.@-]*$")]

MOST = 5_000
LONGEST = 3_000
TASK_GAP = 300
"""Seconds between runs that each cost a model call."""

APPROVE = Text(
    "Set up this schedule? It may then do what is listed at every run, without asking.",
    "要设置这项定时安排吗？之后每次运行时，它都可以直接执行下列操作，不再询问。",
)
RESUME = Text(
    "Resume this schedule, with all that you approved for it?",
    "要恢复这项定时安排，连同你为它批准的操作吗？",
)
BRIEFING = Text("Morning briefing", "晨间简报")
DIGEST = Text("News digest", "新闻摘要")
HEALTH = Text("Server health", "服务器状态")


class Allow(Struct, frozen=True, forbid_unknown_fields=True):
    """What each run may do unasked: mail these addresses, post in these QQ groups, act on these
    sites, start coding jobs in these projects, run these exact commands with access=host."""

    recipients: tuple[str, ...] = ()
    groups: tuple[int, ...] = ()
    sites: tuple[str, ...] = ()
    projects: tuple[str, ...] = ()
    commands: tuple[str, ...] = ()


class Schedules:
    def __init__(self, hub: Hub, shell: Shell) -> None:
        self.runs = Runs(hub, shell)
        self._hub, self._shell, self._book = hub, shell, self.runs.book
        self._controls = Controls(hub, self.runs)

    def family(self) -> Family:
        tools = [
            Tool.of(self.schedule_task),
            Tool.of(self.schedule_watch),
            Tool.of(self.watch_server),
            Tool.of(self.morning_briefing),
            Tool.of(self.news_digest),
            Tool.of(self.list_schedules, reads=True),
            Tool.of(self.change_schedule),
        ]
        summary = "timed tasks, watches, briefing, news digest; list or cancel reminders"
        return Family("schedules", summary, tools, read_prompt(__file__, "guide"))

    async def remind(
        self, context: Context, text: str, when: str, at_night: bool = False, more: bool = False
    ) -> str:
        """Send the owner `text` at `when`: `2027-03-05 08:00` (local), `in 20m`, `every 2h` or
        cron `0 8 * * 1-5 [until DATE]`. Intervals skip the night unless `at_night`. The hub confirms it and
        ends your turn, unless you have `more` to do.
        """
        job = Job("reminder", text, urgent=at_night)
        said = self._said(self._add(context, job, self._timing(when)))
        *_, asked, reply = context.history
        # The card is the whole answer, unless there are other results for the model to read.
        alone = asked.origin == OWNER and asked.text and len(reply.calls) == 1
        if alone and not more and context.conversation != ASK:
            raise Park(said)
        return said

    async def schedule_task(
        self,
        context: Context,
        title: str,
        instruction: str,
        when: str,
        allow: Allow | None = None,
        urgent: bool = False,
        late_hours: Annotated[float, Meta(ge=0, le=168)] = 0,
    ) -> str:
        """Have yourself woken with an instruction. `urgent` ignores quiet hours. A run that is
        more than `late_hours` late is dropped (default 4, or 24 for a single run).
        """
        job = Job("task", title, instruction, urgent=urgent)
        return await self.add_task(context, job, when, allow, late_hours * HOUR)

    async def add_task(
        self,
        context: Context,
        job: Job,
        when: str,
        allow: Allow | None = None,
        grace: float = 0,
        key: str | None = None,
    ) -> str:
        timing = self._timing(when, TASK_GAP)
        await self._approve(context, job, when, allow)
        return self._said(self._add(context, job, timing, grace, key))

    async def schedule_watch(
        self,
        context: Context,
        title: str,
        when: str,
        on: Literal["failure", "change"],
        command: str = "",
        access: Reach = "sandbox",
        address: str = "",
        instruction: str = "",
        allow: Allow | None = None,
        urgent: bool = False,
    ) -> Result:
        """Check a shell command or a web address at no cost. You are woken with the instruction
        when it begins to fail (exit code, HTTP error) and, on=change, when its text changes.
        `urgent` keeps checking through quiet hours.
        """
        if bool(command) == bool(address):
            raise Problem("Give either a command or an address.")
        job = Job("watch", title, instruction, urgent=urgent, changes=on == "change")
        timing, steps = self._timing(when), self._visits(context, [address] if address else [])
        probe: Command | Page
        if address:
            probe = Page(str(addresses.parse(address)))
        else:
            permit = await self._shell.permit(command, access)
            probe = Command(command, access, permit.fingerprint if permit else "")
            steps = [permit] if permit else []
        await self._approve(context, job, when, allow, steps)
        return await self._add_watch(context, job, probe, timing)

    async def watch_server(
        self,
        context: Context,
        services: Annotated[tuple[Service, ...], Meta(max_length=30)] = (),
        percent: Annotated[int, Meta(ge=1, le=100)] = 90,
        when: str = "every 5m",
        allow: Allow | None = None,
    ) -> Result:
        """Watch this machine, day and night: its load, disks and memory (up to `percent` full),
        and the named system services. For another machine, use schedule_watch.
        """
        job, timing = Job("watch", HEALTH(), urgent=True), self._timing(when)
        await self._approve(context, job, when, allow)
        return await self._add_watch(context, job, Server(services, percent), timing)

    async def morning_briefing(
        self, context: Context, when: str = "0 8 * * *", wishes: str = ""
    ) -> str:
        """Switch on the briefing: today's schedule and classes, top priority, overnight jobs and
        mail, and whatever else the owner wishes.
        """
        return await self.add_task(context, Job("briefing", BRIEFING(), wishes), when)

    async def news_digest(
        self,
        context: Context,
        feeds: Annotated[tuple[str, ...], Meta(min_length=1, max_length=30)],
        when: str = "0 8 * * *",
        wishes: str = "",
    ) -> str | Result:
        """Switch on a digest of RSS or Atom feeds, which never repeats an item."""
        probe = Feeds(tuple(str(addresses.parse(feed)) for feed in feeds))
        job, timing = Job("watch", DIGEST(), wishes, probe=probe), self._timing(when, TASK_GAP)
        await self._approve(context, job, when, None, self._visits(context, feeds))
        _, broken = await self.runs.reader.fetch(probe.addresses)
        if broken:
            return Result("Not set up. Mend or drop these feeds.", tuple(broken), error=True)
        return self._said(self._add(context, job, timing))

    async def list_schedules(self) -> Result:
        """All reminders, tasks and watches, the next one first."""
        live = self._book.live()
        lines = [
            f"#{each.id} {each.job.kind} {each.job.title!r}: {cards.standing(each, self._hub.zone)}"
            + "".join(f"\n  {part}" for part in (each.job.probe, each.job.instruction) if part)
            for each in live
        ]
        return Result("\n".join(lines) or "Nothing is scheduled.", derived=cards.marked(live))

    async def change_schedule(
        self, context: Context, id: int, action: Literal["pause", "resume", "delete"]
    ) -> str:
        """Pause, resume or delete a schedule."""
        old = self._controls.find(id)
        job, undo = old.job, {"paused": "pause", "deleted": "delete"}.get(old.state, "resume")
        # Stopping a schedule is how the owner takes back what they approved for it.
        approved = job.grants or (isinstance(job.probe, Command) and job.probe.approved)
        if action == "resume" and old.state != "on" and approved and context.marked:
            self._hub.policy.require(context, Permit("schedule", RESUME(), f"#{id} {job.title}"))
        with self._hub.db.transaction():
            schedule = self._controls.act(action, id)
            self._hub.chat.send(context.conversation, cards.changed(schedule, self._hub.zone, undo))
        return self._said(schedule)

    def _timing(self, when: str, gap: float = 60) -> Timing:
        return parse(when, self._book.clock(), self._hub.zone, gap=gap)

    def _visits(self, context: Context, given: Sequence[str]) -> list[Permit]:
        """The addresses that could be carrying data out."""
        return [
            Permit("site", "", url.human_repr(), (addresses.site(url),))
            for address, url in zip(given, map(addresses.parse, given), strict=True)
            if context.marked and not appeared(context.history, address)
            if not self._hub.policy.grants.cover("site", [addresses.site(url)])
        ]

    async def _approve(
        self,
        context: Context,
        job: Job,
        when: str,
        allow: Allow | None,
        checks: Sequence[Permit] = (),
    ) -> None:
        """One card for what the watch itself does, and for all that the runs may do."""
        _check_length(job)
        allow = allow or Allow()
        wanted = [("recipient", address.strip().lower()) for address in allow.recipients]
        wanted += [("group", str(group)) for group in allow.groups]
        wanted += [("site", addresses.site(addresses.parse(site))) for site in allow.sites]
        wanted += [("project", project) for project in allow.projects]
        warnings = [permit.title for permit in checks]
        for command in allow.commands:
            if not ((permit := await self._shell.permit(command, "host")) and permit.targets):
                raise Problem("A command in `allow` must be literal, with nothing to expand.")
            wanted += [(permit.kind, target) for target in permit.targets]
            warnings.append(permit.title)
        if not all(target.strip() for _, target in wanted):
            raise Problem("`allow` has an empty entry.")
        # What is always allowed is left out, so that revoking it holds for this schedule too.
        cover = self._hub.policy.grants.cover
        job.grants = tuple((kind, target) for kind, target in wanted if not cover(kind, [target]))
        if not (job.grants or checks):
            return
        steps = [f"▸ {permit.kind}: {permit.details}" for permit in checks]
        steps += [f"▸ {kind}: {shown(target)}" for kind, target in job.grants]
        details = "\n".join(filter(None, (*steps, f"{job.title} ({when})", job.instruction)))
        title = " ".join([APPROVE(), *dict.fromkeys(warnings)]).strip()
        # The kind is in the fingerprint, so a script that changes before the tap voids the card.
        facts = " ".join([*(each.fingerprint for each in checks), *(t for _, t in job.grants)])
        self._hub.policy.require(context, Permit(f"schedule {facts}", title, details))

    async def _add_watch(
        self, context: Context, job: Job, probe: Command | Page | Server, timing: Timing
    ) -> Result:
        sight = await self.runs.probes.look(probe, job.changes)
        with self._hub.db.transaction():
            schedule = self._add(context, replace(job, probe=probe), timing, HOUR)
            self.runs.remember(schedule, sight)
        verdict = "It FAILS now: tell the owner." if sight.faults else "It passes now."
        first = Outside("the first check", sight.text[:2_000])
        return Result(f"{self._said(schedule)} {verdict}", (first,))

    def _add(
        self, context: Context, job: Job, timing: Timing, grace: float = 0, key: str | None = None
    ) -> Schedule[Job]:
        _check_length(job)
        if self._book.count() >= MOST:
            raise Problem(f"There are {MOST} schedules already. Delete some first.")
        job.conversation, job.marked = top(context.conversation), context.marked
        usual = DAY if timing.once else 4 * HOUR if job.kind in ("task", "briefing") else DAY / 2
        with self._hub.db.transaction():
            schedule = self._book.add(job, timing, max(grace or usual, 120), key)
            card = cards.changed(
                schedule, self._hub.zone, "delete", rests=self.runs.rests(schedule)
            )
            self._hub.chat.send(job.conversation, card)
        return schedule

    def _said(self, schedule: Schedule[Job]) -> str:
        return f"The owner was shown: #{schedule.id}, {cards.standing(schedule, self._hub.zone)}."


def _check_length(job: Job) -> None:
    if not job.title.strip() or len(job.title) + len(job.instruction) > LONGEST:
        raise Problem(f"Give a text or a title, and keep all of it under {LONGEST} characters.")
