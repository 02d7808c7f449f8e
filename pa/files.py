"""Which files the agent may touch: its workspace, and the folders that the owner opened."""

import asyncio
import hashlib
import os
import shutil
import sys
import time
import unicodedata
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from msgspec import Struct

from harness.host import paths
from harness.host.errors import Problem
from harness.host.home import SOURCE
from harness.host.language import Text
from harness.host.sandbox import Access
from harness.host.timing import DAY
from pa.hub import Hub

LARGEST = 50 << 20
"""Bytes of a file that is read or sent: Telegram takes no more."""
PIECE = 1 << 16
KEPT_DAYS = 30
PRIVATE = ("library", "appdata", "snap")
"""Where programs keep their keys in a user's home, besides the names that begin with a dot."""

NOT_OPENABLE = Text(
    "cannot open {path}. Give the full path of a folder of your own, outside pa's home.",
    "无法开放 {path}。请填写你自己的文件夹的完整路径，且不能位于 pa 的主目录内。",
)
ABSENT = Text(
    "{path} is not a folder. Mend it in [files].", "{path} 不是文件夹，请在 [files] 中修正。"
)


class FilesConfig(Struct, frozen=True):
    read: tuple[str, ...] = ()
    """Folders that the agent may read, such as `["~/Documents"]`."""
    write: tuple[str, ...] = ()
    """Folders in which it may also write. What it replaces there is kept for 30 days."""


class Files:
    def __init__(self, home: Path, workspace: Path) -> None:
        self.workspace = workspace.resolve()
        self.readers: dict[str, Callable[[Path], Awaitable[str]]] = {}
        """By lower-case suffix, such as ".pdf": what turns a private copy of a file into text."""
        self._home, self._user = home.resolve(), Path.home().resolve()
        self._kept = self._home / "kept"
        self._closed = (self._home, SOURCE / ".env")
        self._code = [Path(path).resolve() for path in (SOURCE, sys.prefix, sys.base_prefix)]
        self.folders = {self.workspace: True, self._kept: False}
        """Each open folder, and whether it is writable."""
        self._repositories: list[Path] = []

    def open_folder(self, folder: Path, *, write: bool = False) -> None:
        """Open a folder to the tools and the sandbox. Call it while the hub is assembled."""
        folder = folder.resolve()
        self.folders[folder] = write
        # Looked up now, while no command runs that could put a link in its place.
        git = folder / ".git"
        if write and git.exists() and not git.is_symlink():
            self._repositories.append(git)

    def resolve(self, path: str | Path, write: bool = False) -> Path:
        """The real path, or a `Problem` if it is closed. A command may swap a link in at any
        moment, so reach it through `read`, `write`, `keep` or `harness.host.paths`.
        """
        named = self.workspace / os.path.expanduser(path)
        # Windows would log in to another machine merely to look such a path up.
        if "\0" in str(path) or named.anchor not in {folder.anchor for folder in self.folders}:
            raise self._refusal(path)
        real = Path(os.path.realpath(named))
        if not (folder := self.folder_of(real)):
            raise self._refusal(path)
        if write and not self.folders[folder]:
            raise Problem(f"{path} is read-only. Write in the workspace instead.")
        if write and folder != self.workspace:
            hidden = any(part.startswith(".") for part in real.relative_to(folder).parts)
            if hidden or any(_within(real, code) for code in self._code):
                raise Problem(
                    f"{path} can make programs run, so it is read-only. Use a coding job, or "
                    "shell with access=host."
                )
        return real

    def folder_of(self, real: Path) -> Path | None:
        """The innermost open folder around a real path, unless something in between is closed."""
        for path in (real, *real.parents):
            if path in self.folders:
                return path
            if self.closes(path):
                break
        return None

    def closes(self, path: Path) -> bool:
        """Whether this very path stays closed although a folder around it is open."""
        folded = _folded(path)
        private = folded.name.startswith(".") or folded.name in PRIVATE
        if private and folded.parent == _folded(self._user):
            return path not in self.folders
        return folded in map(_folded, self._closed)

    def show(self, real: Path) -> str:
        """A path as the model should write it."""
        return str(
            real.relative_to(self.workspace) if real.is_relative_to(self.workspace) else real
        )

    def read(self, path: str | Path, largest: int = LARGEST) -> bytes:
        with self._opened(path, largest) as (file, size):
            return file.read(size)

    def copy(self, path: str | Path, folder: Path) -> Path:
        """Into a folder of our own, in pieces: what was once held whole stays in our heap."""
        with self._opened(path, LARGEST) as (file, size):
            target, copy = paths.create(folder, "", str(path))
            with copy:
                for done in range(0, size, PIECE):
                    copy.write(file.read(min(PIECE, size - done)))
            return target

    @contextmanager
    def _opened(self, path: str | Path, largest: int) -> Iterator[tuple[BinaryIO, int]]:
        with explained(path), paths.open_plain(self.resolve(path)) as file:
            if (size := os.fstat(file.fileno()).st_size) > largest:
                raise Problem(
                    f"{path} has {size >> 20} MB, and the limit is {largest >> 20} MB. "
                    "Split or shrink it with shell."
                )
            yield file, size

    def write(self, path: str | Path, data: bytes) -> Path | None:
        """Write a file. If that replaces one of the owner's, return where the old one is kept."""
        real, old = self.resolve(path, write=True), None
        with explained(path):
            if real.exists() and not real.is_relative_to(self.workspace):
                old = self._keep(real)
            paths.replace(real, data)
        return old

    async def keep(self, path: str | Path) -> Path:
        """A copy under the same name that nothing can change, and that lasts for 30 days."""
        return await asyncio.to_thread(self._keep, path)

    def access(self, *, write: bool = False) -> Access:
        """What a sandboxed command sees. With `write` it may change the writable folders too."""
        hidden = [*self._closed]
        if any(map(self._user.is_relative_to, self.folders)):
            hidden += [p for p in self._user.iterdir() if self.closes(p) and not p.is_symlink()]
        # A command that could rename the folders around one of these would get past its rule.
        guarded = (*self.folders, *self._closed, *self._code, self._user / ".ssh")
        writable = [
            folder
            for folder, allowed in self.folders.items()
            if write and allowed and folder != self.workspace
            if not any(path != folder and _within(path, folder) for path in guarded)
            if not any(_within(folder, code) for code in self._code)
        ]
        readable = [*self.folders, *self._repositories]
        return Access(self.workspace, [self.workspace, *writable], readable, hidden)

    def _keep(self, path: str | Path) -> Path:
        data = self.read(path)
        folder = self._kept / hashlib.sha256(data).hexdigest()[:16]
        copy = folder / paths.safe_name(Path(path).name)
        paths.replace(copy, data)
        for name, facts in paths.entries(self._kept):
            if facts.st_mtime < time.time() - KEPT_DAYS * DAY:
                shutil.rmtree(self._kept / name, ignore_errors=True)
        return copy

    def _refusal(self, path: str | Path) -> Problem:
        return Problem(
            f"{path} is closed to you, or is a link to somewhere closed. Give a path relative to "
            "the workspace. The owner can open other folders under [files] in config.toml."
        )


