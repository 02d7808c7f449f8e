from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.host.errors import Problem
from pa.timetable.courses import Course, Holiday, Source, Swap, build, spans, weeks

MONDAY = date(2027, 9, 6)
PERIODS = ("8:00-8:45", "8:55-9:40", "10:00-10:45")


def term(periods="1-2", start=MONDAY, **more):
    return build("t", Source(start, PERIODS, (Course("A", 1, periods, "1-2"),), **more))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1-3,5-6周", [1, 2, 3, 5, 6]),
        ("第１～３周、第5周", [1, 2, 3, 5]),
        ("1-6周（单）", [1, 3, 5]),
        ("双周1-6", [2, 4, 6]),
        ("Weeks 1–6 even", [2, 4, 6]),
        ("1-2周,5-8周(双)", [1, 2, 6, 8]),
        ("1-3单,6-8双", [1, 3, 6, 8]),
        ("1-3,6-7周，单周", [1, 3, 7]),
        ("{1-2(周)}", [1, 2]),
        ("{第1-4周|单周}", [1, 3]),
        ("周次：1‑2周(全)", [1, 2]),
        ("1-2周 4周", [1, 2, 4]),
        ("1-3周，5-8周 单周", [1, 3, 5, 7]),
        ("1-3周(单),4-5周", [1, 3, 4, 5]),
        ("Wk1 to 2 and 4", [1, 2, 4]),
    ],
)
def test_weeks_as_schools_write_them(text, expected):
    assert weeks(text) == expected


@pytest.mark.parametrize(
    "text",
    ["", "单周", "0-3", "8-1", "1-99", "1 2", "2单", "1-4,6-9(双周)", "单周(1-7,10-16)", "1-3-5"],
)
def test_weeks_that_are_unclear_are_refused(text):
    with pytest.raises(Problem):
        weeks(text)


@given(st.sets(st.integers(1, 53), min_size=1))
def test_weeks_come_back_from_their_spans(numbers):
    assert weeks(spans(numbers)) == sorted(numbers)


@given(st.text("0123-,，周单双第() ", max_size=12))
def test_any_weeks_are_read_or_refused(text):
    try:
        assert set(weeks(text)) <= set(range(1, 54))
    except Problem as problem:
        assert "week" in str(problem)


@pytest.mark.parametrize(
    ("periods", "hours"),
    [
        ("1,2节", ["08:00-09:40"]),
        ("[01-02-03节]", ["08:00-10:45"]),
        ("[01-03节]", ["08:00-10:45"]),
        ("1、3", ["08:00-08:45", "10:00-10:45"]),
    ],
)
def test_periods_as_schools_write_them(periods, hours):
    assert [lesson.hours for lesson in term(periods).lessons if lesson.day == MONDAY] == hours


@pytest.mark.parametrize(
    ("wrong", "why"),
    [
        ({"periods": "3-4"}, "not among the 3"),
        ({"periods": "11:00-1:30"}, "24-hour"),
        ({"start": date(2027, 9, 5)}, "is a Sunday"),
        ({"periods": "2:00-3:40"}, "24-hour"),
        ({"start": None}, "term_start"),
        ({"holidays": (Holiday(date(2026, 10, 1), date(2026, 10, 7)),)}, "outside the term"),
    ],
)
def test_a_doubtful_timetable_is_refused(wrong, why):
    with pytest.raises(Problem, match=why):
        term(**wrong)


def test_classes_that_move_to_another_day_leave_their_own():
    moved = term(swaps=(Swap(date(2027, 9, 11), date(2027, 9, 13)),))
    assert [lesson.day.day for lesson in moved.lessons] == [6, 11]
    assert "covers only" in moved.describe(date(2028, 3, 1))
