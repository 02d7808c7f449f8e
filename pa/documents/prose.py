"""PDF and Word files as text. This runs in a child process."""

import re
import unicodedata
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from harness.host.errors import Problem

MOST_PAGES, LONGEST = 2_000, 5_000_000
TABLE_PAGES = 20
"""Pages that are searched for tables, which takes several times as long as their text."""
WORD = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
BREAKS = {f"{WORD}tab": "\t", f"{WORD}br": "\n", f"{WORD}noBreakHyphen": "-"}
# A text box is stored twice, and moved text also stays where it was.
UNSEEN = ("}Fallback", f"{WORD}del", f"{WORD}moveFrom", f"{WORD}pPr")
# A PDF printed from a browser holds radicals and ligatures that only look like the characters meant.
# Unicode normalises most of them, but not the simplified radicals.
LOOKALIKES = {
    code: unicodedata.normalize("NFKC", chr(code))
    for code in (*range(0x2E80, 0x2FD6), *range(0xFB00, 0xFB07))
} | str.maketrans(
    "㬵⺠⻁⻄⻅⻆⻉⻋⻓⻔⻘⻙⻚⻛⻜⻝⻢⻣⻤⻥⻦⻧⻨⻩⻪⻬⻮⻰⻳⼾⺒",
    "胶民虎西见角贝车长门青韦页风飞食马骨鬼鱼鸟卤麦黄黾齐齿龙龟户巳",
)


def read_pdf(path: str) -> str:
    from pypdf import PdfReader
    from pypdf.errors import FileNotDecryptedError, PyPdfError

    try:
        pages = PdfReader(path).pages
        if len(pages) > MOST_PAGES:
            raise Problem(f"The PDF has over {MOST_PAGES} pages. Split it with pypdf in shell.")
        texts = [page.extract_text().strip() for page in pages]
        lined = [index for index, page in enumerate(pages) if _has_lines(page)][:TABLE_PAGES]
    except FileNotDecryptedError:
        raise Problem("The PDF has a password. Ask for a copy without one.") from None
    except PyPdfError:
        raise Problem("This is not a PDF, or it is damaged. Ask for it again.") from None
    if not any(texts):
        raise Problem(
            "The PDF holds no text, so it is probably a scan. Save its pictures in shell "
            "(pypdf's page.images), and look at them with read_file."
        )
    if lined:
        from pa.documents.ruled import pages_with_tables

        with suppress(Exception):  # What only the second library cannot read is still read.
            ruled = pages_with_tables(path, lined)
            texts = [ruled.get(index, text) for index, text in enumerate(texts)]
    text = "\n\n".join(
        f"[Page {number}]\n{text or '[No text: a picture or a scan.]'}"
        for number, text in enumerate(texts, 1)
    )
    return _limited(text.translate(LOOKALIKES))


def _has_lines(page: Any) -> bool:
    """Whether it draws enough rectangles and lines for a grid."""
    contents = page.get_contents()
    return contents is not None and len(re.findall(rb"\d (?:re|l)\s", contents.get_data())) > 5


def read_docx(path: str) -> str:
    from xml.etree.ElementTree import ParseError, fromstring

    try:
        with zipfile.ZipFile(path) as package:
            wanted = r"word/(document\d*|styles|footnotes|endnotes|comments)\.xml"
            found = filter(None, (re.fullmatch(wanted, name) for name in package.namelist()))
            parts = {
                each[1].rstrip("0123456789"): fromstring(package.read(each[0])) for each in found
            }
        document = parts.pop("document")
    except (zipfile.BadZipFile, KeyError, ParseError):
        raise Problem(
            "This is not a .docx file, or it is damaged or has a password. Ask for it saved "
            "again as .docx or PDF."
        ) from None
    # A style's id differs with the language of Word, but its name does not.
    levels = {
        style.get(f"{WORD}styleId"): int(heading[1])
        for style in parts.pop("styles", ())
        if (heading := re.fullmatch(r"(?i)heading (\d)", _setting(style, "name")))
    }
    blocks = [*_blocks(document, levels)]
    for name, part in parts.items():
        if notes := [*_blocks(part, {})]:
            blocks += [f"[The {name}:]", *notes]
    return _limited("\n\n".join(blocks)) or "[It holds no text.]"


def _blocks(parent: Any, levels: dict[str | None, int]) -> Iterator[str]:
    for node in parent:
        if node.tag == f"{WORD}tbl":
            yield "\n".join(
                "| " + " | ".join(_cells(row)) + " |" for row in node.iterfind(f"{WORD}tr")
            )
        elif node.tag != f"{WORD}p":
            yield from _blocks(node, levels)
        elif text := _text(node).strip():
            level = levels.get(_setting(node, f"pPr/{WORD}pStyle"), 0)
            listed = node.find(f"{WORD}pPr/{WORD}numPr") is not None
            yield f"{'#' * level} {text}" if level else f"- {text}" if listed else text


def _cells(row: Any) -> Iterator[str]:
    for cell in row.iterfind(f"{WORD}tc"):
        yield " ".join(_text(cell).split()).replace("|", "\\|")
        yield from [""] * (int(_setting(cell, f"tcPr/{WORD}gridSpan") or 1) - 1)


def _text(node: Any) -> str:
    """As it reads with all tracked changes accepted."""
    if node.tag.endswith(UNSEEN):
        return ""
    if node.tag.endswith("}t"):
        return str(node.text or "")
    return BREAKS.get(node.tag) or "".join(map(_text, node)) + "\n" * (node.tag == f"{WORD}p")


def _setting(node: Any, path: str) -> str:
    found = node.find(WORD + path)
    return "" if found is None else str(found.get(f"{WORD}val", ""))


def _limited(text: str) -> str:
    if len(text) > LONGEST:
        raise Problem(f"It has over {LONGEST:,} characters. Split it with Python in shell.")
    return text
