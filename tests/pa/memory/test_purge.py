from harness.agent.messages import Message
from tests.memories import distiller, texts
from tests.standins.model import call, say


def on_disk(hub):
    return b"".join(file.read_bytes() for file in hub.home.glob("pa.db*")).lower()


async def test_purge_leaves_no_byte_behind_and_takes_nothing_else(hub, memory, owner, model):
    model.respond = distiller(("dentist", "Sees the dentist in May", ""))
    await owner.say("dentist in May")
    model.script(call("remember", text="Takes zolpidex nightly"), say("Zolpidex, noted."))
    await owner.say("my sleeping pills are zolpidex")
    await memory.distiller.distil()
    (item,) = memory.items.latest(["note"])
    hub.transcript.summarise(
        owner.conversation, hub.transcript.last_id(), Message("user", note="zolpidex")
    )
    await owner.say("/clear")
    model.script(call("search_memory", query="pills"), say("You take zolpidex nightly."))
    await owner.say("what do I take nightly?")
    assert b"zolpidex" in on_disk(hub)

    await hub.api["memory.purge"](key=item.key)
    assert b"olpidex" not in on_disk(hub)
    await memory.distiller.distil()
    assert texts(memory) == ["Sees the dentist in May"] and "dentist" in texts(memory, "digest")[0]
    await owner.say("still there?")
    assert "what do I take nightly?" in model.requests[-1].text and not model.refused
    assert b"olpidex" not in on_disk(hub)


async def test_an_imported_message_can_be_purged(hub, memory):
    line = '{"id": %d, "timestamp": "2024-01-01", "session": "s", "text": "%s"}'
    await hub.api["memory.import_lines"](lines=[line % (1, "zolpidex"), line % (2, "tea")])
    assert await hub.api["memory.purge"](key="1") == 1
    assert b"olpidex" not in on_disk(hub)
    assert [hit.id for hit in await memory.search("tea")] == [2]
