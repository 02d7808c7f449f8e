"""python-telegram-bot on the hub's own connections, and the poll that loses nothing."""

import asyncio
import logging
import warnings
from collections.abc import AsyncGenerator, Awaitable, Callable
from datetime import timedelta
from http import HTTPStatus
from typing import Any

import aiohttp
from telegram import Bot
from telegram.error import (
    BadRequest,
    Conflict,
    Forbidden,
    InvalidToken,
    NetworkError,
    RetryAfter,
    TelegramError,
)
from telegram.request import BaseRequest, RequestData

from harness.host.errors import Problem, describe
from harness.host.health import Health
from harness.host.language import Text
from harness.host.network import Http
from harness.host.tasks import backoff
from pa.telegram.channel import TelegramConfig
from pa.telegram.ledger import Json

log = logging.getLogger(__name__)
warnings.filterwarnings("ignore", r".*(Please use 'Bot\.getUpdates'|`retry_after` will be)")

UPDATES = ["message", "edited_message", "callback_query"]
SILENCE = 20
"""Seconds that a call may go unanswered."""
SLOWEST_UPLOAD = 20_000
"""Bytes a second."""

PRIVATE = "This bot is private."
BAD_TOKEN = Text(
    "Telegram refused telegram.token. Copy it again from @BotFather.",
    "Telegram 拒绝了 telegram.token。请从 @BotFather 重新复制。",
)
RIVAL = Text(
    "Another program is reading this bot's messages, and takes some of them. "
    "Stop it, or give each its own bot.",
    "另有程序在读取这个机器人的消息，会抢走其中一部分。请停掉它，或让两者各用一个机器人。",
)
NO_CHAT = Text(
    "The bot cannot write to you ({why}). Open its chat and press Start, and check telegram.owner_id.",
    "机器人无法给你发消息（{why}）。请打开与它的对话并点“开始”，再检查 telegram.owner_id。",
)
UNREACHABLE = Text(
    "Cannot reach Telegram ({why}). If it is blocked here, set telegram.proxy.",
    "连不上 Telegram（{why}）。如果本地无法直连，请设置 telegram.proxy。",
)
UNPAIRED = Text(
    "@{bot} has no owner yet. Start `pa run`, and send the bot the code that it shows.",
    "@{bot} 还没有主人。请运行 `pa run`，把显示的配对码发给机器人。",
)


class Api:
    def __init__(self, http: Http, config: TelegramConfig, health: Health | None = None) -> None:
        base, transport = config.base_url.rstrip("/"), _Transport(http, config.proxy)
        self.bot = Bot(config.token, f"{base}/bot", f"{base}/file/bot", transport, transport)
        self.owner = config.owner_id
        self._seconds, self._health = config.poll_seconds, health or Health()

    def to(self, conversation: str) -> Json:
        """The arguments that address a conversation."""
        thread = conversation.partition(":")[2]
        return {"chat_id": self.owner, "message_thread_id": int(thread) or None}

    async def batches(
        self, warn: Callable[[str], object] = log.warning
    ) -> AsyncGenerator[list[Json]]:
        """Poll for ever. Asking for the next batch confirms the last, which is then gone for good."""
        offset, failures, warned = None, 0, False
        while True:
            try:
                batch = await self.poll(offset, self._seconds)
            except TelegramError as error:
                problem = explain(error)
                log.warning("%s", problem)
                self._health.failed("telegram", problem)
                if isinstance(error, Conflict) and not warned:
                    warn(str(problem))
                    warned = True
                await asyncio.sleep(flood_wait(error) or backoff(failures, 10))
                failures += 1
                continue
            self._health.worked("telegram")
            yield batch
            # Once used, an offset is dropped: after a quiet week the next id may be a lower one.
            offset, failures = batch[-1]["update_id"] + 1 if batch else None, 0

    async def poll(self, offset: int | None, seconds: int) -> list[Json]:
        """Updates stay as they came, so that one which the library cannot parse stops nothing."""
        asked = {"offset": offset, "timeout": seconds, "allowed_updates": UPDATES}
        deadline = seconds + min(self._seconds, 10)
        try:
            return list(await self.bot.do_api_request("getUpdates", asked, read_timeout=deadline))
        except Conflict as error:
            if "webhook" not in error.message.lower():
                raise
            await self.bot.delete_webhook()
            return []

    async def name(self) -> str:
        """The bot's user name. This tries the token."""
        try:
            return str((await self.bot.get_me()).username)
        except TelegramError as error:
            raise explain(error) from None

    async def check(self) -> str:
        name = await self.name()
        if not self.owner:
            raise Problem(UNPAIRED(bot=name))
        try:
            await self.bot.send_chat_action(self.owner, "typing")
        except TelegramError as error:
            raise explain(error) from None
        return f"@{name}"


async def attempt(call: Awaitable[object]) -> bool:
    """Make a call that is not worth a second try. False if it failed."""
    try:
        await call
    except TelegramError as error:
        log.info("a call failed: %s", error)
        return False
    return True


def explain(error: TelegramError) -> Problem:
    if isinstance(error, InvalidToken):
        return Problem(BAD_TOKEN())
    if isinstance(error, Conflict):
        return Problem(RIVAL())
    return Problem((NO_CHAT if is_shut_out(error) else UNREACHABLE)(why=error.message))


def is_shut_out(error: TelegramError) -> bool:
    """The owner has blocked the bot, or has never opened its chat."""
    return isinstance(error, Forbidden) or "chat not found" in error.message.lower()


def flood_wait(error: TelegramError) -> float:
    """The seconds that Telegram asks us to wait, if it does."""
    wait = error.retry_after if isinstance(error, RetryAfter) else 0
    return wait.total_seconds() if isinstance(wait, timedelta) else wait


def conversation_of(message: Json) -> str:
    return f"telegram:{message['message_thread_id'] if message.get('is_topic_message') else 0}"


class _Transport(BaseRequest):
    """The library's own would add a second HTTP stack, certificate store and set of proxy rules."""

    def __init__(self, http: Http, proxy: str) -> None:
        self._http, self._proxy = http, proxy

    @property
    def read_timeout(self) -> float:
        return SILENCE

    async def initialize(self) -> None:
        """The hub opens its connections when they are needed."""

    async def shutdown(self) -> None:
        """The hub closes them too."""

    async def do_request(
        self,
        url: str,
        method: str,
        request_data: RequestData | None = None,
        read_timeout: Any = None,
        write_timeout: Any = None,
        connect_timeout: Any = None,
        pool_timeout: Any = None,
    ) -> tuple[int, bytes]:
        seconds = read_timeout if isinstance(read_timeout, int | float) else SILENCE
        form = None
        if request_data:
            form = aiohttp.FormData(request_data.json_parameters, quote_fields=False)
            for field, (name, content, kind) in request_data.multipart_data.items():
                assert isinstance(content, bytes)
                form.add_field(field, content, filename=name, content_type=kind)
                seconds += len(content) / SLOWEST_UPLOAD
        # A download may take as long as it likes, provided that it keeps coming.
        limit = aiohttp.ClientTimeout(seconds if form else None, SILENCE, sock_read=seconds)
        session = self._http.session(url, self._proxy)
        try:
            async with session.request(method, url, data=form, timeout=limit) as response:
                if response.status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
                    raise BadRequest("the file is too large")  # Else it would be tried for ever.
                return response.status, await response.read()
        except TelegramError:
            raise
        except Exception as error:
            # Some errors quote the address, which holds the token.
            raise NetworkError(describe(error).replace(url, "Telegram")) from None
