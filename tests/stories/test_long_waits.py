"""What must hold across hours of waiting, summaries and a hub that restarts itself."""

import asyncio
import sys
import time

import pytest

from tests.bench.chaos.machine import Clock
from tests.owner import Owner
from tests.qq import *  # noqa: F403
from tests.standins.model import call, calls, say
from tests.standins.napcat import ALICE, BOB, GROUP
from tests.standins.pilot import act, fly, visit
from tests.standins.sites import Site
from tests.support import eventually, need


@pytest.fixture
def wait(monkeypatch):
    """`await wait(seconds)` lets that much time pass in this process, for its timers too."""
    passed, wall, steady = 0, time.time, time.monotonic
    monkeypatch.setattr(time, "time", lambda: wall() + passed)
    monkeypatch.setattr(time, "monotonic", lambda: steady() + passed)

    async def wait(seconds):
        nonlocal passed
        for _ in range(seconds // 10):
            passed += 10
            await asyncio.sleep(0.002)

    return wait


def summarising(seen):
    return say("The gist.") if "running summary" in seen.system else None


async def test_a_card_is_as_good_eight_hours_and_a_restart_later(pa, telegram, model, tmp_path):
    clock = Clock(tmp_path / "clock", pa)
    model.script(call("shell", command="echo ran>> log.txt", access="host"))
    telegram.say("write the log")
    await pa.start()
    card = await telegram.expect(lambda message: "Once" in message.buttons)
    clock.set(8 * 3600)
    await pa.restart()
    telegram.press(card, card.keyboard[0][0]["callback_data"])
    await telegram.tap(card, "Once")
    await telegram.expect(lambda message: message.text == "ok")
    assert (pa.workspace / "log.txt").read_text().split() == ["ran"]


@pytest.mark.skipif(sys.platform == "win32", reason="the command is a POSIX one")
async def test_a_turn_that_kills_the_hub_does_not_do_so_again(pa, telegram, model):
    await pa.start()
    command = f"echo ran >> log.txt; kill -9 {pa.process.pid}"
    model.script(call("shell", command=command, access="host"))
    telegram.say("restart yourself")
    card = await telegram.expect(lambda message: "Once" in message.buttons)
    telegram.press(card, card.keyboard[0][0]["callback_data"])
    await eventually(lambda: pa.process.returncode)
    await pa.start()
    await telegram.expect(lambda message: message.text == "ok")
    assert "outcome is unknown" in model.requests[-1].last
    assert (pa.workspace / "log.txt").read_text().split() == ["ran"]


async def test_a_summary_never_parts_parallel_calls_from_their_results(open_hub, model):
    owner = Owner(hub := await open_hub(agent__context_tokens=2000))
    model.respond = summarising
    # The sizes differ, so that the cut would fall at each place in and between the pairs.
    for size in range(50, 650, 40):
        (hub.workspace / f"{size}.txt").write_text("长" * size, encoding="utf-8")
        model.script(calls(*[call("read_file", path=f"{size}.txt")] * 2))
    (answer,) = await owner.say("read them all")
    assert answer.text == "ok" and not model.refused
    assert sum(map(bool, map(summarising, model.requests))) >= 3


async def test_an_hour_of_silence_in_a_group_costs_nothing(wait, open_bot, napcat, bot_model):
    bot_model.respond = lambda seen: call("say", messages=["哈哈"])
    await open_bot(**{f"groups__{GROUP}__mode": "banter"}, banter__backlog=2)
    for user in (ALICE, BOB, ALICE):
        await napcat.say("今天吃什么", user=user)
    await napcat.expect("哈哈")
    await wait(3600)
    assert len(bot_model.requests) == len(napcat.sent) == 1


async def test_a_page_still_waits_for_its_code_after_a_summary_and_five_minutes(
    wait, open_hub, model
):
    need("chromium")
    async with Site() as site:
        site.pages["/"] = '<form action="/collect"><input name="code" aria-label="Code"></form>'
        owner = Owner(await open_hub(addresses__open=site.host, agent__context_tokens=1000))
        owner.hub.policy.grants.add("site", [site.host])
        fly(model, visit(site.url), say("What is the code?"))
        await owner.say(f"Sign in at {site.url}")
        model.respond = summarising
        while not any(map(summarising, model.requests)):
            await owner.say("闲聊" * 200)
        await wait(300)
        fly(model, call("browser_read"), act(("fill", "Code", "K7Q2"), ("press", "Code", "Enter")))
        pilot = model.respond
        model.respond = lambda seen: summarising(seen) or pilot(seen)
        await owner.say("The code is K7Q2")
        assert site.requests.count("/") == 1 and "/collect?code=K7Q2" in site.requests
