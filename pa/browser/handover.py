"""Gives a page to the owner, in the chat, for what only a human may do."""

import uuid
from pathlib import Path

import msgspec
from msgspec import Struct

from harness.agent.conversations import Incoming
from harness.agent.messages import Call, Message, Origin
from harness.agent.tools import Context
from harness.host.language import Text
from harness.host.network import is_loopback
from pa.addresses import site
from pa.browser import grid
from pa.browser.seats import Seats
from pa.browser.wire import Touch
from pa.chat import Button, Post, Said
from pa.hub import Hub
from pa.markdown import escaped

PICTURES_KEPT = 30

NEEDED = Text("**I need you on {site}:** {why}", "**{site} 需要你来操作：** {why}")
HOW = Text(
    "Reply to this with text to type it, `C4` to tap that cell, or `C4 > F4` to drag.",
    "回复本消息：文字会输入到页面，`C4` 点按该格，`C4 > F4` 拖动。",
)
LOST = Text(
    "The browser had stopped, so I opened the page again. Please start over.",
    "浏览器此前已停止，我重新打开了页面，请重新操作。",
)
ASKS = Text("The page asks: {question}", "页面询问：{question}")
PICKING = {
    "tap": Text("Tap where?", "点按哪里？"),
    "drag": Text("Drag from where?", "从哪里开始拖动？"),
    "drop": Text("Drag to where?", "拖动到哪里？"),
}
CLOSER = Text("This is {cell}, enlarged.", "这是放大后的 {cell}。")
LINK = Text(
    "Open this within {minutes} min. It works once.\n{link}",
    "请在 {minutes} 分钟内打开，仅可使用一次。\n{link}",
)
THIS_MACHINE = Text(
    "It opens only on the machine that I run on, unless you set `browser.live_host`.",
    "它只能在我所在的机器上打开，除非设置了 `browser.live_host`。",
)
LABELS = {
    "tap": Text("Tap…", "点按…"),
    "drag": Text("Drag…", "拖动…"),
    "live": Text("Live view", "实时画面"),
    "up": Text("Scroll up", "向上滚动"),
    "down": Text("Scroll down", "向下滚动"),
    "show": Text("Refresh", "刷新画面"),
    "enter": Text("Enter", "回车"),
    "clear": Text("Clear field", "清空输入框"),
    "bare": Text("No grid", "隐藏网格"),
    "reload": Text("Reload page", "重新加载"),
    "quit": Text("Give up", "放弃"),
    "done": Text("Hand back", "交还"),
}
ANSWERS = {"yes": Text("OK", "确定"), "no": Text("Cancel", "取消")}
TOUCHES = {
    "up": [Touch("scroll", text="up")],
    "down": [Touch("scroll", text="down")],
    "enter": [Touch("key", text="Enter")],
    "clear": [Touch("key", text="ControlOrMeta+a"), Touch("key", text="Backspace")],
    "reload": [Touch("reload")],
    "yes": [Touch("answer", text="yes")],
    "no": [Touch("answer")],
}
OVER = Text("This page is back with me.", "页面已交还给我。")
GIVEN_UP = Text("Given up.", "已放弃。")

MIGRATIONS = [
    """CREATE TABLE handovers (
        id INTEGER PRIMARY KEY AUTOINCREMENT, seat TEXT NOT NULL UNIQUE, body BLOB NOT NULL,
        touches INTEGER NOT NULL DEFAULT 0, last_reply TEXT)"""
]


class _Handover(Struct, frozen=True):
    seat: str
    conversation: str
    origin: Origin
    errand: str
    why: str
    url: str


