from memory_sync.items import Item
from tests.standins.model import call, say


def result(desk):
    return [m for m in desk.hub.transcript.context("terminal:main") if m.role == "tool"][-1]


async def test_what_is_found_and_read_is_outside_text(desk, notion, model):
    page = notion.page("Trip 旅行", notion.root)
    notion.write(page, "Fly on Monday")
    row = notion.add_row(Memory="A row", Kind="Fact", Pin=True)
    for asked, expected in [
        (call("notion_search", query="旅行"), page.id),
        (call("notion_read", page=f"https://www.notion.so/Trip-{page.id}"), "Fly on Monday"),
        (call("notion_read", page=notion.database().id), f"A row [{row.id}]"),
        (call("notion_read", page=row.id), "Kind: Fact\nPin: True"),
    ]:
        model.script(asked, say("Done"))
        await desk.owner.say("Look")
        (outside,) = result(desk).outside
        assert expected in outside.text and outside.foreign


async def test_writing_waits_for_a_tap_or_a_grant_on_that_page(desk, notion, model):
    page = notion.page("Trip", notion.root)
    model.script(call("notion_append", page=page.id, markdown="Pack socks"), say("Done"))
    (card,) = await desk.owner.say("Add it")
    assert "Trip" in card.text and not page.blocks
    await desk.owner.tap(card, "Once")
    assert notion.markdown(page) == "Pack socks"

    desk.hub.policy.grants.add("notion", [notion.root])
    model.script(call("notion_create", title="Plan", markdown=f"Use {notion.token}"), say("Done"))
    await desk.owner.say("Write it")
    assert notion.markdown(list(notion.pages.values())[-1]) == "Use [secret:notion.token]"


async def test_a_private_memory_is_not_written_even_under_a_grant(desk, notion, model):
    desk.hub.policy.grants.add("notion", [notion.root])
    desk.items.add(Item("fact", "Takes quokka pills", private=True))
    model.script(call("notion_create", title="Me", markdown="- Takes quokka pills"), say("Done"))
    await desk.owner.say("Write it")
    assert result(desk).error and "quokka" not in notion.everything()
