"""/memory, /notes and /clearnotes. None of them needs the model."""

import asyncio
import time

from msgspec.structs import replace

from harness.host.errors import Problem
from harness.host.language import Text
from harness.host.text import beginning
from memory_sync.items import BY_OWNER, Item, Kind
from pa.chat import STALE_BUTTON, Button, Command, Post
from pa.hub import Hub
from pa.markdown import escaped
from pa.memory.memory import Memory

PAGE, LINE_LENGTH, CARD_LENGTH = 8, 200, 2_500
BREATH = 0.002
"""Seconds left to other work between notes, since forgetting one searches the whole history."""

KINDS: dict[Kind, Text] = {
    "fact": Text("Facts", "事实"),
    "taste": Text("Taste", "偏好"),
    "lesson": Text("Lessons", "教训"),
    "note": Text("Notes", "笔记"),
    "project": Text("Projects", "项目"),
    "observation": Text("Observations", "观察"),
    "digest": Text("Journal", "日记"),
}
VIEWS = {"all": Text("Latest", "最近")} | KINDS | {"forgotten": Text("Forgotten", "已忘记")}
ACTIONS = {
    "forget": Text("Forget", "忘记"),
    "restore": Text("Undo forgetting", "撤销忘记"),
    "pin": Text("Pin", "置顶"),
    "unpin": Text("Unpin", "取消置顶"),
    "hide": Text("Make private", "设为私密"),
    "share": Text("Not private", "取消私密"),
    "confirm": Text("This is right", "确认属实"),
}
CHANGES: dict[str, dict[str, bool]] = {
    "pin": {"pinned": True},
    "unpin": {"pinned": False},
    "hide": {"private": True},
    "share": {"private": False},
    "confirm": {"marked": False},
}
EMPTY = Text("Nothing here yet.", "这里还没有内容。")
HINT = Text(
    "Tap a number to open it. `/memory WORDS` searches.",
    "点数字查看详情；`/memory 关键词` 可搜索。",
)
FOUND = Text("Found", "搜索结果")
MORE, BACK, UNDO = Text("More", "更多"), Text("Back", "返回"), Text("Undo", "撤销")
UNDONE = Text("Undone.", "已撤销。")
FROM_OUTSIDE = Text("⚠️ From outside text.", "⚠️ 来自外部内容。")
SOURCE = Text("You said on {day}: {text}", "你在 {day} 说过：{text}")
EARLIER = Text("Earlier: {text}", "之前的版本：{text}")
CLEARED = Text("Notes cleared: {count}.", "已清除 {count} 条笔记。")


def undo_post(text: str, arg: str) -> Post:
    """`arg` is `key:` to undo forgetting, or `key:revision` to undo that revision."""
    fits = len(arg.encode()) <= 50  # An imported message may have any id.
    return Post(text, (Button(UNDO(), "memory_undo", arg),) if fits else (), quiet=True)


