import csv
import datetime
import json
import zipfile

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.host.errors import Problem
from pa.documents.sheets import read_csv, read_workbook
from pa.documents.table import tidy
from tests.everyday import SALARIES

CLEAN = {
    "工号": ["001", "002", "003"],
    "姓名": ["张伟", "李娜", "王喆"],
    "部门": ["研发部", "市场部", "研发部"],
    "实发工资": [18500, 12000.5, 21500],
}


@pytest.fixture
def read(tmp_path):
    """What the model is told, and the tidy copy of the first sheet."""

    def read(content):
        path, is_csv = tmp_path / "sheet", isinstance(content, bytes)
        path.write_bytes(content) if is_csv else content.save(path)
        told = (read_csv if is_csv else read_workbook)(str(path), str(tmp_path))
        return told, json.loads(next(tmp_path.glob("tables/*-1.json")).read_bytes())

    return read


def with_delimiter(delimiter):
    return "\r\n".join(map(delimiter.join, csv.reader(SALARIES.splitlines())))


@pytest.mark.parametrize(
    "data",
    [
        SALARIES.replace("¥", "￥").encode("gbk"),
        SALARIES.encode("utf-8-sig"),
        SALARIES.replace("合计", "").encode(),
        SALARIES.replace("\r\n", "\r").encode(),
        with_delimiter("\t").encode("utf-16"),
        b"sep=;\n" + with_delimiter(";").encode(),
        with_delimiter(";").translate(str.maketrans(",.", ".,")).encode(),
    ],
)
def test_a_salary_sheet_reads_alike_however_it_was_saved(read, data):
    told, table = read(data)
    assert table == CLEAN
    assert "sum 52000.5," in told and "row 7, 8." in told and "制表：赵敏" in told


def test_a_workbook_with_merged_headers_and_a_hidden_sheet(read):
    book = openpyxl.Workbook()
    day = datetime.date(2027, 1, 5)
    for row in [
        ["工资表"],
        ["部门", "入职", "应发", None],
        [None, None, "基本", "绩效"],
        ["研发部", day, 100, 0.1 + 0.2],
        [None, day, 200, "#DIV/0!"],
        ["研发部小计", None, 300],
    ]:
        book.active.append(row)
    for cells in ("A1:D1", "A2:A3", "B2:B3", "C2:D2", "A4:A5"):
        book.active.merge_cells(cells)
    book.create_sheet("旧").sheet_state = "hidden"
    told, table = read(book)
    assert table == {
        "部门": ["研发部", "研发部"],
        "入职": ["2027-01-05", "2027-01-05"],
        "应发 基本": [100, 200],
        "应发 绩效": ["0.3", "#DIV/0!"],
    }
    assert "'#DIV/0!' in row 5 is not a number" in told and "旧 (hidden)\nIt is empty" in told


@pytest.mark.parametrize(
    ("cells", "values", "doubt"),
    [
        (["(1,200)", "12.5%", "−3", "-", "１２元"], [-1200, 0.125, -3, None, 12], ""),
        (["2027/1/5", "2027年12月1日"], ["2027-01-05", "2027-12-01"], ""),
        (["13/01/2027", "02/03/2027"], ["2027-01-13", "2027-03-02"], ""),
        (["01/02/2027"], None, "either way round"),
        (["1.234", "5"], None, "may be 1.234 or 1234"),
        (["2026.1", "2026.10"], None, "years and months"),
        (["$5", "€6"], None, "currencies"),
        (["330102199001011234"], None, ""),
    ],
)
def test_a_value_is_understood_or_left_as_text_with_the_reason(cells, values, doubt):
    (column,) = tidy([["x"], *([cell] for cell in cells)], comma_may_be_decimal=True).columns
    assert column.values == (values or cells)
    assert doubt in column.doubt and bool(doubt) == bool(column.doubt)


def test_an_open_document_sheet_is_read(tmp_path):
    cell = '<table:table-cell office:value-type="float" office:value="{}"/>'
    rows = "".join(f"<table:table-row>{cell.format(n)}</table:table-row>" for n in (2027, 3, 4))
    with zipfile.ZipFile(path := tmp_path / "a.ods", "w") as package:
        package.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        package.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        package.writestr("content.xml", f'<table:table table:name="S">{rows}</table:table>')
    assert "2027: number; sum 7," in read_workbook(str(path), str(tmp_path))


def test_particulars_above_and_signatures_below_are_not_data(read):
    head, foot = "单位：星辰,,,期间：1月,币种：元", "制表：,赵敏,审核：,钱七,"
    told, table = read(f"{head}\n号,姓名,部门,应发,实发\n1,张伟,研发,9,8\n{foot}\n".encode())
    assert table == {"号": [1], "姓名": ["张伟"], "部门": ["研发"], "应发": [9], "实发": [8]}
    assert "row 4." in told


def test_a_count_of_days_is_a_date_only_under_a_header_that_says_so(read):
    _, table = read("入职日期,Updates\n44270,44270\n2020/1/2,5\n44270.5,6\n".encode())
    assert table["入职日期"] == ["2021-03-15", "2020-01-02", "2021-03-15 12:00:00"]
    assert table["Updates"] == [44270, 5, 6]


def test_a_decimal_comma_in_one_column_casts_doubt_on_a_point_in_another(read):
    told, table = read(b"pay\tbonus\n18.500\t800,25\n")
    assert table == {"pay": ["18.500"], "bonus": [800.25]} and "18.5 or 18500" in told


def test_a_row_of_units_is_not_data(read):
    told, table = read("姓名,身高,体重\n,cm,kg\n张伟,180,70\n".encode())
    assert table == {"姓名": ["张伟"], "身高": [180], "体重": [70]} and "row 2." in told


def test_a_large_table_is_summarised_whole_and_shown_in_part(read):
    told, table = read("\n".join(["n,twice", *(f"{n},{2 * n}" for n in range(5000))]).encode())
    assert "5,000 rows" in told and "sum 24995000," in told and "4999,9998" in told
    assert len(told) < 1000 and len(table["n"]) == 5000


def test_a_broken_file_names_the_cause(read, tmp_path):
    with pytest.raises(Problem, match="Row 2 opens a quote"):
        read(b'a,b\n1,"x\n2,y\n')
    with pytest.raises(Problem, match="really HTML or CSV"):
        read_workbook(str(tmp_path / "sheet"), str(tmp_path))


@given(st.lists(st.lists(st.text("01.,-%e() ¥a合计/", max_size=7), max_size=4), max_size=8))
def test_every_row_is_kept_or_accounted_for(rows):
    if table := tidy(rows):
        below = sum(any(map(str.strip, row)) for row in rows[table.header :])
        assert table.size + len(table.left_out) == below
        assert all(len(column.values) == table.size for column in table.columns)


@given(st.lists(st.integers(-(10**12), 10**12), min_size=1), st.sampled_from([",.", ".,", " ,"]))
def test_amounts_survive_their_formatting(cents, marks):
    cells = [f"{each / 100:,.2f}".translate(str.maketrans(",.", marks)) for each in cents]
    (column,) = tidy([["x"], *([cell] for cell in cells)]).columns
    assert column.values == [each / 100 for each in cents]
