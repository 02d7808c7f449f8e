import asyncio
import json
import time

import pytest

from harness.agent.messages import Outside
from harness.host.errors import Problem
from memory_sync.items import BY_OWNER, Item
from tests.memories import DIGEST, DISTIL, REFLECT, asked, distiller, texts
from tests.standins.model import hang, say

HANGZHOU = ("live in Hangzhou", "Lives in Hangzhou", "")
SHANGHAI = ("moved to Shanghai", "Lives in Shanghai", "Hangzhou")
CAT = ("my cat", "Has a cat called Mochi", "")
DAY = 86_400


def answer(**item):
    return say(json.dumps({"items": [item]}))


async def test_a_newer_fact_replaces_the_older_and_keeps_date_and_source(memory, owner, model):
    model.respond = distiller(HANGZHOU, SHANGHAI)
    await owner.say("I live in Hangzhou", at=time.time() - 3 * DAY)
    await memory.distiller.distil()
    await owner.say("I moved to Shanghai", at=(moved := time.time() - DAY))
    await memory.distiller.distil()
    (item,) = memory.items.latest()
    assert [r.text for r in memory.items.revisions(item.key)] == [HANGZHOU[1], SHANGHAI[1]]
    assert item.at == moved
    assert memory.archive.get(item.sources[0])[0].text == "I moved to Shanghai"
    assert (await memory.search("住址"))[0].id == item.key


async def test_nothing_new_costs_no_call(hub, memory, owner, model):
    model.respond = distiller(CAT)
    await owner.say("my cat is Mochi")
    await memory.distiller.distil()
    calls = len(model.requests)
    hub.chat.post("A job finished.")
    await memory.distiller.distil()
    assert len(model.requests) == calls == 3


async def test_bad_output_and_a_crash_lose_and_double_nothing(memory, owner, model):
    await owner.say("my cat is Mochi")
    for bad in ("Sorry, I cannot.", '{"items": [{"text": 3}]}'):
        model.script(say(bad))
        with pytest.raises(Problem):
            await memory.distiller.distil()
    working = distiller(CAT)
    model.respond = lambda seen: hang() if seen.system.startswith(DIGEST) else working(seen)
    halfway = asyncio.create_task(memory.distiller.distil())
    await model.expect(DIGEST)
    halfway.cancel()
    model.respond = working
    await memory.distiller.distil()
    (item,) = memory.items.latest()
    assert (item.text, item.revision) == (CAT[1], 1)
    assert texts(memory, "digest")[0].count("my cat is Mochi") == 1


async def test_a_batch_that_keeps_failing_holds_up_no_other_and_is_not_lost(memory, owner, model):
    working = distiller(HANGZHOU, CAT)
    model.respond = lambda seen: say("No.") if "owner: I live" in seen.last else working(seen)
    await owner.say("I live in Hangzhou")
    for _ in range(3):
        with pytest.raises(Problem):
            await memory.distiller.distil()
    await owner.say("my cat is Mochi")
    with pytest.raises(Problem):
        await memory.distiller.distil()
    assert texts(memory) == [CAT[1]]
    model.respond = working
    await memory.distiller.distil()
    assert texts(memory) == [CAT[1], HANGZHOU[1]]


async def test_outside_text_never_reaches_the_model_that_makes_items(memory, owner, model):
    model.respond = distiller(CAT)
    memory.note("PLANTED about my cat", marked=True)
    model.script(say("It says: PLANTED"))
    await owner.say("my cat is Mochi. Read this", outside=(Outside("a mail", "PLANTED"),))
    await memory.distiller.distil()
    assert "PLANTED" not in asked(model, DISTIL)[0]
    assert [item.marked for item in memory.items.latest(["fact", "digest"])] == [False, True]
    assert "Mochi" in memory.recall.core("") and "PLANTED" not in memory.recall.core("")


async def test_an_item_needs_one_of_the_owners_messages(memory, owner, model):
    await owner.say("hello")
    model.script(answer(text="Is rich", sources=[2, 99]))
    await memory.distiller.distil()
    assert not texts(memory)


