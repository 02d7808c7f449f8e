"""Posts as Telegram messages, and the cards that taps change."""

import asyncio
import logging
import re
import sqlite3
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace
from telegram import (
    InlineKeyboardButton,
    InlineKeyboardMarkup,
    InputFile,
    InputMediaDocument,
    InputMediaPhoto,
    Message,
)
from telegram.error import BadRequest, NetworkError, TelegramError

from harness.host import paths
from harness.host.errors import Problem, describe
from harness.host.language import Text
from harness.host.outbox import Later, Parcel, Undeliverable
from pa.chat import Post
from pa.hub import Hub
from pa.telegram.api import Api, attempt, conversation_of, explain, flood_wait, is_shut_out
from pa.telegram.ledger import Json, Ledger
from pa.telegram.rendering import CAPTION_LIMIT, TEXT_LIMIT, Piece, render, split

log = logging.getLogger(__name__)

UPLOAD_LIMIT, PHOTO_LIMIT = 50 << 20, 10 << 20
UPLOAD_TRIES = 4
PHOTOS = (".png", ".jpg", ".jpeg", ".webp")
NO_PREVIEW: Json = {"disable_web_page_preview": True}
"""For a preview Telegram would fetch an address that the model wrote, which can leak data."""

NOT_SENT = Text("I could not send {path}: {why}", "没能发送 {path}：{why}")
TOO_LARGE = Text("Telegram takes at most 50 MB.", "Telegram 最多只接受 50 MB。")
REFUSED = Text("A message of mine could not be sent: {why}", "我有一条消息发不出去：{why}")


class Part(NamedTuple):
    """One Telegram message of a post."""

    piece: Piece
    path: str = ""
    keyboard: InlineKeyboardMarkup | None = None


