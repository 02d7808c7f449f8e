import pytest

from harness.host.errors import Problem
from tests.owner import Owner
from tests.qq import bridge_settings
from tests.standins.napcat import GROUP
from tests.support import eventually


def told(owner):
    owner.posts()
    return [post.text for post in owner.seen]


async def test_a_logout_is_told_once_and_so_is_its_end(join, napcat):
    hub, _, owner = await join()
    napcat.logged_in = False
    await napcat.notice("bot_offline")
    await napcat.heartbeat()
    await owner.expect("log in again")
    with pytest.raises(Problem, match="logged out"):
        await hub.health.parts["qq"].check()
    await napcat.cut()
    await eventually(lambda: sum(action == "get_status" for action, _ in napcat.calls) == 2)
    await napcat.heartbeat()
    napcat.logged_in = True
    await napcat.heartbeat()
    await napcat.heartbeat()
    await owner.expect("online again")
    assert len(told(owner)) == 2


async def test_stopped_heartbeats_are_told_and_the_connection_is_rebuilt(join, napcat):
    _, _, owner = await join()
    await napcat.heartbeat(interval=20)
    await owner.expect("online again")
    assert len(told(owner)) == 2 and "Restart NapCat" in told(owner)[0]


async def test_a_short_cut_is_not_told_and_a_long_one_is(join, napcat):
    _, _, owner = await join()
    await napcat.cut()
    await napcat.connected()
    assert not told(owner)
    _, _, owner = await join(bot={"onebot__alert_after": 0.05})
    napcat.token = "changed"
    await napcat.cut()
    await owner.expect("no longer hears from NapCat")


async def test_sends_that_keep_failing_pause_and_are_told(join, napcat):
    _, bot, owner = await join(bot={"onebot__pause": 1})
    napcat.faults += ["lost"] * 3
    bot.sender.say(str(GROUP), "first")
    bot.sender.say(str(GROUP), "second")
    await owner.expect("did not reach")
    await owner.expect("again")
    actions = [action for action, _ in napcat.calls][-6:]
    assert actions == ["send_group_msg", "get_group_msg_history"] * 2 + ["send_group_msg"] * 2
    assert [sent.text for sent in napcat.sent] == ["second"]
    assert len(told(owner)) == 3 and "keep failing" in told(owner)[0]


async def test_a_bot_that_is_gone_is_told_once_across_restarts(open_hub, open_bot):
    settings, seen = bridge_settings(), []
    for _ in range(2):
        hub = await open_hub(**settings["pa"], qq__alert_after=0.05)
        hub.start()
        await eventually(lambda hub=hub: hub.db.get("qq.gone") and hub.health.parts["qq"].problem)
        seen += told(owner := Owner(hub))
    await open_bot(**settings["qqbot"])
    await owner.expect("The QQ bot is back.")
    assert len(seen) == 1 and "Cannot reach the bot" in seen[0]


async def test_the_doctor_reaches_the_bot_when_the_hub_does_not_run(open_hub, open_bot):
    settings = bridge_settings()
    check = (await open_hub(**settings["pa"])).health.parts["qq"].check
    with pytest.raises(Problem, match="Cannot reach the bot"):
        await check()
    await open_bot(**settings["qqbot"])
    assert str(GROUP) in await check()
