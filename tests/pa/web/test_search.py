import pytest

from harness.agent import web_search
from harness.host.errors import Problem
from tests.owner import Owner
from tests.qq import *  # noqa: F403
from tests.standins.model import call
from tests.standins.services import KEY


def settings(provider, site):
    return {"search__provider": provider, "search__base_url": site.url, "search__api_key": KEY}


@pytest.mark.parametrize(
    ("provider", "period"), [("tavily", "week"), ("brave", "pw"), ("searxng", "week")]
)
async def test_each_provider_gives_labelled_hits(open_hub, site, services, use, provider, period):
    owner = Owner(await open_hub(**settings(provider, site)))
    told = await use(owner, "web_search", query="杭州 天气 a&b", within="week")
    assert f'source="a web search">\nTitle\n{site.url}/help\nA snippet & more' in told
    assert {"杭州 天气 a&b", period} <= set(services.searches[0].values())


async def test_a_throttled_search_waits_and_a_refusal_says_what_to_do(
    open_hub, site, services, use
):
    owner = Owner(await open_hub(**settings("searxng", site)))
    services.statuses = [429]
    assert "snippet" in await use(owner, "web_search", query="a")
    services.statuses = [403]
    told = await use(owner, "web_search", query="b")
    assert "search.formats" in told and "PLANTED" not in told


@pytest.mark.parametrize(
    ("provider", "key", "named"),
    [("brave", None, "api_key"), ("searxng", None, "base_url"), (None, KEY, "provider")],
)
async def test_half_a_setting_is_refused(open_hub, provider, key, named):
    with pytest.raises(Problem, match=f"search.{named}"):
        await open_hub(search__provider=provider, search__api_key=key)


async def test_the_keyless_default_uses_ddgs_with_the_proxy(open_hub, use, monkeypatch):
    asked = []

    def text(self, query, **options):
        asked.append((query, options["region"], options["timelimit"]))
        return [{"title": "T", "href": "https://example.org/a", "body": "B"}]

    async def here(self, function, *arguments):
        asked.append(arguments[-1])
        return web_search.keyless(*arguments)

    # A child process would reach the real engines.
    monkeypatch.setattr(web_search.Offload, "__call__", here)
    monkeypatch.setattr("ddgs.ddgs.DDGS.text", text)
    monkeypatch.setattr("ddgs.ddgs.DDGS._get_engines", None)
    owner = Owner(await open_hub(search__provider=None, search__proxy="127.0.0.1:7890"))
    assert "T\nhttps://example.org/a\nB" in await use(
        owner, "web_search", query="新闻", within="day"
    )
    assert asked == ["http://127.0.0.1:7890", ("新闻", "cn-zh", "d")]


async def test_the_group_bot_searches_but_opens_no_page(
    open_bot, napcat, bot_model, site, services
):
    await open_bot(**settings("tavily", site))
    bot_model.script(call("web_search", query="天气"))
    await napcat.say(napcat.mention, " 查一下天气")
    assert "web_fetch" not in (await bot_model.expect("A snippet")).tools
