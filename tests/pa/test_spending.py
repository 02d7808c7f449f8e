import time

import pytest

from harness.agent.budget import Usage
from harness.agent.model import OverBudget
from tests.owner import Owner
from tests.standins.model import Reply, hang, say, status

PRICED = {"model__price__input": 2, "model__price__output": 10, "model__price__cached": 0.2}
RAISE = "Raise today's cap"


def looping(seen):
    """A dollar a call, for ever."""
    arguments = f'{{"message": 1, "offset": {len(seen.messages)}}}'
    return Reply(calls=(("read_more", arguments),), usage=(495_000, 1000, 0))


@pytest.mark.parametrize(
    ("settings", "standing"),
    [
        (PRICED | {"budget__daily_usd": 5}, "5.00 of"),
        ({"budget__daily_tokens": 2_480_000}, "2,480,000 of 2,480,000 tokens"),
    ],
)
async def test_the_cap_warns_stops_survives_and_is_raised(open_hub, model, settings, standing):
    model.respond = looping
    warning, stop = await Owner(await open_hub(**settings)).say("Go round")
    assert "80%" in warning.text and standing in stop.text
    assert len(model.requests) == 5

    owner = Owner(await open_hub(**settings))
    (stop,) = await owner.say("And now?")
    assert len(model.requests) == 5

    *_, again = await owner.tap(stop, RAISE)
    assert len(model.requests) == 10 and again.buttons[0].label == RAISE
    await owner.tap(stop, RAISE)
    assert len(model.requests) == 10
    with pytest.raises(OverBudget):
        owner.hub.models.budget.check()


async def test_the_cap_and_its_raise_end_at_the_owners_midnight(open_hub, monkeypatch):
    budget = (
        await open_hub(budget__daily_tokens=100, locale__timezone="Asia/Shanghai")
    ).models.budget
    midnight = 16 * 3600
    monkeypatch.setattr(time, "time", lambda: midnight - 1)
    budget.record("embeddings", "e", Usage(150))
    budget.raise_cap()
    budget.raise_cap()
    assert budget.standing() == "150 of 250 tokens"
    monkeypatch.setattr(time, "time", lambda: midnight)
    budget.record("embeddings", "e", Usage(1))
    assert budget.standing() == "1 of 100 tokens"
    assert budget.total().input == 151


async def test_costs_by_purpose_with_what_caching_saved(open_hub, model):
    owner = Owner(hub := await open_hub(**PRICED))
    model.script(say("ok", usage=(1_000_000, 10_000, 900_000)))
    await owner.say("hi")
    hub.models.budget.record("voice", "w", Usage(70, 7))
    (post,) = await owner.say("/costs")
    text = post.text.replace("\\", "")
    assert text.count("- chat: $0.48 · calls 1 · tokens in 1,000,000, out 10,000") == 2
    assert "- voice: calls 1" in text and "77 tokens have no known price" in text
    assert "90% of the input and saved $1.62" in text and "$0.48 of $5.00" in text


async def test_commands_answer_while_the_model_hangs(owner, model):
    model.script(hang())
    await owner.write("hi")
    await model.expect("hi")
    await owner.write("/model")
    await owner.write("/costs")
    shown, costs = owner.posts()
    assert "standin" in shown.text and "Today" in costs.text


async def test_a_switch_lasts_until_the_config_changes(open_hub, model):
    await Owner(await open_hub()).say("/model larger")
    owner = Owner(await open_hub())
    await owner.say("hi")
    (card,) = await owner.say("/model")
    await owner.tap(card, "standin (127.0.0.1)")
    await owner.say("hi")
    await owner.say("/model larger")
    await Owner(await open_hub(model__name="newer")).say("hi")
    assert [seen.model for seen in model.requests] == ["larger", "standin", "newer"]


@pytest.mark.parametrize("name", ["DeepSeek", "fallback", "two words"])
async def test_what_cannot_be_a_models_name_is_refused(owner, model, name):
    (post,) = await owner.say(f"/model {name}")
    await owner.say("hi")
    assert "Answering" not in post.text and model.requests[0].model == "standin"


async def test_the_owner_hears_that_the_fallback_took_over(open_hub, model):
    owner = Owner(await open_hub(model__fallback__name="spare"))
    model.script(status(402, "Insufficient Balance"))
    news, _ = await owner.say("hi")
    assert "Top up" in news.text and "spare" in news.text
    assert "failed just now" in (await owner.say("/model"))[0].text
