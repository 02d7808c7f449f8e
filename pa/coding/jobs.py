"""Coding jobs and their states. Nothing here runs anything: `Dispatcher` does what is stored."""

import asyncio
import os
import secrets
import shutil
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
from msgspec.structs import replace

from delegates.runs import Kind, Report, Run
from delegates.settings import CodingConfig
from harness.agent.messages import Outside, whole
from harness.host import paths
from harness.host.errors import Problem, describe
from harness.host.language import Text
from harness.host.sandbox import Sandbox, SandboxConfig
from pa.coding import cards
from pa.coding.projects import Projects
from pa.coding.records import BUSY, OVER, Job, Request, State
from pa.files import LARGEST
from pa.hub import Hub

LONGEST_TASK = 200_000
WAITING: dict[Kind, State] = {
    "work": "queued",
    "review": "queued",
    "land": "merging",
    "discard": "discarding",
}

NO_JOB = Text(
    "There is no job {id}. See /tasks or `pa jobs`.", "没有任务 {id}。请看 /tasks 或 `pa jobs`。"
)
NOT_NOW = Text(
    "Job {id} is in the state “{state}”, so that cannot be done. See /tasks or `pa jobs`.",
    "任务 {id} 的状态是“{state}”，无法这样操作。请看 /tasks 或 `pa jobs`。",
)
BAD_TASK = Text(
    "Say what the job should do, in at most 200,000 characters.",
    "请说明任务要做什么，不超过 20 万字符。",
)
BAD_FILE = Text(
    "{path} cannot be attached: it must be a readable file of at most 50 MB. {why}",
    "无法附上 {path}：必须是可读取且不超过 50 MB 的文件。{why}",
)

MIGRATIONS = [
    """CREATE TABLE coding_jobs (
        id INTEGER PRIMARY KEY AUTOINCREMENT, state TEXT NOT NULL, record BLOB);
    CREATE INDEX coding_jobs_by_state ON coding_jobs (state);
    CREATE TABLE coding_requests (key TEXT PRIMARY KEY, job INTEGER NOT NULL) WITHOUT ROWID"""
]