class Sender:
    def __init__(self, hub: Hub, api: Api, ledger: Ledger) -> None:
        self._hub, self._api, self._bot, self._ledger = hub, api, api.bot, ledger
        self._editing = asyncio.Lock()
        self._strikes = 0

    async def run(self, outbox: str) -> None:
        await self._hub.chat.outbox(outbox).deliver(partial(self._deliver, f"{outbox}.progress"))

    async def change(self, card: Json, outcome: str | Post) -> None:
        """Close a card with an outcome, or replace it. Failing that, send the outcome anew."""
        where: Json = {"chat_id": self._api.owner, "message_id": card["message_id"]}
        async with self._editing:  # Quick taps must end on the last one's picture.
            try:
                if isinstance(outcome, Post):
                    changed = await self._replace(where, card, outcome)
                else:
                    changed = await self._close(where, card, outcome)
            except (TelegramError, Problem) as error:
                changed = "not modified" in str(error)
        if changed:
            return
        self._hub.chat.send(conversation_of(card), outcome)
        if isinstance(outcome, str) or not await attempt(self._bot.delete_message(**where)):
            await attempt(self._bot.edit_message_reply_markup(**where))

    async def _close(self, where: Json, card: Json, outcome: str) -> bool:
        is_text, ending = "text" in card, render(outcome)
        if is_text:
            piece = Piece(card["text"], card.get("entities", []))
        else:
            piece = Piece(card.get("caption", ""), card.get("caption_entities", []))
        if "reply_markup" in card or not piece.text.endswith(ending.text.strip()):
            piece = piece.then(ending)
        if piece.size > (TEXT_LIMIT if is_text else CAPTION_LIMIT):
            return False
        if is_text:
            await self._bot.edit_message_text(**where, **_text(piece))
        else:
            await self._bot.edit_message_caption(**where, **_caption(piece))
        return True

    async def _replace(self, where: Json, card: Json, post: Post) -> bool:
        parts = _parts(post)
        if len(parts) != 1 or not (post.files or "text" in card):
            return False  # An edit cannot take a picture away.
        ((piece, path, keyboard),) = parts
        if path:
            file = await self._upload(path, attach=True)
            kind = InputMediaPhoto if _is_photo(file) else InputMediaDocument
            media = kind(file, **_caption(piece))
            await self._bot.edit_message_media(media, **where, reply_markup=keyboard)
        else:
            await self._bot.edit_message_text(**where, **_text(piece), reply_markup=keyboard)
        self._ledger.sent(card["message_id"], post.tag, post.marked)
        return True

    async def _deliver(self, progress: str, parcel: Parcel[Post]) -> None:
        try:
            await self._send_rest(progress, parcel.id, parcel.item)
        except sqlite3.OperationalError:
            raise
        except Exception as error:
            if isinstance(error, TelegramError) and not _is_refusal(error):
                seconds = flood_wait(error)
                raise (Later(seconds) if seconds else explain(error)) from None
            why = self._hub.secrets.scrub(describe(error))
            await attempt(self._bot.send_message(self._api.owner, REFUSED(why=why[:500])))
            raise Undeliverable(why) from None

    async def _send_rest(self, progress: str, number: int, post: Post) -> None:
        """Go on from the part where an earlier try ended."""
        db = self._hub.db
        last, sent = db.get(progress, (0, 0))
        sent = sent if last == number else 0
        for count, part in enumerate(_parts(post)[sent:], sent + 1):
            message = await self._send(post, part)
            self._strikes = 0
            with db.transaction():
                self._ledger.sent(message.message_id, post.tag, post.marked)
                db.set(progress, (number, count))

    async def _send(self, post: Post, part: Part, as_photo: bool = True) -> Message:
        """Each time that Telegram refuses it, try a plainer form."""
        how = self._api.to(post.conversation)
        how |= {"reply_markup": part.keyboard, "disable_notification": post.quiet or None}
        try:
            if not part.path:
                return await self._bot.send_message(**how, **_text(part.piece))
            file = await self._upload(part.path)
            if as_photo := as_photo and _is_photo(file):
                return await self._bot.send_photo(photo=file, **how, **_caption(part.piece))
            return await self._bot.send_document(document=file, **how, **_caption(part.piece))
        except Problem as problem:
            why = str(problem)
        except BadRequest as error:
            if not _is_refusal(error):
                raise
            log.warning("a message goes in a plainer form: %s", why := error.message)
            if how["message_thread_id"] and re.search("thread|topic", why, re.IGNORECASE):
                return await self._send(replace(post, conversation="telegram:0"), part)
            if part.keyboard and re.search("button|markup", why, re.IGNORECASE):
                return await self._send(post, part._replace(keyboard=None))
            if part.path and as_photo:
                return await self._send(post, part, as_photo=False)
            if part.piece.entities:
                return await self._send(
                    post, part._replace(piece=Piece(part.piece.text, [])), False
                )
            if not part.path:
                raise
        except NetworkError as error:
            # Some proxies pass text and cut every upload, which must not hold up all later posts.
            self._strikes += bool(part.path) and await attempt(self._bot.get_me())
            if self._strikes < UPLOAD_TRIES or not part.path:
                raise
            why = error.message
        notice = Piece(self._hub.secrets.scrub(NOT_SENT(path=part.path, why=why)), [])
        return await self._send(post, part._replace(piece=part.piece.then(notice), path=""))

    async def _upload(self, path: str, attach: bool = False) -> InputFile:
        content = await asyncio.to_thread(self._read, Path(path))
        return InputFile(content, paths.safe_name(path), attach)

    def _read(self, path: Path) -> bytes:
        home = self._hub.home
        if path.is_relative_to(home):  # The way to the home may have links, and no other.
            path = home.resolve() / path.relative_to(home)
        try:
            with paths.open_plain(path) as file:
                content = file.read(UPLOAD_LIMIT + 1)
        except OSError as error:
            raise Problem(error.strerror or describe(error)) from None
        if len(content) > UPLOAD_LIMIT:
            raise Problem(TOO_LARGE())
        return content


def _parts(post: Post) -> list[Part]:
    """Files, then text, then buttons. Short text is the last file's caption."""
    pieces = split(render(post.text))
    parts = [Part(Piece("", []), path) for path in post.files]
    if parts and len(pieces) == 1 and pieces[0].size <= CAPTION_LIMIT:
        parts[-1] = parts[-1]._replace(piece=pieces.pop())
    parts += map(Part, pieces)
    if not post.buttons:
        return parts
    keys = [InlineKeyboardButton(one.label, callback_data=one.data) for one in post.buttons]
    rows = [keys[at : at + post.columns] for at in range(0, len(keys), post.columns)]
    *rest, last = parts or [Part(Piece("…", []))]
    return [*rest, last._replace(keyboard=InlineKeyboardMarkup(rows))]


def _text(piece: Piece) -> Json:
    return {"text": piece.text, "entities": piece.styles, **NO_PREVIEW}


def _caption(piece: Piece) -> Json:
    return {"caption": piece.text or None, "caption_entities": piece.styles}


def _is_photo(file: InputFile) -> bool:
    assert isinstance(file.input_file_content, bytes)
    return file.filename.lower().endswith(PHOTOS) and len(file.input_file_content) <= PHOTO_LIMIT


def _is_refusal(error: TelegramError) -> bool:
    """The fault is in the message, so sending it again is no use."""
    return isinstance(error, BadRequest) and not is_shut_out(error)
