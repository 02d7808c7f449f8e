"""The hub with every capability configured, beside its peers, in the black-box rig of ../shared.

    unshare -n sh -c 'ip link set lo up && exec python -m tests.bench.rig PREFIX [--history HOME]'

PREFIX holds a venv each for `pa`, `nanobot` and `hermes`, as the rig's README says, and the
interpreter that runs this needs tiktoken. HOME is made by `tests.bench.history`, and is copied.
Linux only. It exits 1 if a target is missed.
"""

import argparse
import asyncio
import contextlib
import functools
import json
import shutil
import sqlite3
import ssl
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path
from urllib.parse import urlsplit

import numpy
import psutil
from aiohttp import web

from tests.bench.history import DIMENSIONS
from tests.bench.memory import queries
from tests.everything import everything
from tests.support import SHARED, eventually

RIG = SHARED / "rig"
PEERS = ("nanobot", "hermes")
FIGURES = {
    "start, s": lambda run: run["start"]["restart_p50_s"],
    "start, CPU s": lambda run: run["start"]["restart_cpu_p50_s"],
    "first start, s": lambda run: run["turns"]["fresh_home_start_s"],
    "memory, MiB": lambda run: run["turns"]["memory_after_turns"]["pss_mib"],
    "memory, RSS MiB": lambda run: run["turns"]["memory_after_turns"]["rss_mib"],
    "turn p50, ms": lambda run: run["turns"]["total_ms"]["p50"],
    "turn p95, ms": lambda run: run["turns"]["total_ms"]["p95"],
    "turn, CPU ms": lambda run: run["turns"]["cpu_ms_per_turn"],
    "hi, tokens": lambda run: run["turns"]["first_request"]["tokens"],
    "idle CPU, %": lambda run: run["turns"]["idle_cpu_percent"],
    "idle model calls": lambda run: run["idle_calls"],
    "load": lambda run: max(run["turns"]["load"], run["start"]["load"]),
}
OF_BEST_PEER = {"start, s": 0.5, "memory, MiB": 0.45, "turn p50, ms": 0.06, "hi, tokens": 0.45}
OF_EMPTY_HOME = {"start, s": 1.2, "memory, MiB": 1.2}


@functools.cache
def word_vector(word):
    return numpy.random.default_rng(zlib.crc32(word.encode())).normal(size=DIMENSIONS)


async def embed(request):
    """As wide as a hosted model's vectors."""
    texts = (await request.json())["input"]
    sums = (sum(map(word_vector, ["", *text.split()])).round(4).tolist() for text in texts)
    return web.json_response({"data": [{"embedding": v, "index": n} for n, v in enumerate(sums)]})


@contextlib.asynccontextmanager
async def behind_tls(port, certificate):
    """Yields an address that speaks TLS, and passes everything on to a port on loopback."""

    async def pour(source, sink):
        with contextlib.closing(sink), contextlib.suppress(OSError):
            while data := await source.read(1 << 16):
                sink.write(data)

    async def relay(reader, writer):
        source, sink = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(pour(reader, sink), pour(source, writer))

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, certificate.with_suffix(".key"))
    with contextlib.closing(await asyncio.start_server(relay, "127.0.0.1", ssl=tls)) as server:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}"


@contextlib.asynccontextmanager
async def lifelike(history=None):
    """`everything`, with mail, Notion and embeddings behind TLS and the system's authorities loaded."""
    async with contextlib.AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        world = await stack.enter_async_context(everything(folder))
        pa, certificate, trusted = world.pa, folder / "tls.pem", folder / "trusted.pem"
        make = (
            "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=bench -keyout tls.key -out tls.pem"
        )
        name = ("-addext", "subjectAltName=IP:127.0.0.1")
        subprocess.run([*make.split(), *name], cwd=folder, check=True, capture_output=True)
        authorities = Path(ssl.get_default_verify_paths().cafile).read_text()
        trusted.write_text(authorities + certificate.read_text())
        ports = world.mail.imap_port, urlsplit(world.notion.url).port, urlsplit(world.site.url).port
        imap, notion, site = [
            await stack.enter_async_context(behind_tls(port, certificate)) for port in ports
        ]
        pa.env["SSL_CERT_FILE"] = str(trusted)
        pa.set(mail__imap=f"tls://{imap}", notion__base_url=f"https://{notion}")
        pa.set(embeddings__base_url=f"https://{site}/v1")
        world.site.pages["/v1/embeddings"] = embed
        world.notion.short_pages = False
        if history:
            shutil.copy(history / "pa.db", pa.home)
            await upload(world)
        yield world


