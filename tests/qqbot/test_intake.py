import pytest

from tests.standins.napcat import GROUP
from tests.support import eventually


@pytest.mark.parametrize("reconnects", [False, True])
async def test_what_is_said_while_the_disk_is_full_is_fetched_once_there_is_room(
    bot, napcat, reconnects
):
    def texts():
        return [line.content.text for line in bot.history.recent(str(GROUP), 1000)]

    await napcat.say("heard")
    await eventually(texts)
    bot.db.run("PRAGMA query_only = ON")
    if reconnects:
        bot.onebot.watchers.append((states := []).append)
        await napcat.cut()
        await eventually(lambda: "online" in states)
    missed = [f"missed {n}" for n in range(70)]
    for text in missed:
        await napcat.say(text)
    await bot.onebot.call("get_status")  # Its answer comes after all those messages.
    bot.db.run("PRAGMA query_only = OFF")
    await napcat.say("live")
    await eventually(lambda: len(texts()) >= 72)
    assert texts() == ["heard", *missed, "live"]
