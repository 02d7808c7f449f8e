"""Telegram's Bot API on loopback: one bot, its owner's chat, and the real server's habits.

When the published specification lies in `../shared`, every call, answer and update is checked
against it, and leaving the `async with` fails on any difference.
"""

import asyncio
import contextlib
import functools
import io
import itertools
import json
import re
import time
from collections import defaultdict, deque
from dataclasses import dataclass, field
from pathlib import Path

from aiohttp import web

SPEC = Path(__file__).parents[3] / "shared/reference/specs/telegram-bot-api-10.1.json"
BOT = {"id": 7000000001, "is_bot": True, "first_name": "pa", "username": "pa_test_bot"}
SCALARS = {"Integer": int, "Float": (int, float), "Boolean": bool, "String": str}
JSON_FIELDS = {
    *("chat_id", "message_id", "message_thread_id", "draft_id", "offset", "limit", "timeout"),
    *("entities", "caption_entities", "reply_markup", "reply_parameters", "link_preview_options"),
    *("allowed_updates", "commands", "scope", "media", "disable_notification", "show_alert"),
    *("drop_pending_updates", "disable_content_type_detection"),
}
IMAGES = (b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"RIFF")
MB = 1 << 20


class Refusal(Exception):
    def __init__(self, description, status=400, **parameters):
        super().__init__(f"Bad Request: {description}" if status == 400 else description)
        self.status, self.parameters = status, parameters


@dataclass
class Upload:
    name: str
    data: bytes = field(repr=False)


@dataclass
class Sent:
    """One of the bot's messages, as the owner now sees it."""

    id: int
    chat: int
    thread: int
    quiet: bool
    text: str = ""
    """The text, or a file's caption."""
    entities: list = field(default_factory=list, repr=False)
    keyboard: list = field(default_factory=list, repr=False)
    kind: str = "text"
    file: bytes | None = field(default=None, repr=False)
    file_name: str = ""
    edits: int = 0

    @property
    def buttons(self):
        return [button["text"] for row in self.keyboard for button in row]

    def styled(self, kind):
        """The pieces of text under entities of one type, such as `bold` or `pre`."""
        units = self.text.encode("utf-16-le")
        spans = [(e["offset"], e["length"]) for e in self.entities if e["type"] == kind]
        return [units[2 * at : 2 * (at + size)].decode("utf-16-le") for at, size in spans]


