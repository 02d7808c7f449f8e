"""Builds the three databases under the owner's page, or adopts those that are there."""

import logging
from collections.abc import AsyncIterator

from msgspec import Struct

from harness.host.errors import Problem
from harness.host.language import Text, spoken
from memory_sync.notion.api import UNSHARED, Api, Json, Missing, Refused, Stop
from memory_sync.notion.rows import COLUMNS, KINDS, Table, plain, rich

log = logging.getLogger(__name__)

NOT_A_PAGE = Text(
    "That link is to a database. Give the link of an ordinary page.",
    "这是数据库的链接，请给出普通页面的链接。",
)
COLOURS = ("blue", "pink", "orange", "gray", "purple", "green")
VIEWS = {
    "": Text("Latest", "最近"),
    "fact": Text("Facts", "事实"),
    "taste": Text("Taste", "偏好"),
    "lesson": Text("Lessons", "教训"),
    "note": Text("Notes", "笔记"),
    "observation": Text("Observations", "观察"),
}


class Plan(Struct, frozen=True):
    icon: str
    title: Text
    about: Text
    columns: tuple[str, ...]


PLANS = {
    "memory": Plan(
        "🧠",
        Text("Memory", "记忆"),
        Text(
            "What your agent knows. Correct, pin, add or delete a row, and it follows.",
            "助手记住的内容。修改、置顶、新增或删除一行，它都会跟着变。",
        ),
        ("line", "kind", "pinned", "day", "source", "project", "more", "key", "hints"),
    ),
    "journal": Plan(
        "📓",
        Text("Journal", "日记"),
        Text("A page a day.", "每天一页。"),
        ("name", "digest", "day", "source", "key"),
    ),
    "projects": Plan(
        "🛠️",
        Text("Projects", "项目"),
        Text(
            "What you write on a project's page reaches its next coding job.",
            "写在项目页面上的内容，会交给它的下一个编程任务。",
        ),
        ("name",),
    ),
}


class Workspace(Struct, frozen=True):
    page: str
    bot: str
    tables: dict[str, Table]


async def root(api: Api, page: str) -> Json:
    try:
        found = await api.call("GET", f"pages/{page}")
    except Refused:
        raise Stop(NOT_A_PAGE()) from None
    if found["in_trash"]:
        raise Missing(UNSHARED())
    return found


async def people(api: Api) -> dict[str, str]:
    """The workspace's members by id, or none if the integration may not see them."""
    try:
        return {
            user["id"]: f"{user.get('name') or ''} {user['person'].get('email', '')}".strip()
            async for user in api.each("users")
            if user.get("type") == "person"
        }
    except Stop:
        return {}


async def check(api: Api, table: Table) -> None:
    """Raises `Stop` unless the database is there, with all its columns."""
    schema = await api.call("GET", f"data_sources/{table.source}")
    if schema["in_trash"]:
        raise Missing(UNSHARED())
    table.find(schema)


async def build(api: Api, page: str, known: Workspace | None) -> Workspace:
    """If it is interrupted, running it again finishes it."""
    await root(api, page)
    bot = (await api.call("GET", "users/me"))["id"]
    there = [database async for database in _databases(api, page)]
    tables = {}
    for name, plan in PLANS.items():
        old, mark = known.tables[name] if known else None, f"[pa:{name}]"
        found = [each for each in there if old and each["id"] == old.database]
        found += [each for each in there if mark in plain(each["description"])]
        database = found[0] if found else await _create(api, page, plan, mark)
        old = old if old and old.database == database["id"] else None
        tables[name] = table = await _adopt(api, database, plan, old)
        if "day" in plan.columns:
            try:
                await _add_views(api, table, new=not old)
            except Problem as problem:  # The sync needs none, and connecting again adds them.
                log.warning("the views of %s could not be made: %s", plan.title.en, problem)
    return Workspace(page, bot, tables)


