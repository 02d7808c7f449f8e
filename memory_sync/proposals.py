"""What a model proposes to remember, and what of that code lets through."""

import json
import re
from collections.abc import Collection, Mapping

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from harness.agent.messages import Message
from harness.agent.model import Model, ask
from harness.agent.prompt import read_prompt
from harness.agent.search import Query
from harness.agent.terms import fold, overlap
from harness.host.errors import Problem
from harness.host.language import Text
from memory_sync.archive import message_key
from memory_sync.items import BY_DISTILLER, BY_OWNER, Item, Items, Kind

KINDS: tuple[Kind, ...] = ("fact", "taste", "lesson", "note", "project")
LONGEST = 1_000
ALIKE, SAID = 0.6, 0.5
SOURCES_KEPT = 20

UNUSABLE = Text(
    "The model's answer could not be used ({why}). Nothing is lost: it will be asked again.",
    "模型的回答无法使用（{why}）。内容没有丢失，稍后会重试。",
)


class Proposal(Struct, frozen=True):
    """Loosely typed, since models keep loosely to a form."""

    text: str
    kind: str | None = None
    sources: object = None
    terms: str | list[str] | None = None
    replaces: object = None
    project: str | None = None
    essential: bool | None = None
    coding: bool | None = None
    private: bool | None = None

    def item(self) -> Item:
        terms = " ".join(self.terms) if isinstance(self.terms, list) else self.terms or ""
        return Item(
            next((kind for kind in KINDS if kind == str(self.kind).lower()), "fact"),
            self.text.strip()[:LONGEST],
            BY_DISTILLER,
            terms=terms[:LONGEST],
            project=self.project or "",
            essential=bool(self.essential),
            coding=bool(self.coding),
            private=bool(self.private),
        )


async def consult(model: Model, prompt: str, text: str) -> str:
    """Ask the light model, with one of the prompts beside this module."""
    system = read_prompt(__file__, prompt)
    return (await ask(model, system, text, "memory")).strip()


async def propose(model: Model, prompt: str, text: str) -> list[Proposal]:
    answer = await consult(model, prompt, text)
    # Models add fences and remarks, and think aloud first, so the last list is the answer.
    starts = re.finditer(r'"items"\s*:\s*(?=\[)|^(?=\[\s*[{\]])', answer, re.MULTILINE)
    start = max((match.end() for match in starts), default=0)
    try:
        listed, _ = json.JSONDecoder(strict=False).raw_decode(answer, start)
        proposals = msgspec.convert(listed, list[Proposal], strict=False)
    except (ValueError, msgspec.ValidationError) as error:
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

    It may replace only the items whose keys were `shown` to the model, with their whole text.
    """
    if not (sources := _sources(proposal, said)):
        return
    item = replace(proposal.item(), at=max(source.at for source in sources))
    named = re.findall(r"[\w-]+", str(proposal.replaces))
    keys = [key for key in named if key in shown and len(items.need(key).text) <= LONGEST]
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


def _sources(proposal: Proposal, said: Mapping[int, Message]) -> list[Message]:
    """The messages that it cites or, if the model got the numbers wrong, the one that says it."""
    numbers = map(int, re.findall(r"\d{1,18}", str(proposal.sources)))
    cited = [said[number] for number in numbers if number in said]

    def share(message: Message) -> float:
        return overlap(proposal.text, message.text[:10_000])

    if any(map(share, cited)):
        return cited
    best = max(said.values(), key=share, default=None)
    return [best] if best and share(best) >= SAID else cited


def _withdrawn(items: Items, item: Item) -> bool:
    """Whether the like of it was corrected or deleted after the owner said it."""
    return any(
        min(overlap(item.text, old.text), overlap(old.text, item.text)) >= ALIKE
        for changed in items.touched_since(item.at, BY_OWNER)
        for old in items.revisions(changed.key)
        if changed.deleted or old.text != changed.text
    )
