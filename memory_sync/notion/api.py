"""notion-client on the hub's own connections, with one limiter and one policy for retries."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from email.utils import parsedate_to_datetime
from typing import Any

import aiohttp
import httpx
from notion_client import AsyncClient
from notion_client.errors import HTTPResponseError

from harness.host.errors import Problem, describe
from harness.host.language import Text
from harness.host.network import Http
from harness.host.tasks import backoff
from memory_sync.notion.settings import NotionConfig

log = logging.getLogger(__name__)

Json = dict[str, Any]
VERSION = "2026-03-11"
TRIES, SILENCE = 5, 60

BAD_TOKEN = Text(
    "Notion refused the token. Copy the integration's secret again, and run `pa notion connect`.",
    "Notion 拒绝了令牌。请重新复制集成的密钥，再运行 `pa notion connect`。",
)
FORBIDDEN = Text(
    "Notion forbids this. Let the integration read, insert and update content, "
    "and see that the workspace has blocks left.",
    "Notion 不允许这项操作。请给集成读取、插入和更新内容的权限，并确认工作空间的区块额度没有用完。",
)
UNSHARED = Text(
    "Notion cannot find the page. Restore it if it is in the trash, "
    "and add the integration under the page's ••• menu, Connections.",
    "Notion 找不到这个页面。如果它在垃圾箱里，请先恢复；再在页面的 ••• 菜单“集成”里添加这个集成。",
)
AWAY = Text(
    "Cannot reach Notion ({why}). If it is blocked here, set notion.proxy.",
    "连不上 Notion（{why}）。如果本地无法直连，请设置 notion.proxy。",
)
BUSY = Text("Notion is busy. Try again in a minute.", "Notion 正忙，请过一分钟再试。")
REFUSED = Text(
    "Notion refused the request ({why}). The log says why.",
    "Notion 拒绝了请求（{why}），原因见日志。",
)
CROWDED = Text(
    "Notion will not list all rows: too many were made in one minute. Move some elsewhere.",
    "Notion 无法列出所有行：同一分钟内创建的行太多。请把其中一些移到别处。",
)


class Away(Problem):
    """It will pass. A write may have been saved all the same."""


class Busy(Away):
    """It will pass, and nothing was saved."""


class Refused(Problem):
    """Something is wrong with this one request."""


class Stop(Problem):
    """Nothing can go on until the owner acts."""


class Missing(Stop):
    """Deleted for good, or not shared."""


class Api(httpx.AsyncBaseTransport):
    def __init__(self, http: Http, config: NotionConfig) -> None:
        self.time = 0.0
        """Notion's clock, at its latest answer."""
        self._http, self._proxy = http, config.proxy
        self._gap, self._slot, self._paused = 60 / config.requests_per_minute, 0.0, 0.0
        self._client = AsyncClient(
            client=httpx.AsyncClient(
                transport=self, trust_env=False, event_hooks={"response": [_untie]}
            ),
            auth=config.token,
            base_url=config.base_url.rstrip("/"),
            notion_version=VERSION,
            retry=False,
            logger=log.getChild("client"),
            log_level=logging.ERROR,
        )

    async def call(
        self, method: str, path: str, body: Json | None = None, *, fresh: bool = False
    ) -> Json:
        """`fresh` is for a write that rests on a read: rather than go late, it raises `Busy`."""
        for attempt in range(TRIES):
            if await self._turn() and fresh:
                break
            query, sent = (body, None) if method == "GET" else (None, body)
            try:
                return dict(await self._client.request(path, method, query, sent))
            except HTTPResponseError as error:
                if error.status not in (409, 429, 529):
                    raise _explain(error) from None
                asked = error.headers.get("retry-after", "")
                wait = int(asked) if asked.isdigit() else self._gap * 4 * backoff(attempt)
                self._paused = max(self._paused, time.monotonic() + wait)
            except (aiohttp.ClientError, OSError, ValueError) as error:
                raise Away(AWAY(why=describe(error))) from None
            if fresh:
                break
        raise Busy(BUSY())

    async def each(self, path: str, **query: Any) -> AsyncIterator[Json]:
        """All the results of a listing."""
        async for answer in self._answers("GET", path, query):
            for result in answer["results"]:
                yield result

    async def rows(self, source: str, *conditions: Json) -> AsyncIterator[list[Json]]:
        """A data source's rows in batches, past the cap on one query. Some may come twice."""
        since = ""
        while True:
            window = [after("created_time", since)] if since else []
            body: Json = {"sorts": [{"timestamp": "created_time", "direction": "ascending"}]}
            if conditions or window:
                body["filter"] = {"and": [*conditions, *window]}
            capped, last = False, since
            async for answer in self._answers("POST", f"data_sources/{source}/query", body):
                capped |= answer.get("request_status", {}).get("type") == "incomplete"
                if rows := [row for row in answer["results"] if row["object"] == "page"]:
                    last = rows[-1]["created_time"]
                    yield rows
            if not capped:
                return
            if last == since:
                raise Stop(CROWDED())
            since = last

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        url = str(request.url)
        async with self._http.session(url, self._proxy).request(
            request.method,
            url,
            headers=dict(request.headers),
            data=request.content or None,
            allow_redirects=False,
            timeout=aiohttp.ClientTimeout(total=SILENCE),
        ) as response:
            if date := response.headers.get("Date"):
                self.time = parsedate_to_datetime(date).timestamp()
            headers = {"retry-after": response.headers.get("Retry-After", "")}
            return httpx.Response(response.status, headers=headers, content=await response.read())

    async def _answers(self, method: str, path: str, asked: Json) -> AsyncIterator[Json]:
        asked = asked | {"page_size": 100}
        while True:
            yield (answer := await self.call(method, path, asked))
            if not answer["has_more"]:
                return
            asked["start_cursor"] = answer["next_cursor"]

    async def _turn(self) -> bool:
        """Wait for the next free slot. True if Notion had asked for a pause."""
        paused = False
        while True:
            now = time.monotonic()
            paused |= now < self._paused
            slot = max(now, self._slot, self._paused)
            self._slot = slot + self._gap
            await asyncio.sleep(slot - now)
            if self._paused <= slot:
                return paused


def after(timestamp: str, moment: str) -> Json:
    return {"timestamp": timestamp, timestamp: {"on_or_after": moment}}


async def _untie(response: httpx.Response) -> None:
    """A response and its stream hold each other, so a sweep's bodies would pile up as garbage."""
    response.stream = httpx.ByteStream(b"")


def _explain(error: HTTPResponseError) -> Problem:
    """Notion's own message may quote a page, so it goes to the log alone."""
    if error.status == 404:
        return Missing(UNSHARED())
    if error.status in (401, 403):
        return Stop(BAD_TOKEN() if error.status == 401 else FORBIDDEN())
    if error.status in (400, 413):
        log.warning("Notion refused a request: %.200s", error)
        return Refused(REFUSED(why=error.status))
    return Away(AWAY(why=f"HTTP {error.status}"))
