import warnings
from typing import get_args

import pytest
from matplotlib import font_manager
from PIL import Image
from playwright.async_api import async_playwright

from pa.documents.chart import Kind
from pa.documents.drawing import draw
from tests.support import need

HOSTILE = "</script><img src=x onerror=alert(1)> $5 & $6"


def chart(kind, **more):
    series = [
        {"name": "_一月", "values": [1200.5, None, 3]},
        {"name": HOSTILE, "values": [4, 5, 6]},
    ]
    labels = [1, 2, 4] if kind == "scatter" else ["研发部", HOSTILE, "王喆\x01"]
    given = {
        "kind": kind,
        "title": f"💰 工资 {HOSTILE}",
        "labels": labels,
        "label_axis": "",
        "value_axis": "元",
    }
    return given | {"series": series[: 1 if kind == "pie" else 2]} | more


@pytest.mark.parametrize("kind", get_args(Kind))
def test_no_character_is_missing_on_a_machine_without_chinese_fonts(tmp_path, monkeypatch, kind):
    fonts = font_manager.fontManager
    monkeypatch.setattr(fonts, "ttflist", [f for f in fonts.ttflist if f.name == "DejaVu Sans"])
    with warnings.catch_warnings(action="error"):  # Matplotlib warns of each missing glyph.
        draw(chart(kind), str(tmp_path / "chart.png"))
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


def test_a_long_title_stays_inside_the_picture(tmp_path):
    draw(chart("bar", title="各部门实发工资总额对比" * 8), str(path := tmp_path / "chart.png"))
    with Image.open(path) as picture:
        assert picture.convert("L").crop((0, 0, 12, 120)).getextrema() == (255, 255)


async def test_the_page_is_interactive_needs_nothing_and_keeps_labels_as_text(tmp_path):
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=need("chromium"))
        page, trouble = await browser.new_page(), []
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("request", lambda sent: sent.url.startswith("file:") or trouble.append(sent))
        for kind, mark in (("bar", "#mark-0-2"), ("line", "#mark-0 use >> nth=1")):
            series = [{"name": "一月", "values": [1, None, 3]}, chart(kind)["series"][1]]
            draw(chart(kind, series=series), str(path := tmp_path / f"{kind}.html"))
            await page.goto(path.as_uri())
            await page.hover(mark)
            assert (await page.inner_text("#tip")).endswith("\n一月: 3")
            assert "研发部" in await page.locator("svg text").all_text_contents()
            assert HOSTILE in await page.inner_text("table")
            await page.uncheck("input >> nth=0")
            assert await page.is_hidden(mark) and not await page.locator("img").count()
        await browser.close()
    assert not trouble


@pytest.mark.parametrize(
    ("given", "advice"),
    [
        (chart("bar", labels=["a"]), "needs 1 values"),
        (chart("pie", series=[{"name": "a", "values": [1, -1, 2]}]), "Use bars"),
        (chart("scatter", labels=["a", "b", "c"]), "must be numbers"),
        (chart("bar", labels=["a"] * 101), "1 to 100"),
    ],
)
async def test_what_cannot_be_drawn_is_explained(owner, use, given, advice):
    assert advice in await use(owner, "chart", **given)