class TelegramStandin:
    token = "7000000001:AAdummy0test0token0dummy0test0token"
    owner_id = 5_000_000_042

    def __init__(self):
        self.language = "en"
        """The `language_code` of the owner's app."""
        self.messages = []
        self.calls = []
        """Each call's method and parameters."""
        self.pending = []
        """Updates that no poll has confirmed."""
        self.drafts = []
        self.commands = {}
        self.deleted = []
        """The ids of the messages that the bot deleted."""
        self.deleted_topics = set()
        self.webhook = ""
        self.blocked = False
        self.update_id = 1000
        self._ids = itertools.count(1)
        self._theirs, self._files, self._answers = {}, {}, {}
        self._faults = defaultdict(deque)
        self._returned, self._violations = set(), []
        self._allowed = None
        self._poll = 0
        self._changed = asyncio.Event()

    async def __aenter__(self):
        app = web.Application(client_max_size=60 * MB)
        app.router.add_route("*", "/bot{token}/{method}", self._handle)
        app.router.add_get("/file/bot{token}/files/{id}", self._download)
        self._runner = web.AppRunner(
            app, access_log=None, handler_cancellation=True, shutdown_timeout=0.01
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *error):
        await self._runner.cleanup()
        assert not self._violations, self._violations

    @property
    def environ(self):
        """The variables that point a hub here."""
        return {
            "PA_TELEGRAM__TOKEN": self.token,
            "PA_TELEGRAM__OWNER_ID": str(self.owner_id),
            "PA_TELEGRAM__BASE_URL": self.url,
        }

    # What people do. Each returns the id of their message.

    def say(self, text, **how):
        """See `send` for `how`."""
        if command := re.match(r"/\w+", text, re.ASCII):
            how["entities"] = [{"type": "bot_command", "offset": 0, "length": command.end()}]
        return self.send(text=text, **how)

    def send_photo(self, data, caption=None, *, album=None, delay=0, **how):
        sizes = [
            self._file(b"thumbnail") | {"width": 90, "height": 60},
            self._file(data, delay) | {"width": 1280, "height": 853},
        ]
        return self.send(photo=sizes, caption=caption, media_group_id=album, **how)

    def send_document(
        self, data, file_name="file.bin", caption=None, *, mime_type=None, delay=0, **how
    ):
        document = self._file(data, delay) | _given(file_name=file_name, mime_type=mime_type)
        return self.send(document=document, caption=caption, **how)

    def send_voice(self, data, *, delay=0, **how):
        voice = self._file(data, delay) | {"duration": 2, "mime_type": "audio/ogg"}
        return self.send(voice=voice, **how)

    def send(self, *, thread=0, reply_to=None, forward_from=None, user_id=None, **fields):
        """Any message. `reply_to` is a `Sent` or an id, `forward_from` is the author's name, and
        `fields` are those of Telegram's Message.
        """
        user = self._user(user_id)
        message = _envelope(next(self._ids), user, user["id"], thread) | _given(**fields)
        if isinstance(reply_to, int):
            reply_to = self._theirs.get(reply_to) or self._find(reply_to, "replied message")
        if reply_to:
            quoted = _wire(reply_to) if isinstance(reply_to, Sent) else reply_to
            message["reply_to_message"] = _given(**quoted | {"reply_to_message": None})
        if forward_from:
            author = {"id": 777, "is_bot": False, "first_name": forward_from}
            message["forward_origin"] = {"type": "user", "date": 1, "sender_user": author}
        self._theirs[message["message_id"]] = message
        self.push(message=message)
        return message["message_id"]

    def edit(self, message_id, text):
        old = self._theirs[message_id]
        change = {"text" if "text" in old else "caption": text, "edit_date": int(time.time())}
        self._theirs[message_id] = old | change
        self.push(edited_message=old | change)

    async def tap(self, message, label, *, user_id=None, timeout=60):
        """Press a button and wait until its spinner stops. Returns the notice shown, if any."""
        data = {b["text"]: b["callback_data"] for row in message.keyboard for b in row}
        assert label in data, f"no button {label!r} among {list(data)} on {message}"
        query = self.press(message, data[label], user_id=user_id)
        await self.until(lambda: self._answers[query] is not None, timeout)
        return self._answers[query]

    def press(self, message, data, *, user_id=None):
        """Send any button data, as a stale app can, and do not wait."""
        query = str(next(self._ids))
        self._answers[query] = None
        press = {"id": query, "from": self._user(user_id), "chat_instance": "1", "data": data}
        self.push(callback_query=press | {"message": _wire(message)})
        return query

    def push(self, **update):
        """Queue any update. Types that the bot did not ask for are dropped."""
        self.update_id += 1
        self._check(update | {"update_id": self.update_id}, ["Update"], "update")
        if not self._allowed or set(update) & set(self._allowed):
            self.pending.append(update | {"update_id": self.update_id})
            self._notify()

    # What tests wait for.

    async def expect(self, wanted="", timeout=60):
        """The first message that holds this text, or suits this predicate, and has not been
        returned before. An edited message counts as new.
        """
        suits = wanted if callable(wanted) else lambda message: wanted in message.text

        def found():
            fresh = (m for m in self.messages if (m.id, m.edits) not in self._returned)
            return next(filter(suits, fresh), None)

        message = await self.until(found, timeout, wanted)
        self._returned.add((message.id, message.edits))
        return message

    async def until(self, condition, timeout=60, wanted="the condition"):
        """Wait until `condition()` holds, looking again after each call by the bot."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while not (result := condition()):
                    await self._changed.wait()
                return result
        chat = "\n".join(f"  {m} {m.buttons}" for m in self.messages) or "  (nothing)"
        raise AssertionError(f"waited {timeout} s for {wanted!r}. The chat shows:\n{chat}")

    def called(self, method):
        """The parameters of each call of a method."""
        return [params for name, params in self.calls if name == method]

    # Faults. Each applies to the next calls of a method; None lets one call pass first.

    def fail(self, method, status=502, description="Bad Gateway", *, times=1, after=0, **more):
        """`fail("sendMessage", 429, "Too Many Requests", retry_after=1)` is a flood wait."""
        self._faults[method] += [None] * after + [Refusal(description, status, **more)] * times

    def hang(self, method, *, times=1, after=0):
        """Take the call, do nothing, and never answer."""
        self._faults[method] += [None] * after + ["hang"] * times

    def lose_answer(self, method):
        """Carry the call out, then cut the connection."""
        self._faults[method].append("lose")

    def heal(self):
        self._faults.clear()

    # The server.

    async def _handle(self, request):
        method = request.match_info["method"]
        try:
            if request.match_info["token"] != self.token:
                raise Refusal("Unauthorized", 401)
            params = await _params(request)
            self.calls.append((method, params))
            self._notify()
            if not (act := getattr(self, "_" + re.sub("([A-Z])", r"_\1", method).lower(), None)):
                self._violations.append(f"the stand-in has no method {method}")
                raise Refusal("Not Found", 404)
            described = _spec() and _spec()["methods"][method]
            if described:
                self._violations += _field_errors(params, described, method)
            fault = self._faults[method].popleft() if self._faults[method] else None
            if isinstance(fault, Refusal):
                raise fault
            if fault == "hang":
                await asyncio.Event().wait()
            result = await act(params) if method == "getUpdates" else act(params)
            if described and method != "getUpdates":  # Updates are checked as they are queued.
                self._check(result, described["returns"], f"answer to {method}")
            if fault == "lose":
                request.transport.abort()
            return web.json_response({"ok": True, "result": result})
        except Refusal as refusal:
            body = {"ok": False, "error_code": refusal.status, "description": str(refusal)}
            body |= _given(parameters=refusal.parameters or None)
            return web.json_response(body, status=refusal.status)
        finally:
            self._notify()

    async def _get_updates(self, params):
        if self.webhook:
            raise Refusal("Conflict: can't use getUpdates method while webhook is active", 409)
        self._allowed = params.get("allowed_updates", self._allowed)
        offset = params.get("offset", 0)
        if offset < 0:
            self.pending = self.pending[offset:]
        elif offset <= self.update_id + 10:  # A higher one is unusable, and is ignored.
            self.pending = [u for u in self.pending if u["update_id"] >= offset]
        self._poll = poll = self._poll + 1
        self._notify()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(min(params.get("timeout", 0), 50)):
                while not self.pending and poll == self._poll:
                    await self._changed.wait()
        if poll != self._poll:
            raise Refusal("Conflict: terminated by other getUpdates request", 409)
        return self.pending[: params.get("limit", 100)]

    def _get_me(self, params):
        return BOT | {"has_topics_enabled": True}

    def _get_webhook_info(self, params):
        return {"url": self.webhook, "has_custom_certificate": False, "pending_update_count": 0}

    def _delete_webhook(self, params):
        self.webhook = ""
        if params.get("drop_pending_updates"):
            self.pending.clear()
        return True

    def _set_my_commands(self, params):
        commands = {c["command"]: c["description"] for c in params["commands"]}
        for name, about in commands.items():
            if not re.fullmatch("[a-z0-9_]{1,32}", name) or not 1 <= len(about) <= 256:
                raise Refusal("BOT_COMMAND_INVALID")
        self.commands = commands
        return True

    def _send_message(self, params):
        return self._add(params, **_text(params, "text", "entities", 4096, required=True))

    def _send_photo(self, params):
        return self._add(params, **_media("photo", params["photo"], params))

    def _send_document(self, params):
        return self._add(params, **_media("document", params["document"], params))

    def _send_message_draft(self, params):
        self._reach(params)
        if not params["draft_id"]:
            raise Refusal("RANDOM_ID_INVALID")
        self.drafts.append(_text(params, "text", "entities", 4096)["text"])
        return True

    def _send_chat_action(self, params):
        self._reach(params)
        return True

    def _edit_message_text(self, params):
        if self._find(params["message_id"], "message to edit").kind != "text":
            raise Refusal("there is no text in the message to edit")
        return self._change(params, **_text(params, "text", "entities", 4096, required=True))

    def _edit_message_caption(self, params):
        if self._find(params["message_id"], "message to edit").kind == "text":
            raise Refusal("there is no caption in the message to edit")
        return self._change(params, **_text(params, "caption", "caption_entities", 1024))

    def _edit_message_media(self, params):
        media = params["media"]
        return self._change(params, **_media(media["type"], media["media"], media))

    def _edit_message_reply_markup(self, params):
        return self._change(params)

    def _delete_message(self, params):
        if not self._theirs.pop(params["message_id"], None):
            self.messages.remove(self._find(params["message_id"], "message to delete"))
        self.deleted.append(params["message_id"])
        return True

    def _answer_callback_query(self, params):
        if self._answers.get(params["callback_query_id"], "") is not None:
            raise Refusal("query is too old and response timeout expired or query ID is invalid")
        if len(params.get("text", "")) > 200:
            raise Refusal("MESSAGE_TOO_LONG")
        self._answers[params["callback_query_id"]] = params.get("text", "")
        return True

    def _get_file(self, params):
        if params["file_id"] not in self._files:
            raise Refusal("invalid file_id")
        if len(self._files[params["file_id"]][0]) > 20 * MB:
            raise Refusal("file is too big")
        name = params["file_id"]
        return {"file_id": name, "file_unique_id": name, "file_path": f"files/{name}"}

    async def _download(self, request):
        if request.match_info["token"] != self.token:
            raise web.HTTPNotFound
        data, delay = self._files[request.match_info["id"]]
        await (delay.wait() if isinstance(delay, asyncio.Event) else asyncio.sleep(delay))
        return web.Response(body=data)

    def _file(self, data, delay=0):
        """`delay` holds the download up, for some seconds or until an event is set."""
        name = f"file{len(self._files)}"
        self._files[name] = data, delay
        return {"file_id": name, "file_unique_id": name, "file_size": len(data)}

    def _user(self, user_id):
        user = {"id": user_id or self.owner_id, "is_bot": False, "first_name": "Owner"}
        return user | {"language_code": self.language}

    def _reach(self, params):
        if self.blocked:
            raise Refusal("Forbidden: bot was blocked by the user", 403)
        if params.get("message_thread_id") in self.deleted_topics:
            raise Refusal("message thread not found")

    def _find(self, message_id, what):
        for message in self.messages:
            if message.id == message_id:
                return message
        raise Refusal(f"{what} not found")

    def _add(self, params, **content):
        self._reach(params)
        where = params["chat_id"], params.get("message_thread_id", 0)
        quiet = params.get("disable_notification", False)
        message = Sent(next(self._ids), *where, quiet, keyboard=_keyboard(params), **content)
        self.messages.append(message)
        return _wire(message)

    def _change(self, params, **content):
        message = self._find(params["message_id"], "message to edit")
        content["keyboard"] = _keyboard(params)
        if "file" not in content and content.items() <= vars(message).items():
            raise Refusal("message is not modified")
        vars(message).update(content, edits=message.edits + 1)
        return _wire(message)

    def _check(self, value, types, where):
        if _spec():
            self._violations += _errors(value, types, where)

    def _notify(self):
        self._changed.set()
        self._changed = asyncio.Event()


def png(width=40, height=30):
    """A real picture to send."""
    from PIL import Image

    Image.new("RGB", (width, height), "teal").save(picture := io.BytesIO(), "PNG")
    return picture.getvalue()


def _given(**fields):
    return {name: value for name, value in fields.items() if value is not None}


def _envelope(message_id, sender, chat, thread):
    message = {"message_id": message_id, "date": int(time.time()), "from": sender}
    topic = {"message_thread_id": thread, "is_topic_message": True} if thread else {}
    return message | topic | {"chat": {"id": chat, "type": "private"}}


def _wire(sent):
    message = _envelope(sent.id, BOT, sent.chat, sent.thread)
    file = {"file_id": f"sent{sent.id}", "file_unique_id": f"sent{sent.id}"}
    text, entities = (
        ("text", "entities") if sent.kind == "text" else ("caption", "caption_entities")
    )
    return message | _given(
        photo=[file | {"width": 1, "height": 1}] if sent.kind == "photo" else None,
        document=file | {"file_name": sent.file_name} if sent.kind == "document" else None,
        reply_markup={"inline_keyboard": sent.keyboard} if sent.keyboard else None,
        **{text: sent.text or None, entities: sent.entities or None},
    )


async def _params(request):
    """Numbers arrive as strings, objects as JSON strings, and files as parts of their own."""
    if request.content_type == "application/json":
        return await request.json()
    params = {}
    for name, value in {**request.query, **await request.post()}.items():
        if isinstance(value, web.FileField):
            with value.file:
                params[name] = Upload(value.filename, value.file.read())
        else:
            params[name] = json.loads(value) if name in JSON_FIELDS else value
    if media := params.get("media"):
        media["media"] = params.pop(media["media"].removeprefix("attach://"))
    return params


def _text(params, text_field, entities_field, limit, required=False):
    text, entities = params.get(text_field, ""), params.get(entities_field, [])
    if "parse_mode" in params:
        raise Refusal("can't parse entities")
    if required and not text.strip():
        raise Refusal("message text is empty")
    size = len(text.encode("utf-16-le")) // 2
    if size > limit:
        raise Refusal("message is too long" if limit == 4096 else "message caption is too long")
    for entity in entities:
        if entity["offset"] < 0 or entity["offset"] + entity["length"] > size:
            raise Refusal("entity ends after the end of the text")
        if entity["type"] == "text_link" and not re.match(r"(https?|tg)://\S+$", entity["url"]):
            raise Refusal(f"entity URL '{entity['url']}' is invalid: wrong HTTP URL")
    if sum(len(entity.get("url", "")) for entity in entities) > 9500:
        raise Refusal("ENTITIES_TOO_LONG")
    return {"text": text, "entities": entities[:100]}


def _media(kind, upload, params):
    if not upload.data:
        raise Refusal("file must be non-empty")
    if len(upload.data) > 50 * MB:
        raise Refusal("Request Entity Too Large", 413)
    if kind == "photo":
        if len(upload.data) > 10 * MB or not upload.data.startswith(IMAGES):
            raise Refusal("IMAGE_PROCESS_FAILED")
        if upload.data[12:16] == b"IHDR":
            sides = [int.from_bytes(upload.data[at : at + 4]) for at in (16, 20)]
            if sum(sides) > 10_000 or max(sides) > 20 * min(sides):
                raise Refusal("PHOTO_INVALID_DIMENSIONS")
    caption = _text(params, "caption", "caption_entities", 1024)
    return caption | {"kind": kind, "file": upload.data, "file_name": upload.name}


def _keyboard(params):
    rows = params.get("reply_markup", {}).get("inline_keyboard", [])
    for button in itertools.chain(*rows):
        if not button["text"] or not 1 <= len(button["callback_data"].encode()) <= 64:
            raise Refusal("BUTTON_DATA_INVALID")
    if sum(map(len, rows)) > 100:
        raise Refusal("reply markup is too long")
    return rows


@functools.cache
def _spec():
    return json.loads(SPEC.read_bytes()) if SPEC.exists() else None


def _errors(value, types, where):
    """How a value differs from the nearest of these types. Empty if it is one of them."""
    found = []
    for name in types:
        wrong = [f"{where} is not {name}"]
        if isinstance(value, Upload):
            found.append([] if name in ("InputFile", "String") else wrong)
        elif name in SCALARS:
            found.append([] if isinstance(value, SCALARS[name]) else wrong)
        elif name.startswith("Array of "):
            inner = [name.removeprefix("Array of ")]
            listed = isinstance(value, list)
            found.append([e for v in value for e in _errors(v, inner, where)] if listed else wrong)
        elif subtypes := _spec()["types"][name].get("subtypes"):
            found.append(_errors(value, subtypes, where))
        else:
            described = _spec()["types"][name]
            found.append(_field_errors(value, described, where) if type(value) is dict else wrong)
    return min(found, key=len)


def _field_errors(values, described, where):
    fields = {one["name"]: one for one in described.get("fields", [])}
    errors = [f"{where} lacks {n}" for n, f in fields.items() if f["required"] and n not in values]
    for name, value in values.items():
        known = name in fields
        place = f"{where}.{name}"
        errors += _errors(value, fields[name]["types"], place) if known else [f"{place} is unknown"]
    return errors
