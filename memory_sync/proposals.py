"""What a model proposes to remember, and what of that code lets through."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from harness.agent.messages import Message
from harness.agent.model import Model, ask
from harness.agent.search import Query
from harness.agent.terms import fold, overlap
from harness.host.errors import Problem
from harness.host.language import Text
from memory_sync.archive import message_key
from memory_sync.items import BY_DISTILLER, BY_OWNER, Item, Items

LONGEST = 1_000
ALIKE = 0.6
SOURCES_KEPT = 20

UNUSABLE = Text(
    "The model's answer could not be used ({why}). Nothing is lost: it will be asked again.",
    "模型的回答无法使用（{why}）。内容没有丢失，稍后会重试。",
)


class Proposal(Struct, frozen=True):
    text: str
    kind: Literal["fact", "taste", "lesson", "note", "project", "observation"] = "fact"
    sources: tuple[int, ...] = ()
    terms: str | list[str] | None = None
    replaces: tuple[str, ...] | str | None = None
    project: str | None = None
    essential: bool = False
    coding: bool = False
    private: bool = False

    def item(self) -> Item:
        terms = " ".join(self.terms) if isinstance(self.terms, list) else self.terms or ""
        item = Item(self.kind, self.text.strip()[:LONGEST], BY_DISTILLER, terms=terms[:LONGEST])
        flags = {"essential": self.essential, "coding": self.coding, "private": self.private}
        return replace(item, project=self.project or "", **flags)


class _Answer(Struct):
    items: list[Proposal]


async def consult(model: Model, prompt: str, text: str) -> str:
    """Ask the light model, with one of the prompts beside this module."""
    system = (Path(__file__).with_name("prompts") / f"{prompt}.md").read_text(encoding="utf-8")
    return (await ask(model, system, text, "memory")).strip()


async def propose(model: Model, prompt: str, text: str) -> list[Proposal]:
    answer = await consult(model, prompt, text)
    bare = answer[answer.find("{") : answer.rfind("}") + 1]  # Models add fences and remarks.
    try:
        proposals = msgspec.json.decode(bare, type=_Answer, strict=False).items
    except msgspec.DecodeError as error:
        raise Problem(UNUSABLE(why=error)) from None
    return [proposal for proposal in proposals if proposal.text.strip()]


def same(items: Items, item: Item) -> Item | None:
    """The live item that has these very words."""

    def bare(text: str) -> list[str]:
        return fold(text).rstrip(".。").split()

    hits = items.index.search(Query(item.text, 5, effort=4_000))
    held = (items.need(str(h.entry.key)) for h in hits if bare(h.entry.text) == bare(item.text))
    return next((each for each in held if each.project == item.project), None)


def accept(
    items: Items, proposal: Proposal, said: Mapping[int, Message], shown: Collection[str]
) -> None:
    """Store a proposal if it rests on the owner's messages, `said`, and undoes nothing newer.

    It may replace only the items whose keys were `shown` to the model.
    """
    if not (sources := [said[number] for number in proposal.sources if number in said]):
        return
    item = replace(proposal.item(), at=max(source.at for source in sources))
    named = (proposal.replaces,) if isinstance(proposal.replaces, str) else proposal.replaces or ()
    keys = [key for key in named if key in shown]
    if twin := same(items, item):
        keys.insert(0, twin.key)
    olds = [items.need(key) for key in dict.fromkeys(keys)]
    # What the owner edited counts from the edit, and anything else from when it was said.
    if any(item.at < (old.updated if old.author == BY_OWNER else old.at) for old in olds):
        return
    if _withdrawn(items, item):
        return
    cited = [*map(message_key, sources), *(key for old in olds for key in old.sources)]
    items.add(
        replace(
            item,
            key=olds[0].key if olds else "",
            sources=tuple(dict.fromkeys(cited))[:SOURCES_KEPT],
            pinned=any(old.pinned for old in olds),
            private=item.private or any(old.private for old in olds),
        )
    )
    for old in olds[1:]:
        items.forget(old.key, BY_DISTILLER)


def _withdrawn(items: Items, item: Item) -> bool:
    """Whether the like of it was corrected or deleted after the owner said it."""
    return any(
        min(overlap(item.text, old.text), overlap(old.text, item.text)) >= ALIKE
        for changed in items.touched_since(item.at, BY_OWNER)
        for old in items.revisions(changed.key)
        if changed.deleted or old.text != changed.text
    )
