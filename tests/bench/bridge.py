"""10,000 frames through 100 cuts and kills must arrive once each, in order.

    python -m tests.bench.bridge

Each end is a process that sends half of the frames. They talk TLS through a relay, which is cut.
"""

import asyncio
import contextlib
import random
import sqlite3
import sys
import tempfile
import time
from pathlib import Path

from bridge.frames import Announcement
from bridge.link import Link
from bridge.pairing import invite
from bridge.settings import DialConfig, ListenConfig
from bridge.sockets import Dialer, listening
from harness.host.config import Config
from harness.host.database import Database

FRAMES, FAULTS = 10_000, 100
EACH = FRAMES // 2


async def end(home):
    db, config = Database(home / "db"), Config(home, home.name, {})
    db.migrate("bench", ["CREATE TABLE got (number INTEGER)"])
    link = Link(db, rate=1e6)
    link.on(Announcement, lambda frame: db.run("INSERT INTO got VALUES (?)", int(frame.text)))

    async def produce():
        # A short queue keeps frames in flight for the whole run.
        while (number := db.get("sent", 0)) < EACH:
            if link.outbox.backlog() < 20:
                with db.transaction():
                    link.send(Announcement("1", f"{number:200}"))
                    db.set("sent", number + 1)
            await asyncio.sleep(0.001)

    if home.name == "pa":
        work = Dialer(link, config, config.section("bridge", DialConfig)).run(lambda _: None)
    else:
        work = listening(link, config, config.section("bridge", ListenConfig), home)()
    await asyncio.gather(work, produce())


def received(home, what):
    try:
        with contextlib.closing(sqlite3.connect(f"file:{home}/db?mode=ro", uri=True)) as db:
            return [row[0] for row in db.execute(f"SELECT {what} FROM got")]
    except sqlite3.OperationalError:
        return [0]


async def main(folder):
    from tests.support import clean_environment, free_port

    homes, port, writers = [folder / "pa", folder / "qqbot"], free_port(), set()

    async def pipe(reader, writer):
        writers.add(writer)
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while data := await reader.read(1024):
                writer.write(data)
        writers.discard(writer)

    async def relay(reader, writer):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
            await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer))

    def start(home):
        argv = (sys.executable, "-m", "tests.bench.bridge", home)
        return asyncio.create_subprocess_exec(*argv, env=clean_environment(folder))

    async def arrived(count):
        async with asyncio.timeout(120):
            while (total := sum(received(home, "count(*)")[0] for home in homes)) < count:
                await asyncio.sleep(0.005)
        return total

    server = await asyncio.start_server(relay, "127.0.0.1")
    for home in homes:
        home.mkdir()
    invite(homes[1], 1, "127.0.0.1", port).accept(config := Config(homes[0], "pa", {}))
    config.save({"bridge.url": f"wss://127.0.0.1:{server.sockets[0].getsockname()[1]}"})
    processes = {home: await start(home) for home in homes}
    chance, kills, midway, began = random.Random(1), 0, 0, time.monotonic()
    try:
        total = 0
        for fault in range(1, FAULTS + 1):
            total = await arrived(min(max(fault * 90, total + 30), FRAMES))
            midway += total < FRAMES
            if victim := chance.choice([None, None, *homes]):
                processes[victim].kill()
                await processes[victim].wait()
                processes[victim], kills = await start(victim), kills + 1
            else:
                for writer in list(writers):
                    writer.transport.abort()
        await arrived(FRAMES)
        await asyncio.sleep(2)  # Any repeat would come now.
    finally:
        for process in processes.values():
            process.kill()
            await process.wait()
    right = all(received(home, "number") == list(range(EACH)) for home in homes)
    print(f"{FRAMES} frames, {kills} kills and {FAULTS - kills} cuts ({midway} with frames to go)")
    print(f"once each and in order: {right}; {time.monotonic() - began:.0f} s")
    await asyncio.sleep(0.1)
    return right and midway == FAULTS


if __name__ == "__main__":
    if sys.argv[1:]:
        asyncio.run(end(Path(sys.argv[1])))
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(not asyncio.run(main(Path(temporary))))
