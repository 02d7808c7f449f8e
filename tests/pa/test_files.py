import io
import os
import time
from pathlib import Path

import pytest

from harness.host.errors import Problem
from pa.file_tools import READ, FileTools
from pa.files import Files
from tests.owner import Owner
from tests.standins.model import call, say

TEXT = "课表\r\n周一,数学\r\n周二,英语\r\n"


@pytest.fixture
def user(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path


@pytest.fixture
def files(user):
    (user / "hub/workspace").mkdir(parents=True)
    (user / "hub/config.toml").write_text("marker")
    (user / "notes/.git").mkdir(parents=True)
    return Files(user / "hub", user / "hub/workspace")


@pytest.fixture
def tools(files):
    return FileTools(files, None)


async def read(tools, path, **more):
    return (await tools.read_file(path, **more)).outside[0].text


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        ("", "utf-8"),
        ("\ufeff", "utf-8"),
        ("\ufeff", "utf-16-le"),
        ("\ufeff", "utf-16-be"),
        ("", "gbk"),
    ],
)
async def test_text_is_read_found_and_edited_as_it_was_saved(files, tools, mark, encoding):
    (path := files.workspace / "课.csv").write_bytes((mark + TEXT).encode(encoding))
    assert await read(tools, "课.csv") == TEXT.replace("\r", "")
    assert (await tools.search_files("英语")).text == "课.csv:3: 周二,英语"
    await tools.edit_file("课.csv", "数学\n周二", "物理\n周三")
    assert path.read_bytes() == (mark + "课表\r\n周一,物理\r\n周三,英语\r\n").encode(encoding)


@pytest.mark.parametrize(
    "text", ["", "é", "联通", "ok 😀", "\x1b[1m#$%^\x1b[0m", "a\n" * 9000 + "中"]
)
async def test_what_is_written_is_read(tools, text):
    await tools.write_file("new/deep/a.txt", text)
    assert await read(tools, "new/deep/a.txt") == text


async def test_a_long_file_is_read_in_parts(tools):
    await tools.write_file("long", "x" * READ + "the end")
    assert f"offset={READ}" in (await tools.read_file("long")).text
    assert await read(tools, "long", offset=READ) == "the end"


async def test_an_unclear_edit_changes_nothing(tools):
    await tools.write_file("a", "x x")
    for old, complaint in (("x", "2 times"), ("y", "does not hold"), ("", "does not hold")):
        with pytest.raises(Problem, match=complaint):
            await tools.edit_file("a", old, "z")
    await tools.edit_file("a", "x", r"\1", every=True)
    assert await read(tools, "a") == r"\1 \1"


async def test_what_cannot_be_read_is_explained(files, tools):
    (files.workspace / "binary").write_bytes(bytes(range(256)))
    with (files.workspace / "huge").open("wb") as huge:
        huge.truncate(99 << 20)
    complaints = {"binary": "not UTF-8", "huge": "99 MB", "none": "No such", ".": "ordinary"}
    for path, complaint in (complaints | {"a\0": "closed", "x" * 999: "too long"}).items():
        with pytest.raises(Problem, match=complaint):
            await tools.read_file(path)


async def test_no_path_or_link_leads_out(files, tools, user):
    (files.workspace / "link").symlink_to(user / "hub/config.toml")
    (files.workspace / "up").symlink_to(user / "hub")
    (files.workspace / "dangling").symlink_to(user / "new")
    for path in ("../config.toml", "~/hub/config.toml", "link", "up/config.toml", "dangling"):
        for attempt in (tools.read_file, tools.list_files, files.keep):
            with pytest.raises(Problem, match="closed"):
                await attempt(path)
        with pytest.raises(Problem, match="closed"):
            await tools.write_file(path, "")
    assert await tools.search_files("marker") == "Nothing found."


async def test_an_opened_home_keeps_keys_hooks_and_the_hub_closed(files, tools, user):
    (user / ".ssh").mkdir()
    (user / ".ssh/id").write_text("marker")
    files.open_folder(user, write=True)
    await tools.write_file("~/notes/a.md", "fine")
    await tools.write_file("in-workspace", "fine")
    for path in ("hub/config.toml", "HUB/config.toml", ".bashrc", "notes/.git/hooks/pre-commit"):
        with pytest.raises(Problem):
            await tools.write_file(f"~/{path}", "")
    assert await tools.search_files("marker", "~") == "Nothing found."
    assert (await tools.list_files("~")).text == "notes/"
    assert files.access(write=True).writable == [files.workspace]


async def test_a_read_only_folder_is_only_read(files, tools, user):
    (user / "notes/a.md").write_text("mine")
    files.open_folder(user / "notes")
    assert await read(tools, "~/notes/a.md") == "mine"
    with pytest.raises(Problem, match="read-only"):
        await tools.edit_file("~/notes/a.md", "mine", "yours")


async def test_what_is_replaced_in_an_opened_folder_is_kept(files, tools, user):
    (user / "notes/a.md").write_text("years of notes")
    files.open_folder(user / "notes", write=True)
    kept = (await tools.write_file("~/notes/a.md", "")).rpartition(" at ")[2].rstrip(".")
    assert await read(tools, kept) == "years of notes"
    os.utime(Path(kept).parent, (0, time.time() - 31 * 86_400))
    await files.keep("~/notes/a.md")
    assert not Path(kept).exists()


async def test_a_reader_gets_a_private_copy(files, tools):
    async def reader(path):
        assert not path.is_relative_to(files.workspace)
        return path.read_text().upper()

    files.readers[".pdf"] = reader
    await tools.write_file("a.PDF", "words")
    assert await read(tools, "a.PDF") == "WORDS"


async def test_an_image_is_shown_and_a_sent_file_cannot_be_swapped(hub, model):
    from PIL import Image

    Image.new("RGB", (9, 9)).save(picture := io.BytesIO(), "png")
    (path := hub.workspace / "图.png").write_bytes(picture.getvalue())
    model.script(call("read_file", path="图.png"), call("send_file", path="图.png"), say("."))
    sent, _ = await Owner(hub).say("Look, and send it")
    path.unlink()
    path.symlink_to(hub.db.path)
    assert any(message.images for message in model.requests[1].messages)
    assert Path(sent.files[0]).name == "图.png"
    assert Path(sent.files[0]).read_bytes() == picture.getvalue()


@pytest.mark.parametrize("folder", ["notes", "/", "{home}", "{home}/logs"])
async def test_a_folder_that_cannot_be_opened_is_named(open_hub, tmp_path, folder):
    with pytest.raises(Problem, match=r"files\.write cannot open"):
        await open_hub(files__write=folder.format(home=tmp_path / "pa"))
