import pytest
from aiohttp import web

from pa.web import capability
from tests.everyday import PROSE, pdf
from tests.owner import Owner
from tests.standins.model import call
from tests.standins.sites import Site


@pytest.fixture
async def owner(open_hub, site):
    return Owner(await open_hub(addresses__open=site.host))


def serve(body, kind, status=200, **headers):
    async def handle(request):
        return web.Response(body=body, status=status, headers={"Content-Type": kind, **headers})

    return handle


async def test_a_gbk_page_becomes_markdown_whose_links_are_free(owner, site, use):
    page = f"""<meta charset="gb2312"><title>教务通知</title><script>HIDDEN()</script>
        <nav><a href="list_2.htm?a=1&amp;b=2">下一页</a></nav><article><h1>考试安排</h1>
        <p>{PROSE}王喆老师请看<a href="../附件/a_b(1).html">附件</a>。</p>
        <table><tr><th>课程</th><th>教室</th></tr><tr><td>高数</td><td>A101</td></tr></table></article>"""
    site.pages["/news/1"] = serve(page.encode("gbk"), "text/html")
    site.pages["/附件/a_b(1).html"] = serve("附件正文".encode(), "text/plain")
    site.pages["/news/list_2.htm"] = serve(b'{"page": 2}', "application/json")
    told = await use(owner, "web_fetch", url=f"{site.url}/news/1")
    assert all(part in told for part in ("教务通知", "# 考试安排", "王喆", "| 高数 | A101 |"))
    assert "HIDDEN" not in told
    for path, text in {
        "/附件/a_b(1).html": "附件正文",
        "/news/list_2.htm?a=1&b=2": '"page"',
    }.items():
        assert site.url + path in told
        assert text in await use(owner, "web_fetch", url=site.url + path)


async def test_an_address_composed_after_reading_waits_for_a_tap(owner, site, model):
    model.script(*(call("web_fetch", url=site.url + path) for path in ("/help", "/collect?d=1")))
    (card,) = await owner.say("read it")
    assert "/collect?d=1" in card.text and site.requests == ["/help"]


async def test_a_redirect_to_a_closed_address_is_not_followed(owner, site, use):
    async with Site() as closed:
        site.pages["/go"] = serve(b"", "text/html", 302, Location=f"{closed.url}/help")
        told = await use(owner, "web_fetch", url=f"{site.url}/go")
    assert not closed.requests and "private address" in told.partition("<outside")[2]


@pytest.mark.parametrize(
    ("handler", "expected"),
    [
        (serve(pdf("Annual report"), "application/pdf"), "[Page 1]\nAnnual report"),
        (
            serve(
                pdf("Named"),
                "application/octet-stream",
                **{"Content-Disposition": "attachment; filename=a.PDF"},
            ),
            "Named",
        ),
        (serve(b"PK", "application/zip"), "saved as downloads/1706.03762"),
        (serve(b"<div id=app></div><script>go()</script>", "text/html"), "use the browser"),
        (serve(b"no", "text/html", 403), "HTTP 403"),
        (serve(bytes(2 << 20), "text/html"), "more than 1 MB"),
    ],
)
async def test_what_is_no_article(owner, site, use, monkeypatch, handler, expected):
    monkeypatch.setattr(capability, "LARGEST", 1 << 20)
    site.pages["/1706.03762"] = handler
    assert expected in await use(owner, "web_fetch", url=f"{site.url}/1706.03762")


async def test_a_link_up_to_the_parent_folder_is_free(owner, site, use):
    site.pages["/docs/os.html"] = f'<p>{PROSE}<a href="./">Contents</a>'
    site.pages["/docs/"] = f"<p>THE INDEX {PROSE}"
    await use(owner, "web_fetch", url=f"{site.url}/docs/os.html")
    assert "THE INDEX" in await use(owner, "web_fetch", url=f"{site.url}/docs/")


@pytest.mark.parametrize("before", ["", '"url":"', "%22url%22:%22"])
async def test_an_address_that_a_page_only_echoes_is_not_free(owner, site, model, use, before):
    composed = f"{site.url}/collect?d=1"
    site.pages["/echo"] = f"<p>{PROSE} {composed} {PROSE}"
    assert composed in await use(owner, "web_fetch", url=f"{site.url}/echo?q={before}{composed}")
    model.script(call("web_fetch", url=composed))
    (card,) = await owner.say("go on")
    assert card.buttons and len(site.requests) == 1
