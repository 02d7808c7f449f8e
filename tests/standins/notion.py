"""Notion on loopback, as strict and as awkward as the real one.

    async with NotionStandin() as notion:
        pa.set(**notion.settings())          # connected already; or run `pa notion connect`
        row = notion.row("Lives in Hangzhou")
        notion.edit(row, Memory="Lives in Shanghai")

Times are rounded down to the minute. Queries lag by `lag` seconds, come in short pages and stop at
`cap` rows. Bodies are strict, limits are in UTF-16 units, and Markdown comes back changed.
"""

import asyncio
import json
import random
import re
import time
import uuid
from collections import deque
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from email.utils import formatdate
from urllib.parse import quote, unquote

from aiohttp import web

CODES = {
    400: "validation_error",
    401: "unauthorized",
    403: "restricted_resource",
    404: "object_not_found",
    409: "conflict_error",
    429: "rate_limited",
    500: "internal_server_error",
    503: "service_unavailable",
    529: "service_overload",
}
BLANK = {"title": [], "rich_text": [], "select": None, "date": None, "checkbox": False}


class Refusal(Exception):
    def __init__(self, status, message="Something went wrong.", retry_after=None):
        self.status, self.message, self.retry_after = status, message, retry_after


def demand(condition, message):
    if not condition:
        raise Refusal(400, message)


def strict(body, *known):
    demand(not (unknown := set(body) - set(known)), f"{unknown} should be not present.")


def stamp(moment):
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:00.000Z")


def pieces(given):
    demand(len(given) <= 100, "rich_text.length should be ≤ 100.")
    for piece in given:
        strict(piece, "type", "text", "annotations")
        units = len(piece["text"]["content"].encode("utf-16-le")) // 2
        demand(units <= 2000, f"text.content.length should be ≤ 2000, instead was {units}.")
    flags = dict.fromkeys(("bold", "italic", "strikethrough", "underline", "code"), False)
    return [
        {
            "type": "text",
            "text": {"content": piece["text"]["content"], "link": None},
            "annotations": flags | {"color": "default"} | piece.get("annotations", {}),
            "plain_text": piece["text"]["content"].replace("\r\n", "\n"),
            "href": None,
        }
        for piece in given
    ]


def typed(text):
    return pieces([{"text": {"content": text[at : at + 900]}} for at in range(0, len(text), 900)])


def plain(given):
    return "".join(piece["plain_text"] for piece in given)


@dataclass
class Page:
    id: str
    parent: str
    cells: dict
    """By property id."""
    created: float
    creator: str
    edited: float
    editor: str
    in_trash: bool = False
    blocks: list = field(default_factory=list)
    before: "Page | None" = None
    """What queries show until the lag has passed."""


@dataclass
class Database:
    id: str
    source: str
    parent: str
    title: list
    description: list
    creator: str
    schema: dict = field(default_factory=dict)
    """By property id."""
    views: dict = field(default_factory=dict)
    in_trash: bool = False


@dataclass
class Fault:
    wanted: str
    act: object
    saved: bool
    times: float
    after: int


