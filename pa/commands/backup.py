"""`pa backup` and `pa restore`."""

from contextlib import suppress

from harness.cli.backup import backup_command, restore_command
from harness.host.config import Config
from harness.host.errors import Problem
from harness.host.language import Text
from pa.commands.program import PA

BOT_APART = Text(
    "The group bot's home, {home}, is not in it. `qqbot backup` saves that.",
    "群机器人的主目录 {home} 不在其中，请另用 `qqbot backup` 备份。",
)


def _bot_apart() -> str:
    with suppress(Problem):  # A broken config must not fail a backup.
        if home := Config(PA.home, "pa").section("qq", dict[str, object]).get("bot_home"):
            return BOT_APART(home=home)
    return ""


backup, restore = backup_command(PA, _bot_apart), restore_command(PA)
