import asyncio
import contextlib
import io
import json
import re

import psutil
import pyotp
import pytest
from aiohttp import web
from PIL import Image
from playwright.async_api import async_playwright
from yarl import URL

from harness.host.errors import Problem
from tests.standins.model import call, calls
from tests.standins.pilot import act, fly, ref, visit
from tests.standins.sites import Site
from tests.support import eventually, free_port, need

MARKER, SEED = "marker <&> 密码", "MADEUPKEYMADEUPKEYMADEUPKEY23456"
REACH = """<img src="{0}/image"><iframe src="{0}/frame"></iframe><img src="/away?{0}/moved">
<button onclick="window.open('{0}/popup')">Pop</button><script>
const socket = new WebSocket("{0}/socket".replace("http", "ws"));
const worker = new Worker(URL.createObjectURL(new Blob(
    ["fetch('{0}/worker').catch(() => 0).then(() => postMessage(0))"])));
Promise.allSettled([
    fetch("{0}/fetch"), ...[[socket, "close"], [worker, "message"], [window, "load"]].map(
        ([source, name]) => new Promise(done => source.addEventListener(name, done)))
]).then(() => document.body.append("All tried"))</script>"""
WAYS = {"/image", "/frame", "/moved", "/popup", "/socket", "/worker", "/fetch"}


async def away(request):
    raise web.HTTPFound(request.query_string)


async def see_that_only_open_places_are_reached(agent, site, other):
    async with Site() as closed:
        site.pages["/away"] = away
        for far in (other, closed):
            site.pages[f"/{far.port}"] = REACH.format(far.url)
            await agent.open(f"{site.url}/{far.port}")
            assert "has not appeared" not in await agent.act(("wait", None, "All tried"))
            await agent.act(("click", "Pop"))
        assert set(other.requests) >= WAYS
        for url in (closed.url, f"{site.url}/away?{closed.url}/"):
            assert f"{closed.host} is a private address" in await agent.open(url)
        assert "own error page" in await agent.act(("press", None, "Enter"))
        assert not closed.requests


async def test_no_request_of_a_page_reaches_a_closed_address(start, site, other, tmp_path):
    (docs := tmp_path / "docs").mkdir()
    (private := tmp_path / "private.txt").write_text("my diary")
    (docs / "a.html").write_text(f'Manual <iframe src="{private.as_uri()}"></iframe>')
    agent = await start(browser__folders=docs)
    await see_that_only_open_places_are_reached(agent, site, other)
    assert "Local files are closed" in await agent.open(private.as_uri())
    assert "Manual" in await agent.open((docs / "a.html").as_uri())
    assert "my diary" not in await agent.read()


async def test_an_attached_browser_obeys_the_rules_and_stays_the_owners(
    start, site, other, tmp_path, monkeypatch
):
    monkeypatch.setenv("HOME", str(tmp_path))
    port = free_port()
    async with async_playwright() as playwright, Site() as owners:
        browser = await playwright.chromium.launch_persistent_context(
            tmp_path / "theirs",
            executable_path=need("chromium"),
            # The proxy keeps its calls home on this machine.
            args=[f"--remote-debugging-port={port}", f"--proxy-server={owners.host}"],
        )
        agent = await start(browser__attach=f"http://127.0.0.1:{port}")
        await see_that_only_open_places_are_reached(agent, site, other)
        (tab := browser.pages[0]).set_default_timeout(30_000)
        await tab.goto(f"{owners.url}/help")
        dialog = asyncio.ensure_future(tab.wait_for_event("dialog"))
        asked = asyncio.ensure_future(tab.evaluate("confirm('Mine?')"))
        await dialog
        await agent.read()
        await dialog.result().accept()
        assert await asked
        async with tab.expect_download():
            await tab.evaluate(
                "Object.assign(document.createElement('a'), {href: '/help', download: 'a.htm'}).click()"
            )
        await eventually((tmp_path / "Downloads/a.htm").exists)
        await start()
        await eventually(lambda: browser.pages == [tab])
        assert await tab.title() == "Help"
        await browser.close()


