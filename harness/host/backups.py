"""A home as one zip file, and back again."""

import json
import os
import shutil
import stat
import tempfile
import time
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from harness.host import config_copies, paths
from harness.host.database import NEWER, Damaged, Newer, copy_database, stamp
from harness.host.errors import Problem
from harness.host.home import hold, write_private
from harness.host.language import Text

FOLDER, MANIFEST, FORMAT = "backups", "backup.json", 1
CONFIG = "config.toml"
# What is not named here stays out: logs, caches, worktrees, and stray copies of a key file.
SMALL = ("persona.md", "personas", "skills")
LARGE = ("workspace", "projects", "qq")
SECRET = (".env", "vault.json", "bridge.pem", "browser/cookies.json", "browser/profile", "mcp")
"""MCP servers keep their data, and their logins too, in the folders where they run."""
PACKED = ".7z .docx .gif .gz .jpeg .jpg .m4a .mov .mp3 .mp4 .ogg .pack .png .webp .xlsx .zip"
ROTATED = {"daily": 7, "migration": 3}
"""How many are kept of each automatic kind."""

EXISTS = Text("{path} exists. Choose another name.", "{path} 已存在，请换一个名称。")
INSIDE = Text(
    "{path} is in a folder that is backed up. Choose another place.",
    "{path} 位于要备份的文件夹内，请换一个位置。",
)
NOT_WRITTEN = Text(
    "No backup was written to {path}: {why}. Make room, or choose another place.",
    "未能写入备份 {path}：{why}。请腾出空间，或换一个位置。",
)
NOT_OURS = Text(
    "{path} is not a whole backup of {name}. Nothing was changed. Try another.",
    "{path} 不是完整的 {name} 备份，未做任何更改。请换一个备份。",
)
NONE = Text("{path} holds no backup. Name the file.", "{path} 中没有备份，请指定备份文件。")


@dataclass
class Written:
    path: Path
    withheld: list[str] = field(default_factory=list)
    """Secret files, and keys of the config."""
    skipped: list[str] = field(default_factory=list)
    """Links, and what could not be read."""


def write(database: Path, target: Path, *, large: bool = True, secrets: bool = False) -> Written:
    """Back up the home around `database`, which may be in use. The file is whole or absent."""
    home, written = database.parent, Written(target := target.resolve())
    names = [*SMALL, *(LARGE if large else ()), *(SECRET if secrets else ())]
    if target.exists():
        raise Problem(EXISTS(path=target))
    if any(target.is_relative_to((home / name).resolve()) for name in names):
        raise Problem(INSIDE(path=target))
    if not secrets:
        written.withheld += [name for name in SECRET if (home / name).exists()]
    try:
        target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{target.stem}", dir=target.parent) as scratch:
            draft, copy = Path(scratch, "draft"), Path(scratch, database.name)
            draft.touch(mode=0o600)
            copy_database(database, copy)
            with draft.open("wb") as file:
                with zipfile.ZipFile(file, "w") as archive:
                    manifest = {"format": FORMAT, "home": str(home), "secrets": secrets}
                    archive.writestr(MANIFEST, json.dumps(manifest))
                    archive.write(copy, copy.name, zipfile.ZIP_DEFLATED, compresslevel=1)
                    _add_config(archive, home / CONFIG, secrets, written)
                    for name in names:
                        _add_tree(archive, (home / name).resolve(), name, written)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
    except OSError as error:
        raise Problem(NOT_WRITTEN(path=target, why=error.strerror or error)) from None
    return written


def rotate(database: Path, kind: str) -> None:
    """Write an automatic backup, and only then drop the oldest. The caller holds the home."""
    folder = database.parent / FOLDER
    for unfinished in folder.glob(f".{kind}-*"):
        shutil.rmtree(unfinished, ignore_errors=True)
    if not (target := folder / f"{kind}-{stamp()}.zip").exists():
        write(database, target, large=False)
    for old in _by_age(folder, f"{kind}-*.zip")[: -ROTATED[kind]]:
        old.unlink()


def newest(home: Path) -> Path:
    if not (found := _by_age(home / FOLDER, "*.zip")):
        raise Problem(NONE(path=home / FOLDER))
    return found[-1]


