"""The owner asks for a fix from a phone, and later gets one message that can be trusted."""

import asyncio
import shutil
import sqlite3
import sys
import tomllib
from contextlib import closing, suppress

import psutil
import pytest

from tests.standins.coding import (
    FIX,
    SUMS,
    WRONG_FIX,
    Coder,
    commit,
    git,
    project_config,
    sample_repository,
)
from tests.standins.model import call, say
from tests.stories.test_service import manage  # noqa: F401
from tests.support import ROOT, eventually, need


@pytest.fixture
async def coder(tmp_path):
    async with Coder(tmp_path) as coder:
        yield coder


@pytest.fixture
def blog(tmp_path):
    return sample_repository(tmp_path / "blog")


@pytest.fixture
def ask_for_fix(pa, model, telegram, coder, blog):
    async def ask(cli, settings=None, **project):
        need("bwrap")
        await pa.configure(
            coder.config(cli, **settings or {}) + project_config(blog, **project)
        ).start()
        model.script(call("code", project="blog", task="Make add() add."), say("Handed over."))
        telegram.say("Fix the sum in my blog")
        await telegram.expect("Handed over.")

    return ask


def fixed(blog):
    return "a + b" in (blog / "sums.py").read_text()


@pytest.mark.parametrize(("cli", "sandbox"), [("codex", True), ("claude", False)])
async def test_a_fix_passes_and_one_tap_merges_it(
    cli, sandbox, pa, telegram, coder, blog, ask_for_fix
):
    pa.set(sandbox__enabled=sandbox)
    coder.does(FIX)
    await ask_for_fix(cli)

    card = await telegram.expect("Verified")
    assert "Make add() add." in coder.model.requests[-1].text
    assert "sums.py | 2 +-" in card.text
    assert card.buttons[:4] == ["Merge", "Diff", "Continue", "Discard"]
    assert not fixed(blog)

    await telegram.tap(card, "Merge")
    await telegram.expect("Merged ·")
    assert fixed(blog)
    assert git(blog, "status", "--porcelain") == ""
    assert git(blog, "branch", "--format=%(refname:short)") == "main"
    assert not any((pa.home / "worktrees").iterdir())


@pytest.mark.parametrize("cli", ["codex", "claude", "kimi", "pi"])
async def test_a_failure_goes_back_into_the_same_conversation(cli, telegram, coder, ask_for_fix):
    coder.does(WRONG_FIX, "My first try.")
    coder.does(FIX)
    await ask_for_fix(cli)

    card = await telegram.expect("Verified")
    rework = await coder.model.expect("6 != 5")
    assert any(m.role == "assistant" and "My first try." in m.text for m in rework.messages)
    assert card.styled("pre")[-1].splitlines()[-1].startswith(f"{cli} ")


async def test_a_false_done_is_not_believed(telegram, coder, ask_for_fix):
    coder.does(None, "Done! All tests pass.")
    await ask_for_fix("pi")
    card = await telegram.expect("No change")
    assert "Merge" not in card.buttons

    coder.does("sed -i.bak 's/-a$/a/' sums.py && rm *.bak", "Now it really is done.")
    coder.does("echo '# one' >> sums.py", "All green.")
    coder.does("echo '# two' >> sums.py", "All green.")
    telegram.say("You changed nothing", reply_to=card)
    card = await telegram.expect("Failed ·")
    assert "New failures: test_negate" in card.text
    assert "Failed before the job too: test_add" in card.text
    assert "Merge" not in card.buttons
    assert coder.model.requests[-1].text.count("was committed and checked") == 2


async def test_a_job_outlives_a_killed_hub(pa, telegram, coder, ask_for_fix):
    coder.does(f"touch began; until [ -e go ]; do sleep 0.1; done; rm began go; {FIX}")
    await ask_for_fix("claude")
    (began,) = await eventually(lambda: list(pa.home.glob("worktrees/*/began")))

    await pa.kill()
    began.with_name("go").touch()
    await eventually(lambda: not coder.runners())
    await pa.start()

    await telegram.expect("Verified")
    assert (await pa.run("jobs")).out.count("job ") == 1
    assert len(coder.model.requests) == 2


async def test_a_hang_is_reported_and_cancelled_with_the_work_kept(
    pa, model, telegram, coder, blog, ask_for_fix
):
    coder.does(f"{FIX}; (setsid sleep 901 &); sleep 902")
    await ask_for_fix("pi", {"stall_minutes": 0.03})
    (runner,) = await eventually(coder.runners)

    def sleepers():
        with suppress(psutil.NoSuchProcess):  # One that ended as it was looked at.
            return [child for child in runner.children(recursive=True) if child.name() == "sleep"]
        return []

    await eventually(lambda: len(sleepers()) == 2)
    notice, tree = await telegram.expect("may be stuck"), runner.children(recursive=True)
    model.script(say("Still here."))
    telegram.say("Are you there?")
    await telegram.expect("Still here.")
    telegram.say("/tasks")
    await telegram.expect("(pi ")

    await telegram.tap(notice, "Cancel")
    await telegram.expect("Cancelled ·")
    assert not [p for p in tree if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]
    branch = git(blog, "branch", "--list", "pa-*", "--format=%(refname)")
    assert "a + b" in git(blog, "show", f"{branch}:sums.py")


