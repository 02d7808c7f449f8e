"""Files in folders where someone else may plant links, and names that someone else chose.

Paths given here are real: absolute, and free of links when they were checked. A link that has
appeared since is an `OSError`.
"""

import errno
import itertools
import os
import re
import stat
import unicodedata
import uuid
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from harness.host.system import PLAIN_FILE, pinned
from harness.host.text import printable

IMAGES = (".png", ".jpg", ".jpeg", ".gif", ".webp")
NAME_BYTES = 150
_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | PLAIN_FILE
_DEVICE = re.compile(r"(con|prn|aux|nul|conin\$|conout\$|com\w|lpt\w) *(\.|$)", re.IGNORECASE)


def safe_name(name: str, default: str = "file") -> str:
    """One visible file name that every system accepts, as close to `name` as can be."""
    name = re.split(r"[/\\]", unicodedata.normalize("NFC", name))[-1]
    name = printable(name)
    stem, suffix = os.path.splitext(re.sub(r'[<>:"|?*]', "_", name).lstrip(". -"))
    if len(suffix.encode()) > 20:
        stem, suffix = stem + suffix, ""
    stem = stem.encode()[: NAME_BYTES - len(suffix.encode())].decode(errors="ignore")
    name = (stem + suffix).rstrip(". ") or default
    return f"_{name}" if _DEVICE.match(name) else name


def create(root: Path, folder: str, name: str) -> tuple[Path, BinaryIO]:
    """A new file in `root/folder`, named after the untrusted `name`, and open for writing.

    `root` is trusted. If a link or a file stands where `folder` should be, it goes in `root`.
    """
    root, wanted = root.resolve(), Path(safe_name(name))
    try:
        return _create(root / folder / wanted)
    except OSError as error:
        if error.errno not in (errno.ELOOP, errno.ENOTDIR, errno.EEXIST):
            raise
        return _create(root / wanted)


def _create(wanted: Path) -> tuple[Path, BinaryIO]:
    path, numbers = wanted, itertools.count(2)
    with pinned(wanted.with_name(uuid.uuid4().hex), make=True) as (place, folder):
        while True:
            with suppress(FileExistsError):
                name = Path(place).with_name(path.name)
                return path, open(os.open(name, _CREATE, 0o600, dir_fd=folder), "wb")
            path = wanted.with_stem(f"{wanted.stem}-{next(numbers)}")


def save(root: Path, folder: str, name: str, data: bytes) -> Path:
    """Like `create`, for content that is at hand."""
    path, file = create(root, folder, name)
    with file:
        file.write(data)
    return path


def open_plain(path: Path) -> BinaryIO:
    """Open an ordinary file for reading."""
    with pinned(path) as (name, folder):
        handle = os.open(name, os.O_RDONLY | PLAIN_FILE, dir_fd=folder)
    if not stat.S_ISREG(os.fstat(handle).st_mode):
        os.close(handle)
        raise OSError(errno.EINVAL, "Not an ordinary file", str(path))
    return open(handle, "rb")


def replace(path: Path, data: bytes) -> None:
    """Write a file whole or not at all, keeping its permissions and making its folders."""
    with pinned(path, make=True) as (name, folder):
        draft, mode = Path(name).with_name(f".{uuid.uuid4().hex}"), 0o666
        with suppress(FileNotFoundError):
            mode = os.lstat(name, dir_fd=folder).st_mode & 0o777
        try:
            with open(os.open(draft, _CREATE, mode, dir_fd=folder), "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(draft, dir_fd=folder)


def entries(path: Path) -> list[tuple[str, os.stat_result]]:
    """What a folder holds, by name. A link is described, not followed."""
    found = []
    with pinned(path / "_") as (_, folder):
        handle = None if folder is None else os.open(".", os.O_RDONLY, dir_fd=folder)
    try:
        with os.scandir(path if handle is None else handle) as listing:
            for entry in listing:
                with suppress(OSError):
                    found.append((entry.name, entry.stat(follow_symlinks=False)))
    finally:
        if handle is not None:
            os.close(handle)
    return sorted(found)
