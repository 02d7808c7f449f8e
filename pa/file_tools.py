"""The tools that read, write, edit, list, search and send files."""

import asyncio
import codecs
import re
import stat
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from os import stat_result
from pathlib import Path

from harness.agent.messages import Outside, whole
from harness.agent.tools import Context, Result, Tool
from harness.host import paths
from harness.host.errors import Problem
from harness.host.paths import IMAGES
from pa.chat import Chat, Post
from pa.files import Files, explained
from pa.hub import Hub
from pa.markdown import escaped

ENCODINGS = ["utf_8", "utf_16", "gb18030"]
LARGEST_TEXT = 20 << 20
READ = 100_000
"""Characters that one call stores; the model pages through them."""
LISTED, HITS, SEARCH_SECONDS = 300, 100, 20
UNSEARCHED = ("node_modules", "__pycache__")


@dataclass(frozen=True)
class _Saved:
    """Text, and how it was saved."""

    text: str
    encoding: str = "utf_8"
    mark: str = ""

    @classmethod
    def of(cls, data: bytes, path: str | Path) -> "_Saved":
        from charset_normalizer import from_bytes

        # Untidy text, such as a log with colour codes, is text all the same: hence the threshold.
        match = from_bytes(data, cp_isolation=ENCODINGS, threshold=9, preemptive_behaviour=False)
        if (best := match.best()) is None or "\0" in (text := str(best)):
            raise Problem(f"{path} is not UTF-8, UTF-16 or GBK text. Look at it with shell.")
        order = "_be" if data.startswith(codecs.BOM_UTF16_BE) else "_le"
        encoding = best.encoding + order * (best.encoding == "utf_16")
        return cls(text.removeprefix("\ufeff"), encoding, "\ufeff" * best.bom)

    def holding(self, text: str) -> bytes:
        return (self.mark + whole(text)).encode(self.encoding)

    def ended(self, text: str) -> str:
        """`text` with this file's line ends."""
        found = re.search(r"\r\n?|\n", self.text)
        return _unix(text).replace("\n", found[0]) if found else text


