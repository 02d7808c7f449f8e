"""Finds the owner: whoever sends the bot the one-time code that the terminal shows."""

import re
import secrets
import unicodedata
from collections import Counter
from collections.abc import Callable
from contextlib import aclosing

from harness.host.config import Config
from harness.host.language import Text
from pa.telegram.api import PRIVATE, Api, attempt

ALPHABET = "23456789ABCDEFGHJKMNPQRSTUVWXYZ"
"""No two look alike."""
GUESSES = 10
"""For each account, against 31⁸ codes."""

INVITE = Text(
    "To pair Telegram, send this code to @{bot}: {code}\nOr open https://t.me/{bot}?start={code}",
    "要配对 Telegram，请把这个配对码发给 @{bot}：{code}\n或打开 https://t.me/{bot}?start={code}",
)
PAIRED = Text(
    "Paired. I now answer to you alone. Say something, or see /help.",
    "配对成功，我现在只听你的。说点什么吧，或者看看 /help。",
)
SAVED = Text("Paired with Telegram user {id}.", "已与 Telegram 用户 {id} 配对。")


async def pair(api: Api, config: Config, show: Callable[[str], object]) -> None:
    """Show a code, wait until someone sends it, and save them as the owner.

    It needs no hub: `await pair(Api(Http(), TelegramConfig(token)), config, print)`.
    """
    code = "".join(secrets.choice(ALPHABET) for _ in range(8))
    show(INVITE(bot=await api.name(), code=code))
    guesses: Counter[int] = Counter()
    async with aclosing(api.batches(show)) as batches:
        async for batch in batches:
            for update in batch:
                message = update.get("message")
                if not message or message["chat"]["type"] != "private":
                    continue
                user, typed = message["from"]["id"], _typed(message.get("text", ""))
                known = user in guesses
                guesses[user] += len(typed) == len(code)
                if typed == code and guesses[user] <= GUESSES:
                    config.save({"telegram.owner_id": user})
                    api.owner = user
                    show(SAVED(id=user))
                    # What came after the code stays unconfirmed, for the channel to take.
                    await attempt(api.poll(update["update_id"] + 1, 0))
                    await attempt(api.bot.send_message(user, PAIRED()))
                    return
                if not known:
                    await attempt(api.bot.send_message(user, PRIVATE))


def _typed(text: str) -> str:
    """The code, in whatever case, width and spacing it was typed, or from the link."""
    return re.sub(r"^/START|[\W_]", "", unicodedata.normalize("NFKC", text).strip().upper())