async def upload(world):
    """Bring Notion up to date, as it would be. The chat of past days counts as sent."""
    pa, notion = world.pa, world.notion
    # Notion cannot list more than 10,000 rows that were made in one minute.
    notion.meanwhile(
        "POST pages$", lambda: setattr(notion, "skew", notion.skew + 0.33), times=10**6
    )
    pa.set(notion__requests_per_minute=1e6, notion__chat="false")
    sync = await asyncio.create_subprocess_exec(
        *pa.argv, "notion", "sync", env=pa.env, stdout=subprocess.DEVNULL
    )
    assert not await sync.wait()
    notion.heal()
    notion.skew += 600
    await pa.run("notion", "sync")
    pa.set(notion__requests_per_minute=None, notion__chat="true")
    with contextlib.closing(sqlite3.connect(pa.home / "pa.db")) as db, db:
        db.execute("REPLACE INTO state VALUES ('notion.chat', 'true')")


async def in_rig(spec, options, questions=()):
    """The rig counts all its descendants as the hub, so it gets a process to itself."""
    ranks = next((options.prefix / "nanobot" / "tiktoken").iterdir())
    job = vars(options) | {"spec": spec, "ranks": ranks, "questions": questions}
    rig = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", Path(__file__).with_name("rig_phases.py")),
        env={"PYTHONPATH": str(RIG), "PYTHONDONTWRITEBYTECODE": "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )
    output, _ = await rig.communicate(json.dumps(job, default=str).encode())
    return json.loads(output)


def spec_of(name):
    return json.loads((RIG / "specs" / f"{name}.json").read_text())


async def ours(options, history=None, questions=()):
    async with lifelike(history) as world:
        spec = spec_of("pa")
        own = {k: v for k, v in world.pa.env.items() if k.startswith(("PA_", "SSL_"))}
        spec["env"] = own | spec["env"] | {"PA_HOME": str(world.pa.home)}
        await world.qqbot.start()
        run = await in_rig(spec, options, questions)
        # A part that failed to start would flatter the figures.
        await eventually(lambda: world.notion.database("Journal"), 1)
        await world.mail.watched(world.pa.home)
        bot = psutil.Process(world.qqbot.process.pid).memory_full_info().rss / 2**20
        print(f"beside it, the group bot: {bot:.1f} MiB RSS", flush=True)
        return run


def verdicts(table):
    def ratios(name, others, targets):
        for figure, most in targets.items():
            ratio = table[name][figure] / min(table[other][figure] for other in others)
            yield f"{name}: {figure}: {ratio:.3f} of {' or '.join(others)}", most, ratio <= most

    if peers := [name for name in PEERS if name in table]:
        yield from ratios("pa", peers, OF_BEST_PEER)
    if {"pa", "5 years"} <= table.keys():
        yield from ratios("5 years", ["pa"], OF_EMPTY_HOME)
    limits = {"pa": {"idle CPU, %": 0.1, "idle model calls": 0}, "5 years": {"turn p50, ms": 50}}
    for name in limits.keys() & table.keys():
        for figure, most in limits[name].items():
            yield f"{name}: {figure}: {table[name][figure]}", most, table[name][figure] <= most


async def main(options):
    runs = {}
    for name in options.only:
        if name in PEERS:
            runs[name] = await in_rig(spec_of(name), options)
        elif name == "pa":
            runs[name] = await ours(options)
        elif name == "history" and options.history:
            english, chinese = (asked for _, asked in queries())
            mixed = [each for pair in zip(english, chinese, strict=False) for each in pair]
            runs["5 years"] = await ours(options, options.history, mixed)
    table = {name: {k: read(run) for k, read in FIGURES.items()} for name, run in runs.items()}
    print(" " * 18, *(f"{name:>9}" for name in table))
    for figure in FIGURES:
        print(f"{figure:18}", *(f"{column[figure]:9g}" for column in table.values()))
    for text, most, met in (judged := list(verdicts(table))):
        print(f"{text}, at most {most}{'' if met else '  MISSED'}")
    return all(met for *_, met in judged)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", type=Path)
    parser.add_argument("--history", type=Path)
    parser.add_argument("--only", nargs="+", default=["pa", *PEERS, "history"])
    parser.add_argument("--restarts", type=int, default=5)
    parser.add_argument("--turns", type=int, default=200)
    parser.add_argument("--gap", type=float, default=0.2)
    parser.add_argument("--idle", type=float, default=30)
    parser.add_argument("--log", default="/dev/null", help="a file for the hubs' output")
    sys.exit(not asyncio.run(main(parser.parse_args())))
