"""When a job's project is the hub itself, the new version is on trial until it proves healthy.

The runner, which is the old code, keeps `trial.json` in the hub's home. While that exists, the
database is copied as soon as the old hub lets go of it, and a hub that starts takes no message.
Once the version is rejected, each start puts the copy back.
"""

import asyncio
import json
import sqlite3
from contextlib import closing
from pathlib import Path

from harness.host.errors import Problem
from harness.host.home import write_private
from harness.host.language import Text

REJECTED = Text(
    "This version failed its health check, and makes way for the last good one.",
    "这个版本未通过健康检查，将换回上一个正常版本。",
)


class Trial:
    def __init__(self, home: Path) -> None:
        self._file, self._started = home / "trial.json", home / "trial.started"
        self._database, self._copy = home / "pa.db", home / "trial.db"
        self._entered = self._read("phase")

    # The runner's side.

    def begin(self, run: Path) -> None:
        self._clear()
        write_private(self._file, json.dumps({"phase": "trying", "run": str(run)}))

    @property
    def started(self) -> bool:
        """Whether a hub has come up in this phase, if there is a trial."""
        return self._read("phase") in ("", self._started.exists() and self._started.read_text())

    def reject(self) -> None:
        if self._read("phase") == "trying":
            self._turn_to("rejected")

    def end(self) -> None:
        if self._read("phase") == "rejected" and self._copy.exists() and not self.started:
            self._turn_to("abandoned")  # No hub came back, and the next must still get the copy.
        else:
            self._clear()

    # The hub's side. It holds the home's lock throughout.

    def keep(self) -> None:
        """Call when the hub has closed its database."""
        if self._read("phase") and not self._copy.exists():
            draft = self._copy.with_suffix(".new")
            _copy(self._database, draft)
            draft.replace(self._copy)

    def prepare(self) -> None:
        """Call before the hub opens its database."""
        self.keep()
        if self._entered in ("rejected", "abandoned"):
            _copy(self._copy, self._database)
        if self._entered == "abandoned":
            self._clear()

    @property
    def pending(self) -> bool:
        return self._entered in ("trying", "rejected")

    async def wait(self) -> None:
        """Return when this hub may take messages. Raises `Problem` if it must make way."""
        from delegates.runs import STARTS, Run

        write_private(self._started, self._entered)
        run, launches = Run(Path(self._read("run"))), 0
        while (phase := self._read("phase")) == self._entered:
            if not run.alive() and self._file.exists():  # The machine was restarted.
                if (launches := launches + 1) > STARTS:
                    break
                run.launch()
            await asyncio.sleep(0.1)
        if self._entered == "trying" and phase in ("rejected", "abandoned"):
            raise Problem(REJECTED())
        self._clear()

    def _read(self, key: str) -> str:
        try:
            return str(json.loads(self._file.read_bytes())[key])
        except FileNotFoundError:
            return ""

    def _turn_to(self, phase: str) -> None:
        write_private(self._file, json.dumps({"phase": phase, "run": self._read("run")}))

    def _clear(self) -> None:
        for file in (self._file, self._started, self._copy):
            file.unlink(missing_ok=True)


def _copy(source: Path, target: Path) -> None:
    target.touch(mode=0o600)
    with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(target)) as new:
        old.backup(new)
