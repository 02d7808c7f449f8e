"""A repository that jobs may work on, and a first guess at how to build and check it."""

import json
import re
import sys
import sysconfig
import tomllib
from collections.abc import Callable
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from delegates.git import Git, GitError
from harness.host.errors import Problem
from harness.host.home import SOURCE
from harness.host.language import Text
from harness.host.system import console_python, shell_program

NOT_A_REPOSITORY = Text(
    "{path} is not a git checkout. Run `git init` there and commit once, or check the path.",
    "{path} 不是 git 工作目录。请在那里运行 `git init` 并提交一次，或检查路径。",
)
NO_BRANCH = Text(
    "{path} is not on a branch that has a commit. Check one out, or commit once.",
    "{path} 当前不在有提交的分支上。请先切换到一个分支，或提交一次。",
)
NO_SUCH_BRANCH = Text(
    "{path} has no branch {branch}. Name another with `pa project add PATH --branch NAME`.",
    "{path} 中没有 {branch} 分支。请用 `pa project add 路径 --branch 分支名` 另行指定。",
)
SETTINGS_FILES = (".env", ".env.local", ".env.test")
REQUIREMENTS = ("requirements.txt", "requirements-dev.txt", "requirements-test.txt")
OWN_TESTS = "-q tests/qqbot tests/bridge tests/harness/agent"
"""They cover the bot, and need no program that a job's sandbox lacks."""


class Project(Struct, frozen=True, omit_defaults=True):
    path: str
    """The owner's checkout."""
    branch: str = "main"
    """Jobs start from this branch and merge into it."""
    cli: str = ""
    """The coding CLI to try first."""
    critic: str = ""
    """A second CLI that reviews each diff."""
    setup: str = ""
    """Installs dependencies in a job's worktree: sandboxed, with network."""
    check: str = ""
    """Runs the tests, sandboxed. Exit code 0 verifies a job."""
    lint: str = ""
    """Run beside `check` when a branch is reviewed."""
    deploy: str = ""
    """Run in the checkout after a merge, with no sandbox."""
    health: str = ""
    """Tried in the checkout after `deploy` until it passes. If it never does, the merge is reverted."""
    copy: tuple[str, ...] = ()
    """Ignored files to copy into each worktree, such as `.env`."""
    network: bool = False
    """Whether the checks, and Codex's commands, may use the network."""
    push: bool = False
    """Push the branch after a good merge."""
    bridge: bool = False
    """The owner may start jobs on it from QQ."""
    itself: bool = False
    """It is this hub, and `deploy` restarts it: the new version is tried before it takes messages."""

    @property
    def root(self) -> Path:
        return Path(self.path).expanduser()

    def tip(self) -> str:
        """The newest commit of its branch."""
        if not (commit := Git(self.root).commit_of(f"refs/heads/{self.branch}")):
            _checkout(self.root)  # Says so if the whole repository is gone.
            raise Problem(NO_SUCH_BRANCH(path=self.root, branch=self.branch))
        return commit


def propose(path: Path) -> Project:
    """A project for the checkout at or around `path`. Nothing in it is run."""
    git = Git(root := _checkout(path))
    if not (branch := git("branch", "--show-current")) or not git.commit_of("HEAD"):
        raise Problem(NO_BRANCH(path=root))
    setup, check, lint = _commands(git)
    copy = tuple(name for name in git.untracked("-i", "--", ".env*") if name in SETTINGS_FILES)
    project = Project(str(root), branch, setup=setup, check=check, lint=lint, copy=copy)
    return _as_itself(project) if root == SOURCE else project


def create(path: Path) -> Project:
    """A new, empty repository."""
    path.mkdir(parents=True, exist_ok=True)
    git = Git(path)
    git("init", "-q", "-b", "main")
    git("commit", "-q", "--allow-empty", "-m", "Start the project")
    return Project(str(path))


def _checkout(path: Path) -> Path:
    try:
        return Path(Git(path)("rev-parse", "--show-toplevel")).resolve()
    except GitError as error:
        raise Problem(f"{NOT_A_REPOSITORY(path=path)} ({error})") from None


def _as_itself(project: Project) -> Project:
    """`pa` need not be on the PATH, and scripts/start also installs a new version's libraries."""
    python = shell_program(console_python())
    pa = (
        f"{python} {'scripts/start' if Path(sys.prefix).resolve() == SOURCE / '.venv' else '-m pa'}"
    )
    check = project.check and f"{project.check} {OWN_TESTS}"
    deploy, health = f"{pa} service restart", f"{pa} doctor --after-deploy"
    return replace(project, check=check, deploy=deploy, health=health, itself=True)


def _commands(git: Git) -> tuple[str, str, str]:
    """The setup, check and lint commands that the files of a repository suggest."""
    root, tests = git.tree, git.names("ls-files", "-z", ":(glob)**/test_*.py", "*_test.py")

    def text(name: str) -> str:
        file = root / name
        return file.read_text("utf-8-sig", "replace") if file.is_file() else ""

    def parsed(parse: Callable[[str], Any], name: str, *keys: str) -> dict[str, Any]:
        try:
            return dict(reduce(getitem, keys, parse(text(name))))
        except (ValueError, KeyError, TypeError):
            return {}

    def has(*names: str) -> bool:
        return any((root / name).exists() for name in names)

    setup = check = lint = ""
    python = "python3" if Path(sys.executable).with_name("python3").exists() else "python"
    extras = parsed(tomllib.loads, "pyproject.toml", "project", "optional-dependencies")
    extra = next((name for name in ("test", "tests", "dev") if name in extras), "")
    wanted = [f"-r {name}" for name in REQUIREMENTS if has(name)]
    described = any(
        parsed(tomllib.loads, "pyproject.toml", key) for key in ("project", "build-system")
    )
    if has("setup.py") or (described and (has("src") or not wanted)):
        wanted.append(f"-e '.{extra and f'[{extra}]'}'")
    # unittest passes when it finds no test, and it finds none of pytest's, nor any in a folder.
    plain = all("/" not in name and "TestCase" in text(name) for name in tests)
    if has("package.json"):
        locks = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "bun.lock": "bun"}
        tool = next((tool for lock, tool in locks.items() if has(lock)), "npm")
        scripts = parsed(json.loads, "package.json", "scripts")
        if "no test specified" in str(scripts.get("test")):  # What `npm init` writes.
            del scripts["test"]
        setup = f"{tool} install"
        check = next((f"{tool} run {name}" for name in ("test", "build") if name in scripts), "")
        lint = f"{tool} run lint" if "lint" in scripts else ""
    elif has("Cargo.toml"):
        setup, check, lint = "cargo fetch", "cargo test --offline", "cargo clippy --offline"
    elif has("go.mod"):
        setup, check, lint = "go mod download", "go test ./...", "go vet ./..."
    elif has("uv.lock"):
        setup = f"uv sync{extra and f' --extra {extra}'}; uv pip install pytest"
        check = "uv run --no-sync pytest" if tests else ""
    elif wanted or not plain:
        inner = Path(sysconfig.get_path("scripts", "venv", {"base": ".venv"}), "python")
        setup = f"{python} -m venv .venv; {inner} -m pip install {' '.join(['pytest', *wanted])}"
        check = f"{inner} -m pytest" if tests else ""
    elif tests:
        check = f"{python} -m unittest"
    if not check and re.search(r"^test\s*:", text("Makefile"), re.MULTILINE):
        check = "make test"
    return setup, check, lint
