"""/start, /help, /clear, /stop and /status. None of them needs the model."""

import time
from datetime import timedelta
from importlib.metadata import PackageNotFoundError, version

from harness.host.health import Part
from harness.host.language import Text
from pa.chat import Command, Post
from pa.hub import Hub
from pa.markdown import escaped

HELLO = Text(
    "Hello. Tell me what you need, in words, photos or files. /help lists the commands.",
    "你好。直接告诉我要做什么，文字、图片、文件都可以。/help 查看命令。",
)
CLEARED = Text(
    "Starting afresh. What was said stays in my memory.", "已开始新对话，之前的内容仍保存在记忆里。"
)
STOPPED = Text("Stopped.", "已停止。")
IDLE = Text("Nothing is running here.", "这里没有正在进行的工作。")
STATUS = Text("**pa {version}**, up for {uptime}", "**pa {version}**，已运行 {uptime}")
WORKING = Text("Working (step {step}): {goal}", "进行中（第 {step} 步）：{goal}")
WAITING = Text("Waiting for your tap: {count}", "等待你批准：{count} 项")
WORKED = Text("last worked {when}", "上次正常 {when}")
UNUSED = Text("not used since the start", "启动后尚未使用")


class Basics:
    def __init__(self, hub: Hub) -> None:
        self._hub, self._started = hub, time.monotonic()

    async def start(self, conversation: str, _: str) -> str:
        return HELLO()

    async def help(self, conversation: str, _: str) -> str:
        commands = self._hub.chat.commands.items()
        return "\n".join(f"/{name} - {escaped(command.about())}" for name, command in commands)

    async def clear(self, conversation: str, _: str) -> str:
        await self._hub.chat.stop(conversation)
        self._hub.transcript.clear(conversation)
        return CLEARED()

    async def stop(self, conversation: str, _: str) -> str:
        return STOPPED() if await self._hub.chat.stop(conversation) else IDLE()

    async def status(self, conversation: str, _: str) -> Post:
        uptime = timedelta(seconds=int(time.monotonic() - self._started))
        lines = [STATUS(version=_version(), uptime=uptime)]
        lines += [self._describe(name, part) for name, part in self._hub.health.parts.items()]
        for turn in self._hub.conversations.running.values():
            lines.append("⏳ " + WORKING(step=turn.steps + 1, goal=escaped(turn.goal[:80])))
        if cards := self._hub.policy.cards():
            lines.append("✋ " + WAITING(count=len(cards)))
        return Post("\n".join(lines))

    def _describe(self, name: str, part: Part) -> str:
        when = f"{self._hub.local(part.worked):%m-%d %H:%M:%S}"
        facts = (part.problem, part.detail and part.detail())
        shown = [escaped(fact) for fact in facts if fact]
        sign = "❌" if part.problem else "✅" if part.worked else "▫️"
        return (
            f"{sign} {name}: {'; '.join([*shown, WORKED(when=when) if part.worked else UNUSED()])}"
        )


def _version() -> str:
    try:
        return version("pa-hub")
    except PackageNotFoundError:
        return "dev"


def install(hub: Hub) -> None:
    basics = Basics(hub)
    hub.chat.commands = {
        "start": Command(Text("Say hello", "打个招呼"), basics.start),
        "help": Command(Text("List the commands", "列出命令"), basics.help),
        "clear": Command(Text("Start this conversation afresh", "重新开始这段对话"), basics.clear),
        "stop": Command(Text("Stop what I am doing", "停止当前工作"), basics.stop),
        "status": Command(Text("How each part is doing", "各部分的状态"), basics.status),
    } | hub.chat.commands
