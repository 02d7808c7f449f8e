"""What the commands that `pa` and `qqbot` have in common need to know of each."""

import asyncio
import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from harness.host.errors import Problem
from harness.host.home import HomeTaken, find_home, hold
from harness.host.language import speak, spoken

if TYPE_CHECKING:
    from harness.host.runtime import Runtime


@dataclass(frozen=True)
class Program:
    name: str
    assemble: Callable[[Path, Mapping[str, str]], "Runtime"]
    ready: str
    """A file in the home that the daemon writes once it is up."""
    bare: Mapping[str, str]
    """Made-up variables with which it assembles every part that has tables. Nothing is dialled."""

    @property
    def home(self) -> Path:
        return find_home(self.name)

    @property
    def database(self) -> Path:
        return self.home / f"{self.name}.db"

    @property
    def running(self) -> bool:
        try:
            with hold(self.home):
                return False
        except HomeTaken:
            return True

    def check_config(self) -> None:
        """Raises at a config with which it could not start."""

        async def check() -> None:
            async with self.rehearsal():
                pass

        language = spoken()
        asyncio.run(check())
        speak(language)

    @asynccontextmanager
    async def rehearsal(
        self, assemble: Callable[[Path, Mapping[str, str]], "Runtime"] | None = None
    ) -> AsyncIterator["Runtime"]:
        """The program on its real config and an empty database. Raises at a bad config.

        A running daemon is not disturbed, and its database is not migrated under it.
        """
        home = self.home
        with tempfile.TemporaryDirectory(
            prefix=".rehearsal-", dir=home, ignore_cleanup_errors=True
        ) as scratch:
            for pattern in ("config.toml*", ".env*", "bridge.pem"):
                for file in filter(Path.is_file, home.glob(pattern)):
                    with suppress(FileNotFoundError):
                        shutil.copy(file, scratch)
            try:
                runtime = (assemble or self.assemble)(Path(scratch), os.environ)
            except Problem as problem:
                raise Problem(str(problem).replace(scratch, str(home))) from None
            try:
                yield runtime
            finally:
                await runtime.close()

    def try_out(self, home: Path) -> None:
        """Open another home's database with this version, and close it again."""

        async def once() -> None:
            await self.assemble(home, self.bare).close()

        asyncio.run(once())