class Coding:
    """Each method joins the caller's transaction, if there is one."""

    def __init__(self, hub: Hub) -> None:
        hub.db.migrate("coding", MIGRATIONS)
        self.settings = _resolved(hub, hub.config.section("coding", CodingConfig))
        self.projects = Projects(hub, self.settings)
        # The CLIs and toolchains are this machine's, so a Docker image is of no use to a job.
        self.sandbox = Sandbox(replace(hub.config.section("sandbox", SandboxConfig), image=""))
        self.listeners: list[Callable[[Job], None]] = []
        """Told of each change of state, inside the transaction that stores it."""
        self.briefs: list[Callable[[Job], Awaitable[Outside | None]]] = []
        """Each may add to a job's brief. One that fails or is slow is left out."""
        self.changed = asyncio.Event()
        self._hub, self._db = hub, hub.db

    def get(self, number: int) -> Job:
        if not (record := self._db.value("SELECT record FROM coding_jobs WHERE id = ?", number)):
            raise Problem(NO_JOB(id=number))
        return msgspec.json.decode(record, type=Job)

    def busy(self) -> list[Job]:
        return self._select(f"state IN {BUSY} ORDER BY id")

    def unsettled(self) -> list[Job]:
        """Those that are busy, or wait for the owner."""
        return self._select(f"state NOT IN {OVER} ORDER BY id")

    def latest(self, limit: int) -> list[Job]:
        return self._select(f"true ORDER BY state IN {BUSY} DESC, id DESC LIMIT {limit:d}")

    def offline(self, project: str) -> bool:
        """Whether this project's commands would run with no network. See `Request.offline`."""
        from delegates.turns import installed

        found = self.projects.get(project)
        try:
            confines = installed(self.settings, found.cli)[0].confines
        except Problem:
            return False
        if found.network or not confines:
            return False
        # Callers are in a transaction, and cannot await. A success is remembered.
        with ThreadPoolExecutor(1) as pool:
            return not pool.submit(asyncio.run, self.sandbox.probe()).result()

    def start(
        self,
        project: str,
        request: Request,
        key: str = "",
        conversation: str = "",
        *,
        cli: str = "",
        ref: str = "",
    ) -> Job:
        """Queue a job, or with `ref` a review. The same key gives the same job."""
        if job := self._asked(key):
            return job
        project = self.projects.named(project)
        words = request.text or " ".join(piece.text for piece in request.outside)
        title = " ".join(whole(self._hub.secrets.scrub(words)).split())[:60] or "-"
        with self._db.transaction():
            number = self._db.insert("INSERT INTO coding_jobs (state) VALUES ('')")
            label = f"{number}-{secrets.token_hex(2)}"
            job = Job(number, project, title, label, conversation, [], ref=ref)
            job.work.cli = self.projects.cli(cli)
            self._add(job, request, key)
            self._order(job, "review" if ref else "work")
        return job

    def follow_up(self, number: int, request: Request, key: str = "") -> Job:
        """Ask more of a job. If it is busy, that is its next round; if merged, it starts anew."""
        if job := self._asked(key):
            return job
        job = self.get(number)
        if job.ref or job.state in ("discarding", "discarded"):
            raise _not_now(job)
        if not job.busy and job.report and (failure := job.report.output):
            outside = (*request.outside, Outside("the command that failed last", failure))
            request = replace(request, outside=outside)
        with self._db.transaction():
            self._add(job, request, key)
            if job.busy:
                self.save(job)
            else:
                self._order(job, "work")
        return job

    def merge(self, number: int) -> Job:
        job = self._waiting(number)
        if job.state != "blocked":
            job.lenient = bool(job.report and job.report.inherited)
        return self._order(job, "land")

    def discard(self, number: int) -> Job:
        return self._order(self._waiting(number, review=True), "discard")

    def cancel(self, number: int) -> Job:
        """Stop a job and keep its work. A merge that has reached its deploy goes on to its end."""
        if not (job := self.get(number)).busy:
            raise _not_now(job)
        if job.launched:
            self.run_of(job).cancel()
        else:
            self.conclude(job, Report("cancelled"))
        return job

    def conclude(self, job: Job, report: Report) -> None:
        """Store how a run ended, and either go on or tell the owner."""
        if job.kind == "land" and job.report:
            summary, review = f"{job.report.summary}\n\n{report.summary}".strip(), job.report.review
            report = replace(report, summary=summary, review=review)
        if job.report and job.work.git_dir and not report.commit:  # It never saw the worktree.
            report = replace(report, commit=job.report.commit, diffstat=job.report.diffstat)
        if job.kind == "work" or report.verdict in ("merged", "deployed", "rolled_back"):
            job.work.landing = None
        job.report, job.seconds = report, job.seconds + report.seconds
        more = job.given < len(job.requests) and job.launched and report.verdict != "cancelled"
        with self._db.transaction():
            if more and job.kind == "work":
                self._order(job, "work")
                return
            self.save(job, report.verdict)
            if self._merges_itself(job, report):
                job.unseen, job.lenient = True, False
                self._order(job, "land")
                return
            self._hub.chat.post(cards.final(job, self.tree_of(job)), job.conversation)
            job.unseen = False
            self.save(job)
            if more and job.kind == "land":
                self._order(job, "work")

    def save(self, job: Job, state: State | None = None) -> None:
        job.state = state or job.state
        with self._db.transaction():
            before = self._db.value("SELECT state FROM coding_jobs WHERE id = ?", job.id)
            sql = "UPDATE coding_jobs SET state = ?, record = ? WHERE id = ?"
            self._db.run(sql, job.state, msgspec.json.encode(job), job.id)
            for listener in self.listeners if before != job.state else ():
                listener(job)
        self.changed.set()

    def run_of(self, job: Job) -> Run:
        return Run(self._hub.home / "jobs" / job.label / f"run-{job.run}")

    def tree_of(self, job: Job) -> Path:
        return self._hub.home / "worktrees" / f"{paths.safe_name(job.project)}-{job.label}"

    def _merges_itself(self, job: Job, report: Report) -> bool:
        clean = job.kind == "work" and report.verdict == "verified" and not report.weakened
        return clean and job.own and self._hub.policy.grants.cover("merge", [job.project])

    def _order(self, job: Job, kind: Kind) -> Job:
        job.run, job.kind, job.launched, job.notices = job.run + 1, kind, False, 0
        self.save(job, WAITING[kind])
        return job

    def _waiting(self, number: int, *, review: bool = False) -> Job:
        job = self.get(number)
        if job.busy or job.state in OVER or (job.ref and not review):
            raise _not_now(job)
        return job

    def _asked(self, key: str) -> Job | None:
        number = self._db.value("SELECT job FROM coding_requests WHERE key = ?", key)
        return self.get(number) if number else None

    def _add(self, job: Job, request: Request, key: str) -> None:
        if len(request.text) > LONGEST_TASK or not (
            request.text.strip() or request.outside or request.files
        ):
            raise Problem(BAD_TASK())
        copies = tuple(_attach(Path(file), self.run_of(job).attachments) for file in request.files)
        job.requests.append(replace(request, text=whole(request.text), files=copies))
        if key:
            self._db.run("INSERT INTO coding_requests VALUES (?, ?)", key, job.id)

    def _select(self, which: str) -> list[Job]:
        rows = self._db.rows(f"SELECT record FROM coding_jobs WHERE record NOT NULL AND {which}")
        return [msgspec.json.decode(record, type=Job) for (record,) in rows]


def _not_now(job: Job) -> Problem:
    return Problem(NOT_NOW(id=job.id, state=cards.STATES[job.state]()))


def _attach(file: Path, folder: Path) -> str:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with paths.open_plain(file) as source:
            if os.fstat(source.fileno()).st_size > LARGEST:
                raise Problem(BAD_FILE(path=file, why=""))
            path, copy = paths.create(folder, "", file.name)
            with copy:
                shutil.copyfileobj(source, copy)
    except OSError as error:
        raise Problem(BAD_FILE(path=file, why=describe(error))) from None
    return str(path)


def _resolved(hub: Hub, settings: CodingConfig) -> CodingConfig:
    """A runner has none of the hub's variables, so those that are passed get their values here."""

    def valued(entries: tuple[str, ...]) -> tuple[str, ...]:
        entries = tuple(e if "=" in e else f"{e}={os.environ.get(e, '')}" for e in entries)
        for name, _, value in (entry.partition("=") for entry in entries):
            if name.upper().endswith(("KEY", "TOKEN", "SECRET", "PASSWORD")):
                hub.secrets.add(name, value)
        return entries

    clis = {name: replace(cli, env=valued(cli.env)) for name, cli in settings.clis.items()}
    return replace(settings, env=valued(settings.env), clis=clis)