class Handovers:
    def __init__(self, hub: Hub, seats: Seats, folder: Path) -> None:
        hub.db.migrate("handovers", MIGRATIONS)
        self._hub, self._db, self._seats, self._process = hub, hub.db, seats, seats.process
        self._folder = folder
        hub.chat.buttons["page"] = self._tap
        hub.chat.replies["page"] = self._reply
        self._process.on_hand_back = self._end_from_live_view

    async def begin(self, context: Context, seat: str, why: str, ref: str) -> None:
        if ref:
            await self._process.call(object, "focus", seat, ref=ref)
        picture = await self._seats.picture(seat, "")
        url = self._hub.secrets.scrub(picture.url)
        body = _Handover(seat, context.conversation, context.origin, context.errand, why, url)
        with self._db.transaction():
            sql = "REPLACE INTO handovers (seat, body) VALUES (?, ?)"
            number = self._db.insert(sql, seat, msgspec.json.encode(body))
            card = self._card(number, body, picture.jpeg, picture.url, picture.dialog)
            self._hub.chat.send(context.conversation, card)

    def has(self, seat: str) -> bool:
        return bool(self._number(seat))

    def take_back(self, context: Context, seat: str) -> None:
        """The owner answered in the chat instead, and the model goes on with the page."""
        if handover := self._find(self._number(seat)):
            self._close(handover)
            if handover.errand != context.errand:
                self._seats.release(handover.conversation, handover.errand)

    async def _tap(self, conversation: str, arg: str) -> str | Post:
        """`arg` is `number:touches:what:cells`, with the cells that were picked so far."""
        number, touches, what, picked = arg.split(":")
        if not (handover := self._find(int(number))):
            return OVER()
        if what in ("done", "quit"):
            self._end(handover, what == "done")
            return OVER() if what == "done" else GIVEN_UP()
        if await self._was_lost(handover):
            return await self._show(int(number), handover, "", LOST())
        cells = picked.split()
        gestures = TOUCHES.get(what, [])
        if len(cells) == {"tap": 2, "drag": 4}.get(what):
            ends = (".".join(cells[index : index + 2]) for index in range(0, len(cells), 2))
            gestures = [grid.read(" > ".join(ends))]
        elif what in ("tap", "drag"):
            return await self._picker(int(number), handover, what, cells)
        # A button works once, since a tap can be delivered twice and an old card is misleading.
        sql = "UPDATE handovers SET touches = touches + 1 WHERE id = ? AND touches = ?"
        if gestures and self._db.run(sql, number, touches).rowcount:
            for gesture in gestures:
                await self._process.call(object, "touch", handover.seat, given=gesture)
        text = await self._link(handover) if what == "live" else ""
        return await self._show(int(number), handover, None if what == "bare" else "", text)

    async def _reply(self, said: Said, number: str) -> bool:
        if not (said.text.strip() and (handover := self._find(int(number)))):
            return False
        sql = """UPDATE handovers SET touches = touches + 1, last_reply = ?1
            WHERE id = ?2 AND last_reply IS NOT ?1"""
        if self._db.run(sql, said.key, number).rowcount:
            if not (lost := await self._was_lost(handover)):
                await self._process.call(object, "touch", handover.seat, given=grid.read(said.text))
            card = await self._show(int(number), handover, "", LOST() if lost else "")
            self._hub.chat.send(said.conversation, msgspec.structs.replace(card, quiet=True))
        return True

    async def _was_lost(self, handover: _Handover) -> bool:
        self._seats.hold(handover.conversation, handover.errand)
        return await self._process.call(bool, "restore", handover.seat, url=handover.url)

    async def _link(self, handover: _Handover) -> str:
        config = self._process.config
        link = await self._process.call(str, "live", handover.seat)
        text = LINK(minutes=max(round(config.live_link_seconds / 60), 1), link=f"<{link}>")
        local = is_loopback(config.live_host) and not config.live_url
        return f"{text}\n{THIS_MACHINE()}" if local else text

    async def _picker(self, number: int, handover: _Handover, what: str, cells: list[str]) -> Post:
        """A place takes two picks: a cell of the window, then a cell of that one enlarged."""
        within = cells[-1] if len(cells) % 2 else ""
        question = PICKING["drop" if len(cells) >= 2 else what]()
        text = f"{CLOSER(cell=within)} {question}" if within else question
        card = await self._show(number, handover, within, text)
        buttons = [self._button(number, c, what, " ".join([*cells, c])) for c in grid.CELLS]
        buttons.append(self._button(number, ANSWERS["no"](), "show"))
        return msgspec.structs.replace(card, buttons=tuple(buttons), columns=grid.SIDE)

    async def _show(
        self, number: int, handover: _Handover, place: str | None, text: str = ""
    ) -> Post:
        picture = await self._seats.picture(handover.seat, place)
        return self._card(number, handover, picture.jpeg, picture.url, picture.dialog, text)

    def _card(
        self,
        number: int,
        handover: _Handover,
        jpeg: bytes,
        url: str,
        dialog: str | None,
        text: str = "",
    ) -> Post:
        labels = LABELS
        if dialog is not None:
            labels = ANSWERS | {"done": LABELS["done"]}
            text = ASKS(question=escaped(self._hub.secrets.scrub(dialog)[:300]))
        heading = NEEDED(site=escaped(site(url)), why=escaped(handover.why[:300]))
        return Post(
            f"{heading}\n\n{text or HOW()}",
            tuple(self._button(number, label(), what) for what, label in labels.items()),
            columns=3,
            files=(self._keep(jpeg),) if jpeg else (),
            tag=f"page:{number}",
            marked=True,
        )

    def _button(self, number: int, label: str, what: str, cells: str = "") -> Button:
        touches = self._db.value("SELECT touches FROM handovers WHERE id = ?", number)
        return Button(label, "page", f"{number}:{touches}:{what}:{cells}")

    def _keep(self, jpeg: bytes) -> str:
        self._folder.mkdir(exist_ok=True)
        for old in sorted(self._folder.iterdir(), key=lambda p: p.stat().st_mtime)[:-PICTURES_KEPT]:
            old.unlink()
        (path := self._folder / f"{uuid.uuid4().hex}.jpg").write_bytes(jpeg)
        return str(path)

    def _end_from_live_view(self, seat: str) -> None:
        if handover := self._find(self._number(seat)):
            self._end(handover, done=True)

    def _end(self, handover: _Handover, done: bool) -> None:
        other = self._seats.move(handover.conversation, handover.seat)
        if other not in ("", handover.seat) and not self.has(other):
            self._seats.leave(other)
        note = "[The owner handed the page back.]" if done else "[The owner gave up on the page.]"
        with self._db.transaction():
            self._close(handover)
            self._hub.conversations.submit(
                Incoming(
                    handover.conversation,
                    handover.origin,
                    Message("user", note=note),
                    errand=handover.errand,
                    call=Call("", "browser_read", "{}") if done else None,
                )
            )

    def _close(self, handover: _Handover) -> None:
        self._db.run("DELETE FROM handovers WHERE seat = ?", handover.seat)
        self._process.tell("take_back", handover.seat)

    def _number(self, seat: str) -> int:
        return int(self._db.value("SELECT id FROM handovers WHERE seat = ?", seat) or 0)

    def _find(self, number: int) -> _Handover | None:
        body = self._db.value("SELECT body FROM handovers WHERE id = ?", number)
        return msgspec.json.decode(body, type=_Handover) if body else None
