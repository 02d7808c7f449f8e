import subprocess

import pytest
import yaml
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from pa.cli import main
from pa.commands.skill import FOLDER_PAGE
from pa.skills import IN_PROMPT, front_matter
from tests.everyday import *  # noqa: F403
from tests.standins.model import call
from tests.support import need


def write(folder, name, description="Use when: filing expenses", body="STEP ONE"):
    folder.mkdir(parents=True, exist_ok=True)
    text = f"---\nname: {name}\ndescription: {description}\nmetadata:\n  name: no\n---\n{body}\n"
    (folder / "SKILL.md").write_text(text, encoding="utf-8-sig", newline="\r\n")
    return folder


@pytest.fixture
def command(hub):
    runner = CliRunner(env={"PA_HOME": str(hub.home)})
    return lambda *words: runner.invoke(main, ["skill", *map(str, words)]).output


async def test_an_added_skill_is_named_at_once_and_read_on_demand(
    owner, model, command, use, tmp_path
):
    need("bwrap")
    source = write(tmp_path / "source", "报销")
    (source / "more.md").write_text("STEP TWO")
    (tmp_path / "private").write_text("MARKER")
    (source / "link.md").symlink_to(tmp_path / "private")
    assert "报销\tUse when: filing expenses" in command("add", source)
    assert "--replace" in command("add", source)
    assert "STEP ONE" in await use(owner, "read_skill", name="报销")
    assert "报销: Use when" in model.requests[0].system and "STEP" not in model.requests[0].text
    assert "STEP TWO" in await use(owner, "read_skill", name="报销", file="more.md")
    for file in ("link.md", "../../pa.db"):
        assert "has no file" in await use(owner, "read_skill", name="报销", file=file)
    path = owner.hub.home / "skills" / "报销" / "SKILL.md"
    assert "read-only" in await use(owner, "write_file", path=str(path), content="x")
    script = await use(owner, "shell", command=f"cat {path.with_name('more.md')}; rm {path}")
    assert "STEP TWO" in script and path.exists()
    command("remove", "报销")
    assert command("list") == ""


async def test_a_repository_gives_its_skills_or_a_chosen_one(command, tmp_path):
    for name in ("one", "two"):
        write(tmp_path / "repo" / "skills" / name, name)
    git = [
        need("git"),
        "-C",
        tmp_path / "repo",
        "-c",
        "user.name=a",
        "-c",
        "user.email=a@localhost",
    ]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "Add skills"]):
        subprocess.run([*git, *words], check=True)
    url = (tmp_path / "repo").as_uri()
    command("add", url, "--only", "two")
    assert command("list").split("\t")[0] == "two"
    command("add", url, "--replace")
    assert len(command("list").splitlines()) == 2
    assert "neither a folder" in command("add", "nowhere")
    page = FOLDER_PAGE.fullmatch("https://example.org/o/r/blob/main/skills/pdf/SKILL.md")
    assert page.groups() == ("https://example.org/o/r", "main", "skills/pdf")


async def test_a_written_skill_is_active_only_after_a_tap_on_all_of_it(owner, model):
    steps = "\n".join(f"{number}. Do this." for number in range(500))
    skill = call("write_skill", name="report", description='A "weekly": one', instructions=steps)
    for choice in ("Deny", "Once"):
        model.script(skill)
        (card,) = await owner.say("keep that")
        assert steps in card.text and [b.label for b in card.buttons] == ["Once", "Deny"]
        assert not list(owner.hub.home.glob("skills/*"))
        await owner.tap(card, choice)
    await owner.say("hi")
    assert 'report: A "weekly": one' in model.requests[-1].system


async def test_many_skills_and_a_broken_one_cost_the_prompt_little(hub, owner, model, use, command):
    await owner.say("hi")
    for number in range(200):
        write(hub.home / "skills" / f"s{number}", f"skill-{number}")
    (hub.home / "skills" / "s0" / "SKILL.md").write_text("no front matter")
    assert "- skill-199: Use when" in await use(owner, "load_tools", family="skills")
    assert len(model.requests[-1].system) - len(model.requests[0].system) < IN_PROMPT + 100
    assert "must begin with" in command("list")


@given(st.text("ab 技能:#'\"\n-|>\\", min_size=1, max_size=200), st.sampled_from([None, *"'\"|>"]))
def test_a_description_reads_as_yaml_would_read_it(text, style):
    def quoted(dumper, value):
        return dumper.represent_scalar(
            "tag:yaml.org,2002:str", value, style if value == text else None
        )

    dumper = type("Dumper", (yaml.SafeDumper,), {})
    dumper.add_representer(str, quoted)
    head = yaml.dump({"description": text, "name": "x"}, Dumper=dumper, width=30)
    assert front_matter(head, "description") == " ".join(text.split())
