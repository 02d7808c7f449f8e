"""`qqbot setup`."""

import secrets
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from urllib.parse import urlsplit

import click

from bridge.pairing import PORT, invite
from bridge.settings import ListenConfig
from harness.cli import asking
from harness.cli.model_choice import MODEL
from harness.cli.wizard import (
    TIME_ZONE,
    Changes,
    Part,
    Wizard,
    ask_language,
    setup_command,
)
from harness.host.config import Config
from harness.host.errors import Problem
from harness.host.language import Text
from harness.host.runtime import Runtime
from qqbot.bot import QQConfig
from qqbot.commands.pair import NEXT as PAIRED
from qqbot.commands.upkeep import BOT, try_napcat
from qqbot.groups import GroupConfig
from qqbot.onebot import OneBot, OneBotConfig, Refused

DIAL_SECONDS, LISTEN_SECONDS = 5, 12
"""How long NapCat is waited for. As a client, it dials every 5 s."""

WHO_DIALS = Text("How do NapCat and the bot connect?", "NapCat 和机器人怎样连接？")
SERVER = Text("NapCat is the server (usual)", "NapCat 作为服务器（常用）")
CLIENT = Text("NapCat is the client (reverse WebSocket)", "NapCat 作为客户端（反向 WebSocket）")
WHERE = Text("The server's host and port:", "服务器的地址和端口：")
NOT_WHERE = Text("Such as 127.0.0.1:3001.", "形如 127.0.0.1:3001。")
TOKEN = Text("Its token:", "令牌（Token）：")
ANY_TOKEN = Text(
    "Its token, if you have set one (Enter makes one):", "已有的令牌（回车则生成一个）："
)
SETTINGS = Text(
    "In NapCat's WebUI (port 6099), log in with a spare QQ account. Under Network, add:\n{place}\n"
    "    Enable               on\n    Message format       Array\n"
    "    Report self message  off\n    Heartbeat interval   30000\n    Token                {token}",
    "打开 NapCat 的 WebUI（端口 6099），用小号登录 QQ，在“网络配置”中新建：\n{place}\n"
    "    启用          开\n    消息格式      Array\n"
    "    上报自身消息  关\n    心跳间隔      30000\n    Token         {token}",
)
AS_SERVER = Text(
    "  WebSocket Server\n    Host                 {host} (in Docker: 0.0.0.0)\n    Port                 {port}",
    "  Websocket 服务器\n    Host          {host}（Docker 中填 0.0.0.0）\n    Port          {port}",
)
AS_CLIENT = Text(
    "  WebSocket Client\n    URL                  ws://{host}:{port}",
    "  Websocket 客户端\n    URL           ws://{host}:{port}",
)
YOURS = Text("the one you gave", "你刚才填的令牌")
READY = Text("Press Enter once that is saved.", "保存好后请按回车。")
GROUPS = Text("The numbers of the groups to serve:", "要服务的群号（用空格分隔）：")
BANTER = Text(
    "It answers when addressed. Where may it also join in by itself?",
    "机器人被 @ 时会回答。哪些群还允许它主动插话？",
)
NOT_IN = Text(
    "NapCat finds no message in the group {group}. Check the number and that the bot's account "
    "has joined, or say something there.",
    "NapCat 在群 {group} 里读不到消息。请核对群号、确认机器人已入群，或先在群里说句话。",
)
SERVES = Text("Groups: {groups}", "服务的群：{groups}")
HOST = Text(
    "This machine's address, as your agent reaches it (Enter skips):",
    "助手访问本机所用的地址或域名（回车跳过）：",
)
OWNER = Text("Your own QQ number (not the bot's):", "你自己的 QQ 号（不是机器人的）：")
UNREADY = Text(
    "The bot cannot run without a model and NapCat. Run the setup again to add them.",
    "没有模型和 NapCat，机器人无法运行。请重新运行设置补上。",
)
NEXT = Text("`qqbot run` starts the bot.", "运行 `qqbot run` 启动机器人。")


def _onebot(config: Config) -> OneBotConfig:
    return config.section("onebot", OneBotConfig)


def _groups(config: Config) -> dict[str, GroupConfig]:
    return config.section("groups", dict[str, GroupConfig])


