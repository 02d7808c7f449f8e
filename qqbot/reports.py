"""What the agent may have of the bot: posts, a group's chat, its status, and word of trouble."""

import asyncio
import logging
import time
import traceback
from functools import partial
from pathlib import Path

import msgspec

from bridge.frames import (
    Announcement,
    AskDiscussion,
    AskStatus,
    Error,
    Fault,
    Status,
    Trouble,
    Undelivered,
)
from harness.agent.messages import whole
from harness.host.errors import Problem, describe
from harness.host.timing import DAY
from qqbot.bot import Bot
from qqbot.recollection import digest

ERRORS_KEPT = 10


def install(bot: Bot) -> None:
    if not bot.paired:
        return
    bot.sender.report = bot.link.send
    bot.link.on(Announcement, partial(_announce, bot))
    bot.link.answer(AskStatus, lambda _: status(bot))
    bot.link.answer(
        AskDiscussion,
        lambda ask: digest(bot, bot.groups.check(ask.group), time.time() - ask.hours * 3600),
    )
    bot.service("alerts", partial(_watch_napcat, bot))
    bot.service("errors", partial(_keep_errors, bot))


async def status(bot: Bot) -> Status:
    parts = {name: part.problem or "working" for name, part in bot.health.parts.items()}
    parts |= {"spent today": bot.models.budget.standing(), "unsent": str(bot.sender.backlog())}
    groups = {group: whole(bot.groups.describe(group)) for group in bot.groups.listed}
    return Status(bot.health.parts["onebot"].problem, parts, groups, recent_errors(bot))


def recent_errors(bot: Bot) -> tuple[Error, ...]:
    errors = msgspec.convert(bot.db.get("errors", []), list[Error])
    return tuple(error for error in errors if error.at > time.time() - DAY)


def _announce(bot: Bot, post: Announcement) -> None:
    try:
        bot.sender.say(bot.groups.check(post.group), post.text)
    except Problem as problem:
        return bot.link.send(Undelivered(post.group, post.text[:200], str(problem)))
    for file in post.files:
        bot.sender.share(post.group, file)
    return None


async def _watch_napcat(bot: Bot) -> None:
    """One alert for an outage, whatever its cause turns into, and one for its end."""
    states: asyncio.Queue[str] = asyncio.Queue()
    states.put_nowait(bot.onebot.state)
    bot.onebot.watchers.append(states.put_nowait)
    patience = None
    while True:
        try:
            async with asyncio.timeout(patience):
                state = await states.get()
        except TimeoutError:
            state = "silent"
        patience = bot.onebot.settings.alert_after if state == "away" else None
        told: Fault | None = bot.db.get("trouble")
        with bot.db.transaction():
            if state == "online" and told:
                bot.db.set("trouble", None)
                bot.link.send(Trouble(told, over=True))
            elif state in ("logged_out", "silent") and not told:
                fault: Fault = "logged_out" if state == "logged_out" else "napcat_gone"
                bot.db.set("trouble", fault)
                bot.link.send(Trouble(fault))


async def _keep_errors(bot: Bot) -> None:
    loop, records = asyncio.get_running_loop(), asyncio.Queue[logging.LogRecord]()

    class Collector(logging.Handler):
        # A record may come from another thread, or from a transaction that is then rolled back.
        def emit(self, record: logging.LogRecord) -> None:
            loop.call_soon_threadsafe(records.put_nowait, record)

    logging.root.addHandler(collector := Collector(logging.ERROR))
    try:
        while True:
            error = _error(bot, await records.get())
            kept = [old for old in recent_errors(bot) if old.where != error.where]
            bot.db.set("errors", msgspec.to_builtins([*kept, error][-ERRORS_KEPT:]))
    finally:
        logging.root.removeHandler(collector)


def _error(bot: Bot, record: logging.LogRecord) -> Error:
    where, message = f"logged at {record.name}:{record.lineno}", record.getMessage()
    if record.exc_info and (error := record.exc_info[1]):
        frames = traceback.extract_tb(error.__traceback__)[-5:]
        places = (f"{'/'.join(Path(f.filename).parts[-2:])}:{f.lineno} {f.name}" for f in frames)
        where = f"{type(error).__name__} in {' > '.join(places)}"
        message += f" ({describe(error)})"
    return Error(record.created, where, bot.secrets.scrub(whole(message))[:500])
