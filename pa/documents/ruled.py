"""A PDF's ruled tables, cell by cell. Plain text loses the column that a cell stood in."""

import json
import logging
from collections.abc import Iterator

import pdfplumber
from pdfplumber.table import Table

HEADING = "[A table, one row a line. ↑ and ← continue a merged cell.]"


def pages_with_tables(path: str, indexes: list[int]) -> dict[int, str]:
    """By index, each of these pages that has any: its other text, and then its tables."""
    logging.getLogger("pdfminer").setLevel(logging.ERROR)
    found = {}
    with pdfplumber.open(path) as pdf:
        for index in indexes:
            page = rest = pdf.pages[index]
            lines = []
            for table in page.find_tables():
                if len(table.rows) > 1 and len(table.columns) > 1:
                    rest = rest.outside_bbox(table.bbox, strict=False)
                    lines += [HEADING, *(json.dumps(r, ensure_ascii=False) for r in _rows(table))]
            if lines:
                found[index] = "\n".join([rest.extract_text(use_text_flow=True), *lines]).strip()
            page.close()
    return found


def _rows(table: Table) -> Iterator[list[str]]:
    lefts = sorted({cell[0] for cell in table.cells})
    for row, texts in zip(table.rows, table.extract(), strict=True):
        spans = [(cell[0], cell[2]) for cell in row.cells if cell]
        marks = ("←" if any(a < left < b for a, b in spans) else "↑" for left in lefts)
        yield [mark if text is None else text for text, mark in zip(texts, marks, strict=True)]
