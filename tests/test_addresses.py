"""Only servers that the test made are connected to. Other ranges meet a stub resolver."""

import ipaddress

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from harness.agent.messages import OWNER, Call, Message, Outside
from harness.agent.tools import Context
from harness.host.errors import Problem
from harness.host.network import Http
from harness.host.runtime import Runtime
from pa.addresses import (
    AddressConfig,
    Addresses,
    Closed,
    Route,
    is_public,
    parse,
    require_visit,
    site,
)

PUBLIC = "93.184.216.34"


def rules(*answers, proxy="none", **config):
    async def resolve(host):
        if not answers:
            raise OSError("no such name")
        return list(answers)

    return Addresses(AddressConfig(proxy=proxy, **config), resolve)


@pytest.mark.parametrize(
    "ip",
    [
        *("127.0.0.1", "0.0.0.0", "10.1.2.3", "172.16.0.1", "192.168.1.1", "169.254.1.1"),
        *("100.64.0.1", "224.0.0.1", "198.18.0.5", "::1", "::", "fe80::1", "fd00::1", "fec0::1"),
        *("::ffff:10.0.0.1", "::10.0.0.1", "64:ff9b::a00:1", "2002:a00:1::"),
    ],
)
def test_what_is_not_public(ip):
    assert not is_public(ipaddress.ip_address(ip))


@pytest.mark.parametrize("ip", [PUBLIC, "2606:2800:220:1::1", f"64:ff9b::{PUBLIC}"])
def test_what_is_public(ip):
    assert is_public(ipaddress.ip_address(ip))


@pytest.mark.parametrize(
    "address",
    ["file:///a", "javascript:go()", "http://a.test\\@b.test/", "http://u:p@a.test", "", "a b"],
)
def test_addresses_that_are_not_plainly_web_are_refused(address):
    with pytest.raises(Problem, match="http or https"):
        parse(address)


def test_a_site_is_its_host_and_unusual_port():
    given = ["WWW.Example.com/a", "http://example.com:80", "example.com:8443", "例子.cn"]
    sites = ["example.com", "example.com", "example.com:8443", "xn--fsqu00a.cn"]
    assert [site(parse(address)) for address in given] == sites


@pytest.mark.parametrize("host", ["2130706433", "0x7f.1", "127.1", "[::ffff:7f00:1]", "198.18.0.1"])
async def test_a_private_address_is_closed_however_it_is_spelled(host):
    with pytest.raises(Closed):
        await rules(PUBLIC, proxy="http://proxy.test").route(parse(f"http://{host}/"))


async def test_one_private_answer_closes_a_name():
    assert await rules(PUBLIC).route(parse("a.test")) == Route((PUBLIC,))
    with pytest.raises(Closed, match=r'adding "a\.test"'):
        await rules(PUBLIC, "10.0.0.1").route(parse("a.test"))


async def test_fake_addresses_serve_public_names_only():
    assert await rules("198.18.0.7").route(parse("a.test")) == Route(("198.18.0.7",))
    for name in ("router.lan", "nas", "localhost."):
        with pytest.raises(Closed):
            await rules("198.18.0.7").route(parse(name))


@pytest.mark.parametrize(
    "entry", ["jw.uni.test", "*.uni.test", "10.0.0.0/8", "JW.uni.test:443", "https://jw.uni.test/a"]
)
async def test_what_the_owner_opened_is_reached_without_the_proxy(entry):
    opened = rules("10.0.0.1", open=(entry,), proxy="http://proxy.test")
    assert await opened.route(parse("jw.uni.test")) == Route(("10.0.0.1",))


@pytest.mark.parametrize("entry", ["uni.test", "*.ni.test", "10.1.0.0/16", "jw.uni.test:8443"])
async def test_opening_one_place_opens_no_other(entry):
    with pytest.raises(Closed):
        await rules("10.0.0.1", open=(entry,)).route(parse("jw.uni.test"))


async def test_only_the_proxy_needs_to_know_a_public_name():
    behind = rules(proxy="socks5://proxy.test:1080")
    assert await behind.route(parse("a.test")) == Route(proxy="socks5://proxy.test:1080")
    with pytest.raises(OSError, match="no such name"):
        await behind.route(parse("router.lan"))


def test_a_bad_entry_is_named(tmp_path):
    runtime = Runtime(tmp_path, "pa", {"PA_ADDRESSES__OPEN": "10.0.0.0/88"})
    with pytest.raises(Problem, match=r"addresses\.open.*10\.0\.0\.0/88"):
        Addresses.of(runtime)
    runtime.db.close()


async def test_a_fetch_uses_the_checked_answer_and_checks_each_redirect():
    reached = []

    async def answer(request):
        reached.append(request.host)
        if "to" in request.query:
            raise web.HTTPFound(request.query["to"])
        return web.Response(text="hello")

    async with RawTestServer(answer) as opened, RawTestServer(answer) as closed:
        # Only the stub knows this name, so a second look-up would fail.
        addresses = rules("127.0.0.1", open=(f"127.0.0.1:{opened.port}",))
        start = parse(f"http://a.test:{opened.port}/")
        async with addresses.get(Http(), start.with_query(to="/next")) as response:
            assert (response.url.path, await response.text()) == ("/next", "hello")
        with pytest.raises(Closed):
            async with addresses.get(Http(), start.with_query(to=str(closed.make_url("/")))):
                pass
    assert reached == [f"a.test:{start.port}"] * 3


@pytest.mark.parametrize(
    ("address", "marked", "asked"),
    [
        ("https://new.test/?q=diary", False, []),
        ("https://new.test/?q=diary", True, [("new.test",)]),
        ("https://linked.test/page", True, []),
        ("https://linked.test/page?q=diary", True, [("linked.test",)]),
        ("https://named.test/", True, []),
    ],
)
def test_only_a_composed_address_in_a_marked_context_asks(address, marked, asked):
    class Asking(list):
        def require(self, context, permit):
            self.append(permit.targets)

    page = Message("tool", outside=(Outside("a page", "https://linked.test/page", foreign=True),))
    history = [Message("user", "看看named.test"), *[page][:marked]]
    policy = Asking()
    require_visit(policy, Context("c", OWNER, "e", Call("1", "open", "{}"), history), address)
    assert policy == asked