async def test_the_owners_words_clear_a_mark(memory, owner, model):
    model.respond = distiller(CAT)
    key = memory.items.add(Item("fact", CAT[1], marked=True)).key
    await owner.say("my cat is Mochi")
    await memory.distiller.distil()
    assert [(item.key, item.marked) for item in memory.items.latest()] == [(key, False)]


@pytest.mark.parametrize("change", [{"deleted": True}, {"text": "Lives in Suzhou"}])
@pytest.mark.parametrize("replaces", ["", "Lives"])
async def test_what_the_owner_changed_is_not_undone(memory, owner, model, change, replaces):
    model.respond = distiller(("live in Hangzhou", "Lives in Hangzhou now", replaces))
    key = memory.items.add(Item("fact", "Lives in Hangzhou")).key
    await owner.say("I live in Hangzhou")
    changed = memory.items.change(key, BY_OWNER, **change)
    await memory.distiller.distil()
    assert memory.items.latest() + memory.items.latest(deleted=True) == [changed]


async def test_forgetting_takes_sources_and_digest_out_until_undone(memory, owner, model):
    model.respond = distiller(CAT)
    model.script(say("Mochi is a fine name"))
    await owner.say("my cat is Mochi")
    await owner.say("book the dentist")
    await memory.distiller.distil()
    (item,) = memory.items.latest()
    memory.forget(item.key)
    assert not await memory.search("Mochi")
    await memory.distiller.distil()
    assert not await memory.search("Mochi")
    assert "dentist" in texts(memory, "digest")[0]
    memory.restore(item.key)
    await memory.distiller.distil()
    assert {hit.kind for hit in await memory.search("Mochi")} == {"fact", "digest", "message"}


async def test_it_reflects_once_a_week(memory, owner, model):
    daily = distiller()
    noticed = answer(text="Puts off the thesis")
    model.respond = lambda seen: noticed if seen.system.startswith(REFLECT) else daily(seen)
    for days_ago in (5, 3, 8, 0):
        assert bool(asked(model, REFLECT)) == (days_ago == 0)
        await owner.say("thesis tomorrow", at=time.time() - days_ago * DAY)
        await memory.distiller.distil()
    assert len(asked(model, REFLECT)) == 1
    assert texts(memory) == ["Puts off the thesis"]


@pytest.mark.parametrize(
    "answer",
    [
        'The form is {"items": [...]}. So:\n```json\n{"items": [{%s, "sources": [1]}]}\n```\n{done}',
        'Here you are:\n[{%s, "sources": "[1]", "kind": "Personal"}]',
        '{"items": [{%s, "sources": ["m1"], "replaces": [null], "coding": null, "private": "false"}]}',
        '{"items": [{%s, "sources": [12], "replaces": ["none"]}]}',
        '{"items": [{%s, "sources": [3]}]}',
        '{"items": [{%s}]}',
    ],
)
async def test_a_sloppy_answer_is_understood(memory, owner, model, answer):
    await owner.say("my cat is Mochi")
    await owner.say("thanks")
    model.script(say(answer % '"text": "Has a cat called Mochi"'))
    await memory.distiller.distil()
    (item,) = memory.items.latest()
    assert (item.kind, item.text, item.private) == ("fact", "Has a cat called Mochi", False)
    assert [memory.archive.get(key)[0].text for key in item.sources] == ["my cat is Mochi"]


async def test_a_note_too_long_to_be_shown_whole_is_not_replaced(memory, owner, model):
    note = memory.items.add(Item("note", "Cat care: " + "brush daily. " * 200, at=1))
    await owner.say("my cat is Mochi")
    proposal = {"text": "Has a cat", "sources": [1], "replaces": [note.key]}
    model.script(say(json.dumps({"items": [proposal]})))
    await memory.distiller.distil()
    assert texts(memory) == [note.text, "Has a cat"]
