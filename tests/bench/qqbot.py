"""The real bot against its targets: latency, load, and what banter costs.

    python -m tests.bench.qqbot [--seconds 30]

The latency is from the mention to the reply's arrival, with a model that answers at once. It
includes the time of both stand-ins.
"""

import argparse
import asyncio
import random
import statistics
import sys
import tempfile
import time
from contextlib import asynccontextmanager
from pathlib import Path

import psutil

from tests.qq import bot_program, bridge_settings
from tests.standins.model import ModelStandin, call, say
from tests.standins.napcat import GROUP, OWNER, NapCatStandin

CHANCE = random.Random(1)
WORDS = "今天 明天 食堂 火锅 高数 作业 考试 宿舍 快递 哈哈哈 真的 有人 一起 怎么 deadline bug lol"


def chatter():
    return "".join(CHANCE.choices(WORDS.split(), k=CHANCE.randint(2, 15))) + str(
        CHANCE.randrange(10_000)
    )


@asynccontextmanager
async def running(groups=()):
    async with NapCatStandin(check=False) as napcat, ModelStandin() as model:
        with tempfile.TemporaryDirectory() as folder:
            bot = bot_program(Path(folder), napcat, model).set(**bridge_settings()["qqbot"])
            await bot.set(**{f"groups__{group}__mode": "banter" for group in groups}).start()
            try:
                await napcat.connected()
                yield napcat, model, psutil.Process(bot.process.pid)
            finally:
                await bot.stop()


async def round_trip(napcat):
    napcat.sent.clear()
    began = time.perf_counter()
    sent = await napcat.expect(reply_to=await napcat.say(napcat.mention, chatter(), user=OWNER))
    return (sent.at - began) * 1000


def cpu(process):
    return sum(process.cpu_times()[:2])


async def latency():
    async with running() as (napcat, _, process):
        for _ in range(100):
            await napcat.say(chatter())
        await round_trip(napcat)
        times, used = [], cpu(process)
        for _ in range(200):
            await asyncio.sleep(0.02)
            times.append(await round_trip(napcat))
        p50, p95 = statistics.median(times), statistics.quantiles(times, n=20)[-1]
        figures = (
            f"p50 {p50:.1f} ms, p95 {p95:.1f} ms, bot's CPU {(cpu(process) - used) * 5:.1f} ms"
        )
        return report(f"mention to reply: {figures}", "p50 at most 15 ms", p50 <= 15)


async def load(seconds):
    groups = range(1000, 1020)
    async with running(groups) as (napcat, _, process):
        await round_trip(napcat)
        began, used, peak = time.monotonic(), cpu(process), 0
        for n in range(200 * seconds):
            await napcat.say(chatter(), user=CHANCE.randrange(1, 50), group=CHANCE.choice(groups))
            await asyncio.sleep(began + n / 200 - time.monotonic())
            if n % 200 == 199:
                peak = max(peak, process.memory_info().rss / 2**20)
        lag = await round_trip(napcat)
        share = (cpu(process) - used) / (elapsed := time.monotonic() - began)
        figures = f"{200 * seconds / elapsed:.0f} a second, {peak:.1f} MiB RSS, {share:.0%} CPU"
        figures += f", then a reply in {lag:.0f} ms"
        return report(
            f"20 banter groups: {figures}", "200 within 60 MiB", peak <= 60 and lag < 1000
        )


async def banter(name, answer):
    async with running([GROUP]) as (napcat, model, _):
        model.respond = lambda seen: answer if seen.tools else say("short")
        for _ in range(500):
            await napcat.say(chatter(), user=CHANCE.randrange(1, 8))
            await asyncio.sleep(0.01)
        await asyncio.sleep(1)
        calls = len(model.requests)
        await asyncio.sleep(5)
        later = len(model.requests) - calls
        figures = f"{calls / 5:.1f} calls per 100 messages, {later} in the silence after"
        met = 3 <= calls / 5 <= 15 and not later
        return report(f"banter, {name} model: {figures}", "3 to 15, and 0", met)


def report(figures, target, met):
    print(f"{figures} (target: {target}; {'met' if met else 'MISSED'})")
    return met


async def main(seconds):
    silent, eager = say("pass"), call("say", messages=["哈哈", "确实"])
    results = [await latency(), await load(seconds)]
    return all([*results, await banter("silent", silent), await banter("eager", eager)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=30, help="how long the load lasts")
    sys.exit(not asyncio.run(main(parser.parse_args().seconds)))
