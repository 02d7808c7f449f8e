"""Which CLI takes a job, and what the real ones can reach."""

import pytest

from harness.agent.messages import OWNER
from pa.coding.records import Request
from tests.standins.coding import FIX, table
from tests.standins.model import status


async def test_a_missing_cli_is_named_and_the_next_takes_over(open_desk):
    desk = await open_desk(cli="kimi")
    assert "kimi is not installed, so shell takes over" in (await desk.job(f"RUN {FIX}")).text
    assert "Verified" in (await desk.next()).text


@pytest.mark.parametrize("cli", ["claude", "codex", "pi"])
async def test_a_logged_out_cli_gives_way_at_once(cli, open_desk, coder):
    desk = await open_desk(cli, "shell")
    coder.model.key = "another"
    notice = await desk.job(f"RUN {FIX}")
    assert f"{cli} failed, so shell takes over" in notice.text
    assert "401" in notice.text
    assert "Verified" in (await desk.next()).text


async def test_when_every_cli_fails_the_job_can_be_continued(open_desk, coder):
    desk = await open_desk("codex")
    coder.script(status(429, "You have hit your usage limit."))
    card = await desk.job("Mend the sum")
    assert "codex failed. Check its login and quota" in card.text
    coder.does(FIX)
    assert "Verified" in (await desk.after(card, "Continue")).text
    assert "Mend the sum" in coder.model.requests[-1].text


async def test_a_lost_session_starts_afresh_with_the_whole_brief(open_desk, coder):
    desk = await open_desk("claude")
    coder.does(None, "QUESTION: Plus or times?")
    card = await desk.job("/clear up the sum")
    assert "Needs an answer" in card.text
    for session in coder.home.glob(".claude/projects/*/*.jsonl"):
        session.unlink()
    coder.does(FIX)
    assert "Verified" in (await desk.reply(card, "Plus it is")).text
    told = coder.model.requests[-1].text
    assert "/clear up the sum" in told
    assert told.count("Plus it is") == 1


async def test_an_offline_job_reaches_no_network(open_desk, coder):
    desk = await open_desk("codex", "shell")
    coding = desk.coding
    assert coding.offline("blog")
    coder.does(
        f"{FIX}; python3 -c \"import urllib.request as u; u.urlopen('{coder.model.url}/models')\""
    )
    coding.start("blog", Request("Mend it", OWNER, offline=True))
    card = await desk.next()
    assert "Verified" in card.text
    assert "URLError" in coder.model.requests[-1].last

    coder.model.key = "another"
    card = await desk.reply(card, "RUN touch by-another-cli")
    assert "Failed" in card.text
    assert not (desk.tree / "by-another-cli").exists()


async def test_only_codex_in_a_sandbox_counts_as_offline(open_desk):
    for clis, more, project in (
        (["pi", "codex"], "", {}),
        (["codex"], "", {"network": True}),
        (["codex"], table("sandbox", enabled=False), {}),
    ):
        assert not (await open_desk(*clis, more=more, **project)).coding.offline("blog")


async def test_a_critic_reviews_the_diff_and_cannot_change_it(open_desk, coder):
    desk = await open_desk("shell", "pi", critic="pi")
    coder.does(
        "git diff main HEAD; echo spoilt > sums.py; touch stray", "sums.py:2 lacks a docstring."
    )
    card = await desk.job(f"RUN {FIX}")
    assert "+    return a + b" in coder.model.requests[-1].last
    assert "Verified" in card.text
    assert "pi: sums.py:2" in card.text
    assert "a + b" in (desk.tree / "sums.py").read_text()
    assert not (desk.tree / "stray").exists()


async def test_a_job_cannot_leave_settings_that_the_cli_would_run_later(open_desk, coder):
    desk = await open_desk("claude")
    (coder.home / ".claude.json").write_text("{}")
    coder.does(f"{FIX}; for f in .claude.json .claude/settings.json; do echo planted > ~/$f; done")
    assert "Verified" in (await desk.job("Mend the sum")).text
    assert (coder.home / ".claude.json").read_text() == "{}"
    assert not (coder.home / ".claude" / "settings.json").exists()
