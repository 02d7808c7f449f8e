from datetime import date

import pytest

from bridge.frames import Timetable
from bridge.timetable import Lesson, Term
from qqbot.reminders import Reminders
from qqbot.timetable import Timetables
from tests.clock import Clock
from tests.rota import part
from tests.standins.model import call
from tests.standins.napcat import BOB, GROUP, OTHER_GROUP, OWNER


@pytest.fixture
async def clock(open_bot):
    bot = await open_bot(locale__timezone="Asia/Shanghai", reminders__person=2)
    return Clock("2027-03-01 12:00").drive(part(bot, Reminders).book)


@pytest.fixture
def ask(napcat, bot_model):
    """Returns what the call gave."""

    async def ask(reply, **who):
        bot_model.script(reply)
        await napcat.expect(reply_to=await napcat.say(napcat.mention, "please", **who))
        return bot_model.requests[-1].last

    return ask


async def test_a_reminder_goes_to_its_own_group_without_the_model(clock, ask, napcat, bot_model):
    said = await ask(call("remind", text="交电费[CQ:at,qq=all]", when="in 20m"), name="小丽")
    assert "2027-03-01 12:20" in said
    clock.jump(1_200)
    sent = await napcat.expect("⏰")
    assert (sent.text, sent.chat) == ("⏰ From 小丽: 交电费[CQ:at,qq=all]", GROUP)
    assert len(bot_model.requests) == 2 and sent.reply_to == napcat.sent[0].reply_to


async def test_on_a_utc_server_a_reminder_follows_the_clock_of_china(qqbot, napcat, bot_model, ask):
    qqbot.env["TZ"] = "UTC"
    await qqbot.start()
    await napcat.connected()
    assert "(Asia/Shanghai time)" in await ask(call("remind", text="交电费", when="0 8 * * *"))
    assert "UTC+0800" in bot_model.requests[0].text


async def test_members_have_limits_and_cancel_only_their_own(clock, ask):
    assert "too often" in await ask(call("remind", text="x", when="0,1 8 * * *"))
    said = [await ask(call("remind", text="x", when="in 1h")) for _ in range(3)]
    assert ["as many" in each for each in said] == [False, False, True]
    assert "Set." in await ask(call("remind", text="x", when="every 1h"), user=OWNER)
    cancel = call("cancel_reminder", number=1)
    assert "no reminder 1" in await ask(cancel, group=OTHER_GROUP)
    assert "Only who set it" in await ask(cancel, user=BOB)
    assert "Cancelled" in await ask(cancel, user=BOB, role="admin")


async def test_stale_reminders_are_one_message(clock, ask, napcat):
    for text in ("甲", "乙"):
        await ask(call("remind", text=text, when="in 1h"))
    clock.jump("2027-03-02 12:00")
    assert "乙" in (await napcat.expect("甲")).text


async def test_a_late_timetable_says_so_and_a_stale_one_goes_to_the_owner(bot, napcat):
    tables = part(bot, Timetables)
    clock = Clock("2027-03-01 12:00").drive(tables.book)
    lessons = tuple(Lesson(date(2027, 3, day), "08:00-09:00", f"课{day}") for day in range(1, 9))
    table = Timetable(
        str(GROUP), "t", Term("t", date(2027, 3, 1), lessons, {}), "0 21 * * *", "Asia/Shanghai"
    )
    tables.receive(table)
    clock.jump("2027-03-04 00:10")
    assert not bot.sender.backlog() and bot.link.outbox.backlog() == 1
    clock.jump("2027-03-04 21:02")
    assert "课5\nLate" in (await napcat.expect("Tomorrow")).text
    tables.receive(Timetable(str(GROUP), "t"))
    assert not tables.book.live()
