"""The browser beside @playwright/mcp, on the same pages and errands.

    npm install --prefix PEER @playwright/mcp gpt-tokenizer
    python -m tests.bench.browser --peer PEER [--docs HTML_FOLDER] [--django PYTHON] [--rounds N]

--docs is the Python 3.11 documentation as HTML (Debian's python3.11-doc), and --django a Python
that has Django, for its admin interface.

Targets: at most half the peer's tokens for each errand, and no slower for each action.

A script plays a model that makes no mistake. It looks at the page only when it needs a control or
an answer that it has not been shown. In the mode `read` it then reads the page; in `find` it
knows what to search for. Tokens are o200k, each counted once: calls, results, and separately the
tools' descriptions. A time is that of the tool calls after which the script knows what it needs next.

Both browsers run side by side and take turns at each errand, and who goes first alternates. Times
are medians over the rounds and both modes. The first page is timed twice: from nothing, and as
each is used, which is with the peer's server running, and for us THINKING seconds after
load_tools. An untimed start comes before, to make the profiles. It exits with 1 on a missed target.
"""

import argparse
import asyncio
import contextlib
import json
import re
import shutil
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from aiohttp import web
from aiohttp.test_utils import TestServer

from harness.agent.events import Called, Returned
from pa.app import assemble
from tests.owner import Owner
from tests.standins import pilot, sites
from tests.standins.model import ModelStandin, call, say
from tests.standins.sites import Site
from tests.support import Program, clean_environment, eventually, free_port

THINKING = 1.0
"""Seconds that a quick hosted model takes to write its next call."""
WORD = "made-up-password-1"
COUNT = """const {countTokens} = require("gpt-tokenizer");
console.log(JSON.stringify(JSON.parse(require("fs").readFileSync(0)).map(t => countTokens(t))))"""


def errands(site, docs, admin, name):
    """Each is an address and then batches of steps, and last the text that shows it is done."""
    yield "portal", f"{site}/portal", [
        [("fill", "学号", sites.STUDENT), ("fill", "密码", sites.PASSWORD), ("click", "登录")],
        [("click", "我的课表")],
    ], "大学物理"  # fmt: skip
    yield "app", f"{site}/app", [
        [("click", "Buy milk")],
        [("fill", "New task", "写论文"), ("click", "Add")],
    ], "2 left"  # fmt: skip
    yield "form", f"{site}/form", [
        [("fill", "Full name", "李雷"), ("fill", "Start date", "2027-03-01"),
         ("fill", "City", "上海"), ("fill", "I agree", "true"), ("click", "Next")],
        [("upload", "Attach CV", "cv.txt"), ("click", "Send")],
    ], "4471"  # fmt: skip
    if docs:
        yield "docs", f"{docs}/index.html", [
            [("click", "Library Reference")],
            [("click", "Built-in Exceptions")],
        ], "division or modulo"  # fmt: skip
    if admin:
        yield "admin", f"{admin}/admin/", [
            [("fill", "Username:", "admin"), ("fill", "Password:", WORD), ("click", "Log in")],
            [("click", "Groups")],
            [("click", "Add group")],
            [("fill", "Name:", name), ("click", "Save")],
        ], "was added successfully"  # fmt: skip


class Ours:
    def __init__(self, hub, model):
        self.hub, self.model, self.owner = hub, model, Owner(hub)
        family = hub.tools.families["browser"]
        described = [(tool.name, tool.description, tool.schema) for tool in family.tools]
        self.manual = json.dumps(described) + family.guide
        self.spent, self.said, self.known = 0, [], ""
        hub.conversations.listeners.append(self._clock)

    def _clock(self, turn, event):
        if isinstance(event, Called):
            self.began = time.perf_counter()
        elif isinstance(event, Returned):
            self.spent += time.perf_counter() - self.began

    async def get_ready(self):
        await self.hub.tools.families["browser"].discover()
        await asyncio.sleep(THINKING)

    async def call(self, tool, **arguments):
        seen, reply = [], call(tool, **{key: value for key, value in arguments.items() if value})
        pilot.fly(self.model, reply, lambda request: seen.append(request.last) or say("ok"))
        await self.owner.say(f"Go on {arguments.get('url', '')}")
        self.said += [tool + reply.calls[0][1], seen[0]]
        self.known += seen[0]

    async def open(self, url, find):
        self.hub.transcript.clear(self.owner.conversation)
        await self.call("browser_open", url=url, find=find)

    async def act(self, steps, find, stays):
        wanted = pilot.steps(self.known, *steps)
        wanted = [{key: value for key, value in step.items() if value} for step in wanted]
        self.known = self.known if stays else ""
        await self.call("browser_act", steps=wanted, find=find)

    async def need(self, text, control, mode):
        if (f"[{text}](" if control else text) not in self.known:
            await self.call("browser_read", find=text)
        assert text in self.known, (text, self.known)


