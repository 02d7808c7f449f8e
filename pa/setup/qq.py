"""The wizard's QQ part. The bot is another program, so its own wizard asks its questions."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import click

from bridge.link import Link
from bridge.pairing import invite, read_code
from bridge.settings import DialConfig
from bridge.sockets import Dialer
from harness.cli import asking
from harness.cli.wizard import Changes, Part, Wizard
from harness.host.config import Config
from harness.host.home import SOURCE, find_home
from harness.host.language import Text, spoken
from harness.host.runtime import LocaleConfig, Runtime
from pa.client import call
from pa.qq.capability import QQConfig
from pa.qq.supervisor import bot_environment

TERMINAL = ("TERM", "COLORTERM", "NO_COLOR", "PROMPT_TOOLKIT_")

WHERE = Text("Where does the group bot run?", "群机器人运行在哪里？")
HERE = Text("On this machine, started by pa", "本机，由 pa 启动")
THERE = Text("On a server, where I ran `qqbot setup`", "服务器上，已在那里运行过 `qqbot setup`")
OWN_KEY = Text(
    "Strangers talk to the bot, so it gets a model and a key of its own.",
    "群里的人都能和机器人对话，所以它使用单独的模型设置和密钥。",
)
OWNER = Text("Your own QQ number (not the bot's):", "你自己的 QQ 号（不是机器人的）：")
CODE = Text("The pairing code that it printed (Enter skips):", "它输出的配对码（回车跳过）：")
REACHED = Text("The bot at {url} accepts the pairing.", "{url} 的机器人已接受配对。")
GRANT = Text(
    "Where may I post without asking you each time?", "哪些群允许我直接发言，不必每次问你？"
)
GRANT_BY_NUMBER = Text(
    "Groups where I may post without asking you each time (numbers; Enter for none):",
    "允许我直接发言、不必每次问你的群（填群号，回车表示没有）：",
)


def _ask(wizard: Wizard) -> None:
    for group in asking.select(WHERE(), {HERE(): _here, THERE(): _there})(wizard):
        call("grant", kind="group", target=group)


def _here(wizard: Wizard) -> list[str]:
    """Returns the groups to grant."""
    old = wizard.config.section("qq", QQConfig)
    home = Path(old.bot_home) if old.bot_home else find_home("qqbot")
    click.echo(OWN_KEY())
    terminal = {name: value for name, value in os.environ.items() if name.startswith(TERMINAL)}
    env = bot_environment(str(home)) | terminal
    argv = [sys.executable, "-m", "qqbot", "setup", "--language", spoken(), "--beside"]
    if subprocess.call(argv, cwd=SOURCE, env=env):
        return []
    owner = asking.number(OWNER(), old.owner_id)
    if not old.bot_home or owner != old.owner_id:
        invite(home, owner).accept(wizard.config, bot_home=home)
    wizard.changed = True
    bot = Config(home, "qqbot")
    if zone := wizard.config.section("locale", LocaleConfig).timezone:
        bot.save({"locale.timezone": zone})
    groups = list(bot.section("groups", dict[str, dict[str, Any]]))
    return asking.several(GRANT(), groups) if groups else []


def _there(wizard: Wizard) -> list[str]:
    code = ""

    def ask() -> Changes | None:
        nonlocal code
        code = "".join(asking.secret(CODE()).rpartition("bridge pair")[2].split())
        return {} if code else None

    def attempt(route: Changes) -> str:
        # The bot has voided the old pairing already, so this replaces nothing that works.
        read_code(code).accept(wizard.config)
        wizard.changed = True
        return wizard.trying(_reach)(route)

    return asking.numbers(GRANT_BY_NUMBER()) if wizard.settle(ask, attempt, "bridge.proxy") else []


async def _reach(runtime: Runtime) -> str:
    """It takes no frame, so what the bot has kept still goes to the hub."""
    settings = runtime.config.section("bridge", DialConfig)
    dialer = Dialer(Link(runtime.db, settings.rate), runtime.config, settings)
    async with await dialer.connect():
        return REACHED(url=settings.url)


QQ = Part(
    "qq",
    Text("A bot for QQ groups", "QQ 群机器人"),
    _ask,
    lambda c: c.section("bridge", DialConfig).url,
)
