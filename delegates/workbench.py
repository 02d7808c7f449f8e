"""What a runner works with: the order, the worktree, and commands kept within their limits."""

import asyncio
import contextlib
import os
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from delegates import evidence, logs
from delegates.confinement import caches, variables, with_tools
from delegates.git import owner_environment
from delegates.runs import Order, Progress, Report, Run
from delegates.worktree import Worktree, erase
from harness.host import system
from harness.host.errors import Problem
from harness.host.language import Text
from harness.host.processes import MARK, end_tree
from harness.host.sandbox import Access, Sandbox

FLOOD = 2 << 30
TICK = 0.1

STALLED = Text(
    "{stage} has been silent for {minutes:g} min, and may be stuck.",
    "{stage} 已有 {minutes:g} 分钟没有输出，可能卡住了。",
)
LATE = Text("{stage} ran out of time and was ended.", "{stage} 超时，已被终止。")
FLOODED = Text("{stage} printed more than 2 GB and was ended.", "{stage} 输出超过 2 GB，已被终止。")

Watch = Callable[[bytes], bool]
"""Sees each line of a command's output. False ends the command."""


class Cancelled(Exception):
    pass


class Workbench:
    def __init__(self, run: Run, order: Order) -> None:
        self.run, self.order = run, order
        self.progress = run.read(Progress) or Progress(order.work, began=time.time())
        self.progress.starts += 1
        self.work = self.progress.work
        self.tree = Worktree(order, self.work)
        self.network = order.project.network and not order.offline
        self._deadline = time.monotonic() + order.settings.deadline_minutes * 60
        self._sandbox = Sandbox(order.sandbox) if order.sandbox else None
        self._mark, self._steps = str(run.folder), 0
        self.save()

    def save(self) -> None:
        self.run.write(self.progress)

    def notify(self, text: str) -> None:
        if text not in self.progress.notices:
            self.progress.notices.append(text)
            self.save()

    def prepare(self) -> None:
        """Get ready, and clear up after a runner that died."""
        system.adopt_orphans()
        if self._sandbox and (why := asyncio.run(self._sandbox.probe())):
            raise Problem(why)
        if self.progress.starts > 1:
            end_tree(mark=self._mark, grace=3)
            if self.tree.exists:
                Path(self.work.git_dir, "index.lock").unlink(missing_ok=True)
                self.tree.abort_merge()
                if self.progress.away:
                    self._come_back()

    def open(self) -> None:
        if not self.tree.exists:
            self.tree.add(self.order.project.tip())
            self.save()

    def keep_edits(self) -> None:
        if self.tree.exists:
            self.tree.commit(f"Work on: {self.order.title}")

    @contextlib.contextmanager
    def away(self, commit: str) -> Iterator[None]:
        """Have the worktree show another commit for a while."""
        self.progress.away = self.tree.git("branch", "--show-current") or self.tree.head
        self.save()
        try:
            self.tree.git("checkout", "-q", "--detach", commit)
            yield
        finally:
            self._come_back()

    def step(self, name: str) -> Path:
        """A new name in the run's folder."""
        self._steps += 1
        return self.run.folder / f"{self.progress.starts}-{self._steps:02}-{name}"

    def unchanged(self) -> contextlib.AbstractContextManager[None]:
        return self.tree.unchanged(self.step("set-aside"))

    def described(self, report: Report) -> Report:
        """The report, with what the diff shows."""
        if not self.tree.exists:
            return report
        diffstat = self.tree.describe(self.run.diff)
        weakened = evidence.weakened(logs.lines(self.run.diff))
        return replace(report, diffstat=diffstat, weakened=weakened, commit=self.tree.head)

    def shell(self, stage: str, command: str, *, network: bool) -> tuple[int, Path]:
        """Run one of the project's commands in the worktree."""
        env = variables("CI=1", *self.order.settings.env)
        return self.execute(stage, system.shell_argv(command), env, network=network)

    def execute(
        self,
        stage: str,
        argv: Sequence[str],
        env: Mapping[str, str],
        *,
        network: bool,
        prompt: str = "",
        state: Sequence[Path] = (),
        guarded: Sequence[Path] = (),
        watch: Watch | None = None,
    ) -> tuple[int, Path]:
        """Run a program in the worktree, and leave nothing of it. Returns its code and its log."""
        if self.run.cancelled:
            raise Cancelled
        env = {**env, "PWD": self.order.tree, MARK: self._mark}
        # What is absent cannot be made read-only, so it is taken away again if it appears.
        absent = [path for path in guarded if self._sandbox and not os.path.lexists(path)]
        if self._sandbox:
            cache = Path(self.order.cache)
            cache.mkdir(parents=True, exist_ok=True)
            env |= caches(cache)
            common = self.tree.git("rev-parse", "--path-format=absolute", "--git-common-dir")
            readable = [Path(common), self.tree.path / ".git", self.run.attachments]
            readable += [path for path in guarded if not path.is_symlink()]  # It could be a job's.
            own = Access(self.tree.path, [self.tree.path, cache, *state], readable, network=network)
            seen = with_tools(own, argv[0], env, self.order.settings, Path(self.order.home))
            argv = self._sandbox.wrap(argv, seen, env)
        process, log = self._start(stage, argv, env, self.tree.path, prompt)
        try:
            self._supervise(process, log, watch)
        finally:
            end_tree(os.getpid(), self._mark, grace=3 if process.poll() is None else 0)
            for path in absent:
                if path.parent in state and os.path.lexists(path):
                    shutil.move(path, self.step(f"set-aside-{path.name}"))
        return process.wait(), log

    def trusted(self, stage: str, command: str, seconds: float) -> tuple[int, Path]:
        """Run a command of the owner's in their checkout. What it starts may stay."""
        env = variables(*self.order.settings.env) | owner_environment()
        env["PA_HOME"] = self.order.home
        process, log = self._start(stage, system.shell_argv(command), env, self.order.project.root)
        try:
            return process.wait(seconds), log
        except subprocess.TimeoutExpired:
            end_tree(process.pid, grace=3)
            raise Problem(LATE(stage=stage)) from None

    def close(self) -> None:
        self.save()
        for log in (*self.run.folder.glob("*.out"), *self.run.folder.glob("*.err")):
            logs.trim(log)
        if not self.tree.exists and Path(self.order.cache).parent == self.run.folder.parent:
            erase(Path(self.order.cache))

    def _come_back(self) -> None:
        self.tree.git("checkout", "-q", "--force", self.progress.away)
        self.progress.away = ""
        self.save()

    def _start(
        self, stage: str, argv: Sequence[str], env: Mapping[str, str], cwd: Path, prompt: str = ""
    ) -> tuple[subprocess.Popen[bytes], Path]:
        """Its streams are files, so it never waits for us. A CLI's errors get their own."""
        self.progress.stage = stage
        self.save()
        log = self.step(f"{stage}.out")
        given, errors = log.with_suffix(".in"), log.with_suffix(".err") if prompt else log
        given.write_bytes(prompt.encode(errors="replace"))
        with open(given, "rb") as stdin, open(log, "ab") as stdout, open(errors, "ab") as stderr:
            process = subprocess.Popen(
                argv,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                cwd=cwd,
                env=env,
                **system.own_session(),
            )
        return process, log

    def _supervise(self, process: subprocess.Popen[bytes], log: Path, watch: Watch | None) -> None:
        stage, minutes = self.progress.stage, self.order.settings.stall_minutes
        files = list(log.parent.glob(f"{log.stem}.*"))
        heard, size = time.monotonic(), 0
        with open(log, "rb") as file:
            follower = logs.Follower(file)
            while True:
                over, read = process.poll() is not None, 0
                for line in islice(follower, 1000) if watch else ():
                    read += 1
                    if watch and not watch(line):
                        return
                if over and not read:
                    return
                if self.run.cancelled:
                    raise Cancelled
                if (now := time.monotonic()) > self._deadline:
                    raise Problem(LATE(stage=stage))
                if (grown := sum(path.stat().st_size for path in files)) > FLOOD:
                    raise Problem(FLOODED(stage=stage))
                if grown > size:
                    heard, size = now, grown
                elif now - heard > minutes * 60:
                    self.notify(STALLED(stage=stage, minutes=minutes))
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(0 if read else TICK)
