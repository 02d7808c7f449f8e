"""Runs the sync in the background, and tells the owner when it needs them."""

import asyncio
import logging
import secrets
import time
from collections.abc import AsyncIterator

from harness.host.errors import Problem
from harness.host.language import Text
from harness.host.tasks import backoff, within
from memory_sync.notion import workspace
from memory_sync.notion.api import Api, Stop
from memory_sync.notion.ledger import Ledger
from memory_sync.notion.mirror import Vanished, Verdict
from memory_sync.notion.settings import NotionConfig, page_id
from memory_sync.notion.sync import Sync
from pa.chat import STALE_BUTTON, Button, Post
from pa.coding.cards import JOB, STATES
from pa.coding.jobs import Coding
from pa.coding.records import Job
from pa.hub import Hub
from pa.markdown import escaped
from pa.memory.memory import Memory

log = logging.getLogger(__name__)

STOPPED, QUESTION = "notion.stopped", "notion.question"

HALTED = Text(
    "The sync with Notion has stopped, and nothing here is lost. {why} Then send /sync.",
    "与 Notion 的同步已暂停，本地内容没有丢失。{why}然后发送 /sync。",
)
RESUMED = Text("The sync with Notion works again.", "与 Notion 的同步已恢复。")
LOST = Text(
    "Rows were moved out of Notion's Memory or Journal, or deleted for good. "
    "I still remember them, and /memory can forget them: {keys}",
    "有些行被移出了 Notion 的记忆或日记，或被永久删除。我仍然记得它们，可以用 /memory 忘掉：{keys}",
)
CHOICES: dict[Verdict, Text] = {
    "restore": Text("Put them back", "把它们放回去"),
    "forget": Text("Forget them", "忘掉它们"),
}
WAITING = Text("{count} waiting", "{count} 项待同步")
REFUSED = Text("{count} refused by Notion: {keys}", "{count} 项被 Notion 拒绝：{keys}")
SYNCED = Text("Synced with Notion: {status}.", "已与 Notion 同步：{status}。")


