"""What a message only points at: the message that it quotes, its forwards and its images."""

import contextlib
import hashlib
import logging
import time
from collections.abc import Iterable
from pathlib import Path

import aiohttp
from yarl import URL

from harness.host.errors import Problem, describe
from harness.host.network import chunks
from harness.host.timing import DAY
from qqbot.bot import Bot
from qqbot.history import Line
from qqbot.segments import read_forward

log = logging.getLogger(__name__)

MOST_IMAGES = 4
LARGEST_IMAGE = 8 << 20
KEEP_SECONDS = DAY
FORMATS = {b"\x89PNG": ".png", b"\xff\xd8\xff": ".jpg", b"GIF8": ".gif", b"RIFF": ".webp"}


async def quoted(bot: Bot, line: Line) -> Line | None:
    if not (wanted := line.content.reply):
        return None
    if not bot.history.knows(line.group, wanted):
        with contextlib.suppress(Problem):
            event = await bot.onebot.call("get_msg", message_id=wanted)
            # NapCat finds an id in any chat of the account.
            if event.get("message_type") == "group" and str(event["group_id"]) == line.group:
                bot.history.add(bot.intake.line(line.group, event), live=False)
    return bot.history.find(line.group, wanted)


async def forwards(bot: Bot, line: Line) -> list[str]:
    found = []
    for forward in line.content.forwards:
        try:
            reply = await bot.onebot.call("get_forward_msg", message_id=forward)
            found.append(read_forward(reply.get("messages", [])))
        except Problem:
            found.append("[forwarded messages that cannot be read]")
    return found


async def images(bot: Bot, lines: Iterable[Line]) -> list[Path]:
    """The first few images of these lines, as files. One that cannot be had is left out."""
    found = []
    addresses = dict.fromkeys(address for line in lines for address in line.content.images)
    for address in list(addresses)[:MOST_IMAGES]:
        try:
            found.append(await _fetch(bot, address))
        except (Problem, aiohttp.ClientError, OSError, ValueError) as error:
            log.warning("an image is left out: %s", describe(error))
    return found


async def _fetch(bot: Bot, address: str) -> Path:
    folder, name = bot.home / "images", hashlib.sha256(address.encode()).hexdigest()[:24]
    if kept := next(folder.glob(f"{name}.*"), None):
        kept.touch()
        return kept
    url, hosts = URL(address), bot.onebot.settings.image_hosts
    if not f".{url.host}".endswith(tuple(f".{host}" for host in hosts)):
        raise Problem(f"{url.host} is not among onebot.image_hosts")
    timeout = aiohttp.ClientTimeout(total=30)
    async with bot.http.session(address).get(url, allow_redirects=False, timeout=timeout) as reply:
        data = b"".join([chunk async for chunk in chunks(reply, LARGEST_IMAGE)])
    suffix = next((suffix for start, suffix in FORMATS.items() if data.startswith(start)), None)
    if not suffix:
        raise Problem(f"the answer, with status {reply.status}, is no image")
    folder.mkdir(exist_ok=True)
    for old in folder.iterdir():
        if old.stat().st_mtime < time.time() - KEEP_SECONDS:
            old.unlink()
    path = folder / f"{name}{suffix}"
    path.write_bytes(data)
    return path
