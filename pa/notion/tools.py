"""The model's tools on any page that is shared with the integration."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from harness.agent.messages import Outside, whole
from harness.agent.tools import Context, Tool
from harness.host.errors import Problem
from harness.host.language import Text
from memory_sync.notion.settings import page_id
from pa.hub import Hub
from pa.policy import Permit

if TYPE_CHECKING:
    from pa.notion.connection import Connection

PATIENCE, LONGEST = 30, 100_000
SHORTEST_PRIVATE = 8
"""Text of fewer bytes than this turns up where it has nothing to do with a private memory."""

CREATE = Text("Create a page in Notion?", "在 Notion 里新建页面？")
APPEND = Text("Add to a page in Notion?", "往 Notion 页面里添加内容？")
UNSURE = "It may have been saved all the same, so read the page before you try again."


class NotionTools:
    def __init__(self, hub: Hub, connection: Callable[[], "Connection"]) -> None:
        self._hub, self._connection = hub, connection

    def all(self) -> list[Tool]:
        reads = [Tool.of(tool, reads=True) for tool in (self.notion_search, self.notion_read)]
        return [*reads, Tool.of(self.notion_create), Tool.of(self.notion_append)]

    async def notion_search(self, query: str = "") -> Outside:
        """Find Notion pages and databases by title. New ones show late."""
        body = {"query": self._hub.secrets.scrub(whole(query)), "page_size": 20}
        found = (await self._call("POST", "search", body))["results"]
        return Outside("Notion", "\n".join(map(_line, found)) or "Nothing found.", foreign=True)

    async def notion_read(self, page: str) -> Outside:
        """A Notion page as Markdown, or a database's first rows. Give a link or an id."""
        from memory_sync.notion.api import Missing, Refused

        page = page_id(page)
        try:
            found = await self._call("GET", f"pages/{page}")
        except (Missing, Refused):
            found = await self._call("GET", f"databases/{page}")
            path = f"data_sources/{found['data_sources'][0]['id']}/query"
            rows = await self._call("POST", path, {"page_size": 100})
            text, more = "\n".join(map(_line, rows["results"])), rows["has_more"]
        else:
            body = await self._call("GET", f"pages/{page}/markdown")
            text, more = "\n".join((*_cells(found), body["markdown"])), body["truncated"]
        text = f"{_line(found)}\n{text}" + "\n[There is more.]" * more
        return Outside("Notion", text, foreign=True)

    async def notion_create(
        self, context: Context, title: str, markdown: str, parent: str = ""
    ) -> str:
        """Create a Notion page under another, by default under the owner's page for you."""
        from memory_sync.notion.rows import rich

        parent = page_id(parent) if parent else self._connection().page
        title, markdown = self._outgoing(title), self._outgoing(markdown)
        await self._permit(context, CREATE(), parent, f"{title}\n\n{markdown}")
        body = {
            "parent": {"type": "page_id", "page_id": parent},
            "properties": {"title": {"title": rich(title)}},
            "markdown": markdown,
        }
        made = await self._call("POST", "pages", body, UNSURE)
        return f"Created https://www.notion.so/{page_id(made['id']).replace('-', '')}"

    async def notion_append(self, context: Context, page: str, markdown: str) -> str:
        """Add Markdown at the end of a Notion page."""
        page, markdown = page_id(page), self._outgoing(markdown)
        await self._permit(context, APPEND(), page, markdown)
        # Notion calls this operation legacy, but the newer two can only rewrite what is there.
        insert = {"content": markdown, "position": {"type": "end"}}
        body = {"type": "insert_content", "insert_content": insert}
        await self._call("PATCH", f"pages/{page}/markdown", body, UNSURE)
        return "Added."

    def _outgoing(self, text: str) -> str:
        if len(text) > LONGEST:
            raise Problem(f"Send at most {LONGEST} characters at a time.")
        for item in self._connection().ledger.items.private():
            if len(item.text.encode()) >= SHORTEST_PRIVATE and item.text in text:
                raise Problem(f"That holds the private memory [{item.key}]. Leave it out.")
        return self._hub.secrets.scrub(whole(text))

    async def _permit(self, context: Context, question: str, page: str, text: str) -> None:
        where = _line(await self._call("GET", f"pages/{page}"))
        self._hub.policy.require(context, Permit("notion", question, f"{where}\n\n{text}", (page,)))

    async def _call(
        self, method: str, path: str, body: dict[str, Any] | None = None, caveat: str = ""
    ) -> dict[str, Any]:
        from memory_sync.notion.api import BUSY, Away

        try:
            async with asyncio.timeout(PATIENCE):
                return await self._connection().api.call(method, path, body)
        except (Away, TimeoutError) as error:
            raise Problem(f"{str(error) or BUSY()} {caveat}".strip()) from None


def _line(found: dict[str, Any]) -> str:
    from memory_sync.notion.rows import title

    # Search finds a database as its data source, whose id no link has.
    id = found["parent"].get("database_id", "") if found["object"] == "data_source" else found["id"]
    return f"{title(found) or 'Untitled'} [{id}]" + " (in the trash)" * bool(found["in_trash"])


def _cells(page: dict[str, Any]) -> list[str]:
    def said(value: object) -> str:
        if isinstance(value, list):
            return "".join(str(each.get("plain_text") or f"{said(each)}; ") for each in value)
        if isinstance(value, dict):
            inner = (value.get(key) for key in ("name", "start", value.get("type", ""), "id"))
            return said(next((each for each in inner if each is not None), None))
        return "" if value is None else str(value)

    cells = {name: each for name, each in page["properties"].items() if each["type"] != "title"}
    return [f"{name}: {text}" for name, each in cells.items() if (text := said(each[each["type"]]))]
