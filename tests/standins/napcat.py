"""NapCat on loopback: one QQ account, its chats, and the real program's habits.

    async with NapCatStandin() as napcat:
        ...  # point [onebot] url at napcat.url, or `napcat.dial(url)`
        asked = await napcat.say(napcat.mention, "hello", user=ALICE)
        answer = await napcat.expect("hi")

When the published specification lies in `../shared`, every call is checked against it. Leaving the
`async with` fails on any difference, and on anything that would be unsafe with the real NapCat.
"""

import asyncio
import base64
import contextlib
import functools
import json
import time
import zlib
from collections import defaultdict, deque
from dataclasses import dataclass, field

import aiohttp
from aiohttp import web

from tests.support import PATIENCE, SHARED

SPEC = SHARED / "reference/specs/napcat-4.18.13.openapi.json"
BOT, OWNER, ALICE, BOB = 3_000_000_001, 2_500_000_042, 10_001, 10_002
GROUP, OTHER_GROUP = 123_456, 654_321
PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)
TIMEOUT = "Timeout: NTEvent serviceAndMethod:NodeIKernelMsgService/sendMsg"


class Failure(Exception):
    """Whatever goes wrong while an action runs is retcode 1200."""


@dataclass
class Sent:
    """One of the bot's messages, as the chat sees it."""

    chat: int
    """The group, or the friend."""
    id: int
    text: str
    reply_to: int | None = None
    files: list = field(default_factory=list, repr=False)
    """The bytes of its image or file."""
    at: float = field(default_factory=time.perf_counter, repr=False)


def part(kind, **data):
    return {"type": kind, "data": data}


def reply(message_id):
    return part("reply", id=str(message_id))


def as_cq(segments):
    def escape(text):
        return str(text).replace("&", "&amp;").replace("[", "&#91;").replace("]", "&#93;")

    def code(kind, data):
        fields = "".join(f",{k}={escape(v).replace(',', '&#44;')}" for k, v in data.items())
        return escape(data["text"]) if kind == "text" else f"[CQ:{kind}{fields}]"

    return "".join(code(each["type"], each["data"]) for each in segments)


@functools.cache
def _validator(action):
    import jsonschema

    spec = json.loads(SPEC.read_bytes())
    schema = spec["paths"][f"/{action}"]["post"]["requestBody"]["content"]["application/json"]
    fields = schema["schema"].get("properties", {})
    # The specification lists parameters as required even when they have a default.
    required = [n for n in schema["schema"].get("required", ()) if "default" not in fields[n]]
    strict = {"required": required, "additionalProperties": False, "components": spec["components"]}
    return jsonschema.Draft202012Validator(schema["schema"] | strict)


