"""Our own use of git. It runs outside the sandbox, so nothing that a job wrote may make it run code."""

import os
import subprocess
from collections.abc import Collection
from pathlib import Path

from harness.host.errors import Problem
from harness.host.language import Text
from harness.host.system import environment, own_session

NO_GIT = Text(
    "git is not installed, and coding jobs need it. Install it and try again.",
    "没有安装 git，编码任务需要它。请安装后重试。",
)
SETTINGS = (
    f"core.hooksPath={os.devnull}",
    "core.fsmonitor=false",
    "core.quotePath=false",
    "core.longpaths=true",
    "commit.gpgSign=false",
    "submodule.recurse=false",
    "merge.autoStash=false",
    "rerere.enabled=false",
    "maintenance.auto=false",
)
DIFF = ("diff", "--no-color", "--no-ext-diff", "--no-textconv", "--ignore-submodules=dirty")
DOWNLOADED = frozenset(("node_modules", ".venv", "venv", "__pycache__"))
"""Folders that are no part of anyone's work, also where no .gitignore says so."""
PATIENCE = 900


def owner_environment() -> dict[str, str]:
    """For git and for deploying, which need the owner's agent and session, but no key of ours."""
    names = ("SSH_AUTH_SOCK", "DBUS_SESSION_BUS_ADDRESS", "DOCKER_HOST")
    return environment(proxy=True) | {
        name: os.environ[name] for name in names if name in os.environ
    }


class GitError(Problem):
    """Its message is git's own, and may hold names that a job chose."""


class Git:
    def __init__(self, tree: Path, git_dir: str = "") -> None:
        """With `git_dir`, the `.git` in the tree is not consulted."""
        self.tree = tree
        self._where = ["-C", str(tree)]
        if git_dir:
            self._where += [f"--git-dir={git_dir}", f"--work-tree={tree}"]

    def __call__(self, *arguments: str, given: str = "") -> str:
        settings = list(SETTINGS)
        if arguments[0] in ("commit", "commit-tree", "merge"):
            for key, otherwise in (("user.name", "pa"), ("user.email", "pa@localhost")):
                settings.append(f"{key}={self('config', '--default', otherwise, key)}")
        try:
            done = subprocess.run(
                ["git", *self._where, *(f for s in settings for f in ("-c", s)), *arguments],
                input=os.fsencode(given),
                capture_output=True,
                env=owner_environment() | {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0"},
                timeout=PATIENCE,
                **own_session(),  # Under Windows' service, each call would open a console.
            )
        except FileNotFoundError:
            raise Problem(NO_GIT()) from None
        if done.returncode:
            said = (done.stderr or done.stdout).decode(errors="replace").strip()
            raise GitError(f"git {arguments[0]}: {said[-1000:]}")
        return os.fsdecode(done.stdout).rstrip("\r\n")

    def names(self, *arguments: str) -> list[str]:
        """The output of a command that was given `-z`."""
        return self(*arguments).split("\0")[:-1]

    def commit_of(self, ref: str) -> str:
        """Empty if there is none."""
        try:
            return self("rev-parse", "-q", "--verify", "--end-of-options", f"{ref}^{{commit}}")
        except GitError:
            return ""

    def contains(self, commit: str, ancestor: str) -> bool:
        return not self("rev-list", "-1", f"{commit}..{ancestor}")

    def between(self, old: str, new: str) -> list[str]:
        return self.names(*DIFF, "-z", "--name-only", "--no-renames", old, new, "--")

    def edited(self, but: Collection[str] = ()) -> dict[str, str]:
        """Each file that differs from HEAD, with its status. `but` are untracked files to leave
        out, and folders ending in `/`. So is a nested repository: git would obey its config.
        """
        folders, files = tuple(name for name in but if name.endswith("/")), set(but)
        status = ("status", "--porcelain", "-z", "-uall", "--no-renames", "--ignore-submodules=all")
        return {
            name: state
            for state, name in ((line[:2], line[3:]) for line in self.names(*status))
            if state != "??"
            or (
                not (name.endswith("/") or name in files or name.startswith(folders))
                and DOWNLOADED.isdisjoint(name.split("/"))
            )
        }

    def untracked(self, *options: str) -> list[str]:
        """A folder stands for all that is in it, and ends in `/`."""
        return self.names("ls-files", "-z", "-o", "--exclude-standard", "--directory", *options)

    def commit(self, message: str, names: Collection[str]) -> None:
        """Commit these files as they are now, which also concludes a merge."""
        if names:
            listing = "".join(f"{name}\0" for name in names)
            self("update-index", "--add", "--remove", "--replace", "-z", "--stdin", given=listing)
        if self.commit_of("MERGE_HEAD") or self("write-tree") != self("rev-parse", "HEAD^{tree}"):
            self("commit", "-q", "--no-status", "-F", "-", given=message)

    def restate(self, commit: str, parent: str, message: str) -> str:
        """Make a commit on top of `parent` whose files are those of `commit`."""
        return self("commit-tree", f"{commit}^{{tree}}", "-p", parent, given=message)

    def checkout_of(self, branch: str) -> Path | None:
        """The worktree that has a branch checked out."""
        found = self("for-each-ref", "--format=%(worktreepath)", f"refs/heads/{branch}")
        return Path(found) if found else None
