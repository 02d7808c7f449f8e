"""Child processes: run within limits, started detached, and ended with all they started."""

import asyncio
import os
import subprocess
import sys
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, Literal

import msgspec

from harness.host import system
from harness.host.home import SOURCE
from harness.host.tasks import within

if TYPE_CHECKING:
    import psutil

MARK = "PROCESS_TREE"
"""The variable by which descendants are known after they have lost their parent."""
FLOOD = 256 << 20
"""Bytes of output at which a command is taken to be running wild."""
MOST_PROCESSES = 512

Limit = Literal["", "time", "memory", "output"]


@dataclass(frozen=True)
class Finished:
    code: int
    output: str
    """Standard output and error as they came, without the middle if there was too much."""
    exceeded: Limit = ""
    """The limit at which it was ended."""


class _Capture(asyncio.SubprocessProtocol):
    def __init__(self, keep: int) -> None:
        self.over, self.exited, self.drained = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self.size = 0
        self._half, self._kept = keep // 2, bytearray()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self.size += len(data)
        self._kept += data
        del self._kept[self._half : -self._half]
        if self.size > FLOOD:
            self.over.set()

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 1:
            self.drained.set()

    def process_exited(self) -> None:
        self.exited.set()
        self.over.set()

    def text(self) -> str:
        cut = self.size - len(self._kept)
        gap = f"\n[{cut} bytes left out]\n".encode() if cut else b""
        return (self._kept[: self._half] + gap + self._kept[self._half :]).decode(errors="replace")


async def run(
    argv: Sequence[str | Path],
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    stdin: bytes = b"",
    seconds: float = 120,
    keep: int = 200_000,
    memory_mb: int = 0,
    linger: bool = False,
) -> Finished:
    """Run a program, keeping `keep` bytes of its output. Raises `OSError` if it cannot start.

    A limit or a cancellation ends all that it started. So does its own exit, unless `linger`.
    """
    mark = uuid.uuid4().hex
    transport, capture = await asyncio.get_running_loop().subprocess_exec(
        lambda: _Capture(keep),
        *map(str, argv),
        stdin=subprocess.PIPE if stdin else subprocess.DEVNULL,
        stderr=subprocess.STDOUT,
        cwd=cwd,
        env=_environment(env, cwd, mark),
        **system.own_session(),
    )
    pid = transport.get_pid()
    try:
        if isinstance(pipe := transport.get_pipe_transport(0), asyncio.WriteTransport):
            pipe.write(stdin)
            pipe.write_eof()
        exceeded = await _watch(capture, pid, seconds, memory_mb)
    finally:
        try:
            if not (linger and capture.exited.is_set()):
                await asyncio.to_thread(end_tree, pid, mark)
            await within(5, capture.exited.wait())
            # What lingers may hold the pipe open for ever.
            await within(0.5, capture.drained.wait())
        finally:
            transport.close()
    code = transport.get_returncode()
    return Finished(-1 if code is None else code, capture.text(), exceeded)


async def _watch(capture: _Capture, pid: int, seconds: float, memory_mb: int) -> Limit:
    deadline = time.monotonic() + seconds
    pause = 0.2 if memory_mb else seconds
    while not await within(min(deadline - time.monotonic(), pause), capture.over.wait()):
        if time.monotonic() >= deadline:
            return "time"
        if memory_mb and await asyncio.to_thread(_too_large, pid, memory_mb):
            return "memory"
    return "output" if capture.size > FLOOD else ""


def _too_large(pid: int, memory_mb: int) -> bool:
    import psutil

    used, tree = 0, []
    with suppress(psutil.Error):
        root = psutil.Process(pid)
        tree = [root, *root.children(recursive=True)]
    for process in tree:
        with suppress(psutil.Error):
            used += process.memory_info().rss
    return used > memory_mb << 20 or len(tree) > MOST_PROCESSES


async def start_helper(
    *arguments: str,
    env: Mapping[str, str],
    cwd: Path | None = SOURCE,
    stdout: int = subprocess.PIPE,
    stderr: int | IO[bytes] = subprocess.PIPE,
    longest_line: int = 1 << 16,
) -> asyncio.subprocess.Process:
    """Start Python on code of ours that stops when its input closes, as it does however we end."""
    return await asyncio.create_subprocess_exec(
        sys.executable,
        *arguments,
        stdin=subprocess.PIPE,
        stdout=stdout,
        stderr=stderr,
        cwd=cwd,
        env=env,
        limit=longest_line,
        **system.own_session(),
    )


def send_line(helper: asyncio.subprocess.Process, value: object) -> None:
    """Write a line of JSON to a helper, unless it has gone."""
    if helper.stdin and not helper.stdin.is_closing():
        helper.stdin.write(msgspec.json.encode(value) + b"\n")


def detach(
    argv: Sequence[str | Path],
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    log: Path | None = None,
    mark: str = "",
) -> subprocess.Popen[bytes]:
    """Start a program that outlives this process. `end_tree` finds it again by its `mark`."""
    with open(log or os.devnull, "ab") as output:
        return subprocess.Popen(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=cwd,
            env=_environment(env, cwd, mark),
            **system.own_session(),
        )


def _environment(env: Mapping[str, str] | None, cwd: Path | None, mark: str) -> dict[str, str]:
    given = system.environment() if env is None else env
    return {**given, **({"PWD": str(cwd)} if cwd else {}), **({MARK: mark} if mark else {})}


def end_tree(pid: int | None = None, mark: str = "", *, grace: float = 0) -> None:
    """Kill a process, its session, all that carry `mark`, and their descendants, but never the
    caller. With `grace`, they first get that many seconds to end by themselves. It blocks.

    A pid from before a restart may be another's by now: give only the mark then.
    """
    import psutil

    tree: set[psutil.Process] = set()
    if grace:
        tree = _tree(pid, mark, tree)
        for process in tree:
            with suppress(psutil.Error):
                process.terminate()
        deadline = time.monotonic() + grace
        while _tree(pid, mark, tree) and time.monotonic() < deadline:
            time.sleep(0.05)
    # Frozen first, since a process that is killed orphans whatever it had just started.
    frozen: set[psutil.Process] = set()
    while fresh := _tree(pid, mark, tree | frozen) - frozen:
        for process in fresh:
            with suppress(psutil.Error):
                process.suspend()
                frozen.add(process)
        if not fresh & frozen:
            break
    for process in frozen:
        with suppress(psutil.Error):
            process.kill()


def _tree(pid: int | None, mark: str, known: "set[psutil.Process]") -> "set[psutil.Process]":
    import psutil

    found: list[psutil.Process] = []
    under: dict[int | None, list[psutil.Process]] = {}
    for number in psutil.pids():
        with suppress(psutil.Error, OSError):
            process, session = psutil.Process(number), system.session_of(number)
            if process.status() == psutil.STATUS_ZOMBIE:
                continue
            for above in {process.ppid(), session}:
                under.setdefault(above, []).append(process)
            if (
                process in known
                or (pid and pid in (number, session))
                or (mark and process.environ().get(MARK) == mark)
            ):
                found.append(process)
    for process in found:
        # On Windows an orphan still names its dead parent, whose pid may be in use again.
        with suppress(psutil.Error):
            born = process.create_time()
            found += (each for each in under.pop(process.pid, []) if each.create_time() >= born)
    return {process for process in found if process.pid != os.getpid()}