def _ask_napcat(wizard: Wizard) -> None:
    def ask() -> Changes:
        old = _onebot(wizard.config)
        usual = CLIENT() if old.listen else SERVER()
        dials = asking.select(WHO_DIALS(), {SERVER(): True, CLIENT(): False}, usual)
        where = (old.url or "127.0.0.1:3001") if dials else (old.listen or "127.0.0.1:8082")
        where = asking.text(WHERE(), where, lambda typed: bool(_place(typed)) or NOT_WHERE())
        host, port = _place(where) or ("", 0)
        if not (token := asking.secret(TOKEN() if old.token else ANY_TOKEN(), old.token)):
            # It is about to be typed into NapCat, so it must outlast a Ctrl+C.
            wizard.save({"onebot.token": (token := secrets.token_urlsafe(18))})
        shown = token if token == _onebot(wizard.config).token else YOURS()
        place = (AS_SERVER if dials else AS_CLIENT)(host=host, port=port)
        click.echo(SETTINGS(place=place, token=shown))
        asking.text(READY())
        url = where if "://" in where else f"ws://{host}:{port}"
        ends = (url, None) if dials else (None, f"{host}:{port}")
        return {"onebot.url": ends[0], "onebot.listen": ends[1], "onebot.token": token}

    wizard.settle(ask, wizard.trying(_check_napcat))


def _place(typed: str) -> tuple[str, int] | None:
    typed = f"127.0.0.1:{typed}" if typed.isdigit() else typed
    with suppress(ValueError):
        parts = urlsplit(typed if "://" in typed else f"//{typed}")
        if parts.hostname and parts.port:
            return parts.netloc.rpartition(":")[0], parts.port
    return None


async def _check_napcat(runtime: Runtime, groups: Sequence[str] = ()) -> str:
    onebot = OneBot(runtime)
    seconds = LISTEN_SECONDS if onebot.settings.listen else DIAL_SECONDS
    # A running bot has the port only if the address is the one that it started with.
    up = BOT.running and onebot.settings.listen == _onebot(Config(BOT.home, "qqbot")).listen
    said = await try_napcat(runtime, onebot, up, seconds)
    for group in groups if onebot.online.is_set() else ():
        try:
            await onebot.call("get_group_msg_history", group_id=group, count=1)
        except Refused:
            raise Problem(NOT_IN(group=group)) from None
    return said


def _ask_groups(wizard: Wizard) -> None:
    old = _groups(wizard.config)
    groups = list(old)

    def ask() -> Changes:
        groups[:] = asking.numbers(GROUPS(), groups)
        lively = [group for group, config in old.items() if config.mode == "banter"]
        lively = asking.several(BANTER(), groups, lively) if groups else []
        modes = {f"groups.{g}.mode": "banter" if g in lively else "assistant" for g in groups}
        return {**{f"groups.{group}": None for group in old if group not in groups}, **modes}

    def attempt(changes: Changes) -> str:
        if groups and NAPCAT.is_set(wizard.config):
            wizard.trying(partial(_check_napcat, groups=groups))(changes)
        return SERVES(groups=", ".join(groups) or "-")

    wizard.settle(ask, attempt)


def _ask_bridge(wizard: Wizard) -> None:
    if host := asking.text(HOST()):
        owner = asking.number(OWNER(), wizard.config.section("qq", QQConfig).owner_id)
        click.echo(PAIRED(port=PORT, code=invite(BOT.home, owner, host).code))
        wizard.changed = True


NAPCAT = Part(
    "onebot",
    Text("NapCat, the way into QQ", "通过 NapCat 连接 QQ"),
    _ask_napcat,
    lambda config: _onebot(config).url or _onebot(config).listen,
    _check_napcat,
)
GROUP_LIST = Part("groups", Text("Groups", "群"), _ask_groups, _groups)
BRIDGE = Part(
    "bridge",
    Text("Pair with your agent on another machine", "与另一台机器上的助手配对"),
    _ask_bridge,
    lambda config: config.section("bridge", ListenConfig).listen,
)
OWN = (MODEL, NAPCAT, GROUP_LIST)
"""What a bot beside the hub needs. `pa setup` sees to the rest."""
PARTS = (*OWN, TIME_ZONE, BRIDGE)


def _whole(wizard: Wizard, beside: bool) -> None:
    missing = [part for part in OWN if not part.is_set(wizard.config)]
    if not beside:
        if MODEL in missing:
            missing += (TIME_ZONE, BRIDGE)
            ask_language()  # It is not saved: the groups' language need not be the owner's.
        wizard.welcome()
    for part in missing:
        wizard.do(part)
    if not (beside and missing):
        wizard.offer(OWN if beside else PARTS)
    if not (MODEL.is_set(wizard.config) and NAPCAT.is_set(wizard.config)):
        raise Problem(UNREADY())
    if not beside:
        wizard.finish(service=True)
        if not BOT.running:
            click.echo(NEXT())


setup = setup_command(BOT, PARTS, _whole)
# `pa setup` passes this for a bot that the hub will pair with and run.
setup.params.append(click.Option(["--beside"], is_flag=True, hidden=True))
