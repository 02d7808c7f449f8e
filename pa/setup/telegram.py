"""The wizard's Telegram part: a token, and whose bot it is."""

import asyncio
import re

import click

from harness.cli import asking
from harness.cli.wizard import Changes, Part, Wizard
from harness.host.config import Config
from harness.host.language import Text
from harness.host.network import Http
from harness.host.runtime import Runtime
from pa.telegram.api import Api
from pa.telegram.channel import TelegramConfig
from pa.telegram.pairing import pair

HOW = Text(
    "Open https://t.me/BotFather, send /newbot, and copy the token that it gives you.\n"
    "Without one you can still talk to me in this terminal.",
    "打开 https://t.me/BotFather ，发送 /newbot，复制它给出的令牌。\n不设置也可以在这个终端里和我对话。",
)
TOKEN = Text("The bot's token:", "机器人令牌：")
TOKEN_OR_NONE = Text("The bot's token (Enter skips):", "机器人令牌（回车跳过）：")
NOT_TOKEN = Text("A token looks like 123456:ABC-def.", "令牌形如 123456:ABC-def。")
SAME_OWNER = Text("Is the owner still Telegram user {id}?", "主人仍然是 Telegram 用户 {id} 吗？")
LATER = Text(
    "I will wait for the code. To pair later press Ctrl+C, and `pa` then shows a new one.",
    "我会等待配对码。想以后再配对可按 Ctrl+C，运行 `pa` 时会显示新的配对码。",
)
IN_USE = Text(
    "The running hub reads this bot's messages. When it starts again it shows a code to pair "
    "with: in its terminal, or in `pa service logs`.",
    "正在运行的主程序在读取这个机器人的消息。它重启后会显示配对码：在它的终端里，或用 `pa service logs` 查看。",
)


def settings(config: Config) -> TelegramConfig:
    return config.section("telegram", TelegramConfig)


def _ask(wizard: Wizard) -> None:
    old, reached = settings(wizard.config), False

    def ask() -> Changes | None:
        question = TOKEN() if old.token else TOKEN_OR_NONE()
        if not (token := asking.secret(question, old.token, _is_token)):
            return None
        same = old.owner_id and asking.confirm(SAME_OWNER(id=old.owner_id))
        return {"telegram.token": token, "telegram.owner_id": old.owner_id if same else None}

    def attempt(changes: Changes) -> str:
        nonlocal reached
        found, reached = wizard.trying(_check)(changes), True
        return found

    click.echo(HOW())
    wizard.settle(ask, attempt, "telegram.proxy")
    if reached and not (new := settings(wizard.config)).owner_id:
        if wizard.program.running and new.token == old.token:
            click.echo(IN_USE())
        else:
            click.secho(LATER(), dim=True)
            asyncio.run(_pair(wizard.config))


def _is_token(typed: str) -> bool | str:
    return bool(re.fullmatch(r"(\d+:[\w-]+)?", typed, re.ASCII)) or NOT_TOKEN()


async def _check(runtime: Runtime) -> str:
    api = Api(runtime.http, settings(runtime.config))
    return await api.check() if api.owner else f"@{await api.name()}"


async def _pair(config: Config) -> None:
    http = Http()
    try:
        await pair(Api(http, settings(config)), config, click.echo)
    finally:
        await http.close()


TELEGRAM = Part(
    "telegram", Text("Telegram", "Telegram"), _ask, lambda c: settings(c).owner_id, _check
)
