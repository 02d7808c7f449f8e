import asyncio
import itertools
from datetime import UTC, datetime

import pytest

from tests.standins.model import call, say
from tests.standins.napcat import ALICE, BOB, GROUP, OTHER_GROUP

BANTER = {f"groups__{GROUP}__mode": "banter"}


async def chat(bot, napcat, count, users=(ALICE, BOB), group=GROUP):
    """People talk, and leave the bot the time to finish whatever it begins."""
    for n, user in zip(range(count), itertools.cycle(users)):
        await napcat.say(f"今天吃什么 {n}", user=user, group=group)
        await bot.onebot.call("get_status")
        while bot.sender.backlog() or any(
            "_think" in repr(task.get_coro()) for task in asyncio.all_tasks()
        ):
            await asyncio.sleep(0.005)


def wakes(model):
    return [seen for seen in model.requests if seen.tools]


async def test_silence_costs_one_small_call_a_wake_and_posts_nothing(open_bot, napcat, bot_model):
    bot_model.respond = lambda seen: say("finish()")
    await chat(await open_bot(**BANTER), napcat, 300)
    assert 9 <= len(bot_model.requests) <= 15
    assert max(seen.tokens for seen in wakes(bot_model)) < 1500
    assert not napcat.sent


async def test_an_eager_model_keeps_to_two_bubbles_and_its_share(open_bot, napcat, bot_model):
    eager = call("say", messages=["长" * 500, "**火锅**", "走起", "三"])
    bot_model.respond = lambda seen: eager if seen.tools else say("STYLE: 短句")
    await chat(await open_bot(**BANTER), napcat, 100)
    assert {sent.text for sent in napcat.sent} == {"火锅", "走起"}
    assert len(napcat.sent) <= 22 and 3 <= len(bot_model.requests) <= 15
    assert len(bot_model.requests) - len(wakes(bot_model)) == 1, "it learns the style once a day"
    assert "STYLE" in wakes(bot_model)[-1].last and "STYLE" not in wakes(bot_model)[0].last


async def test_a_few_messages_a_monologue_and_assistant_mode_cost_nothing(
    open_bot, napcat, bot_model
):
    bot = await open_bot(**BANTER)
    await chat(bot, napcat, 20, users=[ALICE])
    await chat(bot, napcat, 20, group=OTHER_GROUP)
    await chat(await open_bot(**BANTER), napcat, 3)
    assert not bot_model.requests


@pytest.mark.parametrize(
    ("settings", "calls"),
    [({"banter__daily_calls": 1}, 1), ({"budget__daily_tokens": 100}, 1), ({}, 2)],
)
async def test_caps_close_the_gate(open_bot, napcat, bot_model, settings, calls):
    await chat(await open_bot(**BANTER, **settings), napcat, 25)
    assert len(bot_model.requests) == calls


@pytest.mark.parametrize(("start", "end", "calls"), [(0, 2, 0), (-1, -2, 0), (2, -1, 1)])
async def test_quiet_hours_may_span_midnight(open_bot, napcat, bot_model, start, end, calls):
    hour = datetime.now(UTC).hour
    hours = {"banter__quiet_from": (hour + start) % 24, "banter__quiet_until": (hour + end) % 24}
    await chat(await open_bot(**BANTER, **hours, locale__timezone="UTC"), napcat, 10)
    assert len(bot_model.requests) == calls


async def test_a_bot_that_qq_has_muted_does_not_try(open_bot, napcat, bot_model):
    bot = await open_bot(**BANTER)
    await napcat.notice("group_ban", group_id=GROUP, user_id=int(bot.onebot.self_id), duration=600)
    await chat(bot, napcat, 10)
    assert not bot_model.requests