class Peer:
    def __init__(self, process, folder):
        self.process, self.folder, self.spent = process, folder, 0

    async def get_ready(self):
        self.spent = 0

    async def ask(self, method, **params):
        began = time.perf_counter()
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        self.process.stdin.write(json.dumps(request).encode() + b"\n")
        while "id" not in (answer := json.loads(await self.process.stdout.readline())):
            pass
        self.spent += time.perf_counter() - began
        return answer["result"]

    async def call(self, tool, **arguments):
        result = await self.ask("tools/call", name=tool, arguments=arguments)
        text = "".join(part.get("text", "") for part in result["content"])
        assert not result.get("isError"), text
        self.said += [tool + json.dumps(arguments, ensure_ascii=False), text]
        self.known += text

    def control(self, name):
        pattern = rf'(link|button|textbox|checkbox|combobox) "{re.escape(name)}"[^\n]*?\[ref=(\w+)'
        return next(reversed(re.findall(pattern, self.known)), None)

    async def open(self, url, find):
        await self.call("browser_navigate", url=url)

    async def act(self, steps, find, stays):
        found = [(verb, name, *self.control(name), value) for verb, name, *value in steps]
        self.known = self.known if stays else ""
        if fields := [
            {"target": ref, "name": name, "type": role, "value": value[0]}
            for verb, name, role, ref, value in found
            if verb == "fill"
        ]:
            await self.call("browser_fill_form", fields=fields)
        for verb, _, _, ref, value in found:
            if verb != "fill":
                await self.call("browser_click", target=ref)
            if verb == "upload":
                await self.call("browser_file_upload", paths=[str(self.folder / value[0])])

    async def need(self, text, control, mode):
        kept, deadline = len(self.said), time.monotonic() + 10
        while not (self.control(text) if control else text in self.known):
            assert time.monotonic() < deadline, (text, self.known)
            del self.said[kept:]  # A look that came too early is not counted against it.
            if mode == "find":
                await self.call("browser_find", text=text)
            else:
                await self.call("browser_snapshot")


async def run(player, mode, url, batches, answer):
    """Do an errand. Returns what was said, and the seconds of the opening and of each batch."""
    player.said, player.known, seconds = [], "", []
    for steps, following in zip([None, *batches], [*batches, None], strict=True):
        wanted = [name for _, name, *_ in following] if following else [answer]
        # A form is read whole: nobody knows its fields beforehand.
        how = mode if len(wanted) == 1 else "read"
        find, began = wanted[0] if how == "find" else "", player.spent
        stays = bool(following) and url.endswith("/app")
        await (player.act(steps, find, stays) if steps else player.open(url, find))
        for text in wanted:
            await player.need(text, bool(following), how)
        seconds.append(player.spent - began)
    return player.said, seconds


@contextlib.asynccontextmanager
async def django(python, folder):
    env = clean_environment(folder) | {"DJANGO_SUPERUSER_PASSWORD": WORD}
    for command in (
        "-m django startproject shop .",
        "manage.py migrate",
        "manage.py createsuperuser --noinput --username admin --email a@example.com",
    ):
        subprocess.run(
            [python, *command.split()], cwd=folder, env=env, check=True, capture_output=True
        )
    host = f"127.0.0.1:{(port := free_port())}"
    argv = [python, "manage.py", "runserver", "--noreload", host]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}

    async def listening():
        with contextlib.suppress(OSError):
            (await asyncio.open_connection("127.0.0.1", port))[1].close()
            return True

    with subprocess.Popen(argv, cwd=folder, env=env, **quiet) as server:
        try:
            await eventually(listening)
            yield f"http://{host}"
        finally:
            server.terminate()


@contextlib.asynccontextmanager
async def ours(folder, places):
    async with ModelStandin() as model:
        program = Program("pa", folder).set(
            model__base_url=model.url, model__name="standin", addresses__open=json.dumps(places)
        )
        (program.home / "browser/cookies.json").unlink(missing_ok=True)  # Start logged out.
        hub = assemble(program.home, program.env)
        hub.policy.grants.add("site", [place.removeprefix("http://") for place in places])
        (hub.workspace / "cv.txt").write_text("my life")
        try:
            yield Ours(hub, model)
        finally:
            await hub.close()


