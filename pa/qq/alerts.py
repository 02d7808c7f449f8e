"""Tells the owner, once, when QQ or the bot is down, and once when it is back."""

import asyncio
from functools import partial

from bridge.frames import Fault, Trouble, Undelivered
from bridge.link import Link
from harness.host.language import Text
from harness.host.tasks import within
from pa.chat import Post
from pa.hub import Hub
from pa.markdown import escaped, fenced

GONE = Text(
    "The QQ bot is gone. What is meant for it waits until it is back. {why}",
    "QQ 机器人失联了，发给它的内容会等它回来再送达。{why}",
)
BACK = Text("The QQ bot is back.", "QQ 机器人已恢复。")
ONLINE = Text("QQ is online again.", "QQ 已恢复在线。")
FAULTS: dict[Fault, tuple[Text, Text]] = {
    "logged_out": (
        Text(
            "QQ is logged out. Open NapCat's WebUI and log in again.",
            "QQ 已掉线。请打开 NapCat 的 WebUI 重新登录。",
        ),
        ONLINE,
    ),
    "napcat_gone": (
        Text(
            "The QQ bot no longer hears from NapCat. Restart NapCat, and log in if it asks.",
            "QQ 机器人收不到 NapCat 的消息了。请重启 NapCat，必要时重新登录。",
        ),
        ONLINE,
    ),
    "sends_fail": (
        Text(
            "Messages to the QQ chat {group} keep failing, so the bot pauses there. "
            "Check whether its account is muted or restricted.",
            "发往 QQ 聊天 {group} 的消息接连失败，机器人已暂停发送。请检查账号是否被禁言或风控。",
        ),
        Text("Messages reach the QQ chat {group} again.", "QQ 聊天 {group} 的消息已恢复发送。"),
    ),
}
UNDELIVERED = Text("This did not reach the QQ chat {group}:", "这条消息没能发到 QQ 聊天 {group}：")


def install(hub: Hub, link: Link, patience: float) -> None:
    def trouble(frame: Trouble) -> None:
        hub.chat.post(FAULTS[frame.fault][frame.over](group=frame.group))

    def undelivered(frame: Undelivered) -> None:
        details = fenced(f"{frame.text[:200]}\n\n{frame.why[:300]}")
        hub.chat.post(Post(f"{UNDELIVERED(group=frame.group)}\n{details}", marked=True))

    link.on(Trouble, trouble)
    link.on(Undelivered, undelivered)
    hub.service("qq alerts", partial(_watch, hub, link, patience))


async def _watch(hub: Hub, link: Link, patience: float) -> None:
    changed = asyncio.Event()
    link.watchers.append(lambda _: changed.set())
    while True:
        changed.clear()
        if link.connected:
            for part in _parts(hub):
                hub.health.worked(part)
            _tell(hub, gone=False)
        if not await within(None if link.connected else patience, changed.wait()):
            _tell(hub, gone=True)
            await changed.wait()


def _tell(hub: Hub, *, gone: bool) -> None:
    if hub.db.get("qq.gone", False) != gone:
        with hub.db.transaction():
            hub.db.set("qq.gone", gone)
            why = next(filter(None, (hub.health.parts[part].problem for part in _parts(hub))), "")
            hub.chat.post(Post(GONE(why=escaped(why)), marked=True) if gone else BACK())


def _parts(hub: Hub) -> list[str]:
    """Why a supervised bot stopped says more than that it cannot be reached."""
    return [part for part in ("qqbot", "qq") if part in hub.health.parts]
