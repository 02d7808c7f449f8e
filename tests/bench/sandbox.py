"""What the sandbox adds to a command (target: at most 50 ms), and how the file tools scale."""

import asyncio
import statistics
import sys
import tempfile
import time
from pathlib import Path

from harness.host.secrets import Secrets
from pa import files, shell, vault
from pa.file_tools import FileTools
from pa.hub import Hub

TARGET_MS = 50
LINE = "周一 the quick brown fox 跳过了那只懒狗 0123456789\n"


async def timed(name, work, rounds=5):
    times = []
    for _ in range(rounds):
        began = time.perf_counter()
        await work()
        times.append((time.perf_counter() - began) * 1000)
    print(f"{name:44}{statistics.median(times):9.1f} ms")
    return statistics.median(times)


async def measure(hub):
    opened = files.install(hub)
    commands, tools = shell.install(hub, opened, vault.install(hub)), FileTools(opened, hub.chat)
    if why := await commands.sandbox.probe():
        sys.exit(why)
    bare = await timed("command, unconfined", lambda: commands.run("true", "host"), 50)
    confined = await timed("command, sandboxed", lambda: commands.run("true"), 50)
    secrets = Secrets()
    for number in range(20):
        secrets.add("key", f"made-up/key+{number:020}")
    for size in (1_000, 10_000):
        for number in range(size):
            (hub.workspace / f"{number}.py").write_text(LINE * 50, "utf-8")
        (hub.workspace / "big").write_text(text := LINE * size * 20, "utf-8")
        label = f"{size} files, one of {len(text.encode()) / 1e6:.0f} MB"
        await timed(f"search, {label}", lambda: tools.search_files("absent"))
        await timed(f"permit, {label}", lambda: commands.permit("make test", "host"))
        await timed("read the large one", lambda: tools.read_file("big"))
        await timed("edit the large one", lambda: tools.edit_file("big", "fox", "fox", every=True))
        await timed("scrub it of 20 secrets", lambda t=text: asyncio.to_thread(secrets.scrub, t), 1)
    print(f"The sandbox adds {confined - bare:.1f} ms; the target is {TARGET_MS}.")
    return confined - bare <= TARGET_MS


async def main():
    with tempfile.TemporaryDirectory() as home:
        hub = Hub(Path(home), {})
        try:
            return await measure(hub)
        finally:
            await hub.close()


if __name__ == "__main__":
    sys.exit(not asyncio.run(main()))
