"""`qqbot setup`, for a bot on its own server."""

import tomllib

from bridge.pairing import read_code
from tests.keyboard import CLEAR, DOWN, UP, typing_at
from tests.standins.model import say
from tests.standins.napcat import GROUP, OWNER, NapCatStandin
from tests.support import Program, eventually, free_port


async def test_the_settings_that_it_prints_make_a_bot_that_answers(tmp_path, model):
    bot = Program("qqbot", tmp_path)
    async with NapCatStandin() as napcat:
        await napcat.say("hello")
        with typing_at(bot, "setup") as keyboard:
            await keyboard.answer("Language")
            await keyboard.give_model(model, "a-dummy-key")
            await keyboard.answer("How do NapCat")
            await keyboard.answer("host and port", CLEAR + napcat.url)
            await keyboard.answer("Enter makes one")
            token = (await keyboard.see(r"Token +(\S+)\s"))[1]
            await keyboard.answer("Press Enter")
            await keyboard.see("refuses the token")
            napcat.token = token
            await keyboard.answer("What now", DOWN)
            await keyboard.answer("groups to serve", "999")
            await keyboard.answer("join in by itself")
            await keyboard.see("no message in the group 999")
            await keyboard.answer("What now")
            await keyboard.answer("groups to serve", f"{CLEAR}{GROUP}")
            await keyboard.answer("join in by itself", " ")
            await keyboard.answer("Your time zone", CLEAR + "Asia/Shanghai")
            await keyboard.answer("as your agent reaches it", "127.0.0.1")
            await keyboard.answer("own QQ number", str(OWNER))
            assert read_code((await keyboard.see(r"bridge pair (\S+)\s"))[1]).owner_id == OWNER
            await keyboard.answer("Anything else")
            await keyboard.answer("in the background", "n")
            assert await keyboard.exit_code() == 0
        config = tomllib.loads((bot.home / "config.toml").read_text())
        assert config["groups"] == {str(GROUP): {"mode": "banter"}}
        assert config["locale"] == {"timezone": "Asia/Shanghai"}
        try:
            await bot.set(bridge__listen=free_port()).start()
            await eventually(lambda: "NapCat is online" in bot.output)
            model.respond = lambda seen: say("HERE")
            await napcat.say(napcat.mention, "在吗")
            await napcat.expect("HERE")
        finally:
            await bot.stop()


async def test_napcat_as_the_client_and_a_group_that_is_dropped(tmp_path):
    bot, port = Program("qqbot", tmp_path), free_port()
    bot.configure("[onebot]\nurl = 'ws://127.0.0.1:1'\n[groups.1]\n[groups.123456] # ours")
    async with NapCatStandin() as napcat:
        await napcat.say("hello")
        napcat.dial(f"ws://127.0.0.1:{port}")
        with typing_at(bot, "setup", "onebot") as keyboard:
            await keyboard.answer("How do NapCat", UP)
            await keyboard.answer("host and port", f"{CLEAR}{port}")
            await keyboard.answer("Its token", napcat.token)
            await keyboard.see(f"URL +ws://127.0.0.1:{port}")
            await keyboard.answer("Press Enter")
            await keyboard.see("QQ is logged in")
            assert await keyboard.exit_code() == 0 and napcat.token not in keyboard.shown
        with typing_at(bot, "setup", "groups") as keyboard:
            await keyboard.answer("groups to serve", f"{CLEAR}{GROUP}")
            await keyboard.answer("join in by itself")
            assert await keyboard.exit_code() == 0
    text = (bot.home / "config.toml").read_text()
    assert "# ours" in text and tomllib.loads(text) == {
        "onebot": {"listen": f"127.0.0.1:{port}"},
        "groups": {str(GROUP): {"mode": "assistant"}},
    }
