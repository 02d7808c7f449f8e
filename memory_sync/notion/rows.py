"""An item as a row of a Notion database, and a row as Notion returns it."""

import hashlib
from collections.abc import Collection, Mapping
from typing import Any

from msgspec import Struct

from harness.host.language import Language, Text
from memory_sync.items import BY_AGENT, BY_DISTILLER, BY_OWNER
from memory_sync.notion.api import Json, Stop

BY_OTHERS = "notion"
PIECE = 2_000
"""The most UTF-16 units in one piece of rich text."""

KINDS = {
    "fact": Text("Fact", "事实"),
    "taste": Text("Taste", "偏好"),
    "lesson": Text("Lesson", "教训"),
    "note": Text("Note", "笔记"),
    "observation": Text("Observation", "观察"),
    "project": Text("Project", "项目"),
}
SOURCES = {
    BY_OWNER: Text("You", "你本人"),
    BY_DISTILLER: Text("From chat", "来自聊天"),
    BY_AGENT: Text("The agent", "助手"),
    BY_OTHERS: Text("Outside text", "外部内容"),
}
NO_COLUMN = Text(
    "The property “{name}” was removed in Notion, or given another type. "
    "Undo that, or run `pa notion connect` to have it made again.",
    "Notion 里的属性“{name}”被删除或改了类型。请撤销这项改动，或运行 `pa notion connect` 重建。",
)


class Column(Struct, frozen=True):
    type: str
    name: Text
    about: Text = Text("", "")
    """Its description in Notion, by which another machine knows it after a rename."""
    options: Mapping[str, Text] = {}


COLUMNS = {
    "line": Column("title", Text("Memory", "内容")),
    "name": Column("title", Text("Name", "名称")),
    "more": Column(
        "rich_text", Text("More", "更多"), Text("After the first line", "首行之后的内容")
    ),
    "digest": Column("rich_text", Text("Digest", "摘要"), Text("The day in short", "当天的摘要")),
    "kind": Column("select", Text("Kind", "类别"), Text("The kind of memory", "记忆的类别"), KINDS),
    "pinned": Column("checkbox", Text("Pin", "置顶"), Text("Always in mind", "始终记在心上")),
    "day": Column("date", Text("Date", "日期"), Text("When it was learned", "得知的日期")),
    "source": Column("select", Text("Source", "来源"), Text("Set by pa", "由 pa 填写"), SOURCES),
    "project": Column("rich_text", Text("Project", "项目"), Text("What it is about", "所属项目")),
    "key": Column("rich_text", Text("Key", "编号"), Text("Its id in pa", "在 pa 中的编号")),
    "hints": Column("rich_text", Text("Hints", "线索"), Text("How pa finds it", "供 pa 检索")),
}
TEXT_COLUMNS = ("line", "more", "digest")


class Row(Struct, frozen=True):
    text: str = ""
    kind: str = "digest"
    project: str = ""
    day: str = ""
    pinned: bool = False
    trashed: bool = False
    key: str = ""
    source: str = ""
    hints: str = ""

    def prints(self) -> dict[str, str]:
        """Each field in a form that tells a change, and keeps no text that a purge would miss."""
        return {name: fingerprint(str(getattr(self, name))) for name in self.__struct_fields__}


class Table(Struct, frozen=True):
    """One of our databases."""

    database: str
    source: str
    ids: dict[str, str]
    """Each column's property id, which outlasts a rename. It stays percent-encoded, as it came."""
    language: Language
    maker: str
    """The integration that made it, which may be an earlier one than ours."""

    def holds(self, page: Json) -> bool:
        return bool(page["parent"].get("data_source_id") == self.source)

    def find(self, holder: Json) -> dict[str, Any]:
        """What a page or the schema has for each column. Raises `Stop` if one is gone."""
        by_id = {each["id"]: each for each in holder["properties"].values()}
        try:
            return {
                (column := name): by_id[each][COLUMNS[name].type] for name, each in self.ids.items()
            }
        except KeyError:
            raise Stop(NO_COLUMN(name=getattr(COLUMNS[column].name, self.language))) from None

    def read(self, page: Json) -> Row:
        cells = self._cells(page)
        text = "\n".join(cells.pop(name, "") for name in TEXT_COLUMNS).strip()
        cells.pop("name", None)
        return Row(text, trashed=page["in_trash"], **cells)

    def write(self, row: Row, fields: Collection[str], page: Json | None = None) -> Json:
        """The properties that give these fields their values. What `page` has is left out."""
        line, _, more = row.text.partition("\n")
        values: Json = {name: getattr(row, name) for name in fields}
        if "text" in fields:
            values |= {"line": line, "more": more, "digest": row.text}
        if not page:
            values["name"] = row.day
        held = self._cells(page) if page else {}
        return {
            self.ids[name]: self._property(COLUMNS[name], value)
            for name, value in values.items()
            if name in self.ids and value != held.get(name)
        }

    def _cells(self, page: Json) -> Json:
        return {name: _cell(COLUMNS[name], value) for name, value in self.find(page).items()}

    def _property(self, column: Column, value: Any) -> Json:
        if column.type == "select":
            value = {"name": getattr(column.options[value], self.language)}
        elif column.type == "date":
            value = {"start": value}
        elif column.type != "checkbox":
            value = rich(value)
        return {column.type: value}


def _cell(column: Column, value: Any) -> object:
    if column.type == "select":
        name = value and value["name"].capitalize()
        return next((each for each, names in column.options.items() if name in names), "")
    if column.type == "date":
        return value["start"][:10] if value else ""
    return value if column.type == "checkbox" else plain(value)


def rich(text: str, **more: object) -> list[Json]:
    """Text as it stands, in pieces that Notion takes. No pair of surrogates is split."""
    pieces, data, start = [], text.encode("utf-16-le"), 0
    while start < len(data):
        piece = data[start : start + 2 * PIECE].decode("utf-16-le", "ignore")
        pieces.append({"text": {"content": piece}, **more})
        start += len(piece.encode("utf-16-le"))
    return pieces


def plain(pieces: list[Json]) -> str:
    return "".join([piece["plain_text"] for piece in pieces])


def title(found: Json) -> str:
    """Of a page, a database or a data source."""
    if "title" in found:
        return plain(found["title"])
    return "".join(plain(each.get("title", [])) for each in found["properties"].values())


def fingerprint(text: str) -> str:
    return hashlib.blake2b(text.encode("utf-8", "replace"), digest_size=6).hexdigest()
