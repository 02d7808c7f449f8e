"""An agent's folder, and the lock that gives it to one process."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.host.errors import Problem
from harness.host.language import Text

SOURCE = Path(__file__).resolve().parents[2]
"""The folder that this program runs from."""

TAKEN = Text(
    "Another process already runs in {home}. Stop it first, or use another home.",
    "已有进程在 {home} 中运行。请先停止它，或换一个主目录。",
)


class HomeTaken(Problem):
    """Another process holds the lock."""


def find_home(name: str) -> Path:
    """The home of `pa` or `qqbot`, made if it is missing."""
    if given := os.environ.get(f"{name.upper()}_HOME", "").strip():
        home = Path(given).expanduser().resolve()
    else:
        import platformdirs

        home = platformdirs.user_data_path(name, appauthor=False).resolve()
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    return home


@contextmanager
def hold(home: Path) -> Iterator[None]:
    """Hold the home's lock, or raise `HomeTaken`."""
    import filelock

    lock = filelock.FileLock(home / "lock")
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise HomeTaken(TAKEN(home=home)) from None
    try:
        yield
    finally:
        lock.release()


def write_private(path: Path, text: str) -> None:
    """Replace a file whole or not at all, readable by its owner alone."""
    draft = path.with_name(f"{path.name}.new")
    with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(text.encode())
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
