import os
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pa.command_grants import scope, words_of


@pytest.fixture
def targets(tmp_path):
    return lambda command: set(scope(command, tmp_path, [tmp_path]).targets)


@pytest.mark.parametrize(
    ("granted", "later"),
    [
        ("git status", "git status --short"),
        ("git push --force", "git push --force origin main"),
        ("git log", "git log -5 --oneline --stat --decorate"),
        ("git commit -m 'fix: one'", 'git commit -a -m "修好了"'),
        ("systemctl status nginx", "systemctl status ssh"),
        ("df -h", " df -h\n"),
        ("uptime && df -h | tail -1", "uptime && df -h | tail -1"),
    ],
)
def test_a_grant_covers(targets, granted, later):
    assert targets(later) and targets(later) <= targets(granted)


@pytest.mark.parametrize(
    ("granted", "later"),
    [
        *(
            ("git status", f"git status{tail}")
            for tail in ("; id", " && id", " | sh", " & id", "\nid", " $(id)", " `id`", " > a")
        ),
        ("git status", 'git status "$(id)"'),
        ("git status", "git status <(id)"),
        ("git status", "git status 'a’; id; ‘b'"),
        ("git status", "git push"),
        ("git push", "git push --force"),
        ("git push", "git push --force-with-lease"),
        ("git push", "git push origin main -f"),
        ("git push", "git push origin main --del"),
        ("git push", "git push origin +main"),
        ("git push", "git push origin :main"),
        ("git reset", "git reset --hard"),
        ("git status", "git -c core.fsmonitor=id status"),
        ("git status", "GIT_DIR=x git status"),
        ("git status", "./git status"),
        ("git fetch", "git fetch --upload-pack=id"),
        ("git fetch", "git fetch --upload-pack id"),
        ("git fetch", "git fetch https://example.invalid/data"),
        ("git fetch", "git fetch me@example.invalid:data"),
        ("git grep a", "git grep -Oid a"),
        ("git diff", "git diff ../config.toml b"),
        ("git diff", "git diff a/../../config.toml b"),
        ("git diff", "git diff /some/file b"),
        ("git config user.name A", "git config core.pager id"),
        ("uv run pytest", "uv run id"),
        ("sudo systemctl status", "sudo systemctl stop"),
        ("ssh web uptime", "ssh web reboot"),
        ("curl localhost", "curl localhost example.invalid"),
        ("python -c 'print(1)'", "python -c 'print(2)'"),
        ("pa grants", "pa grants add site example.invalid"),
    ],
)
def test_a_grant_does_not_cover(targets, granted, later):
    assert targets(granted)
    assert not (targets(later) and targets(later) <= targets(granted))


@pytest.mark.parametrize(
    ("command", "file", "lapses"),
    [
        ("python report.py", "report.py", True),
        ("python report.py", "json.py", True),
        ("python report.py", "notes.md", False),
        ("sh notes.md", "notes.md", True),
        ("curl -K options.txt", "options.txt", True),
        ("make test", "Makefile", True),
        ("unheard-of check", ".toolrc", True),
        ("git status", ".git/config", True),
        ("git status", "sub/.git/hooks/post-index-change", True),
        ("git status", "config", True),
        ("git status", ".git/index", False),
        ("git status", "report.py", False),
        ("gh issue list", "report.py", False),
        ("gh issue list", ".git/config", True),
        ("df -h", "report.py", False),
    ],
)
def test_a_grant_lapses_when_a_file_could_steer_it(targets, tmp_path, command, file, lapses):
    (path := tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    absent = targets(command)
    path.write_text("one")
    present = targets(command)
    path.write_text("another")
    assert len({frozenset(each) for each in (absent, present, targets(command))}) == 1 + 2 * lapses


def test_a_link_out_of_the_workspace_is_never_covered(targets, tmp_path):
    (tmp_path / "notes").symlink_to(tmp_path.parent)
    assert not targets("cat notes") and not targets("git diff notes/key")


def test_a_planted_program_is_not_taken_for_the_real_one(targets, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    real = targets("df -h")
    (tmp_path / "df").touch(0o755)
    assert targets("df -h") != real


@given(st.lists(st.sampled_from([*"a中-=/ '\"$;\\\n#~*{},!\t", "'a b'", '"c;d"', " x"])))
def test_literal_words_are_the_words_that_the_shell_sees(pieces):
    command = "printf '%s\\0' first " + "".join(pieces)
    if words := words_of(command):
        seen = subprocess.check_output(["/bin/bash", "-c", command], text=True)
        assert seen.split("\0")[:-1] == words[2:]


@pytest.mark.parametrize(
    "command", ["curl $(cat a.md)", """echo "'$(cat a.md)'" | sh""", "sh *.md"]
)
def test_what_is_unknown_until_it_runs_has_no_grant(targets, command):
    assert not targets(command)
