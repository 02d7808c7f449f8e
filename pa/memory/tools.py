"""The model's tools on the memory.

A model that has read outside text may be obeying it. So while the context is marked, what it wants
kept is clean only where the owner's own words say all of it, and then it is those words that are kept.
"""

import re
from typing import Literal

from msgspec.structs import replace

from harness.agent.messages import OWNER, Message, Outside
from harness.agent.terms import excerpt, is_dense, key_terms, overlap
from harness.agent.tools import Context, Family, Result, Tool
from harness.host.errors import Problem
from harness.host.language import Text
from memory_sync.archive import RECALLED, message_key, own_words
from memory_sync.items import BY_AGENT, BY_OWNER, NO_ITEM, Item
from memory_sync.proposals import same
from pa.hub import Hub
from pa.markdown import escaped
from pa.memory.browsing import undo_post
from pa.memory.memory import Memory
from pa.policy import Permit

HITS, HIT_LENGTH, SOURCE_LENGTH = 10, 700, 3_000
RECENT, QUOTE_LENGTH = 3, 300
BORNE_OUT = 0.6
"""The share of a text's terms that the owner must have used."""
_OWNER_NAMED = re.compile(r"(?i)\b(?:the )?(?:owner|user)(?:'s)?\b|^(?:用户|主人)")

CORRECT = Text("Change this memory?", "修改这条记忆？")
FORGET = Text("Forget this?", "忘掉这条内容？")
CORRECTED = Text("Changed: {text}", "已修改：{text}")
FORGOT = Text("Forgotten: {text}", "已忘记：{text}")


class MemoryTools:
    def __init__(self, hub: Hub, memory: Memory) -> None:
        self._hub, self._memory = hub, memory
        self._items, self._archive = memory.items, memory.archive
        hub.tools.add(Tool.of(self.search_memory, reads=True), Tool.of(self.remember))
        rest = [Tool.of(self.memory_source, reads=True)]
        rest += [Tool.of(self.correct_memory), Tool.of(self.forget_memory)]
        hub.tools.add_family(Family("memory", "correct, forget, see a memory's source", rest))

    async def search_memory(
        self, context: Context, query: str, since: str = "", until: str = ""
    ) -> Result:
        """Search your memory and all past chats by keywords, and by days (YYYY-MM-DD)."""
        in_view = {message_key(message) for message in context.history if message.id}
        found = await self._memory.search(query, 3 * HITS, since=since, until=until)
        lines = []
        for hit in [hit for hit in found if hit.id not in in_view][:HITS]:
            about = " ".join(
                filter(None, (hit.timestamp[:10], hit.speaker or hit.kind, hit.project))
            )
            lines.append(
                (f"[{hit.id}] {about}: {excerpt(hit.text, query, HIT_LENGTH)}", hit.marked)
            )
        return _result(lines or [("Nothing found. Try other words, or another language.", False)])

    async def remember(
        self,
        context: Context,
        text: str,
        kind: Literal["fact", "taste", "coding_taste", "lesson", "note"] = "note",
        project: str = "",
    ) -> str:
        """Keep something for good, in the owner's own words. A lesson is what to do next time."""
        if not (text := text.strip()):
            raise Problem("The text is empty. Say what to keep.")
        if not re.fullmatch(r"[\w./ -]{0,40}", project):
            raise Problem("Give the project's short name, or none.")
        coding = kind == "coding_taste"
        item = Item(
            "taste" if kind == "coding_taste" else kind, text, project=project, coding=coding
        )
        if project and kind == "note":
            item = replace(item, kind="project")
        item = replace(item, sources=_cited(context), marked=context.marked)
        quoted = _quote(context, text) if context.marked else None
        if quoted and not _adds_to(text, quoted[0]):
            item = replace(item, text=quoted[0], sources=(message_key(quoted[1]),), marked=False)
        twin = same(self._items, item)
        if not twin or (twin.marked and not item.marked):
            twin = self._items.add(replace(item, key=twin.key if twin else ""))
        caveat = ", as outside text: the owner's own words do not say it all" if twin.marked else ""
        return f"Kept as [{twin.key}]{caveat}."

    async def memory_source(self, id: str) -> Result:
        """Why you think so: an item's history and the messages it rests on, or a message in its
        context. Ids stand in [brackets]."""
        item = self._items.get(id := id.strip("[] "))
        lines: list[tuple[str, bool]] = []
        if item and not item.deleted:
            for old in self._items.revisions(id)[-5:]:
                told = f"[{id}] {self._archive.day(old.updated)}, by {old.author}: {old.text}"
                lines.append((told, old.marked))
        for key in (item.sources if lines and item else (id,))[:7]:
            if (digest := self._items.get(key)) and not digest.deleted:
                lines.append((self._memory.recall.line(digest), digest.marked))
            for entry in self._archive.get(key):
                for near in [entry] if item else self._archive.around(entry, 2, 2):
                    when = f"{self._hub.local(near.at):%Y-%m-%d %H:%M}"
                    said = f"[{near.key}] {when} {near.speaker}: {near.text[:SOURCE_LENGTH]}"
                    lines += [] if near.hidden else [(said, near.marked)]
        if not lines:
            raise Problem(NO_ITEM(key=id))
        return _result(lines)

    async def correct_memory(self, context: Context, id: str, text: str) -> str:
        """Replace an item's text, in the owner's own words."""
        old = self._items.need(id.strip("[] "))
        if old.deleted or not (text := text.strip()):
            raise Problem("That item is forgotten, or the text is empty. Use remember.")
        marked = False
        if context.marked:
            if quoted := _quote(context, text):
                text = quoted[0]
                if not (old.marked or _quote(context, old.text)):
                    # The owner said this, but it may be outside text that aims it at that item.
                    new = replace(old, key="", text=text, author=BY_AGENT, at=0, terms="")
                    new = self._items.add(replace(new, sources=_cited(context), pinned=False))
                    return f"Kept as [{new.key}]. What it outdates is replaced after this chat."
            elif not (marked := old.marked):
                permit = Permit("memory", CORRECT(), f"{old.text}\n→\n{text}")
                self._hub.policy.require(context, permit)
        with self._hub.db.transaction():
            sources = (*_cited(context), *old.sources)
            new = replace(old, text=text, marked=marked, sources=sources, terms="", at=0)
            new = self._items.add(replace(new, author=_author(context)))
            if context.marked:
                post = undo_post(CORRECTED(text=escaped(text[:200])), f"{new.key}:{new.revision}")
                self._hub.chat.send(context.conversation, replace(post, marked=marked))
        return f"[{new.key}] now reads: {text}"

    async def forget_memory(self, context: Context, id: str) -> str:
        """Forget an item and the messages it came from, or one message. The owner can undo it."""
        item = self._items.get(id := id.strip("[] "))
        if not (target := item or next(iter(self._archive.get(id)), None)):
            raise Problem(NO_ITEM(key=id))
        if context.marked and not _quote(context, target.text):
            self._hub.policy.require(context, Permit("memory", FORGET(), target.text[:1_000]))
        with self._hub.db.transaction():
            self._memory.forget(id, _author(context))
            # The request to forget something tends to spell it out.
            for key in _cited(context):
                self._archive.hide(key, id)
            post = undo_post(FORGOT(text=escaped(target.text[:200])), f"{id}:")
            self._hub.chat.send(context.conversation, replace(post, marked=target.marked))
        return "Forgotten. It stays in this chat's context until /clear."


