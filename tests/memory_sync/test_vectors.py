import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from harness.host.errors import Problem
from memory_sync.items import Item
from tests.owner import Owner
from tests.support import eventually

TOPICS = (("cat", "猫"), ("rain", "雨"), ("tea", "茶"))


@pytest.fixture
async def endpoint():
    """Knows three topics in two languages. Like some vendors it takes few texts, and not all."""

    async def embed(request):
        given = (await request.json())["input"]
        if len(given) > 2 or any("unwelcome" in text for text in given):
            raise web.HTTPBadRequest
        vectors = [[any(w in text for w in topic) - 0.1 for topic in TOPICS] for text in given]
        data = [{"index": n, "embedding": vector} for n, vector in enumerate(vectors)]
        return web.json_response({"data": data[::-1], "usage": {"total_tokens": 100}})

    app = web.Application()
    app.router.add_post("/v1/embeddings", embed)
    async with TestServer(app) as server:
        yield server


async def test_search_goes_by_meaning_and_falls_back_to_words(open_memory, endpoint):
    hub, memory = await open_memory(embeddings__base_url=endpoint.make_url("/v1"))
    hub.start()
    for text in ("下雨了", "unwelcome", "我的猫", "喝茶", "另一只猫"):
        last = memory.note(text)
    await eventually(lambda: not memory.vectors.backlog())
    memory.forget(last.key)
    assert [hit.text for hit in await memory.search("cat")] == ["我的猫"]
    assert not await memory.search("cat", until="2020-01-01")
    assert hub.models.budget.by_purpose(today=True)["embeddings"].input >= 400
    await endpoint.close()
    assert [hit.text for hit in await memory.search("喝茶")] == ["喝茶"]
    assert "words alone" in hub.health.parts["embeddings"].problem


async def test_paid_indexing_leaves_the_budget_to_chat(open_memory, endpoint):
    url = endpoint.make_url("/v1")
    hub, memory = await open_memory(
        embeddings__base_url=url, embeddings__price=1, embeddings__daily_tokens=100
    )
    memory.note("cat")
    await memory.vectors.index_more()
    memory.note("tea")
    with pytest.raises(Problem, match="tomorrow"):
        await memory.vectors.index_more()
    assert hub.models.budget.today().usd == pytest.approx(100 / 1e6)
    _, memory = await open_memory(embeddings__base_url=url, embeddings__name="another")
    assert memory.vectors.backlog() == 2


async def test_automatic_recall_goes_by_meaning_too(open_memory, endpoint, model):
    hub, memory = await open_memory(embeddings__base_url=endpoint.make_url("/v1"))
    for text in ("下雨了", "我的猫叫团子", "喝茶"):
        memory.note(text)
    while await memory.vectors.index_more():
        pass
    await Owner(hub).say("what is my cat called?")
    assert "团子" in model.requests[-1].last and "茶" not in model.requests[-1].last
    await endpoint.close()
    await Owner(hub).say("喝点什么")
    assert "喝茶" in model.requests[-1].last


async def test_every_page_of_vectors_is_searched(open_memory, endpoint, monkeypatch):
    monkeypatch.setattr("memory_sync.vectors.PAGE", 2)
    _, memory = await open_memory(embeddings__base_url=endpoint.make_url("/v1"))
    texts = ("猫一", "下雨", "nothing", "猫二", "喝茶", "又下雨", "猫三")
    for day, text in enumerate(texts, 1):
        memory.items.add(Item("note", text, at=memory.archive.span(f"2024-01-0{day}")[0]))
    while await memory.vectors.index_more():
        pass
    assert {hit.text for hit in await memory.search("cat")} == {"猫一", "猫二", "猫三"}
    found = await memory.search("cat", since="2024-01-02", until="2024-01-06")
    assert [hit.text for hit in found] == ["猫二"]
