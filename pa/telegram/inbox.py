"""Updates from Telegram: stored, only then confirmed, and handed to the hub from the store."""

import asyncio
import itertools
import logging
import time
from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from telegram import BotCommandScopeChat
from telegram.error import TelegramError

from harness.agent.conversations import CRASHES
from harness.host.errors import Problem, describe
from harness.host.language import Language, Text
from pa.answers import SET_ASIDE
from pa.chat import Said
from pa.hub import Hub
from pa.markdown import fenced, plain
from pa.telegram.api import Api, conversation_of
from pa.telegram.ledger import Json, Ledger, Stored
from pa.telegram.pairing import PRIVATE
from pa.telegram.reading import Reader, own_words, with_files, words
from pa.telegram.sender import Sender

log = logging.getLogger(__name__)

GATHER = 1.0
"""Seconds to wait for the rest of an album, or of a long text that the app sends in parts."""
LONG_TEXT = 3900
GRACE, PATIENCE = 0.1, 5.0
"""Seconds that a command or tap waits for what came before it, and a message for a command."""

FAILED = Text("I could not read that message: {why}", "我没能读取这条消息：{why}")
NOT_DELETED = Text(
    "I could not delete that message from the chat. Please delete it yourself.",
    "我没能从聊天中删除那条消息，请你自己删除。",
)


@dataclass(eq=False)
class _Job:
    """A command or tap, or messages that came together and are handed over together."""

    urgent: bool
    updates: list[Stored] = field(default_factory=list)
    due: float = 0
    closed: bool = False
    task: asyncio.Task[None] = field(init=False)


