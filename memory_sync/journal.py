"""The digest of each day, and the weekly look back over them."""

import time

from msgspec.structs import replace

from harness.agent.messages import Outside, tokens
from harness.agent.model import Model
from harness.host.errors import Problem
from harness.host.runtime import Runtime
from harness.host.timing import DAY
from memory_sync.archive import OTHERS, Archive
from memory_sync.items import BY_DISTILLER, Item, Items, digest_key
from memory_sync.proposals import UNUSABLE, consult, propose, same

WEEK = 7 * DAY
DAYS_REFLECTED = 14
MESSAGE_LENGTH, DIGEST_LENGTH = 1_500, 4_000


def room(model: Model) -> int:
    """How many tokens of chat one call reads."""
    return min(model.window("light") // 3, 12_000)


class Journal:
    def __init__(self, runtime: Runtime, model: Model, items: Items, archive: Archive) -> None:
        self._db, self._model, self._items, self._archive = runtime.db, model, items, archive

    def note(self, at: float) -> None:
        """More was said on this day, so its digest is due."""
        sql = "INSERT INTO days VALUES (?, 0, 1) ON CONFLICT DO UPDATE SET due = due + 1"
        self._db.run(sql, self._archive.day(at))

    def due(self) -> list[str]:
        """Newest first, so that a day which keeps failing holds up no later one."""
        return [day for (day,) in self._db.rows("SELECT day FROM days WHERE due ORDER BY day DESC")]

    async def write(self) -> None:
        while days := self.due():
            await self._extend(days[0])
        await self._reflect()

    async def _extend(self, day: str) -> None:
        """Fold the day's next messages into its digest."""
        key, (start, end) = digest_key(day), self._archive.span(day)
        state, old = self._state(day), self._items.get(key)
        through = state[0]
        entries = self._archive.index.between(start, end, through, 500)
        if not entries or (old and old.author != BY_DISTILLER):
            self._db.run("UPDATE days SET due = 0 WHERE day = ?", day)
            return
        digest = old if old and through else Item("digest", "", BY_DISTILLER, key, at=start)
        text, marked = f"Digest of {day} so far:\n{digest.text}\n\nMessages:", digest.marked
        for entry in entries:
            said = entry.text[:MESSAGE_LENGTH]
            if entry.speaker == OTHERS:
                said = Outside("a forward or a notice", said).labelled()
            text += f"\n{entry.speaker}: {said}"
            marked, through = marked or entry.marked, entry.id
            if tokens(text) > room(self._model):
                break
        if not (written := await consult(self._model, "digest", text)):
            raise Problem(UNUSABLE(why="empty"))
        if (state, old) != (self._state(day), self._items.get(key)):
            return  # Something was forgotten or edited meanwhile.
        # A day that told of something private is private too.
        of_day = self._items.dated(start, end)
        private = any(item.private for item in of_day)
        with self._db.transaction():
            self._db.run("UPDATE days SET through = ? WHERE day = ?", through, day)
            written = written[:DIGEST_LENGTH]
            self._items.add(replace(digest, text=written, marked=marked, private=private))

    async def _reflect(self) -> None:
        digests = self._items.latest(["digest"], DAYS_REFLECTED)
        last = self._db.get("memory.reflected") or min((d.at for d in digests), default=0)
        if time.time() - last < WEEK or sum(digest.at >= last for digest in digests) < 2:
            return
        earlier = self._items.latest(["observation"], 10)
        earlier += self._items.latest(["observation"], 10, deleted=True)
        length = room(self._model) // len(digests)
        text = "\n".join(
            ["Earlier observations:", *(item.text for item in earlier), "\nDigests:"]
            + [f"{self._archive.day(day.at)}: {day.text[:length]}" for day in reversed(digests)]
        )
        proposals = await propose(self._model, "reflect", text)
        if digests != self._items.latest(["digest"], DAYS_REFLECTED):
            return  # Something was forgotten meanwhile.
        with self._db.transaction():
            self._db.set("memory.reflected", time.time())
            for proposed in (proposal.item() for proposal in proposals[:3]):
                item = Item(
                    "observation",
                    proposed.text,
                    BY_DISTILLER,
                    terms=proposed.terms,
                    sources=tuple(digest.key for digest in digests),
                    marked=any(item.marked for item in digests + earlier),
                    private=any(digest.private for digest in digests),
                )
                if not same(self._items, item) and all(item.text != e.text for e in earlier):
                    self._items.add(item)

    def _state(self, day: str) -> tuple[int, ...]:
        return tuple(self._db.rows("SELECT through, due FROM days WHERE day = ?", day)[0])