async def test_a_conflict_goes_back_to_the_cli(telegram, coder, blog, ask_for_fix):
    coder.does(FIX)
    await ask_for_fix("codex")
    card = await telegram.expect("Verified")

    commit(blog, {"sums.py": SUMS.replace("a - b", "a - b  # the owner's note")})
    coder.does("sed -i.bak '/^<<<</,/^====/d; /^>>>>/d; s/a - b/a + b/' sums.py && rm *.bak")
    await telegram.tap(card, "Merge")
    await telegram.expect("Merged ·")
    assert "sums.py" in (await coder.model.expect("left conflicts in")).last
    assert (blog / "sums.py").read_text() == SUMS.replace("a - b", "a + b  # the owner's note")


async def test_a_dirty_checkout_is_kept(telegram, coder, blog, ask_for_fix):
    (blog / "sums.py").write_text(SUMS + "# half a thought\n")
    (blog / ".gitignore").write_text("mine\n")
    coder.does(FIX)
    await ask_for_fix("pi")

    await telegram.tap(await telegram.expect("Verified"), "Merge")
    held = await telegram.expect("overlap with this change: sums.py.")
    assert (blog / "sums.py").read_text() == SUMS + "# half a thought\n"

    git(blog, "checkout", "sums.py")
    await telegram.tap(held, "Retry")
    await telegram.expect("Merged ·")
    assert fixed(blog)
    assert (blog / ".gitignore").read_text() == "mine\n"


async def test_a_bad_deploy_is_rolled_back(tmp_path, telegram, coder, blog, ask_for_fix):
    coder.does(f"{FIX}; echo '# poison' >> sums.py")
    deploy, health = "cat sums.py | tee -a ../deploys > ../live.py", "! grep poison ../live.py"
    await ask_for_fix("claude", {"health_seconds": 0.1}, deploy=deploy, health=health)

    await telegram.tap(await telegram.expect("Verified"), "Merge")
    card = await telegram.expect("Rolled back")
    assert "poison" in (tmp_path / "deploys").read_text()
    assert (tmp_path / "live.py").read_text() == (blog / "sums.py").read_text() == SUMS

    coder.does("sed -i.bak /poison/d sums.py && rm *.bak")
    await telegram.tap(card, "Continue")
    await coder.model.expect("$ ! grep poison ../live.py")
    await telegram.tap(
        await telegram.expect(lambda m: m.id > card.id and "Merge" in m.buttons), "Merge"
    )
    await telegram.expect("Merged and deployed")
    assert (tmp_path / "live.py").read_text() == SUMS.replace("a - b", "a + b")


MIGRATE = """
_assemble = assemble
def assemble(*args):
    hub = _assemble(*args)
    hub.db.migrate("novelty", ["CREATE TABLE novelty (x)"])
    return hub
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the stand-in is for systemd")
@pytest.mark.parametrize("healthy", [True, False])
async def test_the_hub_changes_itself(healthy, tmp_path, pa, model, telegram, coder, manage):  # noqa: F811
    source = sample_repository(tmp_path / "source")
    for package in ("pa", "harness", "delegates", "bridge", "memory_sync"):
        shutil.copytree(ROOT / package, source / package)
    (source / ".gitignore").write_text("__pycache__\n")
    git(source, "add", ".")
    commit(source, {"novelty.txt": MIGRATE})
    pa.env["PYTHONPATH"], pa.folder = str(source), source
    manage(pa)
    await pa.configure(coder.config("shell", health_seconds=0.1)).run("service", "install")
    await pa.run("project", "add", source, "-y")
    proposed = tomllib.loads((pa.home / "config.toml").read_text())["projects"]["source"]
    # The new version's health stays open until the story decides it.
    health = f"""if grep -q novelty pa/app.py; then
        touch ../asked; until [ -s ../verdict ]; do sleep 0.05; done; grep good ../verdict || exit 1
        fi; {proposed["health"]} --timeout 0.01"""
    await pa.run("project", "add", source, "--check", "true", "--health", health, "-y")

    def migrated():
        with closing(sqlite3.connect(pa.home / "pa.db")) as db:
            return bool(db.execute("SELECT 1 FROM versions WHERE part = 'novelty'").fetchall())

    await pa.run("jobs", "start", "source", "RUN cat novelty.txt >> pa/app.py")
    await telegram.tap(await telegram.expect("Verified"), "Merge")
    await eventually((tmp_path / "asked").exists)
    assert migrated()

    model.respond = lambda seen: say("Here I am.")
    telegram.say("Hello?")
    await asyncio.sleep(0.5)
    assert not [seen for seen in model.requests if "Hello?" in seen.text]

    (tmp_path / "verdict").write_text("good" if healthy else "bad")
    card = await telegram.expect("Merged and deployed" if healthy else "Rolled back")
    assert "did not come back" not in card.text
    await telegram.expect("Here I am.")
    assert migrated() == healthy
    assert ("novelty" in (source / "pa" / "app.py").read_text()) == healthy
    assert not list(pa.home.glob("trial.*"))
