"""Merging, deploying and rolling back."""

from harness.agent.messages import Origin
from pa.coding.records import Request
from tests.standins.coding import FIX, SUMS, commit, git
from tests.support import eventually


async def test_hand_edits_are_included_and_checked_again(open_desk, blog):
    desk = await open_desk()
    card = await desk.job(f"RUN {FIX}")
    sums = desk.tree / "sums.py"
    sums.write_text(sums.read_text().replace("-a", "a"))
    card = await desk.after(card, "Merge")
    assert r"New failures: test\_negate" in card.text
    assert (blog / "sums.py").read_text() == SUMS

    sums.write_text(sums.read_text().replace("return a\n", "return 0 - a\n"))
    assert "Merged" in (await desk.after(card, "Check again and merge")).text
    assert "0 - a" in (blog / "sums.py").read_text()


async def test_always_merges_only_the_owners_verified_jobs(open_desk, blog):
    desk = await open_desk()
    await desk.after(await desk.job(f"RUN {FIX}"), "Always, when verified")
    card = await desk.job("RUN touch mine; echo I made a file.")
    assert "Merged" in card.text
    assert "I made a file." in card.text

    desk.coding.start("blog", Request("RUN touch theirs", Origin("qq_member", "2")))
    assert "Verified" in (await desk.next()).text
    assert "Failed" in (await desk.job("RUN : > sums.py")).text
    assert git(blog, "ls-files").split() == [".gitignore", "mine", "sums.py", "test_sums.py"]


async def test_an_old_card_does_not_merge_newer_work(open_desk, blog):
    desk = await open_desk()
    old = await desk.job(f"RUN {FIX}")
    new = await desk.reply(old, "RUN touch unseen")
    await desk.press(old, "Merge")
    assert desk.coding.get(1).state == "verified"
    await desk.press(new, "Merge")
    await desk.press(new, "Merge")
    merged = await desk.next()
    assert (blog / "unseen").exists()

    assert "1 file changed" in (await desk.reply(merged, "RUN touch later")).text


async def test_failures_from_before_the_job_are_not_verified_but_may_be_merged(open_desk, blog):
    desk = await open_desk()
    card = await desk.job("RUN touch notes")
    assert "Failed" in card.text
    assert "no failure is known to be new" in card.text
    assert "Merged" in (await desk.after(card, "Merge")).text
    assert "known to be new" not in (await desk.job("RUN echo 'def (' > sums.py")).text


async def test_conflict_markers_never_land(open_desk, blog):
    desk = await open_desk(check="")
    card = await desk.job("RUN [ -e notes ] || echo theirs > notes")
    commit(blog, {"notes": "mine\n"})
    assert "were not resolved: notes" in (await desk.after(card, "Merge")).text
    assert (blog / "notes").read_text() == "mine\n"
    assert (desk.tree / "notes").read_text() == "theirs\n"


async def test_an_ignored_file_of_the_owners_is_not_overwritten(open_desk, blog):
    (blog / ".env").write_text("mine")
    desk = await open_desk(check="")
    card = await desk.after(await desk.job("RUN : > .gitignore; echo theirs > .env"), "Merge")
    assert "Merge held up" in card.text
    assert (blog / ".env").read_text() == "mine"


async def test_a_checkout_on_another_branch_is_left_alone_and_not_deployed(open_desk, blog):
    git(blog, "checkout", "-qb", "elsewhere")
    desk = await open_desk(deploy="touch ../deployed")
    card = await desk.after(await desk.job(f"RUN {FIX}"), "Merge")
    assert "would deploy the wrong code" in card.text

    desk = await open_desk()
    assert "Merged" in (await desk.after(card, "Retry")).text
    assert "a + b" in git(blog, "show", "main:sums.py")
    assert (blog / "sums.py").read_text() == SUMS


async def test_nothing_is_pushed_unless_the_project_says_so(open_desk, blog, tmp_path):
    git(tmp_path, "clone", "-q", "--bare", blog, "remote")
    git(blog, "remote", "add", "origin", tmp_path / "remote")
    for push in (False, True):
        desk = await open_desk(check="", push=push)
        await desk.after(await desk.job(f"RUN touch {push}"), "Merge")
        assert (
            git(tmp_path / "remote", "rev-parse", "main") == git(blog, "rev-parse", "main")
        ) == push


async def test_a_rollback_keeps_what_was_committed_meanwhile(open_desk, blog):
    save = "git add version; git -c user.name=a -c user.email=a@a commit -qm version"
    desk = await open_desk(deploy=f"echo x >> version; {save}; seq 999; false")
    card = await desk.after(await desk.job(f"RUN {FIX}"), "Merge")
    assert "Rolled back" in card.text
    assert "did not come back either" in card.text
    assert "$ echo x >> version" in card.text
    assert (blog / "sums.py").read_text() == SUMS
    assert (blog / "version").read_text() == "x\nx\n"

    desk = await open_desk(deploy="true")
    assert "Merged and deployed" in (await desk.after(card, "Retry")).text
    assert "a + b" in (blog / "sums.py").read_text()


async def test_a_revert_that_is_held_up_can_be_retried(open_desk, blog):
    desk = await open_desk(
        deploy="grep -q 'a - b' sums.py || { echo '# built' >> sums.py; false; }"
    )
    card = await desk.after(await desk.job(f"RUN {FIX}"), "Merge")
    assert "the bad version is still there" in card.text
    git(blog, "checkout", "sums.py")
    assert "Rolled back" in (await desk.after(card, "Retry")).text
    assert (blog / "sums.py").read_text() == SUMS


async def test_a_runner_killed_while_deploying_still_rolls_back(open_desk, coder, blog, tmp_path):
    desk = await open_desk(
        settings={"health_seconds": 0.1},
        deploy="[ -e ../began ] || { touch ../began; until [ -e ../go ]; do sleep 0.05; done; }",
        health="grep 'a - b' sums.py",
    )
    await desk.press(await desk.job(f"RUN {FIX}"), "Merge")
    await eventually((tmp_path / "began").exists)
    coder.runners()[0].kill()
    (tmp_path / "go").touch()
    assert "Rolled back" in (await desk.next()).text
    assert (blog / "sums.py").read_text() == SUMS
