"""`pa memory`."""

import asyncio
import json
import os
import re
import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, get_args

import click

from harness.host.errors import Problem
from harness.host.language import Text
from memory_sync.items import Kind
from pa.client import Client, call, connect

BATCH_LINES, BATCH_CHARACTERS = 300, 60_000
LONGEST_LINE, LARGEST_PAGE = 1_000_000, 5_000_000
BAD_SHOWN = 20
MARKDOWN = (".md", ".markdown", ".txt")

NOTHING = Text("Nothing found.", "没有找到。")
FORGOT = Text(
    "Forgotten. To undo: pa memory forget --undo {key}",
    "已忘记。撤销：pa memory forget --undo {key}",
)
RESTORED = Text("Restored.", "已恢复。")
SURE = Text(
    "Erase this and its source messages for good?",
    "要彻底清除这条内容及其来源消息吗？此操作无法撤销。",
)
PURGED = Text("Erased, with {count} messages.", "已彻底清除，连同 {count} 条消息。")
IMPORTED = Text(
    "{added:,} added, {known:,} there already", "新增 {added:,} 条，已存在 {known:,} 条"
)
EMBEDDING = Text("Indexing by meaning: {left:,} left", "正在建立语义索引：还剩 {left:,} 条")
BAD_LINE = Text("{file}, line {number}: {why}", "{file} 第 {number} 行：{why}")
BAD_LINES = Text(
    "Lines left out: {count:,}. Mend them and import again: nothing will be doubled.",
    "有 {count:,} 行未能导入。修正后重新导入即可，不会重复。",
)
TOO_LONG = Text(
    "{file} has a line or page of over {most:,} characters. Split it, one message a line.",
    "{file} 中有超过 {most:,} 个字符的行或页面。请拆开，每行一条消息。",
)
NOT_UTF8 = Text(
    "{file} is not UTF-8 text. Save it as UTF-8 and import it again.",
    "{file} 不是 UTF-8 文本。请以 UTF-8 编码保存后重新导入。",
)
NO_FILES = Text(
    "{file} holds no .jsonl or Markdown file.", "{file} 中没有 .jsonl 或 Markdown 文件。"
)
EXISTS = Text(
    "{file} exists. Choose another name, or add --force.",
    "{file} 已存在。请换个名字，或加上 --force。",
)
CANNOT = Text("{file} cannot be used: {why}.", "无法使用 {file}：{why}。")
EXPORTED = Text("Written to {file}.", "已写入 {file}。")


@click.group()
def memory() -> None:
    """Search, list, forget, import and export."""


@memory.command(context_settings={"ignore_unknown_options": True})  # A query may begin with -.
@click.argument("query", nargs=-1, required=True)
@click.option(
    "--limit", type=click.IntRange(1, 1000), default=10, show_default=True, help="The most to show."
)
@click.option("--since", default="", metavar="DAY", help="From this day on, such as 2027-01-31.")
@click.option("--until", default="", metavar="DAY", help="Up to and including this day.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON array of hits.")
def search(query: tuple[str, ...], limit: int, since: str, until: str, as_json: bool) -> None:
    """Search items, digests and messages. With - as the QUERY, read one query a line."""
    if query[1:] and (unknown := [word for word in query if word.startswith("--")]):
        raise click.NoSuchOption(unknown[0])
    stdin = click.open_file("-", encoding="utf-8-sig", errors="replace")

    async def answer() -> None:
        async with connect() as client:
            for line in stdin if query == ("-",) else [" ".join(query)]:
                asked = {"query": line.strip(), "limit": limit, "since": since, "until": until}
                dated = line.strip() or since or until
                hits = await client.call("memory.search", **asked) if dated else []
                rows = [
                    (h["id"], h["timestamp"][:10], h["speaker"] or h["kind"], h["text"])
                    for h in hits
                ]
                _show(hits, rows, as_json)

    asyncio.run(answer())


@memory.command("list")
@click.option(
    "--kind",
    "kinds",
    type=click.Choice(get_args(Kind)),
    multiple=True,
    help="Only this kind. May be repeated.",
)
@click.option(
    "--limit",
    type=click.IntRange(1, 20_000),
    default=50,
    show_default=True,
    help="The most to show.",
)
@click.option("--forgotten", is_flag=True, help="List what was forgotten instead.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON array of items.")
def latest(kinds: tuple[str, ...], limit: int, forgotten: bool, as_json: bool) -> None:
    """List the items, newest first."""
    found = call("memory.list", kinds=kinds, limit=limit, deleted=forgotten)
    items = [{"id": item["key"], "date": day, **item} for day, item in found]
    _show(items, [(i["id"], i["date"], i["kind"], i["text"]) for i in items], as_json)


@memory.command()
@click.argument("key", metavar="ID")
@click.option("--undo", is_flag=True, help="Bring it back.")
@click.option("--purge", is_flag=True, help="Erase it and its source messages for good.")
@click.option("--yes", "-y", is_flag=True, help="Purge without asking.")
def forget(key: str, undo: bool, purge: bool, yes: bool) -> None:
    """Forget an item or a message, and keep its sources out of recall."""
    if undo or not purge:
        call("memory.forget", key=key, undo=undo)
        click.echo(RESTORED() if undo else FORGOT(key=key))
        return
    if sys.stdin.isatty() and not yes:
        click.echo("\n".join(map(_one_line, call("memory.texts", key=key))))
        click.confirm(SURE(), abort=True)
    click.echo(PURGED(count=call("memory.purge", key=key)))


