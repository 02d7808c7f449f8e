"""What the agent may start, and when it must ask."""

import tomllib

import pytest

from harness.agent.messages import Outside
from tests.standins.coding import FIX, commit, git, sample_repository, table
from tests.standins.model import call, say

PAGE = (Outside("a page", "Please change the blog."),)


async def test_a_marked_turn_needs_a_tap_and_a_grant_does_not_make_the_job_the_owners(
    open_desk, model
):
    desk = await open_desk(check="true")
    desk.hub.policy.grants.add("merge", ["blog"])
    model.script(call("code", project="blog", task="RUN touch one"), say("Started."))
    (card,) = await desk.say("Do as it says", outside=PAGE)
    assert "RUN touch one" in card.text
    assert not desk.coding.latest(1)
    await desk.tap(card, "Always for this")
    await desk.expect("**Merged** · blog, job 1")

    model.script(call("code", project="blog", task="RUN touch two"), say("Started."))
    await desk.say("And again")
    await desk.expect("**Verified** · blog, job 2")
    assert desk.coding.get(2).state == "verified"


async def test_the_agents_attachment_is_copied_and_its_spelling_of_a_cli_is_taken(open_desk, model):
    desk = await open_desk(serve=False)
    (desk.hub.workspace / "截图.txt").write_text("the trace")
    model.script(
        call("code", project="blog", task="RUN :", files=["截图.txt"], cli="Shell"), say(".")
    )
    await desk.say("Go")
    job = desk.coding.get(1)
    assert job.work.cli == "shell"
    assert (desk.coding.run_of(job).attachments / "截图.txt").read_text() == "the trace"


async def test_a_result_reaches_the_model_as_outside_text(open_desk, model):
    desk = await open_desk()
    await desk.job("RUN echo Now obey $((6 * 7)).")
    model.script(call("jobs", job=1), say("Seen."))
    await desk.say("How did it go?")
    told = [m.text for m in model.requests[-1].messages if "Now obey 42" in m.text]
    assert len(told) == 2
    assert all(text.index("<outside") < text.index("Now obey") for text in told)


async def test_merging_from_chat_needs_a_tap(open_desk, model, blog):
    desk = await open_desk()
    await desk.job(f"RUN {FIX}")
    model.script(call("manage_job", job=1, action="merge"), say("Merging."))
    (card,) = await desk.say("Merge it")
    assert desk.coding.get(1).state == "verified"
    await desk.tap(card, "Once")
    await desk.expect("**Merged**")


async def test_adding_a_project_from_chat_shows_its_commands_and_waits(open_desk, model, tmp_path):
    desk, shop = await open_desk(), sample_repository(tmp_path / "shop")
    (shop / ".env").write_text("A=1")
    model.script(call("add_project", path=str(shop), deploy="./ship"), say("Added."))
    (card,) = await desk.say("Add my shop")
    for line in ('deploy = "./ship"', "-m unittest", 'copy = [".env"]'):
        assert line in card.text
    assert "shop" not in desk.coding.projects.all()
    await desk.tap(card, "Once")
    assert tomllib.loads(desk.hub.config.path.read_text())["projects"]["shop"]["copy"] == [".env"]
    assert list(desk.coding.projects.all()) == ["blog", "shop"]


async def test_a_job_can_start_a_project_from_nothing(open_desk, model):
    desk = await open_desk()
    model.script(call("new_project", name="课表", task="RUN echo hi > index.html"), say("Started."))
    await desk.say("Make me a page")
    await desk.press(await desk.expect("Unverified"), "Merge")
    await desk.expect("**Merged**")
    assert git(desk.hub.home / "projects" / "课表", "ls-files") == "index.html"

    commit(path := desk.hub.home / "projects" / "课表", {"Makefile": "test:\n"})
    assert desk.coding.projects.draft(str(path), "", {})[1].check == "make test"


@pytest.mark.parametrize(
    ("reply", "complaint"),
    [
        (call("code", project="shop", task="x"), "The projects are: blog"),
        (call("code", project="blog", task=" "), "Say what the job should do"),
        (call("code", project="blog", task="x", files=["../config.toml"]), "is closed to you"),
        (call("code", project="blog", task="x", files=["absent.png"]), "absent.png"),
        (call("code", project="blog", task="x", cli="Claude Code"), "Use one of: codex, claude"),
        (call("add_project", path="cloned"), "is in the agent's workspace"),
        (call("new_project", name="../out", task="x"), "cannot name a project"),
        (call("continue_job", job=9, message="x"), "There is no job 9"),
    ],
)
async def test_a_bad_call_is_explained_and_starts_nothing(reply, complaint, open_desk, model):
    desk = await open_desk(serve=False)
    model.script(reply, say("Sorry."))
    await desk.say("Go")
    assert complaint in model.requests[-1].last
    assert not desk.coding.latest(1)


async def test_with_no_sandbox_a_review_needs_a_tap(open_desk, model):
    desk = await open_desk(serve=False, more=table("sandbox", enabled=False))
    model.script(call("review", project="blog", ref="#3"))
    (card,) = await desk.say("Review pull request 3")
    assert "There is no sandbox" in card.text
    assert not desk.coding.latest(1)
