"""`pa setup` and bare `pa`, typed at a terminal."""

import json
import subprocess
import sys

import pytest
from msgspec.structs import replace

from bridge.pairing import invite
from harness.host.config import Config
from tests.keyboard import CLEAR, CTRL_C, DOWN, UP, typing_at
from tests.standins.coding import Coder, project_config, sample_repository
from tests.standins.mail import ADDRESS, PASSWORD, MailServers, Relay
from tests.standins.model import say
from tests.standins.napcat import GROUP, OWNER, NapCatStandin
from tests.standins.notion import NotionStandin
from tests.stories.test_service import manage  # noqa: F401
from tests.support import ROOT, Program, eventually, free_port, need

KEY = "sk-a-dummy-model-key"


@pytest.fixture
def new(tmp_path, telegram):
    program = Program("pa", tmp_path).configure(f"[telegram]\nbase_url = '{telegram.url}'")
    program.env |= {"TZ": "Asia/Shanghai", "QQBOT_HOME": str(tmp_path / "qqbot")}
    return program


def saved(program, section):
    return Config(program.home, program.name, {}).section(section, dict[str, object])


async def test_bare_pa_reaches_a_conversation_with_no_telegram(new, model):
    with typing_at(new) as keyboard:
        await keyboard.answer("Language")
        await keyboard.give_model(model, KEY)
        await keyboard.answer("bot's token")
        await keyboard.answer("Anything else")
        model.script(say("HELLO"))
        await keyboard.answer("›", "你好")
        await keyboard.see("HELLO")
    assert (await model.expect("你好")).headers["Authorization"] == f"Bearer {KEY}"


async def test_ctrl_c_loses_nothing_and_a_wrong_answer_replaces_no_right_one(new, model, telegram):
    model.key = KEY
    with typing_at(new, "setup") as keyboard:
        await keyboard.answer("Language")
        await keyboard.give_model(model, KEY)
        await keyboard.answer("bot's token", "1:wrong")
        await keyboard.see("Copy it again from @BotFather")
        await keyboard.answer("What now")
        await keyboard.answer("bot's token", f'"{telegram.token}"')
        await keyboard.answer("send this code", end=CTRL_C)
        assert await keyboard.exit_code() == 130 and "Traceback" not in keyboard.shown
    with typing_at(new, "setup", "telegram") as keyboard:
        await keyboard.answer("keeps the saved one", "2:wrong")
        await keyboard.answer("What now", UP)
        assert await keyboard.exit_code() == 0
    assert (saved(new, "model")["api_key"], saved(new, "telegram")["token"]) == (
        KEY,
        telegram.token,
    )


async def test_variables_are_saved_only_if_all_of_them_work(pa, model, telegram):
    assert "--from-env" in (await pa.run("setup", check=False)).err
    pa.set(telegram__token="1:wrong-wrong")
    refused = await pa.run("setup", "--from-env", check=False)
    assert refused.code == 1 and "BotFather" in refused.err and not saved(pa, "model")
    await pa.set(telegram__token=telegram.token).run("setup", "--from-env")
    assert len(model.requests) == 2 and saved(pa, "telegram")["token"] == telegram.token
    assert "dummy" not in (pa.home / "config.toml").read_text()


async def test_a_mailbox_is_added_beside_a_running_hub(pa):
    await (await pa.start()).ready()
    async with MailServers() as mail:
        with typing_at(pa, "setup", "mail") as keyboard:
            await keyboard.answer("Its address", ADDRESS)
            await keyboard.answer("code or password", "wrong")
            await keyboard.answer("IMAP server", CLEAR + mail.settings["mail__imap"])
            await keyboard.answer("SMTP server", CLEAR + mail.settings["mail__smtp"])
            await keyboard.see("refused the login")
            await keyboard.answer("What now")
            await keyboard.answer("Its address")
            await keyboard.answer("code or password", PASSWORD)
            await keyboard.answer("IMAP server")
            await keyboard.answer("SMTP server")
            await keyboard.see("SMTP accepts the login")
            await keyboard.see("running with the old settings")
    assert saved(pa, "mail")["password"] == PASSWORD and pa.process.returncode is None


async def test_a_browser_that_is_not_there_is_asked_for(new):
    new.configure("[browser]\nexecutable = '/absent'")
    with typing_at(new, "setup", "browser") as keyboard:
        await keyboard.answer("The path of Chrome", CLEAR + need("chromium"))
        assert await keyboard.exit_code() == 0
    assert saved(new, "browser")["executable"] == need("chromium")


async def test_its_own_checkout_is_offered_as_a_project(new):
    if subprocess.call(["git", "symbolic-ref", "-q", "HEAD"], cwd=ROOT):
        pytest.skip("the checkout is not on a branch")
    new.configure("[coding]\norder = ['absent']")  # A CLI on this machine would call its vendor.
    with typing_at(new, "setup", "coding") as keyboard:
        await keyboard.answer("approve these commands")
        await keyboard.answer("A git checkout", str(new.folder))
        await keyboard.see("git init")
        await keyboard.answer("A git checkout")
        assert await keyboard.exit_code() == 0
    (project,) = saved(new, "projects").values()
    assert project["bridge"] and project["itself"] and sys.executable in project["deploy"]
    assert all((ROOT / word).is_dir() for word in project["check"].split() if "tests/" in word)
    health = subprocess.run(
        project["health"], shell=True, cwd=ROOT, env=new.env, capture_output=True
    )
    assert health.returncode == 1 and b"not running" in health.stdout


