"""What the agent can do with the bot: post, ask what a group discussed, and see how it is."""

import hashlib
from collections.abc import Iterable
from pathlib import PurePath
from typing import Annotated

from msgspec import Meta

from bridge.frames import (
    MOST_FILE_BYTES,
    Announcement,
    AskDiscussion,
    AskStatus,
    Error,
    File,
    Status,
)
from bridge.link import Link
from bridge.sockets import Dialer
from harness.agent.messages import Outside
from harness.agent.tools import Context, Family, Tool
from harness.host.errors import Problem
from harness.host.language import Text
from pa.files import Files
from pa.hub import Hub
from pa.policy import Permit
from pa.qq.capability import Group, check_group

POST = Text("Post this in the QQ group {group}?", "要把这条消息发到 QQ 群 {group} 吗？")
CONNECTED = Text("connected", "已连接")
WAITING = Text("away; {count} waiting for it", "未连接，{count} 条待发")
SERVES = Text("The bot answers, and serves: {groups}", "机器人有应答，服务的群：{groups}")


def list_errors(hub: Hub, errors: Iterable[Error], *, messages: bool) -> str:
    return "\n".join(
        f"{hub.local(error.at):%m-%d %H:%M} {error.where}" + f": {error.message}" * messages
        for error in errors
    )


def install(hub: Hub, link: Link, dialer: Dialer, files: Files) -> None:
    async def qq_post(
        context: Context,
        group: Group,
        text: Annotated[str, Meta(max_length=4_000)] = "",
        paths: Annotated[tuple[str, ...], Meta(max_length=9)] = (),
    ) -> str:
        """Post plain text, and any images or files, in a QQ group by its number."""
        attached, room = [], MOST_FILE_BYTES
        for path in paths:
            attached.append(File(PurePath(path).name, files.read(path, room)))
            hub.secrets.refuse_in(path, attached[-1].data)
            room -= len(attached[-1].data)
        if not (text.strip() or attached):
            raise Problem("There is nothing to post. Give text or paths.")
        await check_group(link, str(group))
        names = (f"{f.name} ({hashlib.sha256(f.data).hexdigest()[:16]})" for f in attached)
        details = "\n".join((text, *names)).strip()
        hub.policy.require(context, Permit("group", POST(group=group), details, (str(group),)))
        link.send(Announcement(str(group), text, tuple(attached)))
        when = "now" if link.connected else "once the bot is connected"
        return f"Queued; it is posted {when}. The owner is told if that fails."

    async def qq_discussed(group: Group, hours: Annotated[float, Meta(gt=0)] = 24) -> Outside:
        """What a QQ group said in the last hours, summarised if it is long."""
        try:
            chat = await dialer.ask(AskDiscussion(str(group), hours), str)
            return Outside(f"QQ group {group}", chat)
        except Problem as problem:  # Its words may be the bot's.
            return Outside("the QQ bot", f"Error: {problem}")

    async def qq_status() -> Outside:
        """The QQ bot's groups with their numbers and names, its health and its recent errors."""
        status = await dialer.ask(AskStatus(), Status)
        lines = [f"group {group}: {about}" for group, about in status.groups.items()]
        lines += [f"{name}: {about}" for name, about in status.parts.items()]
        errors = list_errors(hub, status.errors, messages=True) or "none"
        return Outside("the QQ bot", "\n".join([*lines, "Recent errors:", errors]))

    async def check() -> str:
        status = await dialer.ask(AskStatus(), Status)
        if status.problem:
            raise Problem(status.problem)
        return SERVES(groups=", ".join(status.groups))

    def detail() -> str:
        return CONNECTED() if link.connected else WAITING(count=link.outbox.backlog())

    tools = [Tool.of(qq_post), Tool.of(qq_discussed, reads=True), Tool.of(qq_status, reads=True)]
    hub.tools.add_family(Family("qq", "the owner's QQ groups and their bot", tools))
    hub.health.watch("qq", check=check, detail=detail)