@contextmanager
def explained(path: str | Path) -> Iterator[None]:
    """Name only the path that was asked for: where a link leads is outside text."""
    try:
        yield
    except OSError as error:
        raise Problem(f"{path}: {error.strerror}. Check it with list_files.") from None


def _folded(path: Path) -> Path:
    """macOS and Windows take differently spelled names for the same file."""
    return Path(unicodedata.normalize("NFC", str(path)).casefold())


def _within(path: Path, folder: Path) -> bool:
    return _folded(path).is_relative_to(_folded(folder))


def install(hub: Hub) -> Files:
    config = hub.config.section("files", FilesConfig)
    files = Files(hub.home, hub.workspace)
    opened: dict[Path, str] = {}
    for key, names in (("read", config.read), ("write", config.write)):
        for name in names:
            folder = Path(os.path.expanduser(name))
            real = folder.resolve()
            if not folder.is_absolute() or real == Path("/") or _within(real, hub.home.resolve()):
                raise hub.config.problem(f"files.{key}", NOT_OPENABLE(path=name))
            files.open_folder(real, write=key == "write")
            opened[real] = key

    async def check() -> str:
        for folder in opened:
            if not folder.is_dir():
                raise Problem(ABSENT(path=folder))
        return ", ".join(map(str, opened))

    if opened:
        listing = ", ".join(f"{folder} ({key})" for folder, key in opened.items())
        hub.prompt.append(lambda _: f"The owner has opened these folders to you: {listing}.")
        hub.health.watch("folders", check=check)
    return files
