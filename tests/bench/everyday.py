"""Tables, pages, charts and MCP through a real `pa run`, and what they leave in its memory.

Targets: 100,000 rows in 10 s, at most 5 MiB of growth after the first table, and 2,300 tokens for
"hi" with an MCP server of 50 tools and 30 skills.
"""

import asyncio
import csv
import random
import sys
import tempfile
import time
from pathlib import Path

import openpyxl
import psutil

from tests.everyday import AWKWARD, PROSE, pdf, server
from tests.standins.model import ModelStandin, call
from tests.standins.sites import Site
from tests.standins.telegram import TelegramStandin
from tests.support import Program

SECONDS, GROWTH_MIB, TOKENS = 10, 5, 2_300


def write_tables(folder, size):
    pick = random.Random(size)
    rows = [["工号", "姓名", "部门", "入职", "基本工资", "绩效", "扣款", "实发"]]
    for number in range(size):
        amounts = [round(pick.uniform(500, 30_000), 2) for _ in range(4)]
        day = f"20{pick.randint(10, 26)}/{pick.randint(1, 12)}/{pick.randint(1, 28)}"
        rows.append([f"{number:07}", f"员工{number}", f"第{number % 12}部", day, *amounts])
    with open(folder / f"{size}.csv", "w", encoding="gbk", newline="") as file:
        csv.writer(file).writerows(rows)
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    for row in rows:
        sheet.append(row)
    book.save(folder / f"{size}.xlsx")


async def measure(pa, model, telegram, site):
    async def timed(name, reply, expected):
        model.script(reply)
        began = time.perf_counter()
        telegram.say("/clear")
        telegram.say(name)
        await telegram.expect(lambda message: message.text == "ok", 180)
        seconds = time.perf_counter() - began
        assert expected in model.requests[-1].last, model.requests[-1].last
        print(f"{name:34}{seconds:7.2f} s{memory():7.1f} MiB")
        return seconds

    def memory():
        return psutil.Process(pa.process.pid).memory_info().rss / 2**20

    telegram.say("hi")
    await telegram.expect("ok")
    tokens = model.requests[0].tokens
    print(f'"hi": {tokens} tokens at 4 bytes each, {len(model.requests[0].tools)} tools')
    seconds, sizes = [], []
    for name in ("100.csv", "10000.csv", "10000.xlsx", "100000.csv", "100000.xlsx"):
        rows = f"{int(Path(name).stem):,} rows"
        seconds.append(await timed(name, call("read_file", path=name), rows))
        sizes.append(memory())
    for size in (30, 300):
        (pa.workspace / f"{size}.pdf").write_bytes(pdf(*[PROSE * 8] * size))
        await timed(f"PDF of {size} pages", call("read_file", path=f"{size}.pdf"), "[Page 2]")
    for size in (300, 3_000):
        site.pages[f"/{size}"] = "".join(f"<p>{n} {PROSE}<a href=/{n}>x</a>" for n in range(size))
        await timed(
            f"page of {size} paragraphs", call("web_fetch", url=f"{site.url}/{size}"), "2 This"
        )
    for size, form in ((12, "png"), (12, "png"), (12, "html"), (5_000, "png"), (5_000, "html")):
        series = [{"name": "工资", "values": [*range(size)]}]
        chart = call(
            "chart", kind="line", title="图", labels=[*range(size)], series=series, format=form
        )
        await timed(f"{form} chart of {size} points", chart, "Sent")
    await timed("start an MCP server", call("load_tools", family="mcp_odd"), "filler_44")
    await timed("call it", call("mcp_odd__filler_1", query="echo"), "echo")
    return max(seconds) <= SECONDS and sizes[-1] - sizes[0] <= GROWTH_MIB and tokens <= TOKENS


async def main(folder):
    async with ModelStandin() as model, TelegramStandin() as telegram, Site() as site:
        pa = Program("pa", folder).set(
            model__base_url=model.url,
            model__name="standin",
            addresses__open=site.host,
            **server("odd", **AWKWARD, read_only="*"),
        )
        pa.env |= telegram.environ
        pa.workspace.mkdir()
        for size in (100, 10_000, 100_000):
            write_tables(pa.workspace, size)
        for number in range(30):
            (skill := pa.home / "skills" / f"some-skill-{number}").mkdir(parents=True)
            (skill / "SKILL.md").write_text(f"---\ndescription: {PROSE}\n---\n")
        await pa.start()
        try:
            return await measure(pa, model, telegram, site)
        finally:
            await pa.stop()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(not asyncio.run(main(Path(folder))))
