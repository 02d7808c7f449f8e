"""What the owner has allowed for good, or for one errand. No tool can add to it."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from harness.host.database import Database
from harness.host.language import Text
from pa.chat import Button, Chat, Command, Post
from pa.markdown import escaped

EVERYTHING = ""
"""The target of an errand's grant that covers its whole kind."""
PAGE = 20
_VERSION = re.compile("\x1f[0-9a-f]+$")

ABOUT = Text("List and revoke what is always allowed", "查看和撤销始终允许的操作")
NONE = Text("Nothing is always allowed.", "目前没有始终允许的操作。")
HEADING = Text("Always allowed:", "始终允许：")
REVOKE = Text("Revoke {number}", "撤销 {number}")
UNCHANGED = Text(
    "{target} (until the workspace's scripts or settings change)",
    "{target}（工作区的脚本或设置改变后失效）",
)
MORE = Text("More", "更多")

MIGRATIONS = [
    """CREATE TABLE grants (
        id INTEGER PRIMARY KEY AUTOINCREMENT, errand TEXT NOT NULL, kind TEXT NOT NULL,
        target TEXT NOT NULL, UNIQUE (errand, kind, target))"""
]


def versioned(target: str, digest: str) -> str:
    """A target whose grant lapses when the digest changes, and is replaced by the next one."""
    return f"{target}\x1f{digest}"


def shown(target: str) -> str:
    """A target as the owner reads it."""
    bare = _VERSION.sub("", target)
    return target if bare == target else UNCHANGED(target=bare)


class Grants:
    def __init__(self, db: Database, chat: Chat) -> None:
        db.migrate("grants", MIGRATIONS)
        self._db = db
        chat.commands["grants"] = Command(ABOUT, lambda conversation, _: self._page("", "0"))
        chat.buttons |= {"grants": self._page, "revoke": self._revoke}

    def add(self, kind: str, targets: Iterable[str], errand: str = "") -> None:
        """Call this only for a button or the command line."""
        for target in targets:
            if bare := _VERSION.search(target) and _VERSION.sub("\x1f", target):
                sql = "DELETE FROM grants WHERE errand = ? AND kind = ? AND instr(target, ?) = 1"
                self._db.run(sql, errand, kind, bare)
            sql = "INSERT OR IGNORE INTO grants (errand, kind, target) VALUES (?, ?, ?)"
            self._db.run(sql, errand, kind, target)

    def api(self) -> dict[str, Callable[..., Any]]:
        """What the command line calls."""

        async def grant(kind: str, target: str) -> None:
            self.add(kind, [target])

        return {"grants": self.standing, "grant": grant, "revoke": self.revoke}

    def cover(self, kind: str, targets: Sequence[str], errand: str = "") -> bool:
        sql = "SELECT errand, target FROM grants WHERE errand IN ('', ?) AND kind = ?"
        rows = self._db.rows(sql, errand, kind)
        if any(scope and target == EVERYTHING for scope, target in rows):
            return True
        return bool(targets) and set(targets) <= {target for _, target in rows}

    def end(self, errand: str) -> None:
        self._db.run("DELETE FROM grants WHERE errand = ? AND errand != ''", errand)

    async def standing(self) -> list[dict[str, Any]]:
        rows = self._db.rows("SELECT id, kind, target FROM grants WHERE errand = '' ORDER BY id")
        return [dict(row) | {"target": shown(row["target"])} for row in rows]

    async def revoke(self, number: int) -> bool:
        return bool(self._db.run("DELETE FROM grants WHERE id = ?", number).rowcount)

    async def _revoke(self, conversation: str, number: str) -> Post:
        await self.revoke(int(number))
        return await self._page(conversation, "0")

    async def _page(self, conversation: str, after: str) -> Post:
        rest = [grant for grant in await self.standing() if grant["id"] > int(after)]
        if not (page := rest[:PAGE]):
            return Post(NONE())
        lines = [f"- #{g['id']} {escaped(g['kind'])}: {escaped(g['target'])[:300]}" for g in page]
        buttons = [Button(REVOKE(number=g["id"]), "revoke", str(g["id"])) for g in page]
        if rest[PAGE:]:
            buttons.append(Button(MORE(), "grants", str(page[-1]["id"])))
        return Post("\n".join([HEADING(), *lines]), tuple(buttons), columns=3)
