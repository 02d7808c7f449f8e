"""Runs a bot on this machine as a process of its own, with none of the agent's secrets."""

import asyncio
import contextlib
import os

from harness.host import processes, system
from harness.host.errors import Problem
from harness.host.language import Text
from harness.host.tasks import within

STOPPED = Text("The QQ bot stopped: {why}", "QQ 机器人已停止：{why}")


def bot_environment(home: str) -> dict[str, str]:
    own = {name: value for name, value in os.environ.items() if name.startswith("QQBOT_")}
    return system.environment(proxy=True) | own | {"QQBOT_HOME": home}


async def run_bot(home: str) -> None:
    """Raises when the bot ends, so that it is started again."""
    bot = await processes.start_helper(
        "-m",
        "qqbot",
        "run",
        "--attached",
        env=bot_environment(home),
        stdout=asyncio.subprocess.DEVNULL,
    )
    assert bot.stdin and bot.stderr
    tail = b""
    try:
        while chunk := await bot.stderr.read(1 << 16):
            tail = (tail + chunk)[-1000:]
    finally:
        bot.stdin.close()
        if not await within(10, bot.wait()):
            with contextlib.suppress(ProcessLookupError):
                bot.kill()
    last = tail.decode(errors="replace").strip().rpartition("\n")[2]
    raise Problem(STOPPED(why=last if bot.returncode == 1 else f"exit code {bot.returncode}"))