def restore(database: Path, source: Path, try_out: Callable[[Path], None]) -> Path | None:
    """Put a backup in place, and return the folder that now holds what it replaced, if anything.

    `try_out` opens a home that holds only the backup's database, and raises if it cannot.
    """
    home = database.parent
    with (
        hold(home),
        tempfile.TemporaryDirectory(
            prefix=".restore-", dir=home, ignore_cleanup_errors=True
        ) as scratch,
    ):
        staged, trial = Path(scratch, "staged"), Path(scratch, "trial")
        trial.mkdir()
        try:
            _unpack(source, staged, database)
            copy_database(staged / database.name, trial / database.name)
            try_out(trial)
        except Newer:
            raise Newer(NEWER(path=source)) from None
        except (Damaged, zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError):
            raise Problem(NOT_OURS(path=source, name=database.stem)) from None
        # An unfinished trial of a version would put its own copy of the database back.
        old = {path.name for each in (f"{database.name}*", "trial.*") for path in home.glob(each)}
        new = {path.name for path in staged.iterdir()}
        aside = None
        if replaced := sorted(name for name in old | new if os.path.lexists(home / name)):
            aside = Path(tempfile.mkdtemp(prefix=f"replaced-{stamp()}-", dir=home))
        moves = [(home / name, aside / name) for name in replaced if aside]
        _move_all([*moves, *((staged / name, home / name) for name in new)])
        return aside


def _by_age(folder: Path, pattern: str) -> list[Path]:
    return sorted(folder.glob(pattern), key=lambda path: path.stat().st_mtime)


def _add_config(archive: zipfile.ZipFile, path: Path, secrets: bool, written: Written) -> None:
    if not path.exists():
        return
    data = path.read_bytes()
    try:
        if not secrets:
            text, keys = config_copies.without_secrets(data.decode("utf-8-sig"))
            data = text.encode()
            written.withheld += keys
    except ValueError:  # Nobody can tell which part of a broken file is secret.
        written.withheld.append(CONFIG)
    else:
        archive.writestr(CONFIG, data)


def _add_tree(archive: zipfile.ZipFile, root: Path, top: str, written: Written) -> None:
    for name, about, file in _walk(root, top, written.skipped):
        # The format's dates run from 1980 to 2107.
        date = time.localtime(min(max(about.st_mtime, 4e8), 4e9))[:6]
        entry = zipfile.ZipInfo(name if file else f"{name}/", date)
        entry.external_attr, entry.file_size = about.st_mode << 16, about.st_size
        if not file:
            archive.writestr(entry, b"")
            continue
        if Path(name).suffix.lower() not in PACKED.split():
            entry.compress_type = zipfile.ZIP_DEFLATED
        with file, archive.open(entry, "w") as packed:
            shutil.copyfileobj(file, packed, 1 << 20)


def _walk(
    root: Path, top: str, skipped: list[str]
) -> Iterator[tuple[str, os.stat_result, BinaryIO | None]]:
    """Each folder and opened file. A sandboxed command may swap a link in at any moment."""
    todo = [(root, top, root.stat())] if root.exists() else []
    while todo:
        path, name, about = todo.pop()
        try:
            name.encode()
            if stat.S_ISDIR(about.st_mode):
                todo += [(path / n, f"{name}/{n}", inner) for n, inner in paths.entries(path)]
                yield name, about, None
            else:
                yield name, about, paths.open_plain(path)
        except (OSError, UnicodeError):
            skipped.append(name.encode(errors="replace").decode())


def _unpack(source: Path, staged: Path, database: Path) -> None:
    home, known = database.parent, {database.name, CONFIG, *SMALL, *LARGE, *SECRET, "browser"}
    with zipfile.ZipFile(source) as archive:
        manifest = json.loads(archive.read(MANIFEST))
        if manifest["format"] > FORMAT:
            raise Newer
        archive.getinfo(database.name)
        for entry in archive.infolist():
            if entry.filename.partition("/")[0] not in known:
                continue
            path = archive.extract(entry, staged)
            if not entry.is_dir():
                os.utime(path, (time.mktime((*entry.date_time, 0, 0, -1)),) * 2)
                os.chmod(path, entry.external_attr >> 16 & 0o755 | 0o600)
    if (config := staged / CONFIG).exists():
        present = ""
        with suppress(OSError, ValueError):
            present = "" if manifest["secrets"] else (home / CONFIG).read_text("utf-8-sig")
        text = config.read_bytes().decode("utf-8-sig")
        write_private(config, config_copies.settled(text, manifest["home"], str(home), present))


def _move_all(moves: Collection[tuple[Path, Path]]) -> None:
    """All or none: on Windows, a folder that is open somewhere cannot be moved."""
    done: list[tuple[Path, Path]] = []
    try:
        for source, target in moves:
            done.append((source.rename(target), source))
    except BaseException:
        for moved, source in reversed(done):
            moved.rename(source)
        raise
