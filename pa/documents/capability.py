"""Teaches `read_file` documents and tables, and offers the chart tool."""

import tempfile
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from harness.agent.tools import Context, Family, Tool
from harness.host import paths
from harness.host.errors import Problem
from harness.host.offload import Offload
from pa.chat import Post
from pa.documents.chart import Chart, Kind, Series
from pa.files import Files
from pa.hub import Hub

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
GUIDE = "read_file a table first. Work the figures out with Python in shell, then pass them here."


class Documents:
    def __init__(self, hub: Hub, files: Files) -> None:
        self._chat, self._files, self._offload = hub.chat, files, Offload(120)

    def teach(self, suffix: str, function: str, *more: str) -> None:
        async def read(path: Path) -> str:
            return str(await self._offload(f"pa.documents.{function}", str(path), *more))

        self._files.readers[suffix] = read

    async def chart(
        self,
        context: Context,
        kind: Kind,
        title: str,
        labels: Annotated[list[str | float], Meta(description="Text, or numbers on a scale")],
        series: list[Series],
        label_axis: str = "",
        value_axis: str = "",
        format: Literal["png", "html"] = "png",
    ) -> str:
        """Draw a chart and send it to the owner, as a picture or an interactive page. Each series
        has one value for each label. The axes take titles."""
        chart = Chart(kind, title, labels, series, label_axis, value_axis)
        if fault := chart.fault():
            raise Problem(fault)
        with tempfile.TemporaryDirectory() as folder:
            drawn = Path(folder, f"chart.{format}")
            await self._offload("pa.documents.drawing:draw", msgspec.to_builtins(chart), str(drawn))
            name = f"{title.replace('/', '-') or 'chart'}.{format}"
            saved = paths.save(self._files.workspace, "charts", name, drawn.read_bytes())
        post = Post(files=(str(await self._files.keep(saved)),), marked=context.marked)
        self._chat.send(context.conversation, post)
        return f"Sent, and saved as {self._files.show(saved)}."


def install(hub: Hub, files: Files) -> None:
    documents = Documents(hub, files)
    documents.teach(".pdf", "prose:read_pdf")
    documents.teach(".docx", "prose:read_docx")
    for suffix in (".csv", ".tsv"):
        documents.teach(suffix, "sheets:read_csv", str(files.workspace))
    for suffix in WORKBOOKS:
        documents.teach(suffix, "sheets:read_workbook", str(files.workspace))
    hub.tools.add_family(Family("charts", "draw and send one", [Tool.of(documents.chart)], GUIDE))
