"""What NapCat reports goes into the history, and so does what it missed while it was away."""

import asyncio
import logging
import sqlite3
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn

from harness.host.errors import Problem
from harness.host.runtime import Runtime
from qqbot.groups import PRIVATE, Groups
from qqbot.history import History, Line
from qqbot.onebot import Event, OneBot, Refused, State
from qqbot.segments import Content, name_of, read

log = logging.getLogger(__name__)

PAGE = 50
MOST_PAGES = 40
GAP = Content("[Some messages before this point were missed.]")


class Intake:
    def __init__(
        self, runtime: Runtime, onebot: OneBot, groups: Groups, history: History, owner: str
    ) -> None:
        self.listeners: list[Callable[[Line], None]] = []
        """Told of each new message of somebody else's, in the transaction that stores it."""
        self._db = runtime.db
        self._onebot, self._groups, self._history, self._owner = onebot, groups, history, owner
        self._catching_up: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._held: dict[str, list[Line]] = {}
        self._behind = set(groups.listed)
        """The groups in which something may have been missed since they were last caught up on."""
        self._stirred = asyncio.Event()
        onebot.listeners.append(self._take)
        onebot.watchers.append(self._changed)
        runtime.service("catching up", self._keep_up)

    def line(self, group: str, event: Event) -> Line:
        # In a private chat each side numbers its messages by itself.
        seq = int(event["real_seq"]) if event.get("real_seq") and group != PRIVATE else None
        return Line(
            group,
            str(event["user_id"]),
            read(event["message"], self._onebot.self_id),
            name=name_of(event),
            admin=(event.get("sender") or {}).get("role") in ("owner", "admin"),
            at=float(event.get("time") or time.time()),
            message_id=str(event["message_id"]),
            seq=seq,
        )

    @contextmanager
    def sending(self, group: str) -> Iterator[None]:
        """A reply can come before NapCat names the message that it quotes. It waits meanwhile."""
        self._held[group] = []
        try:
            yield
        finally:
            for line in self._held.pop(group):
                self._hear(line)

    async def catch_up(self, group: str) -> None:
        """Store the latest messages, and those before them back to the last one that was heard."""
        async with self._catching_up[group]:
            heard = self._last_heard(group)
            found: dict[str, Line] = {}
            oldest, closed = None, True
            for _ in range(MOST_PAGES):
                page = await self._page(group, oldest)
                if all(line.message_id in found for line in page):
                    break
                found |= {line.message_id: line for line in page}
                oldest = min(page, key=_order)
                if closed := not (heard and oldest.seq) or oldest.seq <= heard + 1:
                    break
            with self._db.transaction():
                if oldest and oldest.seq and not closed:
                    self._history.add(Line(group, "", GAP, at=oldest.at, seq=oldest.seq - 1))
                for line in sorted(found.values(), key=_order):
                    self._history.add(line, live=False)
                self._db.set(f"heard:{group}", None)

    async def _page(self, group: str, before: Line | None) -> list[Line]:
        anchor = {"message_seq": before.message_id} if before else {}
        params = {"count": PAGE, "reverse_order": bool(before), **anchor}
        expected = not before and self._history.last_seq(group)
        try:
            if group == PRIVATE:
                page = await self._onebot.call(
                    "get_friend_msg_history", user_id=self._owner, **params
                )
            else:
                page = await self._onebot.call("get_group_msg_history", group_id=group, **params)
        except Refused:
            # An empty history is reported as a failure. One that is known not to be empty failed.
            if expected:
                raise
            return []
        return [self.line(group, event) for event in page.get("messages", ())]

    def _last_heard(self, group: str) -> int:
        """Where the history is whole up to. It is stored before any later line can hide the gap."""
        if (heard := self._db.get(f"heard:{group}")) is None:
            self._db.set(f"heard:{group}", heard := self._history.last_seq(group))
        return int(heard)

    def _changed(self, state: State) -> None:
        if state == "online":
            self._stirred.set()
        else:
            self._behind.update(self._groups.listed)

    async def _keep_up(self) -> NoReturn:
        """If the disk is full this raises, and so is tried again."""
        while True:
            await self._onebot.online.wait()
            self._stirred.clear()
            for group in [group for group in self._groups.listed if group in self._behind]:
                self._last_heard(group)
                self._behind.discard(group)
                try:
                    await self.catch_up(group)
                except Problem as problem:
                    log.warning("no catching up on %s: %s", group, problem)
                except sqlite3.OperationalError:
                    self._behind.add(group)
                    raise
            await self._stirred.wait()

    def _take(self, event: Event) -> None:
        group, user = str(event.get("group_id")), str(event.get("user_id"))
        notice, me = event.get("notice_type"), self._onebot.self_id
        # A member's temporary chat is private although it names a group.
        if event.get("message_type") == "private" or notice == "friend_recall":
            if user != self._owner:
                return
            group = PRIVATE
        elif group not in self._groups.listed:
            if event.get("message_type") == "group" and group not in self._groups.names:
                self._groups.names[group] = ""
                log.info("group %s is ignored: add [groups.%s] to the config", group, group)
            return
        if notice in ("group_recall", "friend_recall"):
            self._history.recall(group, str(event["message_id"]))
        elif notice == "group_ban" and user == me:
            self._groups.mute(group, float(event.get("duration", 0)))
        elif event["post_type"] == "message" and user != me:
            self._groups.names[group] = event.get("group_name", "")
            self._hear(self.line(group, event))

    def _hear(self, line: Line) -> None:
        quoted = line.content.reply
        if quoted and line.group in self._held and not self._history.knows(line.group, quoted):
            self._held[line.group].append(line)
            return
        try:
            with self._db.transaction():
                if line.group in self._behind:
                    self._last_heard(line.group)
                if stored := self._history.add(line):
                    for listener in self.listeners:
                        listener(stored)
        except sqlite3.OperationalError as error:
            log.error("a message could not be stored, and is fetched again later: %s", error)
            self._behind.add(line.group)
            self._stirred.set()


def _order(line: Line) -> tuple[int, float]:
    return line.seq or 0, line.at