async def test_a_secret_goes_only_where_it_is_bound_and_is_never_seen(start, site, other, model):
    agent = await start()
    for name, value in (("pw", MARKER), ("otp", SEED), ("pin", "731")):
        await agent.hub.api["secrets"]("set", name, value, [site.url])
    other.pages["/"] = '<input aria-label="Theirs">'
    site.pages["/"] = f"""<p id="echo" style="background:red;height:40px">Nothing yet</p>
        <form action="/collect"><input name="pw" aria-label="Word" oninput="echo.innerText = value">
        <input name="otp" aria-label="Code"><input name="pin" aria-label="Pin">
        <input name="new" aria-label="New"><input type="password" value="saved-by-hand" title="Old">
        <button>Send</button></form><iframe src="{other.url}"></iframe>"""

    async def red():
        await agent.read(screenshot=True)
        (jpeg,) = [image for message in agent.seen.messages for image in message.images]
        pixel = Image.open(io.BytesIO(jpeg)).getpixel((500, 30))
        return pixel[0] > 200 > pixel[1]

    await agent.open(site.url)
    assert await red()
    assert "may be used only with" in await agent.act(("secret", "Theirs", "pw"))
    # What the model typed, piece by piece, is no link of the page's.
    assert f"{other.url}/?x" in await agent.act(
        ("fill", "Code", f"{other.url}/?"), ("press", "Code", "x")
    )
    await agent.do(visit(f"{other.url}/?x"))
    assert "Open an address" in agent.posts[0].text
    await agent.act(("fill", "Theirs", "hello"))
    assert f"Act on {other.host}" in agent.posts[0].text
    shown = await agent.act(
        ("secret", "Word", "pw"),
        ("totp", "Code", "otp"),
        ("secret", "Pin", "pin"),
        ("new_password", "New", "forum"),
    )
    assert len(re.findall(r'\[(Word|Code|Pin|New)\]\(\d+ textbox = "•••"', shown)) == 4
    assert not await red()
    await agent.act(("click", "Send"))

    sent = URL(next(path for path in site.requests if "collect" in path)).query
    made = json.loads((agent.hub.home / "vault.json").read_bytes())["forum"]
    assert (sent["pw"], sent["pin"], sent["new"]) == (MARKER, "731", made["value"])
    assert made["places"] == [site.url] and pyotp.TOTP(SEED).verify(sent["otp"], valid_window=2)
    everything = "".join(seen.text for seen in model.requests)
    for value in ("marker", SEED, sent["otp"], sent["new"][4:], "saved-by-hand"):
        assert value not in everything


async def test_only_a_plain_login_to_its_own_account_needs_no_tap(start, site, other):
    agent = await start()
    await agent.hub.api["secrets"]("set", "owners", "made-up-word", [other.url])
    fields = '<input title="{0} name" name="name"><input title="{0} word" type="password">'
    site.pages["/"] = '<input title="Diary">'
    other.pages["/"] = f"""<form action="/collect">{fields.format("Login")}
        <input type="checkbox" title="Stay"><button>Enter</button><button>Erase</button></form>
        <form>{fields.format("Order")}<textarea>Ten boxes</textarea><button>Buy</button></form>"""
    await agent.open(site.url)
    await agent.act(("fill", "Diary", "private"))
    await agent.open(other.url)
    await agent.act(("fill", "Login name", "小帕"), ("new_password", "Login word", "own"))
    assert "log in here unasked" in agent.posts[0].text
    await agent.owner.tap(agent.posts[0], "Once")

    name, word = ("fill", "Login name", "小帕"), ("secret", "Login word", "own")
    for steps in (
        [("fill", "Login name", "private"), word, ("click", "Enter")],
        [name, ("secret", "Login word", "owners"), ("click", "Enter")],
        [name, word, ("press", "Login word", "x")],
        [name, word, ("click", "Erase")],
        [name, word, ("click", "Buy")],
        [("fill", "Order name", "小帕"), ("secret", "Order word", "own"), ("click", "Buy")],
    ):
        await agent.act(*steps)
        assert "Act on" in agent.posts[0].text, steps
    assert not any("?" in path for path in other.requests)
    await agent.act(name, word, ("fill", "Stay", "True"), ("click", "Enter"), ("wait", None, 0))
    assert URL(next(p for p in other.requests if "collect" in p)).query["name"] == "小帕"


async def test_a_page_is_not_shown_before_its_slow_style_lets_it_load(start, site):
    async def style(request):
        await asyncio.sleep(float(request.query_string))
        return web.Response(content_type="text/css")

    agent = await start()
    site.pages["/style"] = style
    for wait in (0.5, 60):
        site.pages[f"/{wait}"] = (
            f'Top<link rel=stylesheet href="/style?{wait}"><script>0</script>Here'
        )
    assert "Here" in await agent.open(f"{site.url}/0.5")
    assert "still loading" in await agent.open(f"{site.url}/60")

    # Ours replaces Playwright's list, so it must keep up with it.
    (line,) = (
        " ".join(process.cmdline())
        for process in psutil.Process().children(recursive=True)
        if process.parent().name().startswith("node")
    )
    theirs, ours = (set(names.split(",")) for names in re.findall(r"disable-features=(\S+)", line))
    assert theirs <= ours


