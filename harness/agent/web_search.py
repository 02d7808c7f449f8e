"""The search tool of both agents: Tavily, Brave, SearXNG, or public engines with no key."""

import asyncio
import html
import re
from typing import Any, Literal

import aiohttp
import msgspec
from msgspec import Struct

from harness.agent.messages import Outside
from harness.agent.tools import Tool
from harness.host.errors import Problem
from harness.host.language import Text
from harness.host.network import proxy_for
from harness.host.offload import Offload
from harness.host.runtime import Runtime

Period = Literal["day", "week", "month", "year"]

HITS, LONGEST_QUERY, SNIPPET, SECONDS = 8, 400, 500, 30
ADDRESSES = {"tavily": "https://api.tavily.com", "brave": "https://api.search.brave.com"}
LONGEST_PAUSE = 5

NEEDED = Text("is needed for {provider}. Add it.", "是 {provider} 必需的，请补上。")
WHICH = Text(
    "must say which service this is for: tavily, brave or searxng.",
    "须指明使用哪个服务：tavily、brave 或 searxng。",
)
FAILED = Text(
    "Searching with {provider} failed ({why}). Check its key, quota, address and proxy in [search].",
    "使用 {provider} 搜索失败（{why}）。请检查 [search] 中的密钥、额度、地址和代理。",
)
NO_JSON = Text(
    "SearXNG refused to answer in JSON. Add json to search.formats in its settings.yml.",
    "SearXNG 拒绝返回 JSON。请在它的 settings.yml 的 search.formats 中加入 json。",
)


class SearchConfig(Struct, frozen=True):
    provider: Literal["keyless", "tavily", "brave", "searxng", "none"] = "keyless"
    """Who searches. `keyless` asks public engines, which may throttle it; `none` turns it off."""
    api_key: str = ""
    """The key for Tavily or Brave."""
    base_url: str = ""
    """The address of your SearXNG, or another one for Tavily or Brave."""
    proxy: str = ""
    """The proxy to search through, or `none`. The default is the system's."""


class _Hit(Struct):
    url: str = ""
    title: str | None = None
    content: str | None = None
    description: str | None = None


class _Answer(Struct):
    results: list[_Hit] = []
    web: "_Answer | None" = None
    """Brave's results are one level down."""


class WebSearch:
    def __init__(self, runtime: Runtime) -> None:
        self._config = config = runtime.config.section("search", SearchConfig)
        self._runtime, self._offload = runtime, Offload(SECONDS)
        self.tool = Tool.of(self.web_search, reads=True)
        if config.provider == "keyless" and (config.api_key or config.base_url):
            raise runtime.config.problem("search.provider", WHICH())
        if config.provider not in ("keyless", "none"):
            needed = "api_key" if config.provider in ADDRESSES else "base_url"
            if not getattr(config, needed):
                raise runtime.config.problem(f"search.{needed}", NEEDED(provider=config.provider))
            runtime.health.watch("search", check=self._check)

    async def web_search(self, query: str, within: Period | None = None) -> str | Outside:
        """Search the web. Cite the links that your answer rests on."""
        if self._config.provider == "none":
            raise Problem("Search is turned off in [search].")
        if not 0 < len(query := query.strip()) <= LONGEST_QUERY:
            raise Problem(f"Give a query of up to {LONGEST_QUERY} characters.")
        try:
            hits = await self._find(query, within)
        except Problem as problem:
            self._runtime.health.failed("search", problem)
            raise
        self._runtime.health.worked("search")
        text = "\n\n".join(
            f"{_line(hit.title)}\n{hit.url}\n{_line(hit.content or hit.description)}"
            for hit in hits[:HITS]
        )
        return Outside("a web search", text, foreign=True) if text else "Nothing found."

    async def _find(self, query: str, within: Period | None) -> list[_Hit]:
        config = self._config
        if config.provider == "keyless":
            proxy = proxy_for("https://duckduckgo.com", config.proxy)
            found = await self._offload(f"{__name__}:keyless", query, within, proxy)
            return [_Hit(*hit) for hit in found]
        try:
            async with asyncio.timeout(SECONDS):
                answer = msgspec.json.decode(await self._ask(query, within), type=_Answer)
        except (aiohttp.ClientError, OSError, msgspec.DecodeError) as error:
            raise Problem(FAILED(provider=config.provider, why=type(error).__name__)) from None
        return (answer.web or answer).results

    async def _ask(self, query: str, within: Period | None) -> bytes:
        config = self._config
        method, path, options = _request(config, query, within)
        url = (config.base_url or ADDRESSES[config.provider]).rstrip("/").removesuffix(path) + path
        session = self._runtime.http.session(url, config.proxy)
        # Brave's free plan allows one search a second, and a model asks for several at once.
        for pause in range(1, LONGEST_PAUSE + 1):
            async with session.request(method, url, **options) as response:
                if response.ok:
                    return await response.read()
            if response.status != 429 or pause == LONGEST_PAUSE:
                break
            await asyncio.sleep(pause)
        if (config.provider, response.status) == ("searxng", 403):
            raise Problem(NO_JSON())
        raise Problem(FAILED(provider=config.provider, why=f"HTTP {response.status}"))

    async def _check(self) -> str:
        await self.web_search("weather")
        return self._config.provider


def _request(
    config: SearchConfig, query: str, within: Period | None
) -> tuple[str, str, dict[str, Any]]:
    period = {"time_range": within} if within else {}
    if config.provider == "tavily":
        body = {"query": query, "max_results": HITS, **period}
        key = {"Authorization": f"Bearer {config.api_key}"}
        return "POST", "/search", {"json": body, "headers": key}
    if config.provider == "brave":
        params = {"q": query, "count": HITS} | ({"freshness": f"p{within[0]}"} if within else {})
        key = {"X-Subscription-Token": config.api_key, "Accept": "application/json"}
        return "GET", "/res/v1/web/search", {"params": params, "headers": key}
    return "GET", "/search", {"params": {"q": query, "format": "json", **period}}


def keyless(query: str, within: Period | None, proxy: str | None) -> list[tuple[str, str, str]]:
    """Runs in a child process."""
    from ddgs import DDGS
    from ddgs.exceptions import DDGSException

    region = "cn-zh" if re.search("[\u4e00-\u9fff]", query) else "us-en"
    try:
        hits = DDGS(proxy, timeout=8).text(
            query, region=region, timelimit=within and within[0], max_results=HITS
        )
    except DDGSException:  # It does not tell an empty result from a refusal.
        raise Problem(
            "The public engines found nothing, or could not be reached. Try other words. If it "
            "goes on, the owner should set a proxy, Tavily, Brave or SearXNG in [search]."
        ) from None
    return [(hit["href"], hit["title"], hit["body"]) for hit in hits]


def _line(text: str | None) -> str:
    return " ".join(html.unescape(re.sub(r"</?(strong|b|em)>", "", text or "")).split())[:SNIPPET]