class Connection:
    def __init__(self, hub: Hub, memory: Memory, coding: Coding, config: NotionConfig) -> None:
        self.api = Api(hub.http, config)
        self.ledger = Ledger(hub.db, memory.items, time.time)
        self._hub, self._memory, self._coding, self._config = hub, memory, coding, config
        self._sync: Sync | None = None
        self._lock, self._stirred, self._mended = asyncio.Lock(), asyncio.Event(), asyncio.Event()
        if (known := self.ledger.workspace()) and known.page == self.page:
            self._use(known)
        memory.items.listeners.append(lambda *_: self._stirred.set())

    @property
    def page(self) -> str:
        return page_id(self._config.page)

    async def rebuild(self, config: NotionConfig) -> None:
        async with self._lock:
            self._config, self.api = config, Api(self._hub.http, config)
            self._sync = None
        await self._round(everything=True, write=False)
        self._stirred.set()

    async def serve(self) -> None:
        failures = 0
        while True:
            self._stirred.clear()
            try:
                more, failures = await self._round(), 0
            except Problem as problem:
                log.warning("the sync waits: %s", problem)
                config, failures = self._config, failures + 1
                stopped = isinstance(problem, Stop)
                await self._rest(
                    config.sweep_seconds if stopped else backoff(failures, config.poll_seconds)
                )
                continue
            if self._sync and not more:
                await within(self._sync.until_poll(), self._stirred.wait())

    async def catch_up(self, verdict: Verdict) -> AsyncIterator[int]:
        """Yields the backlog as it shrinks."""
        self.ledger.hurry()
        more = await self._round(everything=True, verdict=verdict)
        while more:
            yield self.ledger.backlog()
            more = await self._round()
        yield self.ledger.backlog()

    async def answer(self, conversation: str, verdict: Verdict) -> None:
        """For /sync, which the chat does not wait for."""
        told = self._hub.db.get(STOPPED)
        try:
            async for _ in self.catch_up(verdict):
                pass
            self._hub.chat.send(conversation, SYNCED(status=self.status()))
        except Problem as problem:
            if told == self._hub.db.get(STOPPED):
                self._hub.chat.send(conversation, self._post(str(problem), problem))

    def verdict(self, choice: str) -> Verdict:
        """What a button says, unless its question is no longer open."""
        for verdict in CHOICES:
            if choice == f"{verdict}:{self._hub.db.get(QUESTION)}":
                return verdict
        raise Problem(STALE_BUTTON())

    def status(self) -> str:
        said = WAITING(count=self.ledger.backlog())
        if keys := self.ledger.refused():
            said += ", " + REFUSED(count=len(keys), keys=_some(keys))
        return said

    async def check(self) -> str:
        await workspace.root(self.api, self.page)
        for table in known.tables.values() if (known := self.ledger.workspace()) else ():
            await workspace.check(self.api, table)
        return self.status()

    def report(self, job: Job) -> None:
        if job.busy or not (report := job.report):
            return
        when = f"{self._hub.local(time.time()):%Y-%m-%d %H:%M}"
        heading = f"{when} · {STATES[job.state]()} · {JOB(id=job.id)}: {job.title}"
        parts = (report.summary, report.review, report.diffstat) if job.kind != "land" else ()
        text = "\n".join(filter(None, (report.problem, *parts)))
        self.ledger.report(
            f"{job.label}:{job.run}", job.project, heading, self._hub.secrets.scrub(text)
        )
        self._stirred.set()

    async def notes(self, project: str) -> str:
        notes = await self._sync.projects.notes(project) if self._sync else ""
        return self._hub.secrets.scrub(notes)

    def _use(self, place: workspace.Workspace) -> Sync:
        self._sync = Sync(
            self._hub, self._config, self.api, self.ledger, self._memory.archive, place
        )
        return self._sync

    async def _rest(self, seconds: float) -> None:
        """Changes here do not end it, but a round that someone else got through does."""
        self._mended.clear()
        await within(seconds, self._mended.wait())

    async def _round(
        self, *, everything: bool = False, verdict: Verdict = "", write: bool = True
    ) -> bool:
        """True if there is more to send."""
        hub, db = self._hub, self._hub.db
        async with self._lock:
            try:
                if not (sync := self._sync):
                    place = await workspace.build(self.api, self.page, self.ledger.workspace())
                    self.ledger.move_to(place)
                    sync = self._use(place)
                everything |= bool(db.get(STOPPED))
                await sync.read(
                    list(self._coding.projects.all()), everything=everything, verdict=verdict
                )
                more = write and await sync.write()
            except Problem as problem:
                hub.health.failed("notion", problem)
                if isinstance(problem, Stop):
                    self._halt(problem)
                raise
            hub.health.worked("notion")
            self._mended.set()
            if sync.mirror.lost:
                hub.chat.post(LOST(keys=_some(sync.mirror.lost)))
                sync.mirror.lost.clear()
            if write and db.get(STOPPED):
                with db.transaction():
                    db.set(STOPPED, None)
                    db.set(QUESTION, None)
                    hub.chat.post(Post(RESUMED(), quiet=True))
            return more

    def _halt(self, problem: Stop) -> None:
        db = self._hub.db
        if db.get(STOPPED) != str(problem):
            with db.transaction():
                db.set(STOPPED, str(problem))
                db.set(QUESTION, secrets.token_hex(4))
                self._hub.chat.post(self._post(HALTED(why=problem), problem))

    def _post(self, text: str, problem: Problem) -> Post:
        question = self._hub.db.get(QUESTION)
        choices = CHOICES.items() if isinstance(problem, Vanished) else ()
        buttons = (Button(say(), "notion_vanished", f"{name}:{question}") for name, say in choices)
        return Post(text, tuple(buttons))


def _some(keys: list[str]) -> str:
    return escaped(", ".join(keys[:5]) + "…" * (len(keys) > 5))