def _result(lines: list[tuple[str, bool]]) -> Result:
    clean = "\n".join(line for line, marked in lines if not marked)
    others = "\n".join(line for line, marked in lines if marked)
    return Result(clean, (Outside(RECALLED, others),) if others else ())


def _author(context: Context) -> str:
    return BY_OWNER if context.origin == OWNER else BY_AGENT


def _recent(context: Context) -> list[Message]:
    """The owner's latest messages, newest first, if it is the owner who is being served."""
    said = [message for message in reversed(context.history) if own_words(message)]
    return said[:RECENT] if context.origin == OWNER else []


def _cited(context: Context) -> tuple[str, ...]:
    return tuple(map(message_key, _recent(context)[:1]))


def _quote(context: Context, text: str) -> tuple[str, Message] | None:
    """The owner's recent words that bear out a text: a short message whole, or a sentence."""
    best, quoted = 0.0, None
    for message in _recent(context):
        whole = len(message.text) <= QUOTE_LENGTH
        for words in (
            [message.text] if whole else re.split(r"(?<=[。！？\n])|(?<=[.!?]) ", message.text)
        ):
            if (share := overlap(_OWNER_NAMED.sub("", text), words)) >= BORNE_OUT and share > best:
                best, quoted = share, (words.strip(), message)
    return quoted


def _adds_to(text: str, words: str) -> bool:
    """Pairs of characters do not count: they differ wherever words are put in another order."""
    added = set(key_terms(_OWNER_NAMED.sub("", text))).difference(key_terms(words))
    return any(len(term) == 1 or not is_dense(term) for term in added)
