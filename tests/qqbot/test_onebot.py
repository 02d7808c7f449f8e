import itertools

import pytest
from websockets.asyncio.client import connect
from websockets.exceptions import InvalidStatus

from bridge.frames import File
from harness.host.errors import Problem
from tests.standins.napcat import BOB, GROUP, OTHER_GROUP, OWNER, PNG
from tests.support import eventually, free_port

HERE = str(GROUP)


def texts(bot):
    return [line.content.text for line in bot.history.recent(HERE, 1000)]


async def test_napcat_may_dial_in_but_only_with_the_token(open_bot, napcat):
    url = f"ws://127.0.0.1:{(port := free_port())}"
    napcat.dial(url)
    await open_bot(onebot__url=None, onebot__listen=port)
    for headers in ({}, {"Authorization": "Bearer "}, {"Authorization": "Bearer wrong"}):
        with pytest.raises(InvalidStatus, match="401"):
            await connect(url, additional_headers=headers)
    await napcat.cut()
    await napcat.connected()
    await napcat.expect(reply_to=await napcat.say(napcat.mention, "hi"))


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"onebot__url": None}, "needs either url"),
        ({"onebot__url": "http://127.0.0.1:3000"}, "must begin with ws://"),
        ({"onebot__url": None, "onebot__listen": 1, "onebot__token": None}, "listener needs one"),
        ({"groups__dorm__mode": "banter"}, "group's number"),
    ],
)
async def test_bad_settings_are_named(open_bot, settings, complaint):
    with pytest.raises(Problem, match=complaint):
        await open_bot(**settings)


async def test_a_wrong_token_is_named_though_the_handshake_succeeds(open_bot):
    bot = await open_bot(wait=False, onebot__token="wrong-token")
    await eventually(lambda: "refuses the token" in bot.health.parts["onebot"].problem)
    assert not bot.onebot.online.is_set()


async def test_missed_messages_are_stored_in_order_and_not_answered(bot, napcat, bot_model):
    await napcat.say("heard")
    await eventually(lambda: texts(bot))
    await napcat.restart()
    missed = [f"missed {n}" for n in range(100)]
    for text in missed:
        await napcat.say(napcat.mention, text, heard=False)
    await napcat.connected()
    await napcat.say("live")
    await eventually(lambda: len(texts(bot)) >= 102)
    assert texts(bot) == ["heard", *missed, "live"]
    assert not bot_model.requests


async def test_a_gap_that_cannot_be_closed_is_recorded(bot, napcat):
    await napcat.say("heard")
    await eventually(lambda: texts(bot))
    await napcat.cut()
    napcat.depth = 2
    for n in range(10):
        await napcat.say(str(n), heard=False)
    await eventually(lambda: len(texts(bot)) > 1)
    assert texts(bot) == ["heard", "[Some messages before this point were missed.]", "8", "9"]


async def test_a_repeat_is_dropped_and_a_shared_id_is_not(bot, napcat):
    await napcat.say("one", message_id=7)
    await napcat.emit(**napcat.chats[GROUP][-1])
    await napcat.say("two", message_id=7)
    await eventually(lambda: "two" in texts(bot))
    assert texts(bot) == ["one", "two"]


async def test_a_mention_that_catching_up_saw_first_is_still_answered(bot, napcat):
    asked = await napcat.say(napcat.mention, "hi", heard=False)
    await bot.intake.catch_up(HERE)
    await napcat.emit(**napcat.chats[GROUP][-1])
    await napcat.expect(reply_to=asked)


async def test_a_reply_finds_its_message_after_napcat_restarts(bot, napcat):
    asked = await napcat.say("old")
    (line,) = await eventually(lambda: bot.history.recent(HERE, 1))
    for _ in range(40):
        await napcat.say("newer", user=BOB)
    await napcat.restart()
    bot.sender.say(HERE, "late answer", reply_to=line.id)
    await napcat.expect(reply_to=asked)


@pytest.mark.parametrize("chat", [HERE, "private"])
@pytest.mark.parametrize(("fault", "tries"), [("late", 3), ("lost", 4)])
async def test_an_unsure_send_is_looked_up_first(bot, napcat, chat, fault, tries):
    napcat.faults += [None, fault]
    for text in ("same", "same", "next"):
        bot.sender.say(chat, text)
    await napcat.expect("next", chat=GROUP if chat == HERE else OWNER)
    assert [sent.text for sent in napcat.sent] == ["same", "same", "next"]
    assert sum(action.startswith("send") for action, _ in napcat.calls) == tries


async def test_sends_are_paced_over_all_groups(open_bot, napcat):
    bot = await open_bot(onebot__send_gap=0.1)
    for group in (HERE, HERE, str(OTHER_GROUP)):
        bot.sender.say(group, "x")
    await eventually(lambda: len(napcat.sent) == 3)
    assert all(b.at - a.at > 0.03 for a, b in itertools.pairwise(napcat.sent))
    first, second = (sent.at for sent in napcat.sent if sent.chat == GROUP)
    assert second - first > 0.1


async def test_what_waits_out_a_logout_is_sent_unless_it_went_stale(bot, napcat):
    napcat.logged_in = False
    await napcat.heartbeat()
    await eventually(lambda: not bot.onebot.online.is_set())
    bot.sender.say(HERE, "a joke", lasts=0)
    bot.sender.say(HERE, "fixed")
    napcat.logged_in = True
    await napcat.heartbeat()
    assert (await napcat.expect()).text == "fixed"


async def test_files_travel_as_bytes_and_long_text_in_pieces(bot, napcat):
    napcat.faults += ["late", "late"]
    bot.sender.share(HERE, File("a.png", PNG))
    bot.sender.share(HERE, File("课表.pdf", b"%PDF"))
    bot.sender.say(HERE, "很长。" * 5000)
    await napcat.expect("…")
    assert [sent.files for sent in napcat.sent] == [[PNG], [b"%PDF"], [], [], [], []]
