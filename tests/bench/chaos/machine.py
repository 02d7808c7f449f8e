"""What the two programs stand on, made to fail from outside: processes, wires, clock and disk."""

import asyncio
import contextlib
import os
import shutil
import struct
import subprocess
import time
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import psutil

from tests.standins.mail import Relay

STARTING = 15


class Size(NamedTuple):
    mib: int
    """Resident memory."""
    handles: int
    children: int


class Keeper:
    """Starts a program again whenever it ends, as a service manager would."""

    def __init__(self, program, log, disk):
        self.program, self.log = program, log
        self.deaths = 0
        """How often it ended unkilled, other than by failing to start on a full disk."""
        self._disk, self._up = disk, asyncio.Event()

    async def run(self):
        program = self.program
        # The log goes through a pipe, so that it is written even while the program's disk is full.
        with (
            self.log.open("ab") as log,
            subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=log) as pipe,
        ):
            streams = {"stdin": subprocess.DEVNULL, "stdout": pipe.stdin, "stderr": pipe.stdin}
            try:
                while True:
                    spells, born = self._disk.spells - self._disk.full, time.monotonic()
                    program.process = await asyncio.create_subprocess_exec(
                        *program.argv, "run", env=program.env, cwd=program.folder, **streams
                    )
                    self._up.set()
                    code = await program.process.wait()
                    self._up.clear()
                    stillborn = spells != self._disk.spells and time.monotonic() < born + STARTING
                    self.deaths += code != -9 and not stillborn
            finally:
                await program.stop()
                pipe.terminate()

    async def kill(self):
        while True:
            await self._up.wait()
            self._up.clear()
            with contextlib.suppress(ProcessLookupError):
                return self.program.process.kill()

    def size(self):
        process = psutil.Process(self.program.process.pid)
        rss = process.memory_info().rss
        return Size(rss >> 20, process.num_fds(), len(process.children(recursive=True)))


class Wire(Relay):
    """A relay before one of the stand-ins, which can be cut and can tell when something passes."""

    def __init__(self, address):
        parts = urlsplit(address if "//" in address else f"//{address}")
        super().__init__(parts.port, self._watch)
        self.far, self._traps = parts.netloc, []

    def passing(self, words):
        """A future for the moment at which these bytes next pass, in either direction."""
        self._traps.append((words, asyncio.Future()))
        return self._traps[-1][1]

    def _watch(self, data, from_client):
        self.up.clear()
        self.down.clear()
        self._traps = [trap for trap in self._traps if not trap[1].done()]
        if sprung := next((future for words, future in self._traps if words in data), None):
            sprung.set_result(None)
        return data

    async def _serve(self, reader, writer):
        with contextlib.suppress(OSError, asyncio.CancelledError), contextlib.closing(writer):
            await super()._serve(reader, writer)


class Clock:
    """The wall clock of both programs. The stand-ins keep the true time."""

    def __init__(self, path, *programs):
        self.furthest, self._path = 0, path
        path.write_bytes(bytes(8))
        for program in programs:
            program.env["CLOCK_OFFSET_FILE"] = str(path)
            program.env["PYTHONPATH"] += f"{os.pathsep}{Path(__file__).with_name('clock')}"

    def set(self, ahead):
        self.furthest = max(self.furthest, ahead)
        with self._path.open("r+b") as file:
            file.write(struct.pack("d", ahead))


class Disk:
    """The folder of both homes: a small tmpfs if that is asked for, which takes root."""

    def __init__(self, folder, mount):
        self.folder, self.mounted = folder, mount
        self.full, self.spells = False, 0

    def __enter__(self):
        self.folder.mkdir()
        if self.mounted:
            command = ["mount", "-t", "tmpfs", "-o", "size=384m", "tmpfs", self.folder]
            subprocess.run(command, check=True)
        return self

    def __exit__(self, *_):
        for process in self.users():
            with contextlib.suppress(psutil.Error):
                process.kill()
        if self.mounted:
            subprocess.run(["umount", "--lazy", self.folder], check=True)

    async def fill(self, seconds, *, ballast):
        """With `ballast` the tmpfs is filled. That spares what SQLite writes over in place, so
        the other way, a file size limit of nothing, is the harder one: every write fails.
        """
        self.full, self.spells = True, self.spells + 1
        try:
            with (self.folder / "ballast").open("wb") as file, contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    while True:
                        with contextlib.suppress(OSError):
                            if not (ballast and self.mounted):
                                self._limit(0)
                            elif free := shutil.disk_usage(self.folder).free:
                                end = os.fstat(file.fileno()).st_size
                                os.posix_fallocate(file.fileno(), end, min(free, 64 << 20))
                        await asyncio.sleep(0.1)
        finally:
            (self.folder / "ballast").unlink()
            for _ in range(2):  # A process may be born, and inherit the limit, meanwhile.
                self._limit(psutil.RLIM_INFINITY)
            self.full = False

    def users(self):
        """The two programs and all that they have started, even if it has been detached."""
        named = f"{self.folder}{os.sep}"
        return [
            process
            for process in psutil.process_iter(["cmdline", "environ"])
            if process.pid != os.getpid()
            and named in str([process.info["cmdline"], process.info["environ"]])
        ]

    def _limit(self, size):
        for process in self.users():
            with contextlib.suppress(psutil.Error):
                process.rlimit(psutil.RLIMIT_FSIZE, (size, psutil.RLIM_INFINITY))
