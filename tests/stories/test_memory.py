"""Tell, compact, restart, change, forget, ask. The chat model never saves anything by itself."""

import json

from tests.memories import distiller
from tests.standins.model import call, say
from tests.support import eventually


async def test_memory_compounds(pa, telegram, model):
    distil = distiller(
        ("live in Hangzhou", "Lives in Hangzhou", ""),
        ("moved to Shanghai", "Lives in Shanghai", "Hangzhou"),
        ("a ferret", "Keeps a ferret", ""),
    )

    def summaries():
        return [seen for seen in model.requests if "running summary" in seen.system]

    model.respond = lambda seen: say("Small talk.") if seen in summaries() else distil(seen)

    async def tell(text):
        telegram.say(text)
        await telegram.expect(lambda message: message.text == "ok")
        return [seen for seen in model.requests if seen.tools][-1]

    async def remembered():
        listed = json.loads((await pa.run("memory", "list", "--json")).out)
        return sorted(item["text"] for item in listed)

    async def holds(*wanted):
        async def same():
            return await remembered() == list(wanted)

        await eventually(same)

    await pa.set(memory__quiet_seconds=0.2, agent__context_tokens=1000).start()
    await tell("I live in Hangzhou")
    await tell("I have a ferret")
    await tell("We decided on Postgres for the shop")
    while len(summaries()) < 2:
        await tell("chatter " * 60 + "闲聊" * 100)
    await holds("Keeps a ferret", "Lives in Hangzhou")

    await pa.restart()
    assert "Lives in Hangzhou" in (await tell("I moved to Shanghai")).system
    await holds("Keeps a ferret", "Lives in Shanghai")

    telegram.say("/memory ferret")
    listing = await telegram.expect("Keeps a ferret")
    await telegram.tap(listing, "1")
    await telegram.tap(await telegram.expect("I have a ferret"), "Forget")
    await holds("Lives in Shanghai")
    assert (await pa.run("memory", "search", "ferret", "--json")).out.strip() == "[]"

    telegram.say("/clear")
    await telegram.expect("afresh")
    seen = await tell("Where do I live, and which database did we decide on?")
    assert "Lives in Shanghai" in seen.system and "Hangzhou" not in seen.system
    assert "ferret" not in seen.text

    model.script(call("search_memory", query="database decided"))
    assert "owner: We decided on Postgres" in (await tell("Look it up")).last
    assert await remembered() == ["Lives in Shanghai"]
