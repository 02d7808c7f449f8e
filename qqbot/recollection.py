"""The tools with which the bot looks back at a group's chat, and keeps notes for it."""

import time
from typing import Annotated

from msgspec import Meta

from harness.agent.messages import Outside, tokens
from harness.agent.model import ask
from harness.agent.prompt import read_prompt
from harness.agent.tools import Context, Tool
from harness.host.errors import Problem
from harness.host.timing import DAY
from qqbot.bot import Bot, group_of

MOST_LINES = 3_000
VERBATIM = 6_000
"""Characters of chat that are given as they are. More is summarised."""
SUMMARISED_TOKENS = 40_000
JUST_NOW = 120
MOST_NOTES = 40

MIGRATIONS = [
    """CREATE TABLE notes (
        id INTEGER PRIMARY KEY AUTOINCREMENT, grp TEXT NOT NULL, user TEXT NOT NULL,
        text TEXT NOT NULL, day TEXT NOT NULL, UNIQUE (grp, text))"""
]


async def digest(bot: Bot, group: str, since: float) -> str:
    """What was said since then: word for word if it is short, else as a summary."""
    lines = bot.history.recent(group, MOST_LINES, since)
    chat = bot.history.render(lines)
    if len(chat) <= VERBATIM:
        return chat or "Nothing was said in that time."
    room, kept = min(SUMMARISED_TOKENS, bot.models.window("light") // 2), []
    for text in reversed(chat.split("\n")):
        if (room := room - tokens(text)) < 0:
            break
        kept.append(text)
    newest = Outside("chat", "\n".join(reversed(kept))).labelled()
    summary = await ask(bot.models, read_prompt(__file__, "digest"), newest, "digest")
    first = bot.local(lines[-max(len(kept), 1)].at)
    return f"A summary of the last {len(kept)} messages, from {first:%m-%d %H:%M} on:\n{summary}"


def install(bot: Bot) -> None:
    db, history = bot.db, bot.history
    db.migrate("notes", MIGRATIONS)

    async def search_history(context: Context, query: str) -> Outside:
        """Find earlier messages of this group by their words."""
        found = await history.search(group_of(context), query)
        return Outside("history", history.render(found) or "Nothing found.")

    async def catch_up(context: Context, hours: Annotated[float, Meta(ge=0)] = 0) -> Outside:
        """What this group said in the last hours; by default, since the asker last spoke."""
        group, now = group_of(context), time.time()
        since = now - hours * 3600
        if not hours:
            since = history.last_spoke(group, context.origin.id, now - JUST_NOW) or now - DAY
        return Outside("history", await digest(bot, group, since))

    async def save_note(context: Context, text: Annotated[str, Meta(max_length=200)]) -> str:
        """Keep one fact that this group wants remembered."""
        group, day = group_of(context), f"{bot.local(time.time()):%Y-%m-%d}"
        if db.value("SELECT count(*) FROM notes WHERE grp = ?", group) >= MOST_NOTES:
            raise Problem(f"A group has {MOST_NOTES} notes at most. One must be deleted first.")
        sql = "INSERT OR IGNORE INTO notes (grp, user, text, day) VALUES (?, ?, ?, ?)"
        db.run(sql, group, context.origin.id, " ".join(text.split()), day)
        return "Saved."

    async def delete_note(context: Context, number: int) -> str:
        """Delete a note that is wrong or out of date."""
        user = context.origin.id
        trusted = user == bot.owner or any(line.admin for line in bot.asks.of(context.errand))
        sql = "DELETE FROM notes WHERE id = ? AND grp = ? AND (user = ? OR ?)"
        if not db.run(sql, number, group_of(context), user, trusted).rowcount:
            raise Problem("There is no such note, or only its author or an admin may delete it.")
        return "Deleted."

    def notes(group: str) -> Outside | None:
        rows = db.rows("SELECT id, user, day, text FROM notes WHERE grp = ? ORDER BY id", group)
        listing = "\n".join("{} (by {}, {}): {}".format(*row) for row in rows)
        return Outside("this group's notes", listing) if rows else None

    bot.briefing.append(notes)
    bot.tools.add(Tool.of(search_history, reads=True), Tool.of(catch_up, reads=True))
    bot.tools.add(Tool.of(save_note), Tool.of(delete_note))
