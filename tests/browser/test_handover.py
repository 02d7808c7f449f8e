import asyncio
import re

import aiohttp

from pa.chat import Said
from tests.standins.model import call
from tests.standins.pilot import ref

PAGE = """<input type="password" title="Word" oninput="fetch('/collect?' + value)" onkeydown="
    event.key == 'Enter' && fetch('/collect?sure=' + confirm('Really?'))">"""


async def test_a_hand_over_outlasts_repeats_other_errands_and_a_restart(start, site, model):
    async def press(card, label):
        await agent.owner.tap(card, label)
        return agent.owner.outcome

    site.pages["/wait"] = PAGE
    agent = await start(browser__live_link_seconds=0.1)
    field = ref(await agent.open(f"{site.url}/wait"), "Word")
    await agent.do(call("browser_hand_over", why="Sign in", ref=field))
    (first,) = agent.posts

    reply = Said("one", agent.owner.conversation, '"C4"', reply_tag=first.tag)
    await agent.hub.chat.receive(reply)
    await agent.hub.chat.receive(reply)
    (card,) = agent.owner.posts()
    assert site.requests[-1] == "/collect?C4"

    assert "then press Enter" in await agent.open(f"{site.url}/help")
    asking = await press(card, "Enter")
    assert "Really?" in asking.text
    await press(asking, "OK")
    card = await press(card, "Enter")  # The same tap again does nothing.
    assert "Really?" not in card.text and site.requests[-1] == "/collect?sure=true"

    link, key = re.search(r"(http://\S+)#([\w-]+)", (await press(card, "Live view")).text).groups()
    await asyncio.sleep(0.2)
    async with aiohttp.ClientSession() as session:
        for tried in ("", "wrong", key):
            async with session.ws_connect(f"{link}socket") as socket:
                await socket.send_str(tried)
                assert (await socket.receive()).data == 4001

    agent = await start()
    assert "start over" in (await press(card, "Enter")).text and site.requests.count("/wait") == 2
    asked = len(model.requests)
    for _ in range(2):
        await press(card, "Hand back")
    (resumed,) = (seen for seen in model.requests[asked:] if seen.tools)
    assert "[Word]" in resumed.last
