"""Hands stored jobs to detached runners, and reads back what those leave."""

import asyncio
import logging
import shutil
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

import msgspec

from delegates.logs import tail
from delegates.runs import STARTS, Order, Progress, Report, Run
from delegates.worktree import erase
from harness.agent.messages import Outside
from harness.agent.prompt import read_prompt
from harness.host.errors import Problem, describe
from harness.host.language import Text, spoken
from harness.host.tasks import within
from harness.host.timing import DAY
from pa.coding import cards
from pa.coding.jobs import Coding
from pa.coding.records import Job, Request
from pa.hub import Hub

log = logging.getLogger(__name__)

TICK = 0.1
KEPT_DAYS = 32
"""For the logs and attachments of a job that is over, and for a month's package cache."""
HOOK_SECONDS = 5

CRASHED = Text("The job's runner keeps dying: {why}", "任务的执行进程反复退出：{why}")
NO_SANDBOX = Text(
    "This job must stay off the network, which takes a sandbox: {why}",
    "这个任务不得联网，因此需要沙箱：{why}",
)


@dataclass
class _Watched:
    run: Run
    launches: int = 0


class Dispatcher:
    def __init__(self, hub: Hub, coding: Coding, recall: Callable[[Job], Awaitable[str]]) -> None:
        self._hub, self._coding, self._recall = hub, coding, recall
        self._watched: dict[int, _Watched] = {}
        self._one_at_a_time, self._serving = asyncio.Lock(), False

    async def serve(self) -> None:
        """Only while a runner is at work is there anything to look at."""
        self._serving = True
        while True:
            self._coding.changed.clear()
            await self._advance()
            if not self._watched:
                await self._prune()
            await within(TICK if self._watched else None, self._coding.changed.wait())

    async def catch_up(self) -> None:
        """Do once what the service would, for a command that runs with no daemon."""
        if not self._serving:
            await self._advance()

    async def _advance(self) -> None:
        """Collect what has ended, and start what may start."""
        coding = self._coding
        async with self._one_at_a_time:
            for job in coding.busy():
                if job.launched:
                    self._watch(job)
            for job in (busy := coding.busy()):
                if not job.launched and self._has_room(job, busy):
                    job.launched = await self._launch(job)

    def progress(self, job: Job) -> str:
        """What a job is doing, in a few words."""
        if not (
            job.busy and job.launched and (progress := self._coding.run_of(job).read(Progress))
        ):
            return ""
        return f"{progress.stage} {cards.duration(time.time() - progress.began)}".strip()

    async def _prune(self) -> None:
        wanted = {job.label for job in self._coding.unsettled()}
        for folder in self._hub.home.glob("jobs/*"):
            old = folder.stat().st_mtime < time.time() - KEPT_DAYS * DAY
            if old and folder.name not in wanted:
                await asyncio.to_thread(erase, folder)

    def _has_room(self, job: Job, busy: Sequence[Job]) -> bool:
        launched = [other for other in busy if other.launched]
        if job.state == "queued":
            working = sum(other.kind in ("work", "review") for other in launched)
            return working < self._coding.settings.parallel
        return not any(o.kind == job.kind == "land" and o.project == job.project for o in launched)

    async def _launch(self, job: Job) -> bool:
        coding = self._coding
        context = await self._context(job) if job.kind != "discard" else ""
        unconfined = await coding.sandbox.probe()
        if not (job := coding.get(job.id)).busy:  # It was cancelled meanwhile.
            return False
        run = coding.run_of(job)
        try:
            if job.offline and unconfined and job.kind != "discard":
                raise Problem(NO_SANDBOX(why=unconfined))
            order = self._order(job, context, confined=not unconfined)
            shutil.rmtree(run.folder, ignore_errors=True)
            run.write(order)
        except (Problem, OSError) as error:
            verdict = Report(
                "discarded" if job.kind == "discard" else "failed", problem=describe(error)
            )
            coding.conclude(job, verdict)
            return False
        job.launched = True
        job.given = job.given if job.kind == "land" else len(job.requests)
        coding.save(job, "running" if job.state == "queued" else None)
        await self._hub.db.sync()
        self._watch(coding.get(job.id))
        return True

    def _order(self, job: Job, context: str, *, confined: bool) -> Order:
        coding, home = self._coding, self._hub.home
        project, scrub = coding.projects.get(job.project), self._hub.secrets.scrub
        checks = (
            f"Afterwards `{project.check}` is run on your work, and must pass."
            if project.check
            else "The project has no checks, so try your work yourself."
        )
        landing = job.kind == "land"
        asked = _told(job.requests[: job.given] if landing else job.requests)
        brief = read_prompt(__file__, "brief").format(
            request=f"{asked}\n\n{context}".strip(), checks=checks
        )
        # What a stranger's code leaves in a cache must not be run by a later job.
        apart = job.ref or job.offline
        cache = job.label if apart else f"of-{job.project}-{time.strftime('%Y-%m')}"
        return Order(
            job.kind,
            project,
            coding.settings,
            home=str(home),
            tree=str(coding.tree_of(job)),
            branch=f"pa-{job.label}",
            cache=str(home / "jobs" / cache / "cache"),
            title=job.title,
            work=job.work,
            sandbox=coding.sandbox.config if confined else None,
            language=spoken(),
            brief=scrub(brief),
            request="" if landing else scrub(_told(job.requests[job.given :])),
            ref=job.ref,
            offline=job.offline,
            lenient=landing and job.lenient,
        )

    async def _context(self, job: Job) -> str:
        """What the memory and the hooks have to add."""

        async def part(hook: Callable[[Job], Awaitable[str | Outside | None]]) -> str | None:
            try:
                async with asyncio.timeout(HOOK_SECONDS):
                    answer = await hook(job)
            except Exception as error:
                log.warning("a brief goes without a part: %s", describe(error))
                return None
            return answer.labelled() if isinstance(answer, Outside) else answer

        parts = await asyncio.gather(part(self._recall), *map(part, self._coding.briefs))
        return "\n\n".join(filter(None, parts))

    def _watch(self, job: Job) -> None:
        watched = self._watched.get(job.id) or _Watched(self._coding.run_of(job))
        self._watched[job.id], run = watched, watched.run
        alive, progress = run.alive(), run.read(Progress)
        if progress and (notices := progress.notices[job.notices :]):
            job.notices += len(notices)
            with self._hub.db.transaction():
                self._hub.chat.post(cards.notice(job, notices), job.conversation)
                self._coding.save(job)
        if alive:
            return
        if not (report := run.read(Report)):
            if watched.launches < STARTS:
                watched.launches += 1
                run.launch()
                return
            report = Report(
                "failed", problem=CRASHED(why=tail(run.log, 500) if run.log.exists() else "-")
            )
        job.work = progress.work if progress else job.work
        scrubbed = self._hub.secrets.scrub(msgspec.json.encode(report).decode())
        self._coding.conclude(job, msgspec.json.decode(scrubbed, type=Report))
        del self._watched[job.id]


def _told(requests: Sequence[Request]) -> str:
    """Each begins with words of ours, as Claude Code would take a `/` for a command."""
    parts = []
    for request in requests:
        parts += [f"## The request\n\n{request.text}".strip()]
        parts += [piece.labelled() for piece in request.outside]
        parts += [f"Attached, for you to open: {path}" for path in request.files]
    return "\n\n".join(parts)
