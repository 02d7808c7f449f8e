"""Spreadsheets for the model: their rows, a summary of each column, and a tidy copy for Python.

This runs in a child process.
"""

import csv
import hashlib
import io
import json
import math
import re
from collections import Counter
from itertools import islice
from pathlib import Path

from harness.host import paths
from harness.host.errors import Problem
from pa.documents.table import Column, Rows, tidy

WHOLE_ROWS, WHOLE_LENGTH, HEAD, TAIL = 500, 30_000, 12, 4
MOST_CELLS, MOST_DESCRIBED = 5_000_000, 100
TOO_LARGE = f"It has over {MOST_CELLS:,} cells. Read it in parts with pandas in shell."


def read_csv(path: str, workspace: str) -> str:
    from charset_normalizer import from_bytes

    encodings = ["utf_8", "utf_16", "gb18030"]
    found = from_bytes(Path(path).read_bytes(), cp_isolation=encodings, threshold=9).best()
    if found is None or "\0" in (text := str(found).removeprefix("\ufeff")):
        raise Problem("This is not UTF-8, UTF-16 or GBK text. Ask for it as CSV UTF-8 or .xlsx.")
    csv.field_size_limit(len(text) + 1)
    if declared := re.match(r"sep=(.)[\r\n]+", text):
        text = text[declared.end() :]
    delimiter = declared[1] if declared else max(",\t;|，", key=lambda each: _fit(text, each))
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    rows = list(reader)
    if rows and rows[-1] and rows[-1][-1].endswith(("\n", "\r")) and text.count('"') % 2:
        raise Problem(f"Row {len(rows)} opens a quote that never closes. Mend it with shell.")
    if len(rows) * max(map(len, rows), default=0) > MOST_CELLS:
        raise Problem(TOO_LARGE)
    return _describe(rows, _copy_name(path, 1), Path(workspace), delimiter)


def read_workbook(path: str, workspace: str) -> str:
    from python_calamine import (
        CalamineError,
        CalamineWorkbook,
        MergedCellsNotSupported,
        PasswordError,
        SheetVisibleEnum,
    )

    parts = []
    try:
        # Given a path, it would go by the suffix, which exports often get wrong.
        with open(path, "rb") as file, CalamineWorkbook.from_filelike(file) as book:
            for index, facts in enumerate(book.sheets_metadata):
                try:
                    sheet = book.get_sheet_by_index(index, load_merged_cells=True)
                    merged = sheet.merged_cell_ranges
                except MergedCellsNotSupported:  # In .ods.
                    sheet, merged = book.get_sheet_by_index(index, load_merged_cells=False), []
                if (sheet.total_height + 1) * (sheet.total_width + 1) > MOST_CELLS:
                    raise Problem(TOO_LARGE)
                rows = [[*map(_cell, row)] for row in sheet.to_python(False, preserve_errors=True)]
                _unmerge(rows, merged)
                hidden = "" if facts.visible == SheetVisibleEnum.Visible else " (hidden)"
                about = _describe(rows, _copy_name(path, index + 1), Path(workspace))
                parts.append(f"# Sheet {facts.name}{hidden}\n{about}")
    except PasswordError:
        raise Problem("The workbook has a password. Ask for a copy without one.") from None
    except CalamineError:
        raise Problem(
            "This workbook is damaged, or is really HTML or CSV, as many exports are. Look at "
            "its first bytes with shell."
        ) from None
    return "\n\n".join(parts)


def _fit(text: str, delimiter: str) -> tuple[int, int]:
    """How many of the first rows this delimiter splits alike, and into how many cells."""
    rows = islice(csv.reader(io.StringIO(text[:100_000], newline=""), delimiter=delimiter), 100)
    widths = Counter(len(row) for row in rows if row)
    lone = widths.pop(1, 0)
    count, width = max(((count, width) for width, count in widths.items()), default=(0, 0))
    return (count, width) if delimiter == "," or count * 2 >= lone else (0, 0)


def _cell(value: object) -> str:
    return f"{value:.15g}" if isinstance(value, float) else str(getattr(value, "value", value))


def _unmerge(rows: Rows, ranges: list[tuple[tuple[int, int], tuple[int, int]]]) -> None:
    """A merged label holds for all its cells. A merged amount is there only once."""
    for (top, left), (bottom, right) in ranges:
        label = "".join(rows[top][left : left + 1]) if top < len(rows) else ""
        if not re.fullmatch(r"[-\d.e+]*", label):
            for row in rows[top : bottom + 1]:
                row[left : right + 1] = [label] * len(row[left : right + 1])


def _copy_name(path: str, sheet: int) -> str:
    with open(path, "rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()[:8]
    return f"tables/{digest}-{sheet}.json"


def _describe(rows: Rows, copy: str, workspace: Path, delimiter: str = ",") -> str:
    if not (table := tidy(rows, comma_may_be_decimal=delimiter == ";")):
        return "It is empty."
    lines = [f"{table.size:,} rows under the header in row {table.header}. Columns:"]
    lines += map(_summary, table.columns[:MOST_DESCRIBED])
    if table.columns[MOST_DESCRIBED:]:
        lines.append(f"And {len(table.columns) - MOST_DESCRIBED} more.")
    if table.left_out:
        numbers = ", ".join(map(str, table.left_out[:20])) + "…" * (len(table.left_out) > 20)
        lines.append(f"Not counted, as totals, headers or notes: row {numbers}.")
    # Unlike CSV, JSON keeps an id such as 007 as text, and nothing in it becomes a formula.
    columns = {column.name: column.values for column in table.columns}
    try:
        paths.replace(workspace / copy, json.dumps(columns, ensure_ascii=False).encode())
        lines.append(
            f"In Python, use this tidy copy: pd.read_json('{copy}', dtype=False, "
            "convert_dates=False, precise_float=True)"
        )
    except OSError as error:
        lines.append(f"No tidy copy could be saved as {copy}: {error.strerror}.")
    return "\n".join((*lines, "", _sample(rows, delimiter)))


def _summary(column: Column) -> str:
    present = [value for value in column.values if value is not None]
    numbers = [value for value in present if not isinstance(value, str)]
    if numbers:
        total = math.fsum(numbers)
        facts = {
            "sum": total,
            "mean": total / len(numbers),
            "min": min(numbers),
            "max": max(numbers),
        }
        about = "number; " + ", ".join(f"{name} {value:.12g}" for name, value in facts.items())
    else:
        counts = Counter(map(str, present))
        common = ", ".join(f"{value[:30]} ({count})" for value, count in counts.most_common(5))
        about = f"text; {len(counts):,} distinct" + f": {common}" * (len(counts) < len(present))
    empty = len(column.values) - len(present)
    return f"- {column.name}: {about}{f'; {empty:,} empty' * bool(empty)}. {column.doubt}".strip()


def _sample(rows: Rows, delimiter: str) -> str:
    """The rows as they were saved: all of a small table, and the ends of a large one."""

    def written(rows: Rows) -> str:
        csv.writer(text := io.StringIO(), delimiter=delimiter, lineterminator="\n").writerows(rows)
        return text.getvalue()

    rows = [row for row in rows if any(row)]
    if len(rows) <= WHOLE_ROWS and len(text := written(rows)) <= WHOLE_LENGTH:
        return text
    head, tail = (written(part)[: WHOLE_LENGTH // 8] for part in (rows[:HEAD], rows[HEAD:][-TAIL:]))
    return f"{head}\n[Cut: the tidy copy has every row.]\n{tail}"
