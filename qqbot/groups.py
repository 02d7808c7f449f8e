"""The groups that the bot serves, and how each is set."""

import re
import time
from typing import Literal

from msgspec import Struct

from harness.agent.prompt import read_prompt
from harness.host.config import NOT_UTF8
from harness.host.errors import Problem
from harness.host.language import Text
from harness.host.runtime import Runtime

Mode = Literal["assistant", "banter"]

PRIVATE = "private"
"""Stands for the owner's private chat wherever a group's id is expected."""

NOT_NUMBER = Text("must be named by the group's number.", "应以群号命名。")
NOT_SERVED = Text(
    "The bot does not serve the group {group}. It serves: {known}.",
    "机器人不服务群 {group}。它服务的群有：{known}。",
)


class GroupConfig(Struct, frozen=True):
    mode: Mode = "assistant"
    """`assistant` answers when it is addressed. `banter` also joins in by itself."""


class Groups:
    def __init__(self, runtime: Runtime) -> None:
        self.listed = runtime.config.section("groups", dict[str, GroupConfig])
        self.names: dict[str, str] = {}
        self._db, self._personas = runtime.db, runtime.home / "personas"
        for group in self.listed:
            if not re.fullmatch("[0-9]+", group):
                raise runtime.config.problem(f"groups.{group}", NOT_NUMBER())
            self.persona(group)

    def check(self, group: str) -> str:
        if group not in self.listed:
            raise Problem(NOT_SERVED(group=group, known=", ".join(self.listed)))
        return group

    def mode(self, group: str) -> Mode:
        """What was chosen in the chat holds until the config is changed."""
        configured = self.listed.get(group, GroupConfig()).mode
        mode: Mode = self._db.get(f"mode:{group}", {}).get(configured, configured)
        return mode

    def switch(self, group: str, mode: Mode) -> None:
        self._db.set(f"mode:{group}", {self.listed[group].mode: mode})

    def muted(self, group: str) -> bool:
        return bool(self._db.get(f"muted:{group}", 0) > time.time())

    def mute(self, group: str, seconds: float) -> None:
        self._db.set(f"muted:{group}", time.time() + seconds)

    def persona(self, group: str) -> str:
        for path in (self._personas / f"{group}.md", self._personas / "default.md"):
            if path.exists():
                try:
                    return path.read_text(encoding="utf-8-sig").strip()
                except UnicodeDecodeError:
                    raise Problem(NOT_UTF8(file=path)) from None
        return read_prompt(__file__, "persona")

    def describe(self, group: str) -> str:
        facts = (self.names.get(group), self.mode(group), self.muted(group) and "muted")
        return ", ".join(fact for fact in facts if fact)