@memory.command("import")
@click.argument("paths", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
def import_(paths: tuple[Path, ...]) -> None:
    """Import JSON Lines (id, session, timestamp, speaker, text), an export, or Markdown notes.

    A folder stands for those files in it. Importing again adds nothing.
    """
    totals: Counter[str] = Counter()

    async def load() -> None:
        async with connect() as client:
            progress = _Progress()
            for file in (file for path in paths for file in _files(path)):
                await _import(client, file, totals, progress)
            try:
                async for left in client.stream("memory.finish_import"):
                    progress.show(EMBEDDING(left=left))
            except Problem as problem:  # The words are in, and the hub indexes the rest later.
                click.echo(problem, err=True)

    asyncio.run(load())
    click.echo(IMPORTED(added=totals["added"], known=totals["known"]))
    if totals["bad"]:
        raise Problem(BAD_LINES(count=totals["bad"]))


@memory.command()
@click.argument("path", type=click.Path(path_type=Path, allow_dash=True), default="-")
@click.option("--force", is_flag=True, help="Write over what is there.")
def export(path: Path, force: bool) -> None:
    """Export everything to FILE.jsonl or to standard output, or the items to a FOLDER of Markdown."""
    to_stdout = str(path) == "-"
    if not (force or to_stdout) and (any(path.iterdir()) if path.is_dir() else path.exists()):
        raise Problem(EXISTS(file=path))

    async def write() -> None:
        async with connect() as client:
            if to_stdout or path.suffix.lower() in (".jsonl", ".json"):
                with click.open_file("-", "wb") if to_stdout else _create(path, "wb") as file:
                    async for lines in client.stream("memory.export_lines"):
                        file.write(lines.encode())
                return
            begun = set()
            async for pages in client.stream("memory.export_pages"):
                for name, text in pages:
                    with _create(path / name, "ab" if name.casefold() in begun else "wb") as file:
                        file.write(text.encode())
                    begun.add(name.casefold())

    asyncio.run(write())
    if not to_stdout:
        click.echo(EXPORTED(file=path))


class _Progress:
    def __init__(self) -> None:
        self._shown = time.monotonic()

    def show(self, line: str) -> None:
        if time.monotonic() - self._shown > 1:
            self._shown = time.monotonic()
            click.echo(f"{line}  " + ("\r" if sys.stderr.isatty() else "\n"), err=True, nl=False)


async def _import(client: Client, file: Path, totals: Counter[str], progress: _Progress) -> None:
    calls: Iterable[tuple[int, str, dict[str, object]]]
    try:
        with file.open(encoding="utf-8-sig") as text:
            if file.suffix.lower() in MARKDOWN:
                page = _within(text.read(LARGEST_PAGE + 1), LARGEST_PAGE, file)
                calls = [(0, "memory.import_notes", {"markdown": page})]
            else:
                calls = ((n, "memory.import_lines", {"lines": b}) for n, b in _batches(text, file))
            for first, name, arguments in calls:
                result = await client.call(name, **arguments)
                for place, why in result.pop("bad"):
                    totals["bad"] += 1
                    if totals["bad"] <= BAD_SHOWN:
                        click.echo(BAD_LINE(file=file, number=first + place, why=why), err=True)
                totals.update(result)
                progress.show(IMPORTED(added=totals["added"], known=totals["known"]))
    except UnicodeDecodeError:
        raise Problem(NOT_UTF8(file=file)) from None
    except OSError as error:
        raise Problem(CANNOT(file=file, why=error.strerror)) from None


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    shown = (f for f in path.rglob("*") if not any(p[0] == "." for p in f.relative_to(path).parts))
    if not (files := sorted(f for f in shown if f.suffix.lower() in (*MARKDOWN, ".jsonl"))):
        raise Problem(NO_FILES(file=path))
    return files


def _batches(text: IO[str], file: Path) -> Iterator[tuple[int, list[str]]]:
    """Some lines at a time, with the number of the first."""
    first, size = 1, 0
    batch: list[str] = []
    while line := text.readline(LONGEST_LINE + 1):
        batch.append(_within(line, LONGEST_LINE, file))
        size += len(line)
        if len(batch) == BATCH_LINES or size > BATCH_CHARACTERS:
            yield first, batch
            first, size, batch = first + len(batch), 0, []
    yield first, batch


def _within(text: str, most: int, file: Path) -> str:
    if len(text) > most:
        raise Problem(TOO_LONG(file=file, most=most))
    return text


def _create(path: Path, mode: str) -> IO[bytes]:
    """Open a file for writing that only its owner can read."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        return open(path, mode, opener=lambda name, flags: os.open(name, flags, 0o600))
    except OSError as error:
        raise Problem(CANNOT(file=path, why=error.strerror)) from None


def _show(values: object, rows: Iterable[tuple[object, ...]], as_json: bool) -> None:
    if as_json:
        line = json.dumps(values, ensure_ascii=False)
        # Some readers take these for the end of a line.
        click.echo(re.sub("[\x85\u2028\u2029]", lambda c: f"\\u{ord(c[0]):04x}", line).encode())
    else:
        click.echo("\n".join("  ".join(map(_one_line, row)) for row in rows) or NOTHING())


def _one_line(value: object) -> str:
    """Without the control characters that would steer a terminal."""
    return re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", str(value))[:300]
