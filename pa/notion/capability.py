"""Plugs Notion into the hub. Until it is connected, nothing of the sync is even imported."""

import asyncio
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from harness.agent.messages import Outside
from harness.agent.tools import Family
from harness.host.errors import Problem
from harness.host.language import Text
from memory_sync.notion.schema import MIGRATIONS
from memory_sync.notion.settings import NotionConfig, page_id
from pa.chat import Command
from pa.coding.jobs import Coding
from pa.coding.records import Job
from pa.hub import Hub
from pa.memory.memory import Memory
from pa.notion.tools import NotionTools

if TYPE_CHECKING:
    from memory_sync.notion.mirror import Verdict
    from pa.notion.connection import Connection

HEAD_START = 3
"""Seconds for which a hub that has just started is left to the chat."""

UNCONNECTED = Text(
    "Notion is not connected. Run `pa notion connect`.",
    "还没有连接 Notion。请运行 `pa notion connect`。",
)
BAD_TOKEN = Text(
    "That is not a Notion token. Copy the integration's secret, which begins with ntn_.",
    "这不是 Notion 令牌。请复制集成的密钥，它以 ntn_ 开头。",
)
WHO = Text("the creator of the page", "页面的创建者")
NOBODY = Text(
    "{owner} is not one member of the workspace. Give one of: {people}.",
    "{owner} 不能对应到工作空间里的某一位成员。可选的有：{people}。",
)
SYNCING = Text("Syncing with Notion…", "正在与 Notion 同步……")


def install(hub: Hub, memory: Memory, coding: Coding) -> None:
    Notion(hub, memory, coding)


class Notion:
    def __init__(self, hub: Hub, memory: Memory, coding: Coding) -> None:
        self._hub, self._memory, self._coding = hub, memory, coding
        self._config = hub.config.section("notion", NotionConfig)
        self._connection: Connection | None = None
        self._configured = asyncio.Event()
        hub.service("notion", self._serve)
        hub.api |= {"notion.connect": self.connect, "notion.sync": self.sync}
        hub.chat.commands["sync"] = Command(Text("Sync with Notion", "与 Notion 同步"), self._asked)
        hub.chat.buttons["notion_vanished"] = self._asked_after_loss
        if self._config.token and self._config.page:
            try:
                page_id(self._config.page)
            except Problem as problem:
                raise hub.config.problem("notion.page", f"- {problem}") from None
            self._offer()

    def connection(self) -> "Connection":
        if not self._configured.is_set():
            raise Problem(UNCONNECTED())
        if not self._connection:
            from pa.notion.connection import Connection

            self._connection = Connection(self._hub, self._memory, self._coding, self._config)
        return self._connection

    async def connect(
        self, token: str = "", page: str = "", chat: bool | None = None, owner: str = ""
    ) -> dict[str, Any]:
        """Build or adopt the workspace, and restore what it holds. What is not given stays as set.

        Returns the `page` id, the `owner` and the number of `items` now held. If it is unclear who
        the owner is, it returns `people` by id and changes nothing: call again with one.
        """
        from memory_sync.notion import workspace
        from memory_sync.notion.api import Api

        hub, old = self._hub, self._config
        token, page = token.strip().strip("\"'\ufeff") or old.token, page_id(page or old.page)
        if not (token.isascii() and token.isprintable() and len(token) >= 8):
            raise Problem(BAD_TOKEN())
        hub.secrets.add("notion.token", token)
        config = replace(old, token=token, page=page, chat=old.chat if chat is None else chat)
        api = Api(hub.http, config)
        creator = (await workspace.root(api, page))["created_by"]["id"]
        members = await workspace.people(api)
        people = members or {creator: WHO()}
        if owner := owner.strip().casefold():
            found = [id for id, name in people.items() if owner == id or owner in name.casefold()]
            if len(found) != 1:
                raise Problem(NOBODY(owner=owner, people=", ".join(people.values())))
        elif len(found := [old.owner_id] if old.owner_id in people else list(members)) != 1:
            return {"people": people}
        self._config = config = replace(config, owner_id=found[0])
        hub.config.save(
            {f"notion.{key}": getattr(config, key) for key in ("token", "page", "owner_id", "chat")}
        )
        self._offer()
        await self.connection().rebuild(config)
        return {"page": page, "owner": people[found[0]], "items": self._memory.items.held()}

    async def sync(self, verdict: "Verdict" = "") -> AsyncIterator[tuple[int, str]]:
        """Sweep, then send everything. Yields the backlog, and the status in words."""
        connection = self.connection()
        async for left in connection.catch_up(verdict):
            yield left, connection.status()

    def _offer(self) -> None:
        if self._configured.is_set():
            return
        self._configured.set()
        self._hub.db.migrate("notion", MIGRATIONS)
        hub, tools = self._hub, NotionTools(self._hub, self.connection).all()
        hub.tools.add_family(Family("notion", "search, read and write Notion pages", tools))
        hub.health.watch(
            "notion",
            check=lambda: self.connection().check(),
            detail=lambda: self.connection().status(),
        )
        self._coding.listeners.append(lambda job: self.connection().report(job))
        self._coding.briefs.append(self._brief)

    async def _serve(self) -> None:
        await self._configured.wait()
        await asyncio.sleep(min(HEAD_START, self._config.poll_seconds))
        await self.connection().serve()

    async def _brief(self, job: Job) -> Outside | None:
        notes = await self.connection().notes(job.project)
        return Outside("the project's shared page in Notion", notes) if notes else None

    async def _asked(self, conversation: str, _: str) -> str:
        self._hub.tasks.spawn(self.connection().answer(conversation, ""))
        return SYNCING()

    async def _asked_after_loss(self, conversation: str, choice: str) -> str:
        connection = self.connection()
        verdict = connection.verdict(choice)
        self._hub.tasks.spawn(connection.answer(conversation, verdict))
        return SYNCING()