class Browsing:
    def __init__(self, hub: Hub, memory: Memory) -> None:
        self._memory = memory
        self._items, self._archive = memory.items, memory.archive
        hub.chat.commands |= {
            "memory": Command(Text("Browse what I remember", "查看和管理记忆"), self.memory),
            "notes": Command(Text("List the notes, or add one", "查看或添加笔记"), self.notes),
            "clearnotes": Command(Text("Clear the notes", "清空笔记"), self.clear_notes),
        }
        hub.chat.buttons |= {
            "memory_page": self._page,
            "memory_item": self._item,
            "memory_undo": self._undo,
            "notes_undo": self._undo_clearing,
        }

    async def memory(self, conversation: str, words: str) -> Post:
        if not words:
            return await self._page(conversation, "all:0")
        return self._listing(FOUND(), self._memory.recall.relevant(words, PAGE), [])

    async def notes(self, conversation: str, text: str) -> Post:
        if text:
            self._memory.note(text, author=BY_OWNER)
        return await self._page(conversation, "note:0")

    async def clear_notes(self, conversation: str, _: str) -> str | Post:
        if not self._items.latest(["note"], 1):
            return EMPTY()
        began, count = time.time(), 0
        while notes := self._items.latest(["note"], 1):
            self._items.forget(notes[0].key)
            count += 1
            await asyncio.sleep(BREATH)
        undo = Button(UNDO(), "notes_undo", f"{began}:{time.time()}")
        return Post(CLEARED(count=count), (undo,))

    async def _undo_clearing(self, conversation: str, arg: str) -> str:
        began, ended = map(float, arg.split(":"))
        for note in self._items.latest(["note"], deleted=True):
            if note.text and began <= note.updated <= ended:
                self._items.restore(note.key)
                await asyncio.sleep(BREATH)
        return UNDONE()

    async def _undo(self, conversation: str, arg: str) -> str:
        key, _, revision = arg.rpartition(":")
        if not revision:
            self._memory.restore(key)
        elif self._items.need(key).revision == int(revision):
            self._items.add(replace(self._items.revisions(key)[-2], author=BY_OWNER))
        else:
            raise Problem(STALE_BUTTON())
        return UNDONE()

    async def _page(self, conversation: str, arg: str) -> Post:
        view, _, start = arg.partition(":")
        kinds = [kind for kind in KINDS if kind == view]
        items = self._items.latest(kinds, PAGE + 1, int(start), deleted=view == "forgotten")
        others = [name for name in VIEWS if name != view]
        buttons = [Button(VIEWS[name](), "memory_page", f"{name}:0") for name in others]
        if len(items) > PAGE:
            buttons.append(Button(MORE(), "memory_page", f"{view}:{int(start) + PAGE}"))
        return self._listing(VIEWS[view](), [item for item in items[:PAGE] if item.text], buttons)

    def _listing(self, title: str, items: list[Item], buttons: list[Button]) -> Post:
        lines, numbers = [], []
        for number, item in enumerate(items, 1):
            signs = "📌" * item.pinned + "🔒" * item.private + "⚠️" * item.marked
            text = escaped(beginning(item.text, LINE_LENGTH))
            lines.append(f"{number}. {signs}{text} · {self._archive.day(item.at)}")
            numbers.append(Button(str(number), "memory_item", f"open:{item.key}"))
        text = "\n".join((f"**{title}**\n", *lines, "", HINT() if items else EMPTY()))
        return Post(text, (*numbers, *buttons), 4, marked=any(item.marked for item in items))

    async def _item(self, conversation: str, arg: str) -> Post:
        action, _, key = arg.partition(":")
        if action == "forget":
            self._items.forget(key)
        elif action == "restore":
            self._items.restore(key)
        elif action in CHANGES:
            self._items.change(key, BY_OWNER, **CHANGES[action])
        item = self._items.need(key)
        title = VIEWS["forgotten" if item.deleted else item.kind]()
        lines = [f"**{title}** {escaped(item.project)} · {self._archive.day(item.at)} · `{key}`"]
        lines += [escaped(item.text[:CARD_LENGTH]), *[FROM_OUTSIDE()] * item.marked]
        for entry in (self._archive.get(source)[-1:] for source in item.sources[:2]):
            lines += [
                SOURCE(day=self._archive.day(e.at), text=escaped(e.text[:300])) for e in entry
            ]
        revisions = self._items.revisions(key)
        earlier = dict.fromkeys(old.text for old in revisions if old.text != item.text)
        lines += [EARLIER(text=escaped(text[:LINE_LENGTH])) for text in list(earlier)[-3:]]
        actions = ["forget", "unpin" if item.pinned else "pin", "share" if item.private else "hide"]
        # The owner can vouch only for what the card shows whole.
        actions += ["confirm"] * (item.marked and len(item.text) <= CARD_LENGTH)
        buttons = [
            Button(ACTIONS[name](), "memory_item", f"{name}:{key}")
            for name in (["restore"] if item.deleted else actions)
        ]
        buttons.append(Button(BACK(), "memory_page", f"{item.kind}:0"))
        return Post("\n\n".join(lines), tuple(buttons), marked=any(r.marked for r in revisions))
