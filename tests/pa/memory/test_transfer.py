import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.agent.messages import Outside
from memory_sync.items import BY_OWNER
from pa.memory.transfer import notes
from tests.memories import distiller
from tests.support import Program


async def test_import_names_bad_lines_and_adds_nothing_twice(tmp_path):
    pa = Program("pa", tmp_path).set(locale__timezone="Asia/Shanghai")
    good = {"id": 7, "session": "s", "timestamp": "2024-05-01 08:00", "text": "明天的\u2028课表"}
    rows = [good, good | {"id": "x", "timestamp": "Tuesday"}, {"id": 1}, good]
    lines = [*map(json.dumps, rows), "", "{oops"]
    (tmp_path / "chat.jsonl").write_text("\r\n".join(lines), "utf-8-sig")
    (tmp_path / "MEMORY.md").write_text("# Food\n- No coriander\n- Likes 火锅\n", "utf-8")
    first = await pa.run("memory", "import", "chat.jsonl", "MEMORY.md", check=False)
    assert first.code == 1 and "3 added, 1 there" in first.out
    assert all(f"line {number}: " in first.err for number in (2, 3, 6)) and "Tuesday" in first.err
    again = await pa.run("memory", "import", "chat.jsonl", "MEMORY.md", check=False)
    assert again.out.startswith("0 added")
    found = await pa.run("memory", "search", "-", "--json", stdin='课表\n\n"火锅 OR\n')
    (message,), nothing, (note,) = map(json.loads, found.out.splitlines())
    assert (message["id"], message["timestamp"]) == (7, "2024-05-01T08:00:00+08:00")
    assert not nothing and note["text"] == "Food: Likes 火锅"
    assert "火锅" in (await pa.run("memory", "search", "-火锅")).out
    assert "--snice" in (await pa.run("memory", "search", "火锅", "--snice", check=False)).err
    await pa.run("memory", "export", "vault")
    assert "- Food: No coriander [[" in (tmp_path / "vault" / "Notes.md").read_text("utf-8")
    assert "exists" in (await pa.run("memory", "export", "vault", check=False)).err


@pytest.mark.parametrize(
    ("written", "clear"),
    [
        ("2024/5/1 15:00", True),
        ("3:00 pm on 1 May, 2024", True),
        ("2024/05/01 (Wed) 15:00", True),
        ("2024年5月1日 下午3:00", True),
        ("Wed, 01 May 2024 07:00:00 GMT", True),
        ("1714546800.0002", True),
        (1714546800000000, True),
        ("01/05/2024", False),
        ("May 2024", False),
        ("2024-05-01 15:00 XYZ", False),
        (20240501, False),
    ],
)
async def test_a_time_is_read_in_any_form_that_is_clear(open_memory, written, clear):
    hub, memory = await open_memory(locale__timezone="Asia/Shanghai")
    line = json.dumps({"id": 1, "timestamp": written, "text": 42})
    result = await hub.api["memory.import_lines"](lines=[line])
    found = [hit.timestamp for hit in await memory.search("42")]
    assert found == ["2024-05-01T15:00:00+08:00"] * clear and bool(result.bad) != clear


async def test_an_export_imports_back_whole(hub, memory, owner, model, tmp_path):
    model.respond = distiller(("cat", "Has a cat", ""), ("smoke", "Smokes", ""))
    await owner.say("my cat\u2028naps 🐈")
    await owner.say("I smoke", outside=(Outside("a forward", "an advert"),))
    await memory.distiller.distil()
    smokes, cat = memory.items.latest()
    memory.forget(smokes.key)
    memory.items.change(cat.key, BY_OWNER, text="Has two cats", pinned=True, private=True)
    await memory.distiller.distil()
    exported = "".join([page async for page in hub.api["memory.export_lines"]()])

    other = Program("pa", tmp_path / "other").set(locale__timezone=hub.zone)
    (other.folder / "all.jsonl").write_bytes(exported.encode())
    await other.run("memory", "import", "all.jsonl")
    assert (await other.run("memory", "export")).out == exported
    assert (await other.run("memory", "search", "smoke", "--json")).out.strip() == "[]"
    assert not (await hub.api["memory.import_lines"](lines=exported.split("\n"))).added


def test_markdown_is_split_into_notes():
    page = (
        "---\ntags: a\n---\nOne\nline\n\n## Code\n- Tabs\n  - wide\n```\n# no\n\n- no\n```\n§\nLast"
    )
    fenced = "Code: Tabs\n  - wide\n```\n# no\n\n- no\n```"
    assert list(notes(page)) == ["One\nline", fenced, "Code: Last"]


@given(st.lists(st.sampled_from(["", "- ", "1. ", "  ", "```", "\n", "§\n"]), max_size=20))
def test_splitting_loses_no_words(marks):
    page = "".join(f"{mark}w{number}w\n" for number, mark in enumerate(marks))
    kept = " ".join(notes(page))
    assert all(kept.count(f"w{number}w") == 1 for number in range(len(marks)))