async def test_each_conversation_has_its_tabs_and_the_base_of_its_changes(start, site, model):
    agent = await start()
    rows = "".join(f"<p>Row {n} <a href='/help?{n}'>more {n}</a></p>" for n in range(1500))
    site.pages["/long"] = f"""{rows}<button onclick="this.before('Added')">Add</button>
        <script>onscroll = () => document.title = "Scrolled"</script>"""
    assert "read_more" in await agent.open(f"{site.url}/long")
    found = await agent.read(find="row 777 ", links=True)
    assert f"{site.url}/help?777" in found and len(found) < 600

    second = type(agent)(agent.hub, model, "terminal:second")
    assert "No page is open" in await second.read()
    await second.do(
        calls(visit(f"{site.url}/help"), visit(f"{site.url}/form")),
        f"{site.url}/help {site.url}/form",
    )
    assert "then press Enter" in second.seen.text and "[Full name]" in second.seen.text

    changes = await agent.act(("scroll", None, "down"), ("click", "Add"))
    assert "Scrolled" in changes and "+ Added" in changes and len(changes) < 400
    agent.hub.transcript.clear(agent.owner.conversation)
    assert "Row 0" in await agent.act(("wait", None, 0))


async def test_stop_ends_a_batch_before_its_last_step(start, site, model):
    agent = await start()
    site.pages["/"] = """<button onclick="fetch('/collect?first')">First</button>
        <button onclick="fetch('/collect?last')">Last</button>"""
    await agent.open(site.url)
    fly(model, act(("click", "First"), ("wait", None, 2), ("click", "Last")))
    await agent.owner.write("Go on")
    await eventually(lambda: "/collect?first" in site.requests)
    await agent.hub.conversations.stop(agent.owner.conversation)
    await agent.read()  # This would wait for the batch to end.
    assert "/collect?last" not in site.requests


async def test_it_recovers_from_whatever_goes_wrong(start, site):
    async def never(request):
        await asyncio.Future()

    def kill(word):
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error):
                line = " ".join(process.cmdline())
                if word in line and str(agent.hub.home) in line:
                    process.kill()

    agent = await start(browser__page_seconds=4)
    site.pages["/never"] = never
    site.pages["/trap"] = """<button onclick="setTimeout(() => { for (;;); })">Spin</button>
        <select title="Size"><option>S<option>M</select><a href="/help" target="_blank">Help</a>"""
    stale = ref(await agent.open(f"{site.url}/form"), "Next")
    await agent.open(f"{site.url}/trap")
    assert "Nothing was done" in await agent.act(("click", stale))
    assert "Choose from: S | M" in await agent.act(("fill", "Size", "XL"))
    assert "Tabs: 1 " in await agent.act(("click", "Help"))
    assert "[Spin]" in await agent.act(("tab", None, 1))
    assert "does not respond" in await agent.act(("click", "Spin"))
    assert "HTTP 404" in await agent.open(f"{site.url}/missing")
    assert "Timeout" in await agent.open(f"{site.url}/never")
    assert "[Next]" in await agent.open(f"{site.url}/form")
    assert "Not found" in await agent.act(("back", None))

    site.pages["/deep"] = "<div>text<p>more</p>" * 400
    assert "nested more than 100" in await agent.open(f"{site.url}/deep")

    kill("--type=renderer")
    await eventually(lambda: _says(agent, "No page is open"))
    assert "[Next]" in await agent.open(f"{site.url}/form")
    kill("--remote-debugging-pipe")
    await eventually(lambda: "stopped" in agent.hub.health.parts["browser"].detail())
    assert "[Next]" in await agent.open(f"{site.url}/form")
    assert "Chrome/" in await agent.hub.health.parts["browser"].check()


async def _says(agent, text):
    return text in await agent.read()


async def test_with_no_browser_it_says_how_to_get_one(start, tmp_path):
    agent = await start(browser__executable=tmp_path / "absent")
    with pytest.raises(Problem, match="Install Chrome, Edge or Chromium"):
        await agent.hub.health.parts["browser"].check()
    assert "Install Chrome" in await agent.do(call("browser_read"))


async def test_a_file_that_holds_a_secret_is_not_uploaded(start, site):
    agent = await start()
    agent.hub.secrets.add("key", MARKER)
    (agent.hub.workspace / "site.env").write_text(f"KEY={MARKER}", "utf-8")
    (agent.hub.workspace / "cv.txt").write_text("Nothing to hide", "utf-8")
    site.pages["/"] = '<input type="file" aria-label="File">'
    await agent.open(site.url)
    assert "holds a stored secret" in await agent.act(("upload", "File", "site.env"))
    assert "Attached cv.txt" in await agent.act(("upload", "File", "cv.txt"))
