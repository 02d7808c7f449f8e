"""A job's own checkout and branch."""

import contextlib
import hashlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from delegates.git import DIFF, DOWNLOADED, Git, GitError
from delegates.runs import Order, Work

MANIFESTS = """package.json pyproject.toml requirements*.txt setup.py Cargo.toml go.mod Gemfile
    pom.xml *.gradle*"""
LOCKS = "package-lock.json pnpm-lock.yaml *.lock go.sum"


def erase(folder: Path) -> None:
    """Delete a folder, also one with read-only parts such as Go makes."""
    for parent, folders, _ in os.walk(folder):
        for inner in (Path(parent, name) for name in folders):
            if not (inner.is_symlink() or os.access(inner, os.W_OK)):
                with contextlib.suppress(OSError):
                    inner.chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)


def _anywhere(names: str) -> list[str]:
    return ["--", *(f":(glob)**/{name}" for name in names.split())]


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
        work.litter, work.left_out, work.set_up = [], [], ""
        # A branch under review may be a stranger's, so it gets none of the owner's files.
        for name in () if detached_at else order.project.copy:
            source, copy = order.project.root / name, self.path / name
            if source.exists() and self._vacant(copy):
                copy.parent.mkdir(parents=True, exist_ok=True)
                (shutil.copytree if source.is_dir() else shutil.copy)(source, copy)
                work.litter.append(Path(name).as_posix() + "/" * source.is_dir())
        work.git_dir = Git(self.path)("rev-parse", "--absolute-git-dir")
        self.fill_submodules()

    def fill_submodules(self) -> None:
        """Give each submodule its recorded files, out of the owner's checkout. They get no `.git`,
        which a job could edit, and nothing is fetched. What was edited there is undone.
        """
        trees = [(self.git, self._order.project.root)]
        for git, checkout in trees:
            if not (git.tree / ".gitmodules").exists():
                continue
            for entry in git.names("ls-files", "-z", "-s"):
                mode, commit, _, name = entry.replace("\t", " ", 1).split(" ", 3)
                source, path = checkout / name, git.tree / name
                if mode != "160000" or not (source / ".git").exists() or not self._inside(path):
                    continue
                store = Path(self._work.git_dir, f"sub-{hashlib.sha256(bytes(path)).hexdigest()}")
                if not store.exists():
                    self.repository("clone", "-q", "--bare", "--shared", str(source), str(store))
                if path.is_dir() and (inner := Git(path, str(store))).commit_of(commit):
                    inner("read-tree", "--reset", "-u", commit)
                    trees.append((inner, source))

    def remove(self) -> None:
        self._drop_folder()
        with contextlib.suppress(GitError):  # A review has none.
            self.repository("branch", "-D", self._order.branch)
        self._work.git_dir = ""

    def commit(self, message: str) -> None:
        git, branch = self.git, self._order.branch
        if git("branch", "--show-current") != branch:  # With no sandbox, a CLI can wander off.
            git("checkout", "-q", "-B", branch)
        git.commit(message, git.edited(but=self._work.litter))

    def abort_merge(self) -> None:
        if self.git.commit_of("MERGE_HEAD"):
            self.git("reset", "-q", "--hard")

    def dependencies(self) -> str:
        """A digest of what `setup` depends on."""
        files = self.git("ls-files", "-s", *_anywhere(f"{MANIFESTS} {LOCKS}"))
        return hashlib.sha256(os.fsencode(files + self._order.cache)).hexdigest()

    def commit_locks(self) -> None:
        """If the job changed the dependencies, what `setup` made of the lock files belongs to it."""
        differing = (*DIFF, "-z", "--name-only")
        if self.git.names(*differing, self._work.base, "HEAD", *_anywhere(MANIFESTS)):
            self.git.commit("Update the lock files", self.git.names(*differing, *_anywhere(LOCKS)))

    def note_litter(self) -> None:
        self._work.litter = sorted({*self._work.litter, *self.git.untracked()})

    @contextlib.contextmanager
    def noting_ignored(self) -> Iterator[None]:
        """Learn what is made meanwhile that git ignores, apart from caches and downloads."""
        before = {*self.git.untracked("-i")} - {*self._work.left_out}
        try:
            yield
        finally:
            self._work.left_out = [
                name
                for name in self.git.untracked("-i")
                if before.isdisjoint((name, *(f"{up.as_posix()}/" for up in Path(name).parents)))
                and not any(part[:1] == "." or part in DOWNLOADED for part in name.split("/"))
            ]

    @contextlib.contextmanager
    def as_merged(self, aside: Path) -> Iterator[None]:
        """Take away for a while what a merge would leave behind, so no check passes because of it."""
        self.fill_submodules()
        moved: dict[str, Path] = {}
        for name in self._work.left_out:
            if (path := self.path / name).exists() and self._inside(path):
                aside.mkdir(exist_ok=True)
                moved[name] = path.rename(aside / str(len(moved)))
        try:
            yield
        finally:
            # What was made again is a product of the build, and is not missed.
            self._work.left_out = [name for name in moved if self._vacant(self.path / name)]
            for name in self._work.left_out:
                (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                moved[name].rename(self.path / name)
            erase(aside)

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

    def _inside(self, path: Path) -> bool:
        """Whether no link, which a job could have made, leads it elsewhere."""
        name = os.path.relpath(path, self.path)
        return Path(os.path.realpath(path)) == self.path.resolve() / name

    def _vacant(self, path: Path) -> bool:
        return not os.path.lexists(path) and self._inside(path)

    def _drop_folder(self) -> None:
        # Git refuses to remove a worktree whose `.git` a job has spoilt, but not one that is gone.
        erase(self.path)
        with contextlib.suppress(GitError):
            self.repository("worktree", "remove", "--force", "--force", str(self.path))
