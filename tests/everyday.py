"""Files and fixtures for the tests of web, documents, voice, skills and MCP."""

import io
import sys

import pytest

from tests.standins.model import call
from tests.standins.services import Services
from tests.standins.sites import Site
from tests.support import ROOT

__all__ = ["services", "site", "use"]

AWKWARD = {"command": sys.executable, "args": ROOT / "tests" / "standins" / "mcp_server.py"}
SALARIES = """某某公司2027年1月工资表,,,
,,,
工号,姓名,部门,实发工资
001,张伟,研发部,"¥18,500.00"
002,李娜,市场部,"¥12,000.50"
003,王喆,研发部,"¥21,500.00"
合计,,,"¥52,000.50"
制表：赵敏,,,
""".replace("\n", "\r\n")
PROSE = "This paragraph is long enough to be taken for the article, and not for a menu. " * 4


@pytest.fixture
async def site():
    async with Site() as site:
        yield site


@pytest.fixture
def services(site):
    return Services(site)


@pytest.fixture
def use(model):
    """Have the model make one call for an `Owner`, and return what it was told."""

    async def use(owner, tool, /, **arguments):
        model.script(call(tool, **arguments))
        await owner.say("please")
        assert model.requests[-1].messages[-1].role == "tool", owner.seen[-1].text
        return model.requests[-1].last

    return use


def server(name, **settings):
    """The keywords that set `[mcp.name]`."""
    return {f"mcp__{name}__{key}": value for key, value in settings.items()}


def pdf(*pages, password=""):
    from pypdf import PdfWriter
    from pypdf.generic import DictionaryObject, NameObject, StreamObject

    def names(**pairs):
        return DictionaryObject({NameObject(f"/{key}"): value for key, value in pairs.items()})

    writer = PdfWriter()
    font = names(Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    for text in pages:
        page, stream = writer.add_blank_page(600, 800), StreamObject()
        stream.set_data(f"BT /F 12 Tf 50 700 Td ({text}) Tj ET".encode())
        page.replace_contents(stream)
        page[NameObject("/Resources")] = names(Font=names(F=font))
    if password:
        writer.encrypt(password)
    writer.write(data := io.BytesIO())
    return data.getvalue()