class NapCatStandin:
    token = "dummy-napcat-token"
    mention = part("at", qq=str(BOT))

    def __init__(self, *, check=True):
        self.format = "array"
        self.logged_in = True
        self.depth = None
        """How many messages of a chat its history goes back."""
        self.faults = deque()
        """For the next sends: `lost` times out, and `late` times out though it is delivered."""
        self.sent, self.calls, self.downloads = [], [], []
        self.chats = defaultdict(list)
        self._check = check and SPEC.exists()
        self._known, self._forwards, self._files = {}, {}, {}
        self._seq = defaultdict(lambda: 7000)
        self._sockets, self._tasks, self._violations = set(), set(), []
        self._changed = asyncio.Event()

    async def __aenter__(self):
        app = web.Application()
        app.add_routes([web.get("/", self._accept), web.get("/download/{id}", self._download)])
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.port = self._runner.addresses[0][1]
        self.url = f"ws://127.0.0.1:{self.port}"
        return self

    async def __aexit__(self, *error):
        await self.cut()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._runner.cleanup()
        assert not self._violations, self._violations

    def dial(self, url):
        """Be the websocket client, and keep trying."""

        async def keep_dialling():
            headers = {"Authorization": f"Bearer {self.token}", "X-Self-ID": str(BOT)}
            async with aiohttp.ClientSession(headers=headers) as session:
                while True:
                    with contextlib.suppress(aiohttp.ClientError):
                        async with session.ws_connect(url, max_msg_size=50 << 20) as socket:
                            await self._serve(socket)
                    await asyncio.sleep(0.05)

        self._spawn(keep_dialling())

    # What people and QQ do.

    async def say(self, *parts, user=ALICE, group=GROUP, heard=True, **more):
        """Post text and segments, in a private chat if `group` is None. Returns the message's id.

        `more` may hold `name`, `role`, and any field of the event.
        """
        event = self._store(parts, user, group, **more)
        if heard:
            await self.emit(**self._formatted(event))
        return event["message_id"]

    def image(self, data=PNG, host="127.0.0.1"):
        """A segment. `data` may also be an address, which the download is redirected to."""
        self._files[name := str(len(self._files))] = data
        url = f"http://{host}:{self.port}/download/{name}?appid=1407&spec=0"
        return part("image", file=f"{name}.png", url=url, summary="", sub_type=0)

    def forward(self, *said):
        """A segment, from pairs of a name and a text or a segment."""
        number = f"76{len(self._forwards):017}"
        self._forwards[number] = [
            {"user_id": 1094950020, "sender": {"nickname": name}, "message": _segments([each])}
            for name, each in said
        ]
        return part("forward", id=number)

    async def recall(self, message_id, group=GROUP):
        self.chats[group] = [e for e in self.chats[group] if e["message_id"] != message_id]
        self._known.pop(message_id, None)
        await self.notice("group_recall", group_id=group, user_id=ALICE, message_id=message_id)

    async def notice(self, kind, **fields):
        await self.emit(post_type="notice", notice_type=kind, **fields)

    async def heartbeat(self, interval=30_000):
        status = {"online": self.logged_in, "good": True}
        await self.emit(
            post_type="meta_event", meta_event_type="heartbeat", status=status, interval=interval
        )

    async def emit(self, **event):
        """Nothing is kept for a bot that is not connected."""
        for socket in list(self._sockets):
            with contextlib.suppress(ConnectionError):
                await socket.send_json({"time": int(time.time()), "self_id": BOT} | event)

    async def cut(self):
        sockets, self._sockets = self._sockets, set()
        for socket in sockets:
            await socket.close()

    async def restart(self):
        self._known.clear()
        await self.cut()

    # What a test waits for.

    async def connected(self):
        """Wait until a bot is connected and has begun to catch up."""
        await self._until(lambda: any(getattr(s, "ready", False) for s in self._sockets), "a bot")

    async def expect(self, text="", *, reply_to=None, chat=None):
        """The bot's first message, past or coming, that fits."""

        def fits(sent):
            return (
                text in sent.text
                and reply_to in (None, sent.reply_to)
                and chat in (None, sent.chat)
            )

        return await self._until(lambda: next(filter(fits, self.sent), None), repr(text))

    async def _until(self, condition, what):
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE):
                while not (found := condition()):
                    self._changed.clear()
                    await self._changed.wait()
                return found
        raise AssertionError(f"waited in vain for {what}; sent: {self.sent[-20:]}")

    # The protocol.

    def _spawn(self, work):
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    def _store(self, parts, user, group, name=None, role="member", chat=None, **more):
        chat = group or chat or user
        self._seq[chat] += 1
        number = more.get("message_id") or zlib.crc32(f"{chat}:{self._seq[chat]}".encode()) >> 1
        event = {
            "post_type": "message",
            "self_id": BOT,
            "user_id": user,
            "time": int(time.time()),
            "message_id": number,
            "message_seq": number,
            "real_seq": str(self._seq[chat]),
            "message_type": "private",
            "sub_type": "friend",
            "message": _segments(parts),
            "sender": {"user_id": user, "nickname": name or f"user{user}", "card": ""},
        }
        if group:
            event |= {"message_type": "group", "sub_type": "normal", "group_id": group}
            event |= {"group_name": f"群{group}", "sender": event["sender"] | {"role": role}}
        self._known[number] = event = event | more
        self.chats[chat].append(event)
        return event

    def _formatted(self, event):
        raw = as_cq(event["message"])
        message = raw if self.format == "string" else event["message"]
        return event | {"message": message, "raw_message": raw, "message_format": self.format}

    async def _download(self, request):
        self.downloads.append(request.match_info["id"])
        data = self._files[request.match_info["id"]]
        if isinstance(data, str):
            raise web.HTTPFound(data)
        return web.Response(body=data)

    async def _accept(self, request):
        socket = web.WebSocketResponse(max_msg_size=50 << 20, timeout=0.5)
        await socket.prepare(request)
        if request.headers.get("Authorization") == f"Bearer {self.token}":
            await self._serve(socket)
        else:
            await socket.send_json(_answer(None, 1403, "token验证失败"))
        await socket.close()
        return socket

    async def _serve(self, socket):
        self._sockets.add(socket)
        try:
            await self.emit(post_type="meta_event", meta_event_type="lifecycle", sub_type="connect")
            async for frame in socket:
                if frame.type == aiohttp.WSMsgType.TEXT:
                    self._spawn(self._call(socket, **frame.json()))
        finally:
            self._sockets.discard(socket)

    async def _call(self, socket, action, params, echo):
        self.calls.append((action, params))
        try:
            if not (run := getattr(self, f"_do_{action}", None)):
                self._violations.append(f"{action} is not an action that the bot may use")
                answer = _answer(echo, 1404, "不支持的Api")
            else:
                if self._check:
                    errors = _validator(action).iter_errors(params)
                    self._violations += [f"{action}: {error.message[:200]}" for error in errors]
                answer = _answer(echo, 0, data=run(**params))
        except Failure as failure:
            answer = _answer(echo, 1200, str(failure))
        socket.ready = getattr(socket, "ready", False) or action.endswith("history")
        self._changed.set()
        with contextlib.suppress(ConnectionError):
            await socket.send_json(answer)

    def _do_get_status(self):
        return {"online": self.logged_in, "good": True, "stat": {}}

    def _do_get_login_info(self):
        return {"user_id": BOT, "nickname": "机器人"}

    def _do_get_group_list(self):
        return [{"group_id": group, "group_name": f"群{group}"} for group in (GROUP, OTHER_GROUP)]

    def _do_get_msg(self, message_id):
        if int(message_id) not in self._known:
            raise Failure("消息不存在")
        return self._formatted(self._known[int(message_id)])

    def _do_get_forward_msg(self, message_id):
        if message_id not in self._forwards:
            raise Failure("消息已过期或者为内层消息，无法获取转发消息")
        messages = json.loads(json.dumps(self._forwards[message_id]))
        for each in (each for message in messages for each in message["message"]):
            if each["type"] == "forward":
                each["data"]["content"] = self._do_get_forward_msg(each["data"]["id"])["messages"]
        return {"messages": messages}

    def _do_get_friend_msg_history(self, user_id, **params):
        return self._do_get_group_msg_history(user_id, **params)

    def _do_get_group_msg_history(self, group_id, count=20, message_seq=None, reverse_order=False):
        events = self.chats[int(group_id)][-(self.depth or 0) :]
        count = min(count, 30)  # Pages can be short.
        if message_seq is None:
            page = events[-count:]
        elif (anchor := self._known.get(int(message_seq))) in events:
            at = events.index(anchor)
            page = events[: at + 1][-count:] if reverse_order else events[at:][:count]
        else:
            page = []
        if not page:
            raise Failure(f"消息{message_seq}不存在")
        self._known |= {event["message_id"]: event for event in page}
        return {"messages": [self._formatted(event) for event in page]}

    def _do_send_private_msg(self, user_id, message, **more):
        if more:
            self._violations.append(f"a private message with {more} may go to a group")
        return self._send(None, int(user_id), message)

    def _do_send_group_msg(self, group_id, message):
        return self._send(int(group_id), int(group_id), message)

    def _do_upload_group_file(self, group_id, file, name):
        self._send(int(group_id), int(group_id), [part("file", file=file, name=name)])
        return {"file_id": "file"}

    def _send(self, group, chat, message):
        if isinstance(message, str):
            self._violations.append("a string is parsed for CQ codes")
        sent, shown = Sent(chat, 0, ""), []
        for each in _segments([message]) if isinstance(message, str) else message:
            kind, data = each["type"], each["data"]
            if kind == "text":
                sent.text += data["text"]
            elif kind == "reply":
                by_seq = (e for e in self.chats[chat] if int(e["real_seq"]) == data.get("seq"))
                if not (quoted := next(by_seq, None) or self._known.get(int(data["id"]))):
                    continue
                sent.reply_to = quoted["message_id"]
            elif kind in ("image", "file") and data["file"].startswith("base64://"):
                sent.files.append(base64.b64decode(data["file"][9:]))
                each = (
                    self.image(sent.files[-1]) if kind == "image" else part(kind, file=data["name"])
                )
            else:
                self._violations.append(f"the bot may not send {each}")
                raise Failure("文件不存在")
            shown.append(each)
        if len(sent.text) > 1500 or not (sent.text or sent.files):
            self._violations.append(f"a message of {len(sent.text)} characters")
        fault = self.faults.popleft() if self.faults else None
        if fault == "lost" or not self.logged_in:
            raise Failure(TIMEOUT)
        sent.id = self._store(shown, BOT, group, chat=chat)["message_id"]
        self.sent.append(sent)
        if fault == "late":
            raise Failure(TIMEOUT)
        return {"message_id": sent.id}


def _segments(parts):
    return [part("text", text=each) if isinstance(each, str) else each for each in parts]


def _answer(echo, retcode, message="", data=None):
    status = "failed" if retcode else "ok"
    words = {"message": message, "wording": message, "stream": "normal-action"}
    return {"status": status, "retcode": retcode, "data": data, "echo": echo} | words
