"""Reads logs of any size in a fixed amount of memory."""

from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

LONGEST_LINE = 8 << 20
KEPT = 1 << 20


class Follower:
    """The whole lines of a file that is still being written. Overlong ones are left out."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._begun, self._overlong = file, b"", False

    def __iter__(self) -> Iterator[bytes]:
        while piece := self._file.readline(LONGEST_LINE):
            self._begun += piece
            if len(self._begun) > LONGEST_LINE:
                self._begun, self._overlong = b"", True
            if piece.endswith(b"\n"):
                line, whole = self._begun, not self._overlong
                self._begun, self._overlong = b"", False
                if whole:
                    yield line


def lines(path: Path, last: int = 1 << 62) -> Iterator[str]:
    """Those in the `last` bytes. Long ones are cut short."""
    with open(path, "rb") as file:
        file.seek(max(0, path.stat().st_size - last))
        fresh = True
        while piece := file.readline(1 << 16):
            if fresh:
                yield piece[:1000].decode(errors="replace")
            fresh = piece.endswith(b"\n")


def tail(path: Path, size: int = 4_000) -> str:
    return _end(path, size).decode(errors="replace").strip()


def trim(path: Path) -> None:
    """Keep only the end."""
    if path.stat().st_size > KEPT:
        path.write_bytes(_end(path, KEPT))


def _end(path: Path, size: int) -> bytes:
    with open(path, "rb") as file:
        file.seek(max(0, path.stat().st_size - size))
        return file.read(size)
