"""All that the bot says: stored, paced, and never sent again without a look at the history."""

import asyncio
import base64
import random
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from bridge.frames import File, Frame, Trouble, Undelivered
from harness.agent.messages import whole
from harness.host.errors import Problem
from harness.host.outbox import Later, Outbox, Parcel, Undeliverable
from harness.host.paths import IMAGES
from qqbot.groups import PRIVATE
from qqbot.history import Line
from qqbot.plain import pieces
from qqbot.segments import Content, segment

if TYPE_CHECKING:
    from qqbot.bot import Bot

TRIES = 3
MOST_PIECES = 4


class _Outgoing(Struct, frozen=True, omit_defaults=True):
    after: int
    """The newest line when it was queued. QQ's clock and ours may differ by hours."""
    text: str = ""
    file: File | None = None
    reply_to: int = 0
    tag: str = ""
    expires: float | None = None

    @property
    def upload(self) -> File | None:
        return self.file if self.file and not self.file.name.lower().endswith(IMAGES) else None

    @property
    def content(self) -> Content:
        """How it will read in the history."""
        if self.upload:
            return Content(shared=(f"[file {self.upload.name}]",))
        return Content(self.text, images=("",) * bool(self.file))


class Sender:
    def __init__(self, bot: "Bot") -> None:
        self.report: Callable[[Frame], None] = lambda frame: None
        """Tells the owner."""
        self._bot, self._settings = bot, bot.onebot.settings
        self._failures: Counter[str] = Counter()
        self._free_at: dict[str, float] = {}
        self._slot = asyncio.Lock()
        self._next_slot = 0.0
        self._outboxes = {
            group: Outbox(bot.db, f"qq:{group}", _Outgoing)
            for group in (*bot.groups.listed, PRIVATE)
        }
        for group, outbox in self._outboxes.items():
            bot.service(f"sends to {group}", partial(outbox.deliver, partial(self._send, group)))

    def say(
        self, group: str, text: str, *, reply_to: int = 0, tag: str = "", lasts: float | None = None
    ) -> None:
        """Queue plain text, in the caller's transaction if there is one.

        `reply_to` is a line's id, and `tag` is kept with the line that this becomes. If it is
        still unsent after `lasts` seconds, it is dropped.
        """
        parts = pieces(self._bot.secrets.scrub(whole(text)))
        if parts[MOST_PIECES:]:
            parts[MOST_PIECES - 1 :] = [f"{parts[MOST_PIECES - 1][:-1]}…"]
        after, expires = self._bot.history.last_id(), lasts and time.time() + lasts
        for part in parts:
            self._outboxes[group].put(_Outgoing(after, part, None, reply_to, tag, expires))
            reply_to = 0

    def share(self, group: str, file: File) -> None:
        self._outboxes[group].put(_Outgoing(self._bot.history.last_id(), file=file))

    def backlog(self) -> int:
        return sum(outbox.backlog() for outbox in self._outboxes.values())

    async def _send(self, group: str, parcel: Parcel[_Outgoing]) -> None:
        bot, item = self._bot, parcel.item
        if (wait := self._free_at.get(group, 0) - time.monotonic()) > 0:
            raise Later(wait)
        await bot.onebot.online.wait()
        try:
            if not (parcel.unclear and await self._arrived(group, item)):
                if item.expires is not None and time.time() > item.expires:
                    return
                await self._take_slot(group)
                with bot.intake.sending(group):
                    named, me = await self._call(group, item), bot.onebot.self_id
                    line = Line(group, me, item.content, at=time.time(), message_id=named)
                    bot.history.add(replace(line, tag=item.tag))
        except Problem as problem:
            if bot.onebot.online.is_set():
                self._failed(group, item, problem)
            raise
        del self._failures[group]
        self._trouble(group, over=True)

    async def _arrived(self, group: str, item: _Outgoing) -> bool:
        await self._bot.intake.catch_up(group)
        return self._bot.history.claim(group, item.content.text, item.after, item.tag)

    async def _take_slot(self, group: str) -> None:
        gap = self._settings.send_gap * random.uniform(1, 1.5)
        async with self._slot:
            await asyncio.sleep(self._next_slot - time.monotonic())
            self._next_slot = time.monotonic() + gap
            self._free_at[group] = self._next_slot + gap

    async def _call(self, group: str, item: _Outgoing) -> str:
        """Always an array, so that no text becomes a CQ code, and always bytes, never a path."""
        onebot, message = self._bot.onebot, []
        data = item.file and f"base64://{base64.b64encode(item.file.data).decode()}"
        if item.upload:
            await onebot.call("upload_group_file", group_id=group, file=data, name=item.upload.name)
            return ""
        if quoted := self._bot.history.get(group, item.reply_to):
            # NapCat forgets ids when it restarts, but not sequence numbers.
            seq = {"seq": quoted.seq} if quoted.seq else {}
            message.append(segment("reply", id=quoted.message_id, **seq))
        message.append(segment("image", file=data) if data else segment("text", text=item.text))
        if group == PRIVATE:
            sent = await onebot.call("send_private_msg", user_id=self._bot.owner, message=message)
        else:
            sent = await onebot.call("send_group_msg", group_id=group, message=message)
        return str(sent.get("message_id", ""))

    def _failed(self, group: str, item: _Outgoing, problem: Problem) -> None:
        self._failures[group] += 1
        # A message that QQ was slow with needs a while to show in the history.
        self._free_at[group] = time.monotonic() + 10 * self._settings.send_gap
        if self._failures[group] >= TRIES:
            del self._failures[group]
            self._free_at[group] = time.monotonic() + self._settings.pause
            self._trouble(group, over=False)
            if item.expires is None:
                self.report(Undelivered(group, item.content.text[:200], str(problem)))
            raise Undeliverable(str(problem))

    def _trouble(self, group: str, *, over: bool) -> None:
        db, key = self._bot.db, f"sends fail:{group}"
        if db.get(key, False) == over:
            with db.transaction():
                db.set(key, not over)
                self.report(Trouble("sends_fail", over, group))