class FileTools:
    def __init__(self, files: Files, chat: Chat) -> None:
        self._files, self._chat = files, chat

    def tools(self) -> list[Tool]:
        return [
            Tool.of(self.read_file, reads=True),
            Tool.of(self.write_file),
            Tool.of(self.edit_file),
            Tool.of(self.list_files, reads=True),
            Tool.of(self.search_files, reads=True),
            Tool.of(self.send_file),
        ]

    async def read_file(self, path: str, offset: int = 0) -> Result:
        """Read a text file, document or image."""
        suffix = Path(path).suffix.lower()
        if suffix in IMAGES:
            copy = await self._files.keep(path)
            return Result(outside=(Outside(path, "[An image.]"),), images=(str(copy),))
        if reader := self._files.readers.get(suffix):
            with tempfile.TemporaryDirectory() as folder:
                text = await reader(await asyncio.to_thread(self._files.copy, path, Path(folder)))
        else:
            text = _unix((await asyncio.to_thread(self._load, path)).text)
        end = max(offset, 0) + READ
        rest = f"[Next: read_file with offset={end} of {len(text)}.]" if end < len(text) else ""
        return Result(rest, (Outside(path, text[end - READ : end]),))

    async def write_file(self, path: str, content: str) -> str:
        """Create or replace a text file."""
        return await self._write(path, whole(content).encode())

    async def edit_file(self, path: str, old: str, new: str, every: bool = False) -> str:
        """Replace the exact text `old`: its only occurrence, or every one."""
        saved = await asyncio.to_thread(self._load, path)
        pattern = r"(?:\r\n?+|\n)".join(map(re.escape, _unix(old).split("\n")))
        new = saved.ended(new)
        text, count = re.subn(pattern, lambda _: new, saved.text) if old else ("", 0)
        if not count:
            raise Problem(f"{path} does not hold that text. Read it, and copy `old` exactly.")
        if count > 1 and not every:
            raise Problem(f"{path} holds that text {count} times. Quote more, or set `every`.")
        return await self._write(path, saved.holding(text))

    async def list_files(self, path: str = ".") -> str | Outside:
        """List a folder, with sizes."""
        with explained(path):
            entries = await asyncio.to_thread(self._entries, self._files.resolve(path))
        lines = [
            f"{entry.name}/" if stat.S_ISDIR(facts.st_mode) else f"{entry.name} {facts.st_size}"
            for entry, facts in entries[:LISTED]
        ]
        if entries[LISTED:]:
            lines.append(f"[And {len(entries) - LISTED} more. Use search_files or shell.]")
        return Outside(path, "\n".join(lines)) if lines else "It is empty."

    async def search_files(self, text: str, path: str = ".") -> str | Outside:
        """Find literal text in the names and lines of files under a folder."""
        if not text.strip():
            raise Problem("Give some text to find.")
        with explained(path):
            hits = self._search(text.lower(), self._files.resolve(path))
            lines = await asyncio.to_thread(lambda: list(islice(hits, HITS + 1)))
        lines[HITS:] = ["[There is more. Narrow the search.]"] * (len(lines) > HITS)
        return Outside(f"a search of {path}", "\n".join(lines)) if lines else "Nothing found."

    async def send_file(self, context: Context, path: str, caption: str = "") -> str:
        """Send the owner a file or image."""
        copy = await self._files.keep(path)
        post = Post(escaped(caption), files=(str(copy),), marked=context.marked)
        self._chat.send(context.conversation, post)
        return "Sent."

    def _load(self, path: str) -> _Saved:
        return _Saved.of(self._files.read(path, LARGEST_TEXT), path)

    async def _write(self, path: str, data: bytes) -> str:
        old = await asyncio.to_thread(self._files.write, path, data)
        return f"Saved {path}." + (f" The old version is kept at {old}." if old else "")

    def _entries(self, folder: Path) -> list[tuple[Path, stat_result]]:
        found = ((folder / name, facts) for name, facts in paths.entries(folder))
        return [(path, facts) for path, facts in found if not self._files.closes(path)]

    def _walk(self, top: Path) -> Iterator[tuple[Path, stat_result]]:
        waiting = deque(self._entries(top) if top.is_dir() else [(top, top.lstat())])
        while waiting:
            path, facts = waiting.popleft()
            yield path, facts
            searched = not (path.name.startswith(".") or path.name in UNSEARCHED)
            if searched and stat.S_ISDIR(facts.st_mode):
                with suppress(OSError):
                    waiting += self._entries(path)

    def _search(self, text: str, top: Path) -> Iterator[str]:
        # Most files are ruled out as bytes, which is far quicker than decoding each.
        cases = {text, text.upper(), text.title()}
        encodings = ("utf_8", "gb18030", "utf_16_le", "utf_16_be")
        forms = {whole(case).encode(name).lower() for case in cases for name in encodings}
        deadline = time.monotonic() + SEARCH_SECONDS
        for path, facts in self._walk(top):
            if time.monotonic() > deadline:
                yield "[Out of time. Search a smaller folder.]"
                return
            if text in path.name.lower():
                yield self._files.show(path)
            if not stat.S_ISREG(facts.st_mode) or facts.st_size > LARGEST_TEXT:
                continue
            with suppress(OSError, Problem):
                with paths.open_plain(path) as file:
                    data = file.read(facts.st_size)
                if not any(map(data.lower().__contains__, forms)):
                    continue
                shown = self._files.show(path)
                for number, line in enumerate(_unix(_Saved.of(data, path).text).split("\n"), 1):
                    if (at := line.lower().find(text)) >= 0:
                        yield f"{shown}:{number}: {line[max(at - 60, 0) : at + 140].strip()}"


def _unix(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def install(hub: Hub, files: Files) -> None:
    hub.tools.add(*FileTools(files, hub.chat).tools())
