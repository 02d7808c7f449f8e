"""Every tool, slash command and everyday `pa` command, timed through a real `pa run`.

    python -m tests.bench.commands [--history HOME]

Inputs are small and the home is empty, or with a home from `tests.bench.history` they are large.
A tool is timed from the owner's message to its stored result, with any tap made at once. The stall
is the longest that the hub took meanwhile to answer a ping. It exits 1 if a call fails, or if a
tool or slash command has no line here. Linux only.
"""

import argparse
import asyncio
import contextlib
import sqlite3
import sys
import time
from datetime import date, timedelta
from pathlib import Path

import psutil

from pa.app import assemble
from pa.client import running
from tests.bench.rig import lifelike
from tests.standins.mail import letter
from tests.standins.model import call
from tests.standins.napcat import GROUP
from tests.support import eventually

LINE = "周末去西湖边散步, and then tea with Caroline at the old house.\n"
ASKED = "What did Caroline paint last year? 我喜欢看什么电影"
ELSEWHERE = {"browser_hand_over", "add_project"}
"""The first waits for a person, and the second is `pa project add`."""


def tools(world, scale, one):
    """Calls in an order that works. `one` gives the first value that a query finds."""
    site, text, page = world.site, LINE * 20 * scale, LINE * 2 * scale
    site.pages["/page"] = "<input aria-label=Name>" + f"<p>{LINE}<a href=/page>on</a>" * 20 * scale
    for number in range(20 * scale):
        (world.pa.workspace / f"{number}.txt").write_text(LINE * 50, "utf-8")
    yield call("load_tools", family="mcp_odd")
    yield call("write_file", path="a.txt", content=text)
    yield call("edit_file", path="a.txt", old="tea", new="coffee", every=True)
    yield call("read_file", path="a.txt")
    yield call("read_more", message=one("SELECT max(id) FROM messages") - 1, offset=100)
    yield call("list_files")
    yield call("search_files", text="absent")
    yield call("send_file", path="a.txt")
    yield call("shell", command=f"seq {1000 * scale}")
    yield call("remember", text=f"I like {LINE * scale}")
    yield call("search_memory", query=ASKED)
    key = one("SELECT key FROM items WHERE kind != 'digest' ORDER BY sequence DESC")
    yield call("memory_source", id=key)
    yield call("correct_memory", id=key, text="I like green tea.")
    yield call("forget_memory", id=key)
    yield call("web_search", query="tea")
    yield call("web_fetch", url=f"{site.url}/page")
    yield call("browser_open", url=f"{site.url}/page")
    yield call("browser_read", links=True)
    yield call("browser_act", steps=[{"do": "scroll", "value": "down"}] * min(scale, 10))
    points = [*range(10 * scale)]
    series = [{"name": "工资", "values": points}]
    yield call("chart", kind="line", title="图", labels=points, series=series)
    yield call("recent_errors")
    yield call("list_secrets")
    yield call("write_persona", text=LINE * min(scale, 30))
    yield call("write_skill", name="tea", description="Make tea.", instructions=LINE * scale)
    yield call("read_skill", name="tea")
    yield call("specialist", role="planner", brief=page)
    yield call("notion_search", query="Memory")
    yield call("notion_create", title="Tea", markdown=page.replace("\n", "\n\n"))
    yield call("notion_append", page=world.notion.link, markdown=page.replace("\n", "\n\n"))
    yield call("notion_read", page=world.notion.link)
    yield call("qq_status")
    yield call("qq_post", group=GROUP, text=LINE * min(scale, 20))
    yield call("qq_discussed", group=GROUP)
    yield from mail_tools(world, scale, one)
    yield from schedule_tools(world, scale, one)
    yield call("code", project="blog", task=f"{page}\nRUN echo tea > tea.txt")
    yield call("jobs")
    yield call("continue_job", job=1, message="RUN echo more >> tea.txt")
    yield call("manage_job", job=1, action="discard")
    yield call("review", project="blog", ref="HEAD")
    yield call("new_project", name="tea", task="RUN echo tea > tea.txt")


def mail_tools(world, scale, one):
    yield call("mail_search", words="tea")
    mail, to = one("SELECT mail FROM mail_arrived"), ["ann@example.org"]
    yield call("mail_read", id=mail)
    yield call("mail_send", to=to, subject="Tea", body=LINE * scale, attachments=["a.txt"])
    yield call("mail_reply", id=mail, body=LINE * scale)
    yield call("mail_forward", id=mail, to=to)
    yield call("mail_wait", sender=to[0])
    yield call("mail_archive", ids=[mail])


def schedule_tools(world, scale, one):
    url, monday = f"{world.site.url}/page", date.today() - timedelta(date.today().weekday())
    item = "<item><title>Tea {0}</title><guid>{0}</guid></item>"
    items = "".join(map(item.format, range(10 * scale)))
    world.site.pages["/feed"] = f'<rss version="2.0"><channel>{items}</channel></rss>'
    yield call("remind", text=LINE, when="in 20h")
    yield call("schedule_task", title="Tea", instruction=LINE, when="0 8 * * *")
    yield call("schedule_watch", title="Tea", when="every 2h", on="change", address=url)
    yield call("watch_server")
    yield call("morning_briefing")
    yield call("news_digest", feeds=[f"{world.site.url}/feed"])
    yield call("list_schedules")
    yield call("change_schedule", id=one("SELECT max(id) FROM schedules"), action="pause")
    course = {"periods": "10:00-11:35", "weeks": "1-16周"}
    courses = [course | {"name": f"课{n}", "weekday": n % 7 + 1} for n in range(scale + 4)]
    yield call("set_timetable", courses=courses, term_start=str(monday))
    yield call("classes", day=str(monday), days=7)
    yield call("saved_timetable")
    yield call("refresh_timetable", portal=url, steps="Open it.")
    yield call("remove_timetable")