@contextlib.asynccontextmanager
async def peer(folder, prefix):
    env = clean_environment(folder)
    (folder / "cv.txt").write_text("my life")
    async with Site() as sink:  # As its proxy, this keeps the browser's calls home on the machine.
        process = await asyncio.create_subprocess_exec(
            *(shutil.which("node"), prefix / "node_modules/@playwright/mcp/cli.js"),
            *("--headless", "--no-sandbox", "--viewport-size", "1024x768"),
            *("--executable-path", shutil.which("chromium")),
            *("--proxy-server", sink.url, "--proxy-bypass", "127.0.0.1"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=folder,
            env=env,
            limit=1 << 26,
        )
        try:
            player, who = Peer(process, folder), {"name": "bench", "version": "1"}
            await player.ask(
                "initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=who
            )
            tools = (await player.ask("tools/list"))["tools"]
            player.manual = json.dumps(
                [(t["name"], t["description"], t["inputSchema"]) for t in tools]
            )
            yield player
        finally:
            process.stdin.close()
            await process.wait()


async def main(options):
    def tokens(texts):
        counted = subprocess.check_output(
            ["node", "-e", COUNT], input=json.dumps(texts).encode(), cwd=options.peer
        )
        return sum(json.loads(counted))

    async with contextlib.AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        site = await stack.enter_async_context(Site())
        docs = admin = None
        if options.docs:
            (app := web.Application()).router.add_static("/", options.docs, follow_symlinks=True)
            docs = f"http://127.0.0.1:{(await stack.enter_async_context(TestServer(app))).port}"
        if options.django:
            admin = await stack.enter_async_context(django(options.django, folder / "django"))
        places = [*filter(None, (site.url, docs, admin))]
        starts = {
            "pa": lambda: ours(folder / "pa", places),
            "peer": lambda: peer(folder / "peer", options.peer),
        }
        said, times = {}, defaultdict(lambda: defaultdict(list))
        for turn, mode in enumerate([None, *["read", "find"] * options.rounds]):
            async with contextlib.AsyncExitStack() as running:
                players = {}
                for name in sorted(starts, reverse=turn % 4 > 1):
                    players[name] = player = await running.enter_async_context(starts[name]())
                    if mode == "find":
                        await player.get_ready()
                    await run(player, "read", f"{site.url}/help", [], "Help")
                    if mode:
                        row = "first page, " + ("as used" if mode == "find" else "from nothing")
                        times[row][name].append(player.spent)
                    said["tools", name] = [player.manual]
                    await asyncio.sleep(1)  # A browser is busy for a while after it starts.
                if not mode:
                    continue
                if admin:
                    reset_django(folder / "django")
                plans = {n: errands(site.url, docs, admin, f"{n}-{turn}") for n in players}
                for errand in zip(*plans.values(), strict=True):
                    for name, (title, *plan) in zip(players, errand, strict=True):
                        site.tasks = Site().tasks
                        words, (opening, *batches) = await run(players[name], mode, *plan)
                        said[f"{title}, {mode}", name] = words
                        times[f"{title}, open"][name].append(opening)
                        times[f"{title}, act"][name].append(statistics.mean(batches))

    if options.show:
        print(*(text for words in said.values() for text in words), sep="\n")
    rows = sorted({row for row, _ in said})
    counts = {row: [tokens(said[row, name]) for name in starts] for row in rows}
    medians = {
        row: [statistics.median(times[row][name]) * 1000 for name in starts] for row in times
    }
    return all([report("tokens", counts, 0.5), report("ms", medians, 1)])


def reset_django(folder):
    with contextlib.closing(sqlite3.connect(folder / "db.sqlite3")) as db, db:
        for table in ("django_session", "django_admin_log", "auth_group"):
            db.execute(f"DELETE FROM {table}")


def report(unit, rows, target):
    print(f"{unit:26}{'pa':>7}{'peer':>7}  ratio, at most {target}")
    for row, (a, b) in rows.items():
        print(f"{row:26}{a:7.0f}{b:7.0f}  {a / b:.2f}{'  MISSED' * (a > b * target)}")
    return all(a <= b * target for a, b in rows.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--peer", type=lambda path: Path(path).resolve(), required=True)
    parser.add_argument("--docs", type=Path)
    parser.add_argument("--django")
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--show", action="store_true", help="print all calls and results")
    sys.exit(not asyncio.run(main(parser.parse_args())))
