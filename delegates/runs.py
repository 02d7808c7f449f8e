"""One run of a job is a folder. The hub leaves an order there, and a detached runner a report."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Literal, TypeVar

import msgspec
from msgspec import Struct

from delegates.clis.adapter import Usage
from delegates.git import owner_environment
from delegates.projects import Project
from delegates.settings import CodingConfig
from harness.host.home import SOURCE, write_private
from harness.host.language import Language
from harness.host.processes import detach
from harness.host.sandbox import SandboxConfig

T = TypeVar("T")
STARTS = 3
"""Runners that may die on one order before it is given up."""

Kind = Literal["work", "review", "land", "discard"]
Verdict = Literal[
    "verified",
    "unverified",
    "failed",
    "no_change",
    "needs_answer",
    "cancelled",
    "reviewed",
    "blocked",
    "merged",
    "deployed",
    "rolled_back",
    "discarded",
]


class Outcome(Struct, frozen=True, omit_defaults=True):
    """Of running the checks on one commit."""

    passed: bool
    failures: tuple[str, ...] = ()
    """The failing tests, where the output is in a form that we know."""
    output: str = ""


class Landing(Struct, omit_defaults=True):
    before: str
    merged: str
    failure: str = ""
    """Why the merge is being taken back."""
    revert: str = ""


class Work(Struct, omit_defaults=True):
    """What a job carries from run to run."""

    git_dir: str = ""
    """Empty while it has no worktree."""
    base: str = ""
    """The newest commit of the project's branch that the work includes."""
    cli: str = ""
    session: str = ""
    reopen: list[str] = []
    spent: dict[str, Usage] = {}
    litter: list[str] = []
    """Untracked files that were copied in, or left by setup and checks. Never committed."""
    left_out: list[str] = []
    """What the CLI made but git ignores, so that no merge brings it along."""
    set_up: str = ""
    """A digest of the dependency files as of the last good setup."""
    baselines: dict[str, Outcome] = {}
    landing: Landing | None = None
    """A merge that has begun and is not settled."""


class Order(Struct, frozen=True, omit_defaults=True):
    kind: Kind
    project: Project
    settings: CodingConfig
    """With every variable already as `NAME=value`."""
    home: str
    tree: str
    branch: str
    cache: str
    """Where package managers keep their downloads in the sandbox."""
    title: str
    work: Work
    sandbox: SandboxConfig | None
    language: Language = "en"
    brief: str = ""
    """All that a CLI must be told if it has not worked on this job before."""
    request: str = ""
    """What is new to one that has."""
    ref: str = ""
    """What to review."""
    offline: bool = False
    """Nothing that the job writes or runs may reach the network."""
    lenient: bool = False
    """The owner merges knowing of failures that came before the job."""


class Progress(Struct, omit_defaults=True):
    """Saved at each step, for the hub to show and for a later runner to go on from."""

    work: Work
    starts: int = 0
    began: float = 0
    stage: str = ""
    notices: list[str] = []
    """For the owner, at once. They may quote a CLI."""
    away: str = ""
    """Where the worktree must return to, while it shows another commit."""


class Report(Struct, frozen=True, omit_defaults=True):
    """Take all its text as outside text."""

    verdict: Verdict
    summary: str = ""
    """The CLI's own account."""
    problem: str = ""
    diffstat: str = ""
    output: str = ""
    """The end of what a failed command printed."""
    new: tuple[str, ...] = ()
    old: tuple[str, ...] = ()
    """Failing tests that failed before the job too."""
    passed: bool = False
    """In a review, the checks and lint ran and passed."""
    inherited: bool = False
    """The checks failed before the job, and no failure is known to be new."""
    weakened: tuple[str, ...] = ()
    """Tests that were deleted or skipped."""
    review: str = ""
    commit: str = ""
    seconds: float = 0


class Run:
    def __init__(self, folder: Path) -> None:
        import filelock

        self.folder = folder
        self.lock = filelock.FileLock(folder / "lock")
        """Held while a runner lives. A pid could be reused."""
        self.log = folder / "runner.log"
        self.diff = folder.with_name("changes.diff")
        self.attachments = folder.with_name("attachments")
        self._runner: subprocess.Popen[bytes] | None = None

    def read(self, kind: type[T]) -> T | None:
        try:
            return msgspec.json.decode(self._file(kind).read_bytes(), type=kind)
        except FileNotFoundError:
            return None

    def write(self, record: Order | Progress | Report) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        # A file name need not be valid Unicode, which msgspec would refuse.
        text = json.dumps(msgspec.to_builtins(record), ensure_ascii=False)
        write_private(self._file(type(record)), text.encode(errors="replace").decode())

    def launch(self) -> None:
        """Start a runner. One too many does no harm: it waits its turn, and finds the report."""
        argv = [sys.executable, "-m", "delegates.runner", str(self.folder)]
        self._runner = detach(argv, cwd=SOURCE, env=owner_environment(), log=self.log)

    def alive(self) -> bool:
        if self._runner and self._runner.poll() is None:
            return True
        try:
            with self.lock.acquire(blocking=False):
                return False
        except TimeoutError:
            return True

    def cancel(self) -> None:
        (self.folder / "cancel").touch()

    @property
    def cancelled(self) -> bool:
        return (self.folder / "cancel").exists()

    def _file(self, kind: type) -> Path:
        return self.folder / f"{kind.__name__.lower()}.json"
