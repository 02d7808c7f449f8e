"""Finds the table in a sheet as people keep one, with a title, totals and typed-in amounts."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache

Rows = list[list[str]]

MISSING = {"", "-", "--", "—", "/", "N/A", "n/a", "NA", "#N/A", "null", "NULL", "NaN", "nan"}
TOTAL = re.compile(
    r"(?i)((grand |sub-?)?totals?|sum|average|平均值?|.{0,12}[合总小]\s*计|汇总)\s*[:：]?"
)
CURRENCY = re.compile(r"[¥$€£元]|RMB|CNY|USD|EUR")
POINT = re.compile(r"[-+]?(?=\.?\d)(\d*|[1-9]\d{0,2}(?:[, ']\d{3})+)(?:\.(\d*))?([eE][-+]?\d\d?)?")
COMMA = re.compile(r"[-+]?(\d+|[1-9]\d{0,2}(?:[. ']\d{3})+)(?:,(\d+))?([eE][-+]?\d\d?)?")
CENTS = re.compile(r"-?[\d.]+,\d\d")
GROUPING = re.compile(r"\D")
IDENTIFIER = re.compile(r"0\d+|\d{16,}")
REMARK = re.compile(r"[^\d:：]{1,20}[:：](?!//).*", re.DOTALL)
MONTH = re.compile(r"(19[5-9]|20[0-4])\d\.(0?[1-9]|1[0-2])")
DATED = re.compile(r"(?i)(?<![a-z])date|日期|生日")
SERIAL = re.compile(r"[1-6]\d{4}(\.\d+)?")
YEAR_FIRST = re.compile(r"(\d{4})([-/.年])(\d\d?)[-/.月](\d\d?)日?( .*)?")
YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4})( .*)?")


@dataclass(frozen=True)
class Column:
    name: str
    values: Sequence[str | float | None]
    doubt: str = ""
    """What a reader must know before trusting the values."""


@dataclass(frozen=True)
class Table:
    header: int
    """Rows are numbered from 1, as in the sheet."""
    columns: list[Column]
    size: int
    left_out: list[int]


def tidy(rows: Rows, *, comma_may_be_decimal: bool = False) -> Table | None:
    filled = {
        number: cells for number, row in enumerate(rows, 1) if any(cells := [*map(str.strip, row)])
    }
    if not filled:
        return None
    numbers, width = [*filled], max(map(len, filled.values()))
    for cells in filled.values():
        cells += [""] * (width - len(cells))
    # A title, a date or a note fills few cells, or one merged cell.
    widest = max(_variety(filled[number]) for number in numbers[:50])
    first = last = next(
        index
        for index, number in enumerate(numbers)
        if _variety(filled[number]) >= (widest if _is_remark(filled[number]) else 0.6 * widest)
    )
    if numbers[first + 1 :] and _is_subheader(filled[numbers[first]], filled[numbers[first + 1]]):
        last += 1
    headers = [filled[number] for number in numbers[first : last + 1]]
    end = len(numbers)
    while end > last + 1 and _is_foot(filled[numbers[end - 1]], filled[numbers[last + 1]], widest):
        end -= 1
    kept = [
        number
        for number in numbers[last + 1 : end]
        if filled[number] not in headers and not TOTAL.fullmatch(next(filter(None, filled[number])))
    ]
    if kept[2:] and _is_total(filled[kept[-1]], [filled[number] for number in kept[:-1]]):
        kept.pop()
    if kept[1:] and _is_units(filled[kept[0]], filled[kept[1]]):
        del kept[0]
    comma_may_be_decimal |= any(CENTS.fullmatch(cell) for n in kept[:200] for cell in filled[n])
    columns: dict[str, Column] = {}
    for index in range(width):
        name = " ".join(" ".join(dict.fromkeys(row[index] for row in headers)).split())
        cells = [filled[number][index] for number in kept]
        if name or any(cells):
            while not name or name in columns:
                name = f"{name} (column {index + 1})".strip()
            columns[name] = _column(name, cells, kept, comma_may_be_decimal)
    left_out = sorted({*numbers[last + 1 :]} - {*kept})
    return Table(numbers[last], [*columns.values()], len(kept), left_out)


def _variety(cells: list[str]) -> int:
    """How many cells are filled, with a label that is merged across several counted once."""
    return sum(
        bool(cell) and (cell != before or bool(POINT.fullmatch(cell)))
        for before, cell in zip(["", *cells], cells, strict=False)
    )


def _is_remark(cells: list[str]) -> bool:
    """Such as "Period: January", or the line of signatures under a payroll."""
    return all(map(REMARK.fullmatch, filter(None, cells)))


def _is_foot(row: list[str], top: list[str], widest: int) -> bool:
    if widest > 2 and _variety(row) == 1:
        return True
    labelled = REMARK.fullmatch(next(filter(None, row)))
    return bool(labelled) and any(map(_is_amount, top)) and not any(map(_is_amount, row))


def _is_subheader(upper: list[str], lower: list[str]) -> bool:
    """The second row of a header has no numbers, and names the columns of a merged group."""
    grouped = any(
        (not upper[i] or upper[i] == upper[i - 1]) and upper[i - 1] and lower[i] and lower[i - 1]
        for i in range(1, len(upper))
    )
    spanned = any(
        above and below in ("", above) for above, below in zip(upper, lower, strict=False)
    )
    return grouped and spanned and not any(map(POINT.fullmatch, lower))


def _is_total(row: list[str], above: Rows) -> bool:
    """A sum with no label: it stands where the other rows have a name or a number of their own."""
    amounts = {index: _amount(cell, POINT) for index, cell in enumerate(row) if cell}
    if row[0] or not above[0][0] or None in amounts.values():
        return False
    return any(
        abs(sum(_amount(each[index], POINT) or 0 for each in above) - amount) < 0.01
        for index, amount in amounts.items()
        if amount
    )


def _is_units(row: list[str], below: list[str]) -> bool:
    """Such as (kg) or 元, and nothing over a column of names."""
    return (
        all(
            _amount(cell, POINT) is None and _amount(under, POINT) is not None
            for cell, under in zip(row, below, strict=True)
            if cell not in MISSING
        )
        and "" in row
    )


def _column(name: str, cells: list[str], rows: list[int], comma_may_be_decimal: bool) -> Column:
    if DATED.search(name):
        cells = [_from_serial(cell) if SERIAL.fullmatch(cell) else cell for cell in cells]
    texts = [cell or None for cell in cells]
    distinct = [cell for cell in dict.fromkeys(cells) if cell not in MISSING]
    if not distinct or any(map(IDENTIFIER.fullmatch, distinct)):
        return Column(name, texts)
    if all(map(MONTH.fullmatch, distinct)) and any(cell.endswith(".10") for cell in distinct):
        # As numbers, October and January would be one.
        return Column(name, texts, "Left as text: these look like years and months.")
    if all(YEAR_FIRST.fullmatch(cell) or YEAR_LAST.fullmatch(cell) for cell in distinct):
        return _dates(name, cells, distinct)
    sample = distinct[:: len(distinct) // 200 + 1]
    if 2 * sum(not _is_amount(cell) for cell in sample) > len(sample):
        return Column(name, texts)

    def doubtful(cell: str, why: str) -> Column:
        return Column(
            name, texts, f"Left as text: {cell[:40]!r} in row {rows[cells.index(cell)]} {why}."
        )

    readings = []
    for form in (POINT, COMMA):
        amounts = {cell: _amount(cell, form) for cell in distinct}
        readings.append(amounts)
        if None not in amounts.values() and not comma_may_be_decimal:
            break
    whole = [amounts for amounts in readings if None not in amounts.values()]
    if not whole:
        likely = min(readings, key=lambda amounts: [*amounts.values()].count(None))
        return doubtful(next(c for c in distinct if likely[c] is None), "is not a number")
    if whole[0] != whole[-1]:
        cell = next(cell for cell in distinct if whole[0][cell] != whole[-1][cell])
        return doubtful(cell, f"may be {whole[0][cell]} or {whole[-1][cell]}. Ask which")
    signs = CURRENCY.findall(unicodedata.normalize("NFKC", " ".join(distinct)))
    if len({"¥" if sign in ("元", "RMB", "CNY") else sign for sign in signs}) > 1:
        return Column(name, texts, "Left as text: it mixes currencies.")
    return Column(name, [whole[0].get(cell) for cell in cells])


def _is_amount(cell: str) -> bool:
    return _amount(cell, POINT) is not None or _amount(cell, COMMA) is not None


def _amount(cell: str, form: re.Pattern[str]) -> float | None:
    if not (found := form.fullmatch(cell)):
        cell = CURRENCY.sub("", unicodedata.normalize("NFKC", cell)).strip().replace("−", "-")
        cell = re.sub(r"^\((.*)\)$|^-\s+(.*)|^(.*)-$", r"-\1\2\3", cell)
        found = form.fullmatch(cell.removesuffix("%").strip())
    if not found or len(cell) > 40:
        return None
    whole, fraction, exponent = found.groups("")
    digits = "-" * cell.startswith("-") + (GROUPING.sub("", whole) or "0")
    if cell.endswith("%"):
        return float(f"{digits}.{fraction}e{int(exponent[1:] or 0) - 2}")
    return float(f"{digits}.{fraction}{exponent}") if fraction or exponent else int(digits)


def _from_serial(cell: str) -> str:
    """A date that has lost its format is Excel's count of days."""
    moment = datetime(1899, 12, 30) + timedelta(seconds=round(float(cell) * 86_400))
    return str(moment).removesuffix(" 00:00:00")


def _dates(name: str, cells: list[str], distinct: list[str]) -> Column:
    """As 2027-01-31, so that they sort."""
    late = [found for found in map(YEAR_LAST.fullmatch, distinct) if found]
    day_first = any(int(found[1]) > 12 or found[2] == "." for found in late)
    if late and day_first == any(int(found[3]) > 12 for found in late):
        doubt = f"Left as text: in {late[0][0]!r}, day and month could be either way round."
        return Column(name, [cell or None for cell in cells], doubt)

    @cache
    def iso(cell: str) -> str | None:
        if found := YEAR_FIRST.fullmatch(cell):
            year, _, month, day, time = found.groups("")
        elif found := YEAR_LAST.fullmatch(cell):
            month, _, day, year, time = found.groups("")
            day, month = (month, day) if day_first else (day, month)
        else:
            return None
        return f"{year}-{month:0>2}-{day:0>2}{time}"

    return Column(name, [*map(iso, cells)])