async def _databases(api: Api, block: str) -> AsyncIterator[Json]:
    """Those on a page, also inside its columns and toggles."""
    async for child in api.each(f"blocks/{block}/children"):
        if child["type"] == "child_database":
            try:
                yield await api.call("GET", f"databases/{child['id']}")
            except (Missing, Refused):
                continue  # A linked view of some other database.
        elif child["has_children"] and child["type"] != "child_page":
            async for database in _databases(api, child["id"]):
                yield database


async def _create(api: Api, page: str, plan: Plan, mark: str) -> Json:
    body = {
        "parent": {"type": "page_id", "page_id": page},
        "title": rich(plan.title()),
        "description": rich(f"{plan.about()} {mark}"),
        "icon": {"type": "emoji", "emoji": plan.icon},
        "initial_data_source": {
            "properties": {COLUMNS[name].name(): _schema(name) for name in plan.columns}
        },
    }
    return await api.call("POST", "databases", body)


def _schema(name: str) -> Json:
    column = COLUMNS[name]
    pairs = zip(column.options.values(), COLOURS, strict=False)
    options = [{"name": option(), "color": colour} for option, colour in pairs]
    about = {"description": column.about()} if column.about() else {}
    return {column.type: {"options": options} if options else {}, **about}


async def _adopt(api: Api, database: Json, plan: Plan, old: Table | None) -> Table:
    source = old.source if old else database["data_sources"][0]["id"]
    schema, columns = await api.call("GET", f"data_sources/{source}"), {}
    for name in plan.columns:
        column, held = COLUMNS[name], schema["properties"]
        alike = [each for each in held.values() if each["type"] == column.type]
        found = [p for p in alike if column.type == "title" or (old and old.ids[name] == p["id"])]
        found += [p for p in alike if p.get("description") in column.about]
        found += [p for p in alike if p["name"] in column.name and not p.get("description")]
        if not found:
            label = column.name()
            while label in held:  # One of that name with another type is the owner's now.
                label += "′"
            body = {"properties": {label: _schema(name)}}
            schema = await api.call("PATCH", f"data_sources/{source}", body)
            found = [schema["properties"][label]]
        columns[name] = found[0]
    language, ids = spoken(), {name: each["id"] for name, each in columns.items()}
    if key := columns.get("key"):
        chinese = key.get("description") == COLUMNS["key"].about.zh
        language = "zh" if chinese or key["name"] == COLUMNS["key"].name.zh else "en"
    return Table(database["id"], source, ids, language, schema["created_by"]["id"])


async def _add_views(api: Api, table: Table, *, new: bool) -> None:
    views = [view["id"] async for view in api.each("views", database_id=table.database)]
    names = {(await api.call("GET", f"views/{view}"))["name"] for view in views}
    born = len(views) == 1 and (new or "kind" in table.ids)
    if not born and names - {each for name in VIEWS.values() for each in name}:
        return  # The owner has arranged them.
    shown = [
        {"property_id": each, "visible": name not in ("key", "hints")}
        | ({"width": 420, "wrap": True} if name in ("line", "digest") else {})
        for name, each in table.ids.items()
    ]
    for kind, name in VIEWS.items():
        if (kind and "kind" not in table.ids) or names & set(name):
            continue
        body: Json = {
            "name": getattr(name, table.language),
            "sorts": [{"property": table.ids["day"], "direction": "descending"}],
        }
        if kind:
            wanted = {"equals": getattr(KINDS[kind], table.language)}
            body["filter"] = {"property": table.ids["kind"], "select": wanted}
        if born and not kind:
            method, path = "PATCH", f"views/{views[0]}"
        else:
            method, path = "POST", "views"
            body |= {"database_id": table.database, "data_source_id": table.source, "type": "table"}
        layout = {"configuration": {"type": "table", "properties": shown}}
        try:
            await api.call(method, path, body | layout)
        except Refused:
            await api.call(method, path, body)
