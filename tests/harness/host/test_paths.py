import os
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.host import paths


@pytest.mark.parametrize(
    ("name", "safe"),
    [
        ("课表 2027.xlsx", "课表 2027.xlsx"),
        ("../../config.toml", "config.toml"),
        ("C:\\Users\\a.txt", "a.txt"),
        (".bashrc", "bashrc"),
        ("..", "file"),
        ("NUL.txt", "_NUL.txt"),
        ("a.txt:stream", "a.txt_stream"),
        ("cv\u202efdp.exe", "cvfdp.exe"),
        ("长" * 300 + ".pdf", "长" * 48 + ".pdf"),
    ],
)
def test_safe_names(name, safe):
    assert paths.safe_name(name) == safe


@given(st.text(st.characters(exclude_categories=()) | st.sampled_from("./\\ -"), max_size=300))
def test_any_name_becomes_one_visible_name(name):
    safe = paths.safe_name(name)
    assert re.fullmatch(r'[^./\\<>:"|?* -][^/\\<>:"|?*]*', safe) and safe.isprintable()
    assert len(safe.encode()) <= paths.NAME_BYTES + 1 and safe[-1] not in ". "


def test_a_new_file_replaces_nothing_and_follows_no_link(tmp_path):
    root, outside = tmp_path / "root", tmp_path / "outside"
    (root / "inbox").mkdir(parents=True)
    outside.mkdir()
    (root / "inbox/a.txt").symlink_to(outside / "made")
    (root / "linked").symlink_to(outside)
    assert paths.save(root, "inbox", "a.txt", b"1") == root / "inbox/a-2.txt"
    assert paths.save(root, "inbox", "a.txt", b"2").read_bytes() == b"2"
    assert (root / "inbox/a-2.txt").read_bytes() == b"1"
    assert paths.save(root, "linked/deep", "b.txt", b"3") == root / "b.txt"
    assert not list(outside.iterdir())


def test_a_link_that_appears_after_the_check_is_not_followed(tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/key").write_text("marker")
    (tmp_path / "folder").symlink_to(tmp_path / "outside")
    (tmp_path / "file").symlink_to(tmp_path / "outside/key")
    for attempt in (
        lambda: paths.open_plain(tmp_path / "folder/key"),
        lambda: paths.open_plain(tmp_path / "file"),
        lambda: paths.replace(tmp_path / "folder/key", b""),
        lambda: paths.entries(tmp_path / "folder"),
    ):
        with pytest.raises(OSError):
            attempt()
    paths.replace(tmp_path / "file", b"new")
    assert (tmp_path / "outside/key").read_text() == "marker"


def test_a_pipe_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OSError, match="ordinary"):
        paths.open_plain(tmp_path / "pipe")


def test_replacing_keeps_permissions_and_leaves_no_draft(tmp_path):
    (tmp_path / "run").touch(0o700)
    paths.replace(tmp_path / "run", b"new")
    assert [(name, facts.st_mode & 0o777) for name, facts in paths.entries(tmp_path)] == [
        ("run", 0o700)
    ]
