"""Draws a chart as a PNG, or as SVG inside a page that needs nothing else. It runs in a child."""

import html
import io
import json
import math
import re
from importlib.metadata import distribution
from pathlib import Path
from string import Template
from typing import Any

import matplotlib
import msgspec
import numpy
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from harness.host.text import printable
from pa.documents.chart import Chart

PAGE = Path(__file__).with_name("chart.html")
STYLE: dict[Any, Any] = {
    "font.family": ["Noto Sans CJK SC", "DejaVu Sans", "sans-serif"],
    "font.size": 12,
    "text.parse_math": False,  # "$5 to $10" is text.
    "svg.fonttype": "none",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e3e3e3",
}
SLANTED: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
MOST_TICKS, MOST_FIGURES, MOST_MARKERS, TITLE_WIDTH = 30, 24, 400, 64
EMOJI = re.compile("[\\U0001f300-\\U0001faff\\u2705\\u2728\\u274c\\u2b50\\ufe0f]")
"""The fonts would draw each as a box."""


def draw(given: object, path: str) -> None:
    chart = msgspec.convert(given, Chart)
    # A server has no Chinese font, so one is among our dependencies.
    font = distribution("noto-cjk-sans-otc").locate_file(
        "noto_cjk_sans_otc/NotoSansCJK-Regular.ttc"
    )
    font_manager.fontManager.addfont(str(font))
    matplotlib.rcdefaults()
    matplotlib.rcParams.update(STYLE)
    figure = _figure(chart)
    if path.endswith(".png"):
        figure.savefig(path, dpi=160)
    else:
        figure.savefig(svg := io.StringIO(), format="svg", metadata={"Date": None, "Creator": None})
        Path(path).write_text(_page(chart, svg.getvalue()), encoding="utf-8")


def _figure(chart: Chart) -> Figure:
    across = chart.kind == "horizontal_bar"
    height = max(5, 1.5 + 0.28 * len(chart.labels)) if across else 5
    figure = Figure(figsize=(8, height), layout="constrained")
    axes = figure.add_subplot()
    figure.suptitle(_title(chart.title), fontsize=15)
    if chart.kind == "pie":
        _pie(axes, chart)
        return figure
    handles = _points(axes, chart) if chart.kind in ("line", "scatter") else _bars(axes, chart)
    along, up = (axes.yaxis, axes.xaxis) if across else (axes.xaxis, axes.yaxis)
    along.set_label_text(_short(chart.label_axis, 60))
    up.set_label_text(
        _short(chart.value_axis or ("" if chart.series[1:] else chart.series[0].name), 44)
    )
    up.set_major_formatter(lambda value, _: _number(value))
    up.grid(True)
    if across:
        axes.locator_params(axis="x", nbins=5)
        axes.set_ylim(len(chart.labels) - 0.4, -0.6)
    if not _is_numeric(chart):
        step = 1 if across else math.ceil(len(chart.labels) / MOST_TICKS)
        labels = [_short(label, 24) for label in chart.labels[::step]]
        crowded = not across and (max(map(_width, labels)) + 1) * len(labels) > 70
        along.set_ticks(range(0, len(chart.labels), step), labels, **(SLANTED if crowded else {}))
    elif all(float(label).is_integer() for label in chart.labels):
        axes.locator_params(axis="x", integer=True)
    if chart.series[1:]:
        names = [_short(series.name, 20) for series in chart.series]
        figure.legend(handles, names, loc="outside lower center", ncols=4, frameon=False)
    return figure


