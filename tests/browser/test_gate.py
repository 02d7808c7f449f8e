import asyncio
import base64
import contextlib

from aiohttp import web
from playwright.async_api import async_playwright

from pa.addresses import AddressConfig, Addresses
from pa.browser import chromium
from pa.browser.gate import Gate
from pa.browser.wire import BrowserConfig, Setup


@contextlib.asynccontextmanager
async def through(resolve, token=None, **config):
    """A connection to a gate, and how to ask it for an address."""
    gate = Gate(Addresses(AddressConfig(**{"proxy": "none"} | config), resolve), {})
    async with await gate.listen() as server:
        reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
        key = base64.b64encode(f"pa:{gate.token if token is None else token}".encode()).decode()

        async def ask(*lines):
            for line in lines:
                writer.write(
                    f"{line} HTTP/1.1\r\nHost: a\r\nProxy-Authorization: Basic {key}\r\n\r\n".encode()
                )
            return await reader.read()

        with contextlib.closing(writer):
            yield ask


async def loopback(host):
    return ["127.0.0.1"]


async def test_it_needs_its_token(site):
    for token in ("", "wrong"):
        async with through(loopback, token, open=(site.host,)) as ask:
            assert b" 407 " in await ask(f"GET {site.url}/help")
    assert not site.requests


async def test_a_site_gets_the_checked_connection_and_never_the_token(site):
    async def echo(request):
        return web.Response(status=407, text=str(request.headers))

    site.pages["/"] = echo
    async with through(loopback, open=("a.test",)) as ask:
        answer = await ask(f"GET http://a.test:{site.port}/")
    assert b" 502 " in answer and b"'Host'" in answer and b"Basic" not in answer


async def test_a_request_for_another_host_cannot_ride_along(site, other):
    async with through(loopback, open=(site.host,)) as ask:
        await ask(f"GET {site.url}/help", f"GET {other.url}/second")
    assert not other.requests and "/second" not in site.requests


async def test_a_fake_ip_proxy_is_given_the_name():
    async def proxy(reader, writer):
        asked = await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n" + asked)
        writer.close()

    async def fake(host):
        return ["198.18.0.7"]

    async with await asyncio.start_server(proxy, "127.0.0.1") as server:
        address = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        async with through(fake, proxy=address) as ask:
            assert b"CONNECT a.test:80 " in await ask("GET http://a.test/")


async def test_the_browser_asks_for_nothing_but_the_page(site, tmp_path, monkeypatch):
    async def resolve(host):
        asked.add(host)
        if host != "a.test":
            raise OSError("no such name")
        return ["127.0.0.1"]

    asked = set()
    monkeypatch.setattr(chromium, "Addresses", lambda config: Addresses(config, resolve))
    rules = AddressConfig(open=("a.test",), proxy="none")
    browser = chromium.Chromium(Setup(BrowserConfig(), rules, str(tmp_path), str(tmp_path)))
    async with async_playwright() as playwright, browser.running(playwright):
        page = await browser.context.new_page()
        await page.goto(f"http://a.test:{site.port}/signin")
        await page.get_by_label("Password").fill("made-up")
        await page.get_by_role("button").click()
        await page.goto(f"http://a.test:{site.port}/form")
    assert asked == {"a.test"}