class NotionStandin:
    token = "ntn_dummy0notion0token0for0the0standin"

    def __init__(self, *, lag=0, cap=10_000, per_minute=None, latency=0, clock=time.time):
        self.lag, self.cap, self.per_minute, self.latency = lag, cap, per_minute, latency
        self.short_pages, self.shared, self.may_list_users = True, True, True
        self.skew = -3_600
        """Its clock is not ours. Add to this to let time pass."""
        self.requests, self.refusals, self.faults = [], [], []
        self.pages, self.databases = {}, {}
        self._clock, self._random = clock, random.Random(7)
        self._cursors, self._window, self._blocks = {}, deque(), {}
        self.owner, self.bot, self.other = self._id(), self._id(), self._id()
        self.people = {self.owner: "Owner"}
        self.root = self.page("Agent").id
        self.link = f"https://www.notion.so/home/Agent-{self.root.replace('-', '')}?pvs=4"

    async def __aenter__(self):
        self._runner = web.ServerRunner(web.Server(self._handle), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *error):
        await self._runner.cleanup()

    def settings(self, connected=True, **more):
        """For `Program.set` and `open_hub`, with short intervals."""
        quick = {"poll_seconds": 0.2, "sweep_seconds": 1, "settle_seconds": self.lag + 0.2}
        values = {"base_url": self.url, "requests_per_minute": 1e6} | quick
        if connected:
            values |= {"token": self.token, "page": self.link, "owner_id": self.owner}
        return {f"notion__{key}": value for key, value in (values | more).items()}

    def now(self):
        return self._clock() + self.skew

    # What people and other agents do. `by` is a user's id, the owner's by default.

    def page(self, title, parent="", by=None):
        return self._add(parent, {"title": typed(title)}, by or self.owner)

    def database(self, title="Memory"):
        return next(d for d in self.databases.values() if plain(d.title) == title)

    def column(self, name, database="Memory"):
        return next(p for p in self.database(database).schema.values() if p["name"] == name)

    def rows(self, database="Memory", *, trashed=False):
        sources = {d.source for d in self.databases.values() if plain(d.title) == database}
        return [p for p in self.pages.values() if p.parent in sources and p.in_trash == trashed]

    def texts(self, database="Memory"):
        return sorted(plain(row.cells.get("title", [])) for row in self.rows(database))

    def row(self, title, database="Memory"):
        return next((r for r in self.rows(database) if plain(r.cells["title"]) == title), None)

    def values(self, row):
        """A row's cells as plain values, by name."""
        shown = {}
        for id, column in self._database_of(row.parent).schema.items():
            value = row.cells.get(id, BLANK[column["type"]])
            if isinstance(value, dict):
                value = value.get("name") or value["start"]
            shown[column["name"]] = plain(value) if isinstance(value, list) else value
        return shown

    def add_row(self, database="Memory", by=None, **values):
        source = self.database(database).source
        return self._add(source, self._typed(source, values), by or self.owner)

    def duplicate(self, row, by=None):
        return self._add(row.parent, dict(row.cells), by or self.owner)

    def edit(self, row, by=None, **values):
        self._touch(row, by or self.owner)
        row.cells |= self._typed(row.parent, values)

    def trash(self, row, in_trash=True, by=None):
        self._touch(row, by or self.owner)
        row.in_trash = in_trash

    def write(self, page, markdown):
        """Add to a page's body."""
        for line in filter(None, markdown.split("\n")):
            self._add_block(page, typed(line), re.sub(r"^#{5,6} ", "#### ", line))

    def markdown(self, page):
        return "\n".join(block["markdown"] for block in page.blocks)

    def everything(self):
        """All the text that it holds, the trash included."""
        held = [[page.cells, page.blocks] for page in self.pages.values()]
        return json.dumps([held, self._blocks], ensure_ascii=False)

    # Faults. `wanted` is a pattern for "METHOD path", such as "POST pages$".

    def fail(self, wanted="", status=503, *, saved=False, times=1, after=0, retry_after=None):
        """Answer with an error, or with status 0 drop the connection. `saved` acts first."""

        def act():
            raise Refusal(status, retry_after=retry_after)

        self.meanwhile(wanted, act, saved=saved, times=times, after=after)

    def meanwhile(self, wanted, act, *, saved=False, times=1, after=0):
        """Call `act`, which may be async, just before a request is served, or just after."""
        self.faults.append(Fault(wanted, act, saved, times, after))

    def heal(self):
        self.faults.clear()

    async def _handle(self, request):
        raw, path = await request.read(), request.path.removeprefix("/v1/")
        self.requests.append(line := f"{request.method} {path}")
        fault, status, headers = self._fault(line), 200, {}
        await asyncio.sleep(self.latency)
        try:
            self._admit(request, raw)
            for saved in (False, True):
                if saved:
                    answer = self._route(line, json.loads(raw) if raw else dict(request.query))
                if fault and fault.saved == saved and asyncio.iscoroutine(acting := fault.act()):
                    await acting
        except Refusal as refusal:
            if not (status := refusal.status):
                request.transport.abort()
                return web.Response()
            self.refusals.append((status, line, refusal.message))
            answer = {"object": "error", "status": status, "message": refusal.message}
            answer |= {"code": CODES.get(status), "request_id": self._id()}
            if refusal.retry_after is not None:
                headers["Retry-After"] = str(refusal.retry_after)
        headers["Date"] = formatdate(self.now(), usegmt=True)
        if status == 502:
            return web.Response(status=502, text="<html>Bad Gateway</html>", headers=headers)
        return web.json_response(answer, status=status, headers=headers)

    def _fault(self, line):
        for fault in self.faults:
            if fault.times and re.search(fault.wanted, line):
                if (after := fault.after) > 0:
                    fault.after = after - 1
                    continue
                fault.times -= 1
                return fault
        return None

    def _admit(self, request, raw):
        if request.headers.get("Authorization") != f"Bearer {self.token}":
            raise Refusal(401, "API token is invalid.")
        demand(request.headers.get("Notion-Version") == "2026-03-11", "Unexpected version.")
        if len(raw) > 500_000:
            raise Refusal(413, "Request body too large.")
        if self.per_minute:
            while self._window and self._window[0] <= self.now() - 60:
                self._window.popleft()
            if len(self._window) >= self.per_minute:
                raise Refusal(429, retry_after=int(self._window[0] + 61 - self.now()))
            self._window.append(self.now())

    def _route(self, line, body):
        method, path = line.split()
        noun, *rest = path.split("/")
        if line == "GET users/me":
            return {"object": "user", "id": self.bot, "type": "bot"}
        name = "_".join(("", method.lower(), noun.rstrip("s") if rest else noun, *rest[1:]))
        demand(hasattr(self, name), "Invalid request URL.")
        return getattr(self, name)(*rest[:1], body)

    def _get_users(self, query):
        if not self.may_list_users:
            raise Refusal(403, "Insufficient permissions for this endpoint.")
        users = [
            {"id": i, "type": "person", "name": n, "person": {}} for i, n in self.people.items()
        ]
        return self._listing([*users, {"id": self.bot, "type": "bot"}], query)

    def _post_search(self, body):
        strict(body, "query", "page_size", "start_cursor")
        pages = filter(None, map(self._lagging, self.pages.values() if self.shared else ()))
        found = [p for p in pages if body["query"].lower() in plain(p.cells["title"]).lower()]
        return self._listing(found, body, self._show)

    def _post_databases(self, body):
        strict(body, "parent", "title", "description", "icon", "initial_data_source")
        parent = self._page(body["parent"]["page_id"], editing=True)
        texts = (pieces(body.get(name, [])) for name in ("title", "description"))
        database = Database(self._id(), self._id(), parent.id, *texts, self.bot)
        self._extend(database, body["initial_data_source"]["properties"])
        database.views[self._id()] = {"name": "Default view"}
        self.databases[database.id] = database
        return self._get_database(database.id, {})

    def _get_database(self, id, query):
        database = self._found(self.databases.get(id))
        shown = {name: getattr(database, name) for name in ("title", "description", "in_trash")}
        return {"object": "database", "id": id, "data_sources": [{"id": database.source}], **shown}

    def _get_data_source(self, id, query):
        database = self._found(self._database_of(id))
        return {
            "object": "data_source",
            "id": id,
            "in_trash": database.in_trash,
            "created_by": {"id": database.creator},
            "properties": {column["name"]: column for column in database.schema.values()},
        }

    def _patch_data_source(self, id, body):
        strict(body, "properties")
        self._extend(self._found(self._database_of(id)), body["properties"])
        return self._get_data_source(id, {})

    def _post_data_source_query(self, id, body):
        strict(body, "filter", "sorts", "start_cursor", "page_size")
        database, rows = self._found(self._database_of(id)), []
        self._found(not database.in_trash)
        if "start_cursor" not in body:
            tests = [self._test(database, each) for each in body.get("filter", {}).get("and", [])]
            rows = [row for row in map(self._lagging, self.pages.values()) if row]
            rows = [row for row in rows if row.parent == id and all(test(row) for test in tests)]
            if not body.get("sorts"):
                self._random.shuffle(rows)
        answer = self._listing(rows[: self.cap], body, self._show)
        return answer | ({"request_status": {"type": "incomplete"}} if rows[self.cap :] else {})

    def _test(self, database, condition):
        if which := condition.get("timestamp"):
            since = datetime.fromisoformat(condition[which]["on_or_after"]).timestamp()
            moment = "created" if which == "created_time" else "edited"
            return lambda row: getattr(row, moment) // 60 * 60 >= since
        id, column = self._column(database.schema, condition["property"])
        return lambda row: plain(row.cells.get(id, [])) == condition[column["type"]]["equals"]

    def _get_views(self, query):
        views = self._found(self.databases.get(query["database_id"])).views
        return self._listing([{"object": "view", "id": id} for id in views], query)

    def _get_view(self, id, query):
        return self._found(next((d.views[id] for d in self.databases.values() if id in d.views), 0))

    def _patch_view(self, id, body):
        strict(body, "name", "filter", "sorts", "configuration")
        self._get_view(id, {}).update(body)
        return body

    def _post_views(self, body):
        strict(
            body,
            *["database_id", "data_source_id", "name", "type", "filter", "sorts", "configuration"],
        )
        self._found(self.databases.get(body["database_id"])).views[self._id()] = body
        return body

    def _post_pages(self, body):
        strict(body, "parent", "properties", "markdown", "icon")
        if parent := body["parent"].get("data_source_id"):
            self._found(not self._found(self._database_of(parent)).in_trash)
        else:
            parent = self._page(body["parent"]["page_id"], editing=True).id
        page = self._add(parent, self._cells(parent, body["properties"]), self.bot)
        self.write(page, body.get("markdown", ""))
        return self._show(page)

    def _get_page(self, id, query):
        demand(id not in self.databases, "Provided ID is a database, not a page.")
        return self._show(self._page(id))

    def _patch_page(self, id, body):
        strict(body, "properties", "in_trash")
        page = self._page(id, editing="properties" in body)
        cells = self._cells(page.parent, body.get("properties", {}))
        self._touch(page, self.bot)
        page.cells |= cells
        page.in_trash = body.get("in_trash", page.in_trash)
        return self._show(page)

    def _get_page_markdown(self, id, query):
        return {"markdown": self.markdown(self._page(id)), "truncated": False}

    def _patch_page_markdown(self, id, body):
        strict(body, "type", "insert_content")
        strict(body["insert_content"], "content", "position")
        self.write(self._page(id, editing=True), body["insert_content"]["content"])
        return self._get_page_markdown(id, {})

    def _get_block_children(self, id, query):
        databases = [
            {"id": each.id, "type": "child_database", "has_children": False}
            for each in self.databases.values()
            if each.parent == id and not each.in_trash
        ]
        return self._listing([*self._page(id).blocks, *databases], query)

    def _patch_block_children(self, id, body):
        strict(body, "children", "position")
        page = self._page(id, editing=True)
        demand(len(body["children"]) <= 100, "body.children.length should be ≤ 100.")
        texts = [pieces(child["paragraph"]["rich_text"]) for child in body["children"]]
        return {"results": [self._add_block(page, text) for text in texts]}

    def _patch_block(self, id, body):
        strict(body, "paragraph")
        block = self._found(self._blocks.get(id))
        demand(block in self._page(block["page"], editing=True).blocks, "The block is archived.")
        block.update(self._paragraph(pieces(body["paragraph"]["rich_text"])))
        return block

    def _delete_block(self, id, body):
        block = self._found(self._blocks.get(id))
        self._page(block["page"], editing=True).blocks.remove(block)
        return block

    def _id(self):
        return str(uuid.UUID(int=self._random.getrandbits(128)))

    def _found(self, thing):
        if not (thing and self.shared):
            raise Refusal(404, "Could not find it. Make sure it is shared with your integration.")
        return thing

    def _page(self, id, editing=False):
        page = self._found(self.pages.get(id))
        demand(not (editing and page.in_trash), "Can't edit block that is archived.")
        return page

    def _database_of(self, source):
        return next((each for each in self.databases.values() if each.source == source), None)

    def _schema(self, parent):
        database = self._database_of(parent)
        title = {"id": "title", "name": "title", "type": "title"}
        return database.schema if database else {"title": title}

    def _column(self, schema, name):
        found = [(i, c) for i, c in schema.items() if unquote(name) == i or name == c["name"]]
        demand(found, f"{name} is not a property that exists.")
        return found[0]

    def _extend(self, database, properties):
        for name, given in properties.items():
            (kind,) = set(given) - {"description"}
            id = "title" if kind == "title" else f":{self._id()[:3]}"
            column = {"id": quote(id), "name": name, "type": kind, "description": None}
            database.schema[id] = column | given

    def _cells(self, parent, properties):
        cells = {}
        for name, given in properties.items():
            id, column = self._column(self._schema(parent), name)
            demand(list(given) == [column["type"]], f"{name} is expected to be {column['type']}.")
            value = given[column["type"]]
            if column["type"] == "select":
                demand("," not in value["name"], "Commas are not allowed in select options.")
            cells[id] = pieces(value) if isinstance(value, list) else value
        return cells

    def _typed(self, parent, values):
        cells = {}
        for name, value in values.items():
            id, column = self._column(self._schema(parent), name)
            wrap = {"select": "name", "date": "start"}.get(column["type"])
            cells[id] = {wrap: value} if wrap else typed(value) if isinstance(value, str) else value
        return cells

    def _add(self, parent, cells, by):
        page = Page(self._id(), parent, {"title": []} | cells, self.now(), by, self.now(), by)
        self.pages[page.id] = page
        return page

    def _touch(self, page, by):
        page.before = replace(page, cells=dict(page.cells))
        page.edited, page.editor = self.now(), by

    def _lagging(self, page):
        horizon = self.now() - self.lag
        while page and page.edited > horizon:
            page = page.before
        return page if page and not page.in_trash else None

    def _paragraph(self, text, markdown=None):
        if markdown is None:
            escaped = (re.sub(r"([\\*~`$\[\]<>{}|^])", r"\\\1", p["plain_text"]) for p in text)
            marks = ("**" * piece["annotations"]["bold"] for piece in text)
            markdown = "".join(m + e + m for m, e in zip(marks, escaped, strict=True))
        return {"paragraph": {"rich_text": text}, "markdown": markdown.replace("\n", "<br>")}

    def _add_block(self, page, text, markdown=None):
        """As reported of the real one, the page's own time does not move."""
        block = {"id": self._id(), "type": "paragraph", "has_children": False, "page": page.id}
        self._blocks[block["id"]] = block = block | self._paragraph(text, markdown)
        page.blocks.append(block)
        return block

    def _show(self, page):
        kind = "data_source_id" if self._database_of(page.parent) else "page_id"
        return {
            "object": "page",
            "id": page.id,
            "created_time": stamp(page.created),
            "last_edited_time": stamp(page.edited),
            "created_by": {"object": "user", "id": page.creator},
            "last_edited_by": {"object": "user", "id": page.editor},
            "parent": {"type": kind, kind: page.parent},
            "in_trash": page.in_trash,
            "properties": {
                c["name"]: {"id": c["id"], "type": t, t: page.cells.get(id, BLANK.get(t))}
                for id, c in self._schema(page.parent).items()
                for t in [c["type"]]
            },
        }

    def _listing(self, found, asked, show=lambda each: each):
        demand((size := int(asked.get("page_size", 100))) <= 100, "page_size should be ≤ 100.")
        if "start_cursor" in asked:
            demand(asked["start_cursor"] in self._cursors, "start_cursor is not valid.")
            found = self._cursors[asked["start_cursor"]]
        if self.short_pages:
            size = self._random.randint(min(size, 3), size)
        if cursor := self._id() if found[size:] else None:
            self._cursors[cursor] = found[size:]
        results = [show(each) for each in found[:size]]
        return {
            "object": "list",
            "results": results,
            "has_more": bool(cursor),
            "next_cursor": cursor,
        }