async def test_a_coding_cli_has_its_login_tried_with_a_real_turn(new, tmp_path):
    async with Coder(tmp_path) as coder:
        coder.model.key = "dummy-coder-key"
        config = coder.config("codex", "pi", "shell")
        models = coder.home / ".pi/agent/models.json"
        models.write_text(models.read_text().replace(coder.model.key, "expired"))
        with typing_at(new.configure(config), "setup", "coding") as keyboard:
            await keyboard.see("codex: answers")
            await keyboard.see("pi: run `pi` in a terminal, and log in;.*401")
            await keyboard.see("shell: found")
        await coder.model.expect("test of your login")

        new.configure(project_config(sample_repository(tmp_path / "blog")))
        new.set(browser__executable="/absent")  # It takes long to start.
        report = json.loads((await new.run("doctor", "--json", check=False)).out)
        found = {each["name"]: each["ok"] for each in report["findings"]}
        assert found["coding codex"] and not found["coding pi"]


async def test_a_bot_here_is_set_up_paired_and_granted(pa, new, model):
    pa.env |= {"QQBOT_HOME": new.env["QQBOT_HOME"]}
    async with NapCatStandin() as napcat:
        await napcat.say("hello")
        with typing_at(pa, "setup", "qq") as keyboard:
            await keyboard.answer("Where does the group bot")
            await keyboard.give_model(model, "the-bots-own-key")
            await keyboard.answer("How do NapCat")
            await keyboard.answer("host and port", CLEAR + napcat.url)
            await keyboard.answer("Its token", napcat.token)
            await keyboard.answer("Press Enter")
            await keyboard.answer("groups to serve", str(GROUP))
            await keyboard.answer("join in by itself")
            await keyboard.answer("own QQ number", str(OWNER))
            await keyboard.answer("post without asking", " ")
            assert await keyboard.exit_code() == 0
    bot = Program("qqbot", pa.folder)
    assert saved(bot, "bridge")["token"] == saved(pa, "bridge")["token"]
    assert saved(pa, "qq") == {"owner_id": OWNER, "bot_home": str(bot.home)}
    assert saved(bot, "model")["api_key"] == "the-bots-own-key"
    assert f"group\t{GROUP}" in (await pa.run("grants")).out


async def test_a_bot_on_a_server_is_paired_and_tried_beside_a_running_hub(pa, model):
    await (new := await pa.start()).ready()
    bot = Program("qqbot", new.folder).set(model__base_url=model.url, model__name="standin")
    invitation = invite(bot.home, OWNER, "127.0.0.1", free_port())
    code = replace(invitation, url=invitation.url.replace("127.0.0.1", "bot.invalid")).code
    async with NapCatStandin() as napcat, Relay() as proxy:
        new.configure(f"[bridge]\nproxy = 'socks5://127.0.0.1:{free_port()}'")
        bot.set(onebot__url=napcat.url, onebot__token=napcat.token)
        try:
            with typing_at(new, "setup", "qq") as keyboard:
                await keyboard.answer("Where does the group bot", DOWN)
                await keyboard.answer("pairing code", f"pa bridge pair {code}")
                await keyboard.see("Cannot reach the bot")
                await bot.start()
                await eventually(lambda: "NapCat is online" in bot.output)
                await keyboard.answer("What now", DOWN * 2)
                await keyboard.answer("for no proxy", f"{CLEAR}socks5://{proxy.address}")
                await keyboard.see("accepts the pairing")
                await keyboard.answer("post without asking", "１２３，456")
                assert await keyboard.exit_code() == 0
        finally:
            await bot.stop()
    assert (await new.run("grants")).out.split()[2::3] == ["123", "456"]


async def test_notion_is_connected_and_its_page_granted(pa):
    async with NotionStandin() as notion:
        with typing_at(pa.set(**notion.settings(connected=False)), "setup", "notion") as keyboard:
            await keyboard.answer("The secret", notion.token)
            await keyboard.answer("page's link", "no link")
            await keyboard.answer("What now")
            await keyboard.answer("The secret", notion.token)
            await keyboard.answer("page's link", notion.link)
            await keyboard.answer("Keep the chat")
            await keyboard.answer("write on that page", "y")
            assert await keyboard.exit_code() == 0
        assert notion.database("Memory") and saved(pa, "notion")["token"] == notion.token
        assert f"notion\t{notion.root}" in (await pa.run("grants")).out


@pytest.mark.skipif(sys.platform != "linux", reason="the stand-in is for systemd")
async def test_it_installs_the_service_and_restarts_it_after_a_change(pa, manage, telegram):  # noqa: F811
    manage(pa)
    with typing_at(pa, "setup") as keyboard:
        await keyboard.answer("Anything else")
        await keyboard.answer("in the background")
        assert await keyboard.exit_code() == 0
    telegram.say("/status")
    await telegram.expect("up for")
    with typing_at(pa, "setup", "language") as keyboard:
        await keyboard.answer("English", DOWN)
        await keyboard.answer("现在重启服务")
        await keyboard.see("已在后台运行")
    telegram.say("/status")
    await telegram.expect("已运行")
    with typing_at(pa) as keyboard:
        await keyboard.see("›")
