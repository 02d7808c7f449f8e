import asyncio
import re

import pytest

from harness.host.config import Config
from harness.host.network import Http
from pa.telegram.api import Api
from pa.telegram.channel import TelegramConfig
from pa.telegram.pairing import GUESSES, pair
from tests.support import eventually


def saved_owner(home):
    return Config(home, "pa", {}).section("telegram", TelegramConfig).owner_id


@pytest.fixture
async def code(telegram, tmp_path):
    http, shown = Http(), []
    api = Api(http, TelegramConfig(telegram.token, base_url=telegram.url))
    pairing = asyncio.create_task(pair(api, Config(tmp_path, "pa", {}), shown.append))
    yield re.search(r"start=(\w+)", (await eventually(lambda: shown))[0])[1]
    pairing.cancel()
    await asyncio.wait([pairing])
    await http.close()


@pytest.mark.parametrize(
    "typed",
    [
        lambda code: f"/start {code}",
        lambda code: f" {code[:4]}-{code[4:]}。".lower(),
        lambda code: "".join(chr(ord(char) + 0xFEE0) for char in code),
    ],
)
async def test_the_code_pairs_however_it_is_typed(code, telegram, tmp_path, typed):
    telegram.say(typed(code))
    telegram.say("and then")
    await telegram.expect("Paired")
    assert saved_owner(tmp_path) == telegram.owner_id
    assert [update["message"]["text"] for update in telegram.pending] == ["and then"]


async def test_a_guesser_is_shut_out_and_the_owner_is_not(code, telegram, tmp_path):
    for guess in [*range(GUESSES), code]:
        telegram.say(f"{guess:08}", user_id=99)
        telegram.say("hello?")
    telegram.say(code, user_id=98, chat={"id": -5, "type": "group"})
    telegram.say(code)
    await telegram.expect("Paired")
    assert saved_owner(tmp_path) == telegram.owner_id
    assert [message.chat for message in telegram.messages] == [99, *[telegram.owner_id] * 2]
