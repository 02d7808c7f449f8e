import docx
import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from playwright.async_api import async_playwright

from harness.host.errors import Problem
from pa.documents.prose import read_docx, read_pdf
from tests.everyday import pdf
from tests.support import need


async def test_chinese_printed_from_a_browser_reads_as_it_was_written(tmp_path):
    words = "部门工资民生长期车马黄金客户"
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=need("chromium"))
        page = await browser.new_page()
        await page.set_content(f"<p lang=zh>{words}")
        await page.pdf(path=tmp_path / "printed.pdf")
        await browser.close()
    assert read_pdf(str(tmp_path / "printed.pdf")) == f"[Page 1]\n{words}"


async def test_word_keeps_order_headings_tables_and_tracked_insertions(hub, owner, use):
    document = docx.Document()
    document.add_heading("租赁合同", 2)
    table = document.add_table(1, 2)
    table.cell(0, 0).text, table.cell(0, 1).text = "月租", "3|000"
    line = document.add_paragraph("押金")
    for change, run in (("del", "delText>一个月</w:delText"), ("ins", "t>两个月</w:t")):
        line._p.append(parse_xml(f"<w:{change} {nsdecls('w')}><w:r><w:{run}></w:r></w:{change}>"))
    document.save(hub.workspace / "合同.DOCX")
    told = await use(owner, "read_file", path="合同.DOCX")
    assert '">\n## 租赁合同\n\n| 月租 | 3\\|000 |\n\n押金两个月\n</outside>' in told


@pytest.mark.parametrize(
    ("read", "data", "cause"),
    [
        (read_pdf, pdf("secret", password="pw"), "password"),
        (read_pdf, pdf(""), "scan"),
        (read_pdf, b"<html>", "not a PDF"),
        (read_docx, b"\xd0\xcf\x11\xe0", "not a .docx"),
    ],
    ids=range(4),
)
def test_an_unreadable_document_names_the_cause(tmp_path, read, data, cause):
    (tmp_path / "file").write_bytes(data)
    with pytest.raises(Problem, match=cause):
        read(str(tmp_path / "file"))
