"""A day with a real `pa run`: research, a salary sheet, a voice message and other agents."""

import io
import json
import re
import sys

import psutil
from mcp import Client, StdioServerParameters
from PIL import Image

from memory_sync.items import Item, Items
from pa.app import assemble
from tests.everyday import *  # noqa: F403
from tests.everyday import AWKWARD, PROSE, SALARIES, server
from tests.standins.model import call, say
from tests.standins.services import KEY
from tests.support import need


async def test_ten_pages_of_research_need_no_tap_though_marked(pa, telegram, model, site, services):
    for number in range(10):
        link = f'<a href="{number + 1}.html#top">the next part</a>'
        site.pages[f"/r/{number}.html"] = f"<article><p>FACT-{number} {PROSE} {link}</p></article>"
    services.hits = [("Part one", f"{site.url}/r/0.html", "It begins here")]

    def follow(seen):
        if seen.messages[-1].role != "tool":
            return call("web_search", query="the report")
        link = re.findall(r"http://[\w.:/]+", seen.last)[-1]
        return say("finished") if "FACT-9" in seen.last else call("web_fetch", url=link)

    model.respond = follow
    pa.set(search__provider="searxng", search__base_url=site.url, addresses__open=site.host)
    telegram.send_document(b"notes", "notes.txt", "look into this", forward_from="Someone")
    await pa.start()
    await telegram.expect(lambda message: message.text == "finished" or message.buttons)
    assert "<outside" in model.requests[0].last
    assert all(f"FACT-{number}" in model.requests[-1].text for number in range(10))
    assert not any(message.buttons for message in telegram.messages)


async def test_a_salary_sheet_is_analysed_in_the_sandbox_and_charted(pa, telegram, model):
    need("bwrap")

    def analyse(seen):
        if hint := re.search(r"pd\.read_json\(.*\)", seen.last):
            code = f"print({hint[0]}.groupby('部门')['实发工资'].sum().to_json(force_ascii=False))"
            return call("shell", command=f'python -c "import pandas as pd; {code}"')
        if sums := re.search(r"\{.*\}", seen.last):
            sums = json.loads(sums[0])
            series = [{"name": "实发工资", "values": [*sums.values()]}]
            return call("chart", kind="bar", title="各部门工资", labels=[*sums], series=series)
        return None

    model.respond = analyse
    model.script(call("load_tools", family="charts"), call("read_file", path="inbox/工资.csv"))
    telegram.send_document(
        SALARIES.replace("¥", "￥").encode("gbk"), "工资.csv", "分析一下，画个图"
    )
    await pa.start()
    photo = await telegram.expect(lambda message: message.file)
    assert photo.kind == "photo" and Image.open(io.BytesIO(photo.file)).size == (1280, 800)
    await model.expect('{"市场部":12000.5,"研发部":40000.0}')
    assert not any(message.buttons for message in telegram.messages)
    loaded = " ".join(part.path for part in psutil.Process(pa.process.pid).memory_maps())
    assert not re.search("pandas|matplotlib|calamine|lxml", loaded)


async def test_a_spoken_question_is_answered_with_a_third_party_server(
    pa, telegram, model, site, services
):
    time = {"command": sys.executable, "args": '["-m", "mcp_server_time"]', "believe_hints": True}
    pa.set(**server("time", **time), **server("odd", **AWKWARD))
    await pa.set(voice__base_url=f"{site.url}/v1", voice__api_key=KEY).start()
    telegram.say("hi")
    await telegram.expect("ok")
    (hello,) = model.requests
    assert hello.tokens <= 2_500 and not psutil.Process(pa.process.pid).children()

    services.words = "上海九点是东京几点"
    zones = {"source_timezone": "Asia/Shanghai", "target_timezone": "Asia/Tokyo"}
    model.script(
        call("load_tools", family="mcp_time"), call("mcp_time__convert_time", time="09:00", **zones)
    )
    telegram.send_voice(b"OggS")
    await telegram.expect("🎤 上海九点是东京几点")
    assert "上海九点是东京几点" in (await model.expect("T10:00:00+09:00")).text


async def test_other_agents_share_the_memory_but_nothing_private(pa, telegram):
    hub = assemble(pa.home, pa.env)
    items = Items(hub.db, hub.secrets, hub.zone)
    for kind, project in (("taste", ""), ("project", "blog")):
        items.add(Item(kind, f"缩进用四个空格 {kind}", project=project))
        items.add(Item(kind, "缩进 MARKER", project=project, private=True))
        items.add(Item(kind, "缩进 MARKER from a page", project=project, marked=True))
    await hub.close()

    async def answers():
        asked = {
            "search_memory": {"query": "缩进"},
            "taste": {},
            "project_notes": {"project": "Blog"},
        }
        assert {tool.name for tool in (await client.list_tools()).tools} == set(asked)
        texts = [(await client.call_tool(*each)).content[0].text for each in asked.items()]
        assert all("四个空格" in text and "MARKER" not in text for text in texts), texts

    program = StdioServerParameters(command=pa.argv[0], args=[*pa.argv[1:], "mcp"], env=pa.env)
    async with Client(program) as client:
        await answers()
        await pa.start()  # It could not, if the idle server held the home.
        telegram.say("缩进 MARKER in a chat")
        await telegram.expect("ok")
        await answers()
