"""What the owner and a group's admins can set from the chat. It works when the model is down."""

import re

from harness.host.language import Text
from harness.host.timing import DAY
from qqbot.bot import Bot
from qqbot.groups import Mode
from qqbot.history import Line

MODES: dict[str, Mode] = {"assistant": "assistant", "banter": "banter"}
MODES |= {"助手": "assistant", "闲聊": "banter"}
FOR_EVER = 100 * 365 * DAY

HELP = Text(
    "/mode assistant: I answer when addressed\n/mode banter: I also join in\n"
    "/mute [minutes], /unmute\nThese are for the group's admins, in the group.",
    "/mode 助手：被叫到才回答\n/mode 闲聊：也会主动接话\n"
    "/mute [分钟] 静音，/unmute 取消静音\n这些命令由群管理员在群里使用。",
)
SWITCHED: dict[Mode, Text] = {
    "assistant": Text("I answer only when addressed.", "现在是助手模式：被叫到才回答。"),
    "banter": Text("I also join in now and then.", "现在是闲聊模式：我偶尔也会接话。"),
}
MUTED = Text("I keep quiet until /unmute.", "好，我安静了，/unmute 可以恢复。")
MUTED_FOR = Text("I keep quiet for {minutes} minutes.", "好，我安静 {minutes} 分钟。")
UNMUTED = Text("I am back.", "我回来了。")


def install(bot: Bot) -> None:
    groups = bot.groups

    def mode(line: Line, name: str) -> str:
        if line.group not in groups.listed or (name and name.lower() not in MODES):
            return HELP()
        if name:
            groups.switch(line.group, MODES[name.lower()])
        return SWITCHED[groups.mode(line.group)]()

    def mute(line: Line, span: str) -> str:
        given = re.fullmatch("(?:([0-9]{1,7}) ?(?:分钟?|m|mins?|minutes?)?)?", span)
        if line.group not in groups.listed or not given:
            return HELP()
        minutes = given[1]
        groups.mute(line.group, int(minutes) * 60 if minutes else FOR_EVER)
        return MUTED_FOR(minutes=minutes) if minutes else MUTED()

    def unmute(line: Line, _: str) -> str:
        groups.mute(line.group, 0)
        return UNMUTED()

    bot.commands |= {"mode": mode, "mute": mute, "unmute": unmute, "help": lambda *_: HELP()}
