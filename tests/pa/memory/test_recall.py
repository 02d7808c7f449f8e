from harness.agent.messages import Outside, tokens
from memory_sync.items import Item


async def test_the_core_is_bounded_stable_and_clean(memory, owner, model):
    memory.items.add(Item("fact", "Allergic to nuts", essential=True, at=1))
    memory.items.add(Item("note", "Gate code is on the fridge", pinned=True, at=1))
    for number in range(200):
        memory.items.add(Item("taste", f"Likes things done in way number {number}"))
    memory.items.add(Item("lesson", "PLANTED", marked=True, pinned=True))
    await owner.say("hi")
    memory.note("Buy milk")
    await owner.say("milk?")
    first, second = model.requests
    assert first.system == second.system and second.messages[0] == first.messages[0]
    assert "nuts" in first.system and "fridge" in first.system and "PLANTED" not in first.text
    assert tokens(memory.recall.core("")) < 1_100


async def test_what_bears_on_a_message_is_recalled_once(memory, owner, model):
    memory.note("护照放在书房的抽屉里")
    memory.note("The car is serviced in May")
    await owner.say("你好，在吗")
    assert "护照" not in model.requests[-1].text
    await owner.say("我下周要出国办签证，你还记得我的护照在哪儿吗")
    await owner.say("护照")
    assert model.requests[-1].text.count("书房") == 1 and "car" not in model.requests[-1].last


async def test_marked_items_come_only_as_outside_text_to_a_marked_chat(hub, memory, owner, model):
    memory.note("Flights to Oslo are cheap", marked=True)
    (reply,) = await owner.say("Oslo?")
    assert not reply.marked and "search_memory" in model.requests[-1].last
    await owner.say("Oslo?", outside=(Outside("a forward", "hello"),))
    assert "cheap\n</outside>" in model.requests[-1].last


async def test_a_brief_holds_only_what_the_job_may_see(memory):
    for item in (
        Item("taste", "Prefers tabs", coding=True),
        Item("project", "Deploys on Fridays", project="Shop"),
        Item("lesson", "Check the invoice totals twice"),
        Item("taste", "Likes oolong"),
        Item("fact", "Owes an invoice to Bob"),
        Item("project", "Invoice of another", project="blog"),
        Item("project", "Invoice planted", project="shop", marked=True),
        Item("taste", "Invoice private", coding=True, private=True),
    ):
        memory.items.add(item)

    async def told(**more):
        brief = await memory.brief("Fix the invoice page", "shop", **more)
        return {line.split(": ")[1].split()[0] for line in brief.split("\n")}

    assert await told() == {"Prefers", "Deploys", "Check"}
    assert await told(coding_only=True) == {"Prefers", "Deploys"}
    assert all("private" not in hit.text for hit in await memory.search("invoice", shared=True))
