"""Updates from Telegram: stored, only then confirmed, and handed to the hub from the store."""

import asyncio
import itertools
import logging
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

from telegram import BotCommandScopeChat

from harness.agent.conversations import CRASHES, Incoming
from harness.agent.messages import OWNER, Message
from harness.host.errors import Problem, describe
from harness.host.language import Language, Text
from pa.answers import SET_ASIDE
from pa.chat import Said
from pa.hub import Hub
from pa.markdown import escaped, fenced
from pa.telegram.api import PRIVATE, Api, attempt, conversation_of
from pa.telegram.ledger import Json, Ledger, Stored
from pa.telegram.reading import Reader, own_words, with_files, words
from pa.telegram.sender import Sender

log = logging.getLogger(__name__)

GATHER = 1.0
"""Seconds to wait for the rest of an album, or of a long text that the app sends in parts."""
LONG_TEXT = 3900
GRACE, PATIENCE = 0.1, 5.0
"""Seconds that a command or tap waits for what came before it, and a message for a command."""
PLACE = ("message_id", "message_thread_id", "is_topic_message")
DROPPED = "[The owner stopped this message before it, or any file with it, had come in.]"

NOT_TAKEN = Text(
    "I dropped the file that was still coming in. Send it again if you need it.",
    "已放弃尚未收完的文件，需要的话请再发一次。",
)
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
        self._passed: dict[str, list[_Job]] = {}
        """For each conversation, what came before its latest command."""

    async def run(self) -> None:
        hub = self._hub
        hub.tasks.spawn(self._publish_commands())
        self._dispatch()
        async for batch in self._api.batches(hub.chat.post):
            for update in batch:
                with self._reporting(hub.chat.home):
                    self._accept(update)
            self._dispatch()  # The work starts while the disk catches up.
            if batch:
                await hub.db.sync()

    async def drop(self, conversation: str) -> bool:
        """Give up the messages that the running command has overtaken. Their words are kept."""
        passed = self._passed.pop(conversation, [])
        jobs = [job for job in passed if not (job.urgent or job.task.done())]
        updates = [stored for job in jobs for stored in job.updates]
        with self._hub.db.transaction():
            self._ledger.finish(updates)
            for stored in updates:
                message = Message("user", own_words(_message(stored.update)), DROPPED)
                event = Incoming(conversation, OWNER, message, wake=False)
                self._hub.conversations.submit(event, self._key(stored.update))
            if any(with_files([_message(stored.update)]) for stored in updates):
                self._hub.chat.send(conversation, NOT_TAKEN())
        for job in jobs:
            job.task.cancel()
        await _outlast(jobs, None)
        return bool(jobs)

    def _accept(self, update: Json) -> None:
        message, key = _message(update), self._ledger.key(update["update_id"])
        user = update.get("callback_query", message).get("from")
        if not user or message.get("chat", {}).get("type") != "private":
            return
        if user["id"] != self._api.owner:
            if "message" in update and self._ledger.is_new_stranger(user["id"]):
                log.info("a stranger wrote: user %d", user["id"])
                self._hub.tasks.spawn(attempt(self._api.bot.send_message(user["id"], PRIVATE)))
        elif not self._ledger.knows(key):
            self._follow_language(user.get("language_code"))
            with self._hub.db.transaction():
                self._ledger.store(
                    key, update if "callback_query" in update else self._sift(update)
                )

    def _sift(self, update: Json) -> Json | None:
        """What is to be stored of a message from the owner."""
        chat, message = self._hub.chat, _message(update)
        said = Said(self._key(update), conversation_of(message), own_words(message))
        edited = "edited_message" in update
        if not self._ledger.changed(message["message_id"], words(message)) and edited:
            return None  # Telegram also reports edits that change nothing visible.
        if said.text and chat.intercept(said.key, said.conversation, said.text):
            self._ledger.changed(message["message_id"], "")  # Not even its checksum is kept.
            return {"delete": True, "message": {name: message.get(name) for name in PLACE}}
        return None if edited and chat.is_command(said) else update

    def _dispatch(self) -> None:
        for stored in self._ledger.waiting():
            if stored.key in self._busy:
                continue
            self._busy.add(stored.key)
            message = _message(stored.update)
            said = Said("", conversation_of(message), own_words(message))
            urgent = bool(stored.update.keys() & {"callback_query", "delete"}) or (
                self._hub.chat.is_command(said) and not with_files([message])
            )
            # On its last try a message goes alone, so that it takes no other down with it.
            alone = urgent or stored.tries >= CRASHES - 1
            jobs = self._jobs.setdefault(said.conversation, [])
            if alone or not jobs or jobs[-1].closed:
                job = _Job(urgent, closed=alone)
                job.task = self._hub.tasks.spawn(self._work(job, jobs.copy(), said.conversation))
                job.task.add_done_callback(partial(self._forget, job, jobs))
                jobs.append(job)
            jobs[-1].updates.append(stored)
            if "media_group_id" in message or len(message.get("text", "")) > LONG_TEXT:
                jobs[-1].due = time.monotonic() + GATHER

    def _forget(self, job: _Job, jobs: list[_Job], task: object) -> None:
        jobs.remove(job)
        self._busy.difference_update(stored.key for stored in job.updates)

    async def _work(self, job: _Job, earlier: list[_Job], conversation: str) -> None:
        if job.urgent:
            await _outlast(earlier, GRACE)
            self._passed[conversation] = earlier
        else:
            await _outlast([other for other in earlier if not other.urgent], None)
            await _outlast(earlier, PATIENCE)
            while (rest := job.due - time.monotonic()) > 0:
                await asyncio.sleep(rest)
        job.closed = True
        self._ledger.count_try(job.updates)
        try:
            with self._reporting(conversation):
                await self._deal_with(job.updates, conversation)
        except asyncio.CancelledError:
            self._ledger.count_try(job.updates, -1)  # A clean stop is no crash.
            raise
        self._ledger.finish(job.updates)

    async def _deal_with(self, updates: list[Stored], conversation: str) -> None:
        chat, first = self._hub.chat, updates[0].update
        if updates[0].tries >= CRASHES:
            self._ledger.set_aside(updates[0])
            chat.send(conversation, f"{SET_ASIDE()}\n{fenced(words(_message(first))[:300])}")
        elif "callback_query" in first:
            await self._tap(first["callback_query"], conversation)
        elif "delete" in first:
            number = first["message"]["message_id"]
            if not await attempt(self._api.bot.delete_message(self._api.owner, number)):
                chat.send(conversation, NOT_DELETED())
        else:
            await self._hand_over([stored.update for stored in updates], conversation)

    async def _hand_over(self, updates: list[Json], conversation: str) -> None:
        """All downloads come first, so that a comment and the file it is about share a turn."""
        heard = []
        for _, group in itertools.groupby(updates, _album):
            *_, last = album = list(group)
            messages, edited = [_message(update) for update in album], "edited_message" in last
            with self._reporting(conversation):
                heard.append(await self._reader.read(self._key(last), messages, edited))
        for said in heard:
            if said.text or said.note or said.outside:  # A pin or a new topic has none.
                with self._reporting(conversation):
                    await self._hub.chat.receive(said)

    @contextmanager
    def _reporting(self, conversation: str) -> Iterator[None]:
        """One bad update must not hold up the others."""
        try:
            yield
        except sqlite3.OperationalError:
            raise  # The disk is at fault, so the update is kept for another try.
        except Exception as error:
            log.exception("an update failed")
            self._hub.chat.send(conversation, escaped(FAILED(why=describe(error))))

    async def _tap(self, tap: Json, conversation: str) -> None:
        answer = partial(self._api.bot.answer_callback_query, tap["id"])
        try:
            outcome = await self._hub.chat.tap(conversation, tap.get("data", ""))
        except Problem as problem:
            why = self._hub.secrets.scrub(str(problem))
            if not await attempt(answer(why[:200], show_alert=True)):
                self._hub.chat.send(conversation, escaped(why))
            return
        if outcome:
            await self._hub.db.sync()
            await self._sender.change(tap["message"], outcome)
        await attempt(answer())

    def _key(self, update: Json) -> str:
        key = self._ledger.key(_message(update)["message_id"])
        return key if "message" in update else f"{key}:{update['update_id']}"

    def _follow_language(self, code: str | None) -> None:
        language: Language = "zh" if code and code.startswith("zh") else "en"
        if code and language != self._hub.db.get("language"):
            self._hub.db.set("language", language)
            self._hub.adopt_language(language)
            self._hub.tasks.spawn(self._publish_commands())

    async def _publish_commands(self) -> None:
        await asyncio.sleep(1)  # A message that was waiting goes first.
        menu = [(name, one.about()[:256]) for name, one in self._hub.chat.commands.items()]
        await attempt(self._api.bot.set_my_commands(menu, BotCommandScopeChat(self._api.owner)))


def _message(update: Json) -> Json:
    """The message that an update is about. Empty for a kind of update that we do not know."""
    holder = update.get("callback_query", update)
    return holder.get("message") or holder.get("edited_message") or {}


def _album(update: Json) -> object:
    """The same for the items of an album, and different for all else."""
    return update.get("message", {}).get("media_group_id") or update["update_id"]


async def _outlast(jobs: list[_Job], seconds: float | None) -> None:
    if running := [job.task for job in jobs if not job.task.done()]:
        await asyncio.wait(running, timeout=seconds)
