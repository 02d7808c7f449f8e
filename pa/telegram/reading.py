"""A Telegram message as the hub hears it: the owner's words apart from everyone else's."""

import asyncio
import json
import mimetypes
from pathlib import Path
from typing import Any

from msgspec.structs import replace
from telegram.error import BadRequest, TelegramError

from harness.agent.messages import Outside, whole
from harness.host import paths
from harness.host.errors import Problem
from harness.host.language import Text
from harness.host.paths import IMAGES
from harness.host.tasks import backoff
from pa.chat import Said
from pa.hub import Hub
from pa.markdown import escaped
from pa.telegram.api import Api, conversation_of, flood_wait
from pa.telegram.ledger import Json, Ledger

FILES = {
    "photo": ".jpg",
    "voice": ".ogg",
    "audio": ".mp3",
    "video": ".mp4",
    "video_note": ".mp4",
    "document": "",
}
"""The kinds of attachment, each with the suffix that it has if Telegram gives no name or type."""
SHARED = ("contact", "venue", "poll", "checklist", "dice", "story", "game")
DOWNLOAD_TRIES = 8

NOT_FETCHED = Text("I could not fetch {name}: {why}", "没能下载 {name}：{why}")
TOO_BIG = Text(
    "Telegram lets a bot download at most 20 MB. Put it in {folder}, or send a link.",
    "Telegram 只允许机器人下载 20 MB 以内的文件。请把它放进 {folder}，或发个链接。",
)
SEND_AGAIN = Text("{why}. Please send it again.", "{why}。请再发一次。")


class Reader:
    def __init__(self, hub: Hub, api: Api, ledger: Ledger) -> None:
        self._hub, self._bot, self._ledger = hub, api.bot, ledger

    async def read(self, key: str, messages: list[Json], edited: bool) -> Said:
        """One message, or the items of an album. Only an attachment makes it wait."""
        first = messages[0]
        said = Said(key, conversation_of(first), at=first.get("edit_date") or first["date"])
        said = self._quote(said, first)
        for message in messages:
            said = _content(said, message)
        if edited:
            return _noted(said, "[The owner edited an earlier message, which now reads:]")
        if wanted := with_files(messages):
            saved = await asyncio.gather(*map(self._fetch, wanted))
            for message, path in zip(wanted, saved, strict=True):
                said = _attached(said, message, path, self._hub.workspace, message in messages)
        return said

    def _quote(self, said: Said, message: Json) -> Said:
        replied = message.get("reply_to_message", {})
        text = message.get("quote", {}).get("text") or words(replied)
        if external := message.get("external_reply"):
            return _with(said, _foreign("a quote from", external["origin"], text))
        if replied.get("from", {}).get("is_bot"):
            tag, marked = self._ledger.carried(replied["message_id"])
            said = replace(said, reply_tag=tag)
            text = text or replied.get("document", {}).get("file_name", "")
            if marked and text:
                return _with(said, Outside("your message that the owner replies to", text))
            whose = "your"
        elif origin := _origin(replied):
            return _with(said, _foreign("a quote from", origin, text))
        else:
            whose = "their own"
        return _noted(said, f"[The owner replies to {whose} message:]\n{text}\n") if text else said

    async def _fetch(self, message: Json) -> Path | None:
        kind, file = _attachment(message)
        suffix = FILES[kind] or mimetypes.guess_extension(file.get("mime_type", "")) or ""
        name = file.get("file_name") or f"{kind}{suffix}"
        try:
            content = await self._download(file["file_id"])
            return await asyncio.to_thread(paths.save, self._hub.workspace, "inbox", name, content)
        except (Problem, OSError) as error:
            self._hub.chat.send(
                conversation_of(message), escaped(NOT_FETCHED(name=name, why=error))
            )
            return None

    async def _download(self, file_id: str) -> bytes:
        for failures in range(DOWNLOAD_TRIES):
            try:
                return bytes(await (await self._bot.get_file(file_id)).download_as_bytearray())
            except TelegramError as error:
                why = error.message
                if "too big" in why:
                    raise Problem(TOO_BIG(folder=self._hub.workspace)) from None
                if isinstance(error, BadRequest):
                    break
                await asyncio.sleep(flood_wait(error) or backoff(failures))
        raise Problem(SEND_AGAIN(why=why))


def words(message: Json) -> str:
    """Its text or caption, with the addresses that hide behind words."""
    text = message.get("text") or message.get("caption") or _rich(message.get("rich_message"))
    spans = message.get("entities") or message.get("caption_entities") or ()
    return whole("\n".join([text, *(span["url"] for span in spans if "url" in span)]))


def own_words(message: Json) -> str:
    return "" if _origin(message) else words(message)


def with_files(messages: list[Json]) -> list[Json]:
    """Those whose attachment is wanted. A reply to a file is about that file."""
    replied = messages[0].get("reply_to_message", {})
    quoted = [] if replied.get("from", {}).get("is_bot") else [replied]
    return [message for message in quoted + messages if message.keys() & FILES]


def _attachment(message: Json) -> tuple[str, Json]:
    kind = next(kind for kind in FILES if kind in message)
    return kind, message[kind][-1] if kind == "photo" else message[kind]


def _content(said: Said, message: Json) -> Said:
    if origin := _origin(message):
        said = _with(said, _foreign("a message forwarded from", origin, words(message)))
    said = replace(said, text=f"{said.text}\n{own_words(message)}".strip())
    for kind in message.keys() & SHARED:
        shared = json.dumps(message[kind], ensure_ascii=False)
        said = _with(said, Outside(f"a shared {kind}", shared, foreign=True))
    if place := message.get("location"):
        said = _noted(said, f"[Location: {place['latitude']}, {place['longitude']}]")
    if sticker := message.get("sticker"):
        said = _noted(said, f"[Sticker: {sticker.get('emoji', '')}]")
    return said


def _attached(said: Said, message: Json, path: Path | None, workspace: Path, new: bool) -> Said:
    kind = _attachment(message)[0].replace("_", " ")
    if not path:
        return _noted(said, f"[The {kind} could not be downloaded. The owner has been told why.]")
    said = replace(said, files=(*said.files, str(path)))
    if path.suffix.lower() in IMAGES:
        said = replace(said, images=(*said.images, str(path)))
    elif kind == "voice" and new and not _origin(message):
        said = replace(said, voice=str(path))
    label = kind if new else f"quoted {kind}"
    return _noted(
        said, f"[The {label} is saved as {path.relative_to(workspace.resolve()).as_posix()}]"
    )


def _origin(message: Json) -> Json | None:
    """Who wrote it, if that was not its sender."""
    return message.get("forward_origin") or (
        {"sender_user": message["via_bot"]} if "via_bot" in message else None
    )


def _foreign(what: str, origin: Json, text: str) -> Outside:
    author = origin.get("sender_user") or origin.get("sender_chat") or origin.get("chat") or {}
    name = author.get("first_name") or author.get("title") or origin.get("sender_user_name")
    # A bot's message may be one of ours, whose links the model composed.
    return Outside(f"{what} {name}", text, foreign=not author.get("is_bot"))


def _rich(node: Any) -> str:
    """The text of a rich message, whatever blocks it is nested in."""
    if isinstance(node, list):
        return " ".join(filter(None, map(_rich, node)))
    if isinstance(node, dict):
        return _rich([value for name, value in node.items() if name != "type"])
    return node if isinstance(node, str) else ""


def _noted(said: Said, note: str) -> Said:
    return replace(said, note=f"{said.note}\n{note}".lstrip())


def _with(said: Said, outside: Outside) -> Said:
    return replace(said, outside=(*said.outside, outside))
