"""A record of every tool call: who caused it, what was decided, and how it went."""

import time
from typing import Any

from harness.agent.conversations import Conversations
from harness.agent.events import Called, Event, Returned
from harness.agent.messages import Message, Outside
from harness.agent.turn import Turn
from harness.host.language import Text
from harness.host.runtime import Runtime
from pa.chat import Chat

BURST, BURST_SECONDS = 8, 600
KEPT = 2_000
"""Characters of a call's arguments or error. The transcript has them whole."""

ALERT = Text(
    "{count} tool calls failed or were denied within ten minutes. "
    "Ask me what went wrong, or run `pa audit`. /stop ends the work.",
    "十分钟内有 {count} 次工具调用失败或被拒绝。可以问我出了什么问题，或运行 `pa audit`；/stop 可停止当前工作。",
)

MIGRATIONS = [
    """CREATE TABLE audit (
        id INTEGER PRIMARY KEY, at REAL NOT NULL, call TEXT NOT NULL, conversation TEXT NOT NULL,
        origin TEXT NOT NULL, marked INTEGER NOT NULL, tool TEXT NOT NULL, arguments TEXT NOT NULL,
        decision TEXT NOT NULL DEFAULT 'free', outcome TEXT NOT NULL DEFAULT 'unknown',
        error TEXT NOT NULL DEFAULT '', trouble_at REAL);
    CREATE INDEX audit_by_call ON audit (call);
    CREATE INDEX audit_trouble ON audit (trouble_at) WHERE trouble_at IS NOT NULL"""
]
LATEST = "id = (SELECT max(id) FROM audit WHERE call = ?)"


class Audit:
    def __init__(self, runtime: Runtime, chat: Chat, conversations: Conversations) -> None:
        runtime.db.migrate("audit", MIGRATIONS)
        self._runtime, self._db, self._chat = runtime, runtime.db, chat
        conversations.listeners.append(self._record)
        conversations.transcript.erasers.append(self._erase)

    def decided(self, call_id: str, decision: str) -> None:
        self._db.run(f"UPDATE audit SET decision = ? WHERE {LATEST}", decision, call_id)
        if decision == "denied":
            self._trouble(call_id)

    async def entries(self, limit: int = 50, trouble: bool = False) -> list[dict[str, Any]]:
        """The latest calls, oldest first."""
        rows = self._db.rows(
            f"""SELECT at, conversation, origin, marked, tool, arguments, decision, outcome, error
            FROM audit {"WHERE trouble_at IS NOT NULL" if trouble else ""}
            ORDER BY {"trouble_at" if trouble else "id"} DESC LIMIT ?""",
            limit,
        )
        return [
            dict(row) | {"at": self._runtime.local(row["at"]).isoformat(timespec="seconds")}
            for row in reversed(rows)
        ]

    async def recent_errors(self, limit: int = 10) -> str | Outside:
        """Your latest failed or denied tool calls and the hub's failing parts, with the reasons."""
        lines = [
            f"{e['at']} {e['tool']} {e['arguments'][:200]}: {e['error'] or e['decision']}"
            for e in await self.entries(max(1, min(limit, 50)), trouble=True)
        ]
        parts = self._runtime.health.parts.items()
        lines += [f"{name} is failing: {part.problem}" for name, part in parts if part.problem]
        return Outside("the audit log", "\n".join(lines)) if lines else "Nothing has gone wrong."

    def _record(self, turn: Turn, event: Event) -> None:
        if isinstance(event, Called):
            self._db.run(
                """INSERT INTO audit (at, call, conversation, origin, marked, tool, arguments)
                VALUES (?, ?, ?, ?, ?, ?, ?)""",
                time.time(),
                event.call.id,
                turn.conversation,
                str(turn.origin),
                turn.marked,
                event.call.name,
                event.call.arguments[:KEPT],
            )
        elif isinstance(event, Returned):
            failed = event.result.error
            self._db.run(
                f"""UPDATE audit SET error = ?, outcome = iif(decision = 'asked', 'not run', ?)
                WHERE {LATEST}""",
                event.result.content[:KEPT] if failed else "",
                "error" if failed else "ok",
                event.call.id,
            )
            if failed:
                self._trouble(event.call.id)

    def _erase(self, turn: int, message: Message) -> None:
        for call_id in (message.call_id, *(call.id for call in message.calls)):
            self._db.run("UPDATE audit SET arguments = '', error = '' WHERE call = ?", call_id)

    def _trouble(self, call_id: str) -> None:
        now = time.time()
        self._db.run(f"UPDATE audit SET trouble_at = ? WHERE {LATEST}", now, call_id)
        sql = "SELECT count(*) FROM audit WHERE trouble_at > ?"
        count = self._db.value(sql, now - BURST_SECONDS)
        if count < BURST:
            return
        # A burst lasts until it has been calm for as long as it takes to make one.
        if now - self._db.get("audit.burst", 0) > BURST_SECONDS:
            self._chat.post(ALERT(count=count))
        self._db.set("audit.burst", now)
