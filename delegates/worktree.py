"""A job's own checkout and branch."""

import contextlib
import hashlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from delegates.git import DIFF, Git, GitError
from delegates.runs import Order, Work

DEPENDENCY_FILES = (
    *("package.json", "package-lock.json", "*.lock", "pnpm-lock.yaml", "pyproject.toml"),
    *("requirements*.txt", "setup.py", "Cargo.toml", "go.mod", "Gemfile", "pom.xml", "*.gradle*"),
)


class Worktree:
    def __init__(self, order: Order, work: Work) -> None:
        self.path, self.repository = Path(order.tree), Git(order.project.root)
        self._order, self._work = order, work

    @property
    def git(self) -> Git:
        return Git(self.path, self._work.git_dir)

    @property
    def head(self) -> str:
        return self.git("rev-parse", "HEAD")

    @property
    def exists(self) -> bool:
        return bool(self._work.git_dir) and self.path.exists()

    @property
    def changed(self) -> bool:
        return bool(self.git.between(self._work.base, "HEAD"))

    def add(self, base: str, detached_at: str = "") -> None:
        """Check out the job's branch, which is made at `base` unless it is there still."""
        order, work = self._order, self._work
        self._drop_folder()
        kept = work.git_dir and self.repository.commit_of(f"refs/heads/{order.branch}")
        if detached_at:
            where = ["--detach", order.tree, detached_at]
        else:
            where = ["--no-track", "-B", order.branch, order.tree, kept or base]
        self.repository("worktree", "add", "-q", *where)
        work.base = work.base if kept else base
        work.litter, work.set_up = [], ""
        # A branch under review may be a stranger's, so it gets none of the owner's files.
        for name in () if detached_at else order.project.copy:
            source, copy = order.project.root / name, self.path / name
            inside = copy.resolve().is_relative_to(self.path.resolve())
            if inside and source.exists() and not os.path.lexists(copy):
                copy.parent.mkdir(parents=True, exist_ok=True)
                (shutil.copytree if source.is_dir() else shutil.copy)(source, copy)
                work.litter.append(Path(name).as_posix() + "/" * source.is_dir())
        work.git_dir = Git(self.path)("rev-parse", "--absolute-git-dir")

    def remove(self) -> None:
        self._drop_folder()
        with contextlib.suppress(GitError):  # A review has none.
            self.repository("branch", "-D", self._order.branch)
        self._work.git_dir = ""

    def commit(self, message: str) -> None:
        git, branch = self.git, self._order.branch
        if git("branch", "--show-current") != branch:  # With no sandbox, a CLI can wander off.
            git("checkout", "-q", "-B", branch)
        git.commit_all(message, but=self._work.litter)

    def abort_merge(self) -> None:
        if self.git.commit_of("MERGE_HEAD"):
            self.git("reset", "-q", "--hard")

    def dependencies(self) -> str:
        patterns = (f":(glob)**/{name}" for name in DEPENDENCY_FILES)
        return hashlib.sha256(os.fsencode(self.git("ls-files", "-s", "--", *patterns))).hexdigest()

    def note_litter(self) -> None:
        untracked = self.git.names("ls-files", "-z", "-o", "--exclude-standard", "--directory")
        self._work.litter = sorted({*self._work.litter, *untracked})

    @contextlib.contextmanager
    def unchanged(self, aside: Path) -> Iterator[None]:
        """Undo what is written meanwhile. It is moved aside, as it could be the owner's edit."""
        try:
            yield
        finally:
            edited = self.git.edited(but=self._work.litter)
            for name, status in edited.items():
                if "D" not in status:
                    (aside / name).parent.mkdir(parents=True, exist_ok=True)
                    shutil.move(self.path / name, aside / name)
            if edited:
                self.git("reset", "-q", "--hard")

    def describe(self, diff: Path) -> str:
        """Write the job's diff to a file, and return its diffstat."""
        span = (self._work.base, "HEAD", "--")
        self.git(*DIFF, "--src-prefix=a/", "--dst-prefix=b/", f"--output={diff}", *span)
        return self.git(*DIFF, "--stat=56,36,12", *span)

    def _drop_folder(self) -> None:
        # Git refuses to remove a worktree whose `.git` a job has spoilt, but not one that is gone.
        shutil.rmtree(self.path, ignore_errors=True)
        with contextlib.suppress(GitError):
            self.repository("worktree", "remove", "--force", "--force", str(self.path))
