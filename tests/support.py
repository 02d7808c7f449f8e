"""What tests of every kind share: waiting, clean environments and real processes."""

import asyncio
import inspect
import os
import shutil
import socket
import sys
import time
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"
PATIENCE = 60


def need(program):
    """The path of a program. Without it the test is skipped, or in CI fails."""
    if not (found := shutil.which(program) or shutil.which(program, path="/usr/sbin")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")
    return found


def shared(path):
    """A file of the reference material beside the checkout. Without it the test is skipped."""
    if not (SHARED / path).exists():
        pytest.skip(f"../shared/{path} is absent")
    return SHARED / path


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


async def eventually(condition, timeout=PATIENCE):
    """Wait until `condition()`, which may be async, is true, and return its value."""
    deadline = time.monotonic() + timeout
    while True:
        value = condition()
        if value := await value if inspect.isawaitable(value) else value:
            return value
        assert time.monotonic() < deadline, f"never true: {inspect.getsource(condition).strip()}"
        await asyncio.sleep(0.02)


def clean_environment(home):
    """An environment with none of this shell's keys or endpoints."""
    home.mkdir(parents=True, exist_ok=True)
    kept = {name: os.environ[name] for name in ("SYSTEMROOT", "COMSPEC") if name in os.environ}
    path = [str(Path(sys.executable).parent), "/usr/local/bin", *os.defpath.split(os.pathsep)]
    return kept | {
        "HOME": str(home),
        "USERPROFILE": str(home),
        "PATH": os.pathsep.join(path),
        "LANG": "C.UTF-8",
        "PYTHONPATH": str(ROOT),
    }


class Finished(NamedTuple):
    code: int
    out: str
    err: str


class Program:
    """`pa` or `qqbot` as real processes, with a home of their own under `folder`."""

    def __init__(self, name, folder):
        self.name, self.folder = name, folder
        self.home = folder / name
        self.home.mkdir(parents=True, exist_ok=True)
        self.workspace = self.home / "workspace"
        self.argv = [sys.executable, "-m", name]
        self.env = clean_environment(folder / f"{name}-user")
        self.env[f"{name.upper()}_HOME"] = str(self.home)
        self.set(search__provider="none")  # The default would ask real search engines.
        self.process = None
        self._output = folder / f"{name}.out"

    def set(self, **settings):
        """`set(model__name="x")` sets `[model] name` through the environment. None unsets."""
        for key, value in settings.items():
            self.env.pop(f"{self.name}_{key}".upper(), None)
            if value is not None:
                self.env[f"{self.name}_{key}".upper()] = str(value)
        return self

    def configure(self, toml):
        """Add to config.toml."""
        with (self.home / "config.toml").open("a", encoding="utf-8") as file:
            file.write(inspect.cleandoc(toml) + "\n")
        return self

    async def start(self):
        """Start the daemon. This does not wait for it to be ready."""
        with self._output.open("ab") as output:
            self.process = await self._spawn(
                "run", stdin=asyncio.subprocess.DEVNULL, stdout=output, stderr=output
            )
        return self

    async def ready(self):
        """Wait until `pa run` takes commands."""
        address = self.home / "control.json"
        await eventually(lambda: address.exists() or self.process.returncode is not None)
        assert address.exists(), self.output

    async def kill(self):
        """SIGKILL the daemon alone, as a crash would."""
        if self.process and self.process.returncode is None:
            self.process.kill()
            await self.process.wait()
        (self.home / "control.json").unlink(missing_ok=True)

    async def stop(self):
        """Ask the daemon to stop, and see that it does."""
        if self.process and self.process.returncode is None:
            self.process.terminate()
            try:
                await asyncio.wait_for(self.process.wait(), 30)
            finally:
                await self.kill()

    async def restart(self):
        await self.kill()
        return await self.start()

    async def run(self, *args, stdin="", check=True):
        """Run one command to its end."""
        pipe = asyncio.subprocess.PIPE
        process = await self._spawn(*args, stdin=pipe, stdout=pipe, stderr=pipe)
        try:
            out, err = await asyncio.wait_for(process.communicate(stdin.encode()), 2 * PATIENCE)
        finally:
            if process.returncode is None:
                process.kill()
        finished = Finished(process.returncode, out.decode(), err.decode())
        assert not (check and finished.code), finished
        return finished

    @property
    def output(self):
        """All that the daemon has printed, which includes its log."""
        return self._output.read_text("utf-8", "replace") if self._output.exists() else ""

    def _spawn(self, *args, **streams):
        return asyncio.create_subprocess_exec(
            *self.argv, *map(str, args), env=self.env, cwd=self.folder, **streams
        )