SLASH = [
    *("start", "help", "status", "stop", "clear", "grants", "model", "costs", "secret", "memory"),
    *(f"memory {ASKED}", "notes", "tasks", "persona", "schedules", "clearnotes", "sync"),
]
COMMANDS = [
    *("--help", "ask hi", "memory list", "memory search painting", "project list", "jobs"),
    *("jobs show 1", "schedules", "skill list", "secret list", "grants", "audit"),
    *("service status", "completion bash", "doctor"),
    *("memory export exported", "backup backup.zip"),
]


def pss(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.memory_full_info().pss / 2**20
    return 0


class Stopwatch:
    def __init__(self, world, db):
        self.world, self.db, self.failed = world, db, False
        self.hub = psutil.Process(world.pa.process.pid)

    def one(self, sql, *args):
        return next(iter(self.db.execute(sql, args).fetchall()), [None])[0]

    async def time(self, name, work):
        client, stalls = running(self.world.pa.home), [0]

        async def ping():
            while True:
                asked = time.perf_counter()
                await client.call("ping")
                stalls.append(time.perf_counter() - asked)
                await asyncio.sleep(0.02)

        began, cpu = time.perf_counter(), sum(self.hub.cpu_times()[:2])
        pinging = asyncio.create_task(ping())
        problem = await work
        wall, cpu = time.perf_counter() - began, sum(self.hub.cpu_times()[:2]) - cpu
        pinging.cancel()
        self.failed |= bool(problem)
        figures = "".join(f"{1000 * each:9.0f}" for each in (wall, cpu, max(stalls)))
        resident = self.hub.memory_info().rss / 2**20
        figures += f"{resident:9.1f}{sum(map(pss, self.hub.children(recursive=True))):9.0f}"
        print(f"{name[:26]:26}{figures}  {problem or ''}"[:240], flush=True)

    async def settle(self):
        busy = """SELECT 1 FROM turns WHERE ended IS NULL UNION SELECT 1 FROM inbox
            UNION SELECT 1 FROM outbox WHERE failure IS NULL AND box LIKE 'telegram%'
            UNION SELECT 1 FROM coding_jobs WHERE state IN ('queued', 'running', 'discarding')"""
        await eventually(lambda: not self.one(busy))

    async def tool(self, reply):
        telegram, before = self.world.telegram, self.one("SELECT total(1) FROM audit")
        word = f"call {before:.0f}"
        self.world.model.respond = lambda seen: reply if seen.last.endswith(word) else None
        asked = telegram.say(word)
        sql = "SELECT outcome, error FROM audit WHERE id > ? ORDER BY id DESC"
        tapped = False
        async with asyncio.timeout(120):
            while (outcome := self.one(sql, before)) not in ("ok", "error"):
                if outcome == "not run" and not tapped:
                    card = await telegram.expect(lambda sent: sent.id > asked and sent.buttons)
                    tapped = await telegram.tap(card, card.buttons[0]) or True
                await asyncio.sleep(0.002)
        return self.db.execute(sql, [before]).fetchall()[0][1]

    async def slash(self, command):
        asked = self.world.telegram.say(f"/{command}")
        await self.world.telegram.expect(lambda sent: sent.id > asked)

    async def command(self, line):
        done = await self.world.pa.run(*line.split(), check=False)
        return "Traceback" in done.err or (line not in ("doctor", "service status") and done.code)


async def main(history):
    scale = 100 if history else 1
    async with lifelike(history) as world:
        hub = assemble(world.pa.home, world.pa.env)
        untimed = {*hub.tools.all(), *(f"/{name}" for name in hub.chat.commands)} - ELSEWHERE
        await hub.close()
        await world.qqbot.start()
        await (await world.pa.start()).ready()
        await world.mail.watched(world.pa.home)
        world.mail.deliver(letter("Tea", LINE * 10 * scale, files={"a.bin": bytes(10**5 * scale)}))
        with contextlib.closing(sqlite3.connect(hub.db.path)) as db:
            watch = Stopwatch(world, db)
            await eventually(lambda: watch.one("SELECT 1 FROM mail_arrived"))
            await eventually(lambda: watch.one("SELECT 1 FROM state WHERE key = 'notion.swept'"))
            print(f"{'':26}  wall ms   CPU ms stall ms  RSS MiB  children's PSS")
            for reply in tools(world, scale, watch.one):
                await watch.time(name := reply.calls[0][0], watch.tool(reply))
                await watch.settle()
                untimed.discard(name)
            for line in COMMANDS:
                await watch.time(f"pa {line}", watch.command(line))
            for command in SLASH:
                await watch.time(f"/{command}", watch.slash(command))
                await watch.settle()
                untimed.discard(f"/{command}")
    if untimed:
        print("Not timed:", *sorted(untimed))
    return not (untimed or watch.failed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--history", type=Path)
    sys.exit(not asyncio.run(main(parser.parse_args().history)))