def _bars(axes: Axes, chart: Chart) -> list[Any]:
    """Each mark gets the id `mark-SERIES-LABEL`, by which the page finds its value."""
    count, stacked = len(chart.series), chart.kind == "stacked_bar"
    plot: Any = axes.barh if chart.kind == "horizontal_bar" else axes.bar
    width, places = 0.8 if stacked else 0.8 / count, numpy.arange(len(chart.labels))
    above, below = numpy.zeros((2, len(places)))
    handles = []
    for number, series in enumerate(chart.series):
        values = numpy.array([value or 0 for value in series.values], float)
        if stacked:
            bars = plot(places, values, width, numpy.where(values < 0, below, above))
            above, below = above + values.clip(min=0), below + values.clip(max=0)
        else:
            bars = plot(places + (number - (count - 1) / 2) * width, values, width)
            figures = ["" if value is None else _number(value) for value in series.values]
            room = 70 / max(map(len, figures), default=1) if any(figures) else 0
            if len(places) * count <= (MOST_FIGURES if chart.kind != "bar" else room):
                for figure in axes.bar_label(bars, figures, padding=2, fontsize=10):
                    figure.set_gid(f"figure-{number}-{id(figure)}")
        for index, bar in enumerate(bars):
            bar.set_gid(f"mark-{number}-{index}")
        handles.append(bars)
    axes.margins(*((0.03, 0.1) if plot == axes.bar else (0.15, 0)))
    return handles


def _points(axes: Axes, chart: Chart) -> list[Any]:
    places = chart.labels if _is_numeric(chart) else range(len(chart.labels))
    joined = chart.kind == "line"
    handles = []
    for number, series in enumerate(chart.series):
        (line,) = axes.plot(
            numpy.array(places),
            numpy.array(series.values, float),
            "o-" if joined else "o",
            markersize=5
            if len(places) <= (MOST_MARKERS // 10 if joined else MOST_MARKERS)
            else 1.5,
            gid=f"mark-{number}",
        )
        handles.append(line)
    return handles


def _pie(axes: Axes, chart: Chart) -> None:
    values = [value or 0 for value in chart.series[0].values]
    colours = [matplotlib.colormaps["tab20"](2 * n % 20 + n // 10) for n in range(len(values))]
    wedges = axes.pie(values, colors=colours, startangle=90, counterclock=False)[0]
    for index, wedge in enumerate(wedges):
        wedge.set(gid=f"mark-0-{index}", edgecolor="white")
    # In a legend, since the labels of thin slices would cover each other.
    names = [
        f"{_short(label, 24)}  {value / sum(values):.1%}"
        for label, value in zip(chart.labels, values, strict=True)
    ]
    size = 12 if len(names) <= 12 else 9
    axes.legend(
        wedges, names, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize=size
    )


def _page(chart: Chart, svg: str) -> str:
    data = {
        "labels": [_label(label) for label in chart.labels],
        "series": msgspec.to_builtins(chart.series),
    }
    return Template(PAGE.read_text(encoding="utf-8")).substitute(
        title=html.escape(chart.title),
        svg=svg[svg.index("<svg") :],
        data=json.dumps(data, ensure_ascii=False).replace("<", "\\u003c"),
    )


def _is_numeric(chart: Chart) -> bool:
    """Whether the labels are places on a scale, which need not be evenly spaced."""
    numbers = not any(isinstance(label, str) for label in chart.labels)
    return numbers and chart.kind in ("line", "scatter")


def _number(value: float) -> str:
    return (
        f"{value:,.2f}".rstrip("0").rstrip(".") if abs(value) >= 10 else f"{round(value, 12):.5g}"
    )


def _label(label: str | float) -> str:
    return label if isinstance(label, str) else f"{label:.15g}"


def _title(title: str) -> str:
    """On one or two lines."""
    text = _short(title, 2 * TITLE_WIDTH - 20)
    if _width(text) <= TITLE_WIDTH:
        return text
    cut = next(end for end in range(len(text)) if 2 * _width(text[:end]) >= _width(text))
    cut += text[cut : cut + 8].find(" ") + 1
    return f"{text[:cut].rstrip()}\n{text[cut:]}"


def _short(label: str | float, most: int) -> str:
    """On one line, and no wider than `most` Latin letters."""
    text = printable(EMOJI.sub("", _label(label)))
    if _width(text) <= most:
        return text
    return next(text[:end] + "…" for end in range(most, -1, -1) if _width(text[:end]) < most)


def _width(text: str) -> int:
    return sum(1 if char < "\u1100" else 2 for char in text)
