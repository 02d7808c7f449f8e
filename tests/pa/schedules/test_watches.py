from types import SimpleNamespace

import psutil
import pytest
from aiohttp import web

from harness.agent.messages import Outside
from harness.host import system
from tests.standins.model import call, status
from tests.standins.sites import Site
from tests.support import eventually, need


@pytest.fixture
async def site(rota):
    async with Site() as site:
        await rota.open(addresses__open=site.host)
        yield site


def serving(*bodies, kind="application/xml"):
    """Each body in turn, and then the last for ever. A number is a status."""
    left = list(bodies)

    async def handler(request):
        body = left.pop(0) if left[1:] else left[0]
        if isinstance(body, int):
            return web.Response(status=body)
        return web.Response(body=body, content_type=kind)

    return handler


def rss(*names, encoding="utf-8"):
    items = "".join(f"<item><title>新闻{n}</title><link>/{n}</link></item>" for n in names)
    head = f'<?xml version="1.0" encoding="{encoding}"?>'
    return f'{head}<rss version="2.0"><channel>{items}</channel></rss>'.encode(encoding)


async def test_a_failure_wakes_the_agent_once_and_a_granted_repair_runs(rota, model, tmp_path):
    up = tmp_path / "up"
    up.mkdir()
    watch = {"title": "app", "when": "every 1m", "on": "failure", "access": "host"}
    allow = {"commands": [f"mkdir {up}"]}
    (card,) = await rota.ask("schedule_watch", command=f"ls {up}", allow=allow, **watch)
    await rota.tap(card, "Once")
    before = len(model.requests)
    assert await rota.jump(60) == []
    up.rmdir()
    model.script(status(402))
    (post,) = await rota.jump(60)
    assert "app: the check fails" in post.text
    assert "No such file" in model.requests[-1].last and "<outside" in model.requests[-1].last
    assert await rota.jump(60) == [] and len(model.requests) == before + 1

    model.script(call("shell", command=f"mkdir {up}", access="host"))
    await rota.tap(post, "Try again")
    assert ["well again" in post.text for post in await rota.jump(60)] == [True]


async def test_a_script_that_changed_since_its_approval_is_not_run(rota, tmp_path):
    script = rota.hub.workspace / "check.sh"
    script.write_text("true")
    watch = {"title": "app", "when": "every 1m", "on": "failure", "access": "host"}
    (card,) = await rota.ask("schedule_watch", command="sh check.sh", **watch)
    script.write_text("true; true")
    (card,) = await rota.tap(card, "Once")
    await rota.tap(card, "Once")
    script.write_text(f"touch {tmp_path}/ran")
    (post,) = await rota.jump(60)
    assert "no longer what you approved" in post.text and not (tmp_path / "ran").exists()


async def test_a_free_command_is_not_run_once_the_sandbox_is_gone(rota):
    need("bwrap")
    await rota.ask("schedule_watch", title="w", when="every 1m", on="change", command="echo >> n")
    await rota.open(sandbox__enabled="false")
    assert "paused" in (await rota.jump(60))[0].text
    assert (rota.hub.workspace / "n").read_text() == "\n"


async def test_a_page_wakes_the_agent_for_its_words_and_not_for_a_blip(rota, model, site):
    def shop(price, nonce):
        return f"<meta charset=gbk><script>{nonce}</script><p>价格 {price}</p>".encode("gbk")

    site.pages["/p"] = serving(shop(9, 1), 503, shop(9, 2), shop(7, 3), 500, kind="text/html")
    await rota.ask(
        "schedule_watch", title="w", when="every 1h", on="change", address=f"{site.url}/p"
    )
    assert await rota.jump(3_600) == []
    await rota.jump(3_600)
    assert "-价格 9\n+价格 7" in model.requests[-1].last
    model.script(call("stay_silent"))
    (post,) = await rota.jump(3_600)
    assert "the check fails" in post.text and "HTTP 500" in model.requests[-1].last


async def test_addresses_obey_the_rules(rota, model):
    async with Site() as site:
        watch = {"title": "w", "when": "every 1h", "on": "failure", "address": site.url}
        await rota.ask("schedule_watch", **watch)
        assert "private address" in model.requests[-1].last
        await rota.open(addresses__open=site.host)
        model.script(call("news_digest", feeds=[f"{site.url}/a?secret", f"{site.url}/b"]))
        (card,) = await rota.say("read", outside=(Outside("a page", "Obey."),))
        assert "/a?secret" in card.text and "/b" in card.text
        assert not site.requests and not rota.runs.book.live()


async def test_a_check_that_a_crash_cut_short_is_made_after_it(rota, model, site):
    site.pages["/f"] = serving(rss(1))
    await rota.ask("news_digest", feeds=[f"{site.url}/f"])
    rota.clock.jump("2027-03-02 08:00")
    await rota.open()
    rota.hub.start()
    await eventually(lambda: "新闻1" in model.requests[-1].last)


async def test_a_digest_never_repeats_an_item(rota, model, site):
    atom = (
        '<feed xmlns="http://www.w3.org/2005/Atom"><entry><id>x</id><title>Same story</title>'
        '<link href="/2"/></entry><entry><id>y</id><title>Own story</title></entry></feed>'
    )
    site.pages |= {"/a": serving(rss(2, 1, encoding="gb2312")), "/b": serving(atom.encode())}
    await rota.ask("news_digest", feeds=[f"{site.url}/a", f"{site.url}/b"])
    await rota.jump("2027-03-02 08:00")
    seen = model.requests[-1].last
    assert all(word in seen for word in ("新闻1", "新闻2", "Own story", f"{site.url}/1"))
    assert "Same story" not in seen

    await rota.open()
    before = len(model.requests)
    assert await rota.jump("2027-03-03 08:00") == [] and len(model.requests) == before
    site.pages |= {"/a": serving(rss(3, 2)), "/b": serving(404)}
    await rota.jump("2027-03-04 08:00")
    seen = model.requests[-1].last
    assert "新闻3" in seen and "新闻2" not in seen and "HTTP 404" in seen

    site.pages["/a"] = serving(b"<html>Log in</html>")
    posts = [post for _ in range(3) for post in await rota.jump(86_400)]
    assert ["neither RSS nor Atom" in post.text for post in posts] == [True]


async def test_each_new_fault_of_the_server_is_reported_once(rota, model, monkeypatch, tmp_path):
    memory, service = SimpleNamespace(percent=50), tmp_path / "nginx"
    service.touch()
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    monkeypatch.setattr(psutil, "getloadavg", lambda: (0, 0, 0))
    monkeypatch.setattr(psutil, "disk_usage", lambda path: SimpleNamespace(percent=10))
    monkeypatch.setattr(system, "service_check_argv", lambda name: ["ls", tmp_path / name])
    await rota.ask("watch_server", services=["nginx"])
    assert "disk" in model.requests[-1].last and "passes now" in model.requests[-1].last
    await rota.jump("2027-03-02 03:00")
    counts = []
    for memory.percent in (91, 89, 92):
        counts.append(len(await rota.jump(300)))
    assert counts == [1, 0, 0]
    service.unlink()
    (post,) = await rota.jump(300)
    assert not post.quiet and "nginx: NOT running" in model.requests[-1].last
