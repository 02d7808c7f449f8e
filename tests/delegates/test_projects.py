import pytest

from delegates.projects import propose
from harness.host.errors import Problem
from tests.standins.coding import commit, git

EXTRAS = "[project.optional-dependencies]\ndev = []"


@pytest.mark.parametrize(
    ("files", "setup", "check"),
    [
        (
            {"package.json": '\ufeff{"scripts": {"test": "x"}}', "pnpm-lock.yaml": ""},
            "pnpm install",
            "pnpm run test",
        ),
        (
            {"package.json": '{"scripts": {"test": "no test specified", "build": "x"}}'},
            "npm install",
            "npm run build",
        ),
        ({"package.json": "[broken", "Makefile": "test:\n"}, "npm install", "make test"),
        ({"pyproject.toml": EXTRAS, "tests/test_a.py": ""}, "-e '.[dev]'", "-m pytest"),
        ({"pyproject.toml": EXTRAS, "uv.lock": "", "test_a.py": ""}, "--extra dev", "pytest"),
        ({"requirements.txt": ""}, "-r requirements.txt", ""),
        ({"test_a.py": "def test_a(): assert False"}, "pip install pytest", "-m pytest"),
        ({"test_a.py": "class A(TestCase): ..."}, "", "-m unittest"),
        ({"app/tests/test_a.py": "", "requirements-dev.txt": ""}, "-dev.txt", "-m pytest"),
        ({"go.mod": ""}, "go mod download", "go test ./..."),
    ],
)
def test_commands_are_proposed_from_the_files(files, setup, check, tmp_path):
    root = tmp_path / "project"
    git(tmp_path, "init", "-qb", "trunk", root)
    commit(root, files | {"docs/a": ""})
    project = propose(root / "docs")
    assert (project.root, project.branch) == (root.resolve(), "trunk")
    assert setup in project.setup
    assert project.check.endswith(check) if check else not project.check


def test_what_is_no_repository_or_has_no_commit_is_explained(tmp_path):
    with pytest.raises(Problem, match="git init"):
        propose(tmp_path / "absent")
    git(tmp_path, "init", "-q", "empty")
    with pytest.raises(Problem, match="commit once"):
        propose(tmp_path / "empty")