class Inbox:
    def __init__(self, hub: Hub, api: Api, ledger: Ledger, sender: Sender) -> None:
        self._hub, self._api, self._ledger, self._sender = hub, api, ledger, sender
        self._reader = Reader(hub, api, ledger)
        self._jobs: dict[str, list[_Job]] = {}
        self._busy: set[str] = set()

    async def run(self) -> None:
        hub = self._hub
        hub.tasks.spawn(self._publish_commands())
        self._dispatch()
        async for batch in self._api.batches(hub.chat.post):
            for update in batch:
                self._accept(update)
            self._dispatch()  # The work starts while the disk catches up.
            if batch:
                await hub.db.sync()

    def _accept(self, update: Json) -> None:
        hub, bot, ledger = self._hub, self._api.bot, self._ledger
        message, tap = _message(update), update.get("callback_query")
        user = (tap or message).get("from")
        if not user or message.get("chat", {}).get("type") != "private":
            return None
        if user["id"] != self._api.owner:
            if "message" in update and ledger.is_new_stranger(user["id"]):
                log.info("a stranger wrote: user %d", user["id"])
                hub.tasks.spawn(_attempt(bot.send_message(user["id"], PRIVATE.en)))
            return None
        if ledger.knows(key := ledger.key(update["update_id"])):
            return None
        self._follow_language(user.get("language_code"))
        if tap:
            return ledger.store(key, update)
        said = Said(self._key(message), conversation_of(message), own_words(message))
        if said.text and hub.chat.intercept(said.key, said.conversation, said.text):
            hub.tasks.spawn(self._delete(message))
            return ledger.store(key, None)
        with hub.db.transaction():
            changed = ledger.changed(message["message_id"], words(message))
            # Telegram also reports edits that change nothing, and an edit must not rerun a command.
            wanted = "message" in update or (changed and not hub.chat.is_command(said))
            return ledger.store(key, update if wanted else None)

    def _dispatch(self) -> None:
        for stored in self._ledger.waiting():
            if stored.key in self._busy:
                continue
            self._busy.add(stored.key)
            message = _message(stored.update)
            said = Said("", conversation_of(message), own_words(message))
            urgent = "callback_query" in stored.update or (
                self._hub.chat.is_command(said) and not with_files([message])
            )
            # On its last try a message goes alone, so that it takes no other down with it.
            alone = urgent or stored.tries >= CRASHES - 1
            jobs = self._jobs.setdefault(said.conversation, [])
            if alone or not jobs or jobs[-1].closed:
                job = _Job(urgent, closed=alone)
                job.task = self._hub.tasks.spawn(self._work(job, jobs.copy()))
                job.task.add_done_callback(partial(self._forget, job, jobs))
                jobs.append(job)
            jobs[-1].updates.append(stored)
            if "media_group_id" in message or len(message.get("text", "")) > LONG_TEXT:
                jobs[-1].due = time.monotonic() + GATHER

    def _forget(self, job: _Job, jobs: list[_Job], task: object) -> None:
        jobs.remove(job)
        self._busy.difference_update(stored.key for stored in job.updates)

    async def _work(self, job: _Job, earlier: list[_Job]) -> None:
        if job.urgent:
            await _outlast(earlier, GRACE)
        else:
            await _outlast([other for other in earlier if not other.urgent], None)
            await _outlast(earlier, PATIENCE)
            while (rest := job.due - time.monotonic()) > 0:
                await asyncio.sleep(rest)
        job.closed = True
        first = job.updates[0]
        tell = partial(self._hub.chat.send, conversation_of(_message(first.update)))
        self._ledger.count_try(job.updates)
        try:
            if first.tries >= CRASHES:
                log.error("set aside: %s", first.update)
                tell(f"{SET_ASIDE()}\n{fenced(words(_message(first.update))[:300])}")
            elif tap := first.update.get("callback_query"):
                await self._tap(tap)
            else:
                await self._hand_over([_message(stored.update) for stored in job.updates])
        except asyncio.CancelledError:
            self._ledger.count_try(job.updates, -1)  # A clean stop is no crash.
            raise
        except Exception as error:
            log.exception("an update failed")
            tell(plain(FAILED(why=describe(error))))
        self._ledger.finish(job.updates)

    async def _hand_over(self, messages: list[Json]) -> None:
        """All downloads come first, so that a comment and the file that it is about share a turn."""
        groups = itertools.groupby(messages, lambda one: one.get("media_group_id") or id(one))
        albums = [list(album) for _, album in groups]
        for said in [await self._reader.read(self._key(album[-1]), album) for album in albums]:
            if said.text or said.note or said.outside:  # A pin or a new topic has none.
                await self._hub.chat.receive(said)

    async def _tap(self, tap: Json) -> None:
        card, answer = tap["message"], partial(self._api.bot.answer_callback_query, tap["id"])
        try:
            outcome = await self._hub.chat.tap(conversation_of(card), tap.get("data", ""))
        except Problem as problem:
            why = self._hub.secrets.scrub(str(problem))
            if not await _attempt(answer(why[:200], show_alert=True)):
                self._hub.chat.send(conversation_of(card), plain(why))
            return
        if outcome:
            await self._hub.db.sync()
            await self._sender.change(card, outcome)
        await _attempt(answer())

    async def _delete(self, message: Json) -> None:
        if not await _attempt(self._api.bot.delete_message(self._api.owner, message["message_id"])):
            self._hub.chat.send(conversation_of(message), NOT_DELETED())

    def _key(self, message: Json) -> str:
        key = self._ledger.key(message["message_id"])
        return f"{key}:{message['edit_date']}" if "edit_date" in message else key

    def _follow_language(self, code: str | None) -> None:
        language: Language = "zh" if code and code.startswith("zh") else "en"
        if code and language != self._hub.db.get("language"):
            self._hub.db.set("language", language)
            self._hub.adopt_language(language)
            self._hub.tasks.spawn(self._publish_commands())

    async def _publish_commands(self) -> None:
        await asyncio.sleep(1)  # A message that was waiting goes first.
        menu = [(name, one.about()[:256]) for name, one in self._hub.chat.commands.items()]
        await _attempt(self._api.bot.set_my_commands(menu, BotCommandScopeChat(self._api.owner)))


def _message(update: Json) -> Json:
    """The message that an update is about. Empty for a kind of update that we do not know."""
    holder = update.get("callback_query", update)
    return holder.get("message") or holder.get("edited_message") or {}


async def _outlast(jobs: list[_Job], seconds: float | None) -> None:
    if running := [job.task for job in jobs if not job.task.done()]:
        await asyncio.wait(running, timeout=seconds)


async def _attempt(call: Awaitable[object]) -> bool:
    """For a call that is not worth a second try."""
    with suppress(TelegramError):
        await call
        return True
    return False
