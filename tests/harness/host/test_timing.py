from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.host.errors import Problem
from harness.host.timing import parse

ZONE = ZoneInfo("Asia/Shanghai")
NOW = datetime(2027, 3, 5, 9, 30, tzinfo=ZONE).timestamp()  # A Friday.
ZONES = st.sampled_from(["America/New_York", "Australia/Lord_Howe", "America/Santiago", "UTC"])


@pytest.mark.parametrize(
    ("when", "first"),
    [
        ("in 20m", "03-05 09:50"),
        ("In 1 hour 30 minutes", "03-05 11:00"),
        ("in 1.5h", "03-05 11:00"),
        ("every 2h", "03-05 11:30"),
        ("every 2w from 2027-04-01 08:00", "04-01 08:00"),
        ("every 1d from 2027-03-01 08:00", "03-06 08:00"),
        ("0 8 * * 1-5", "03-08 08:00"),
        ("cron 0 8 L * *", "03-31 08:00"),
        ("2027/3/6 8：05", "03-06 08:05"),
        ("2027-03-06T8:05", "03-06 08:05"),
        ("2027-03-06T00:00:00Z", "03-06 08:00"),
    ],
)
def test_the_forms_that_models_write(when, first):
    due = parse(when, NOW, ZONE).after(NOW, ZONE)
    assert f"{datetime.fromtimestamp(due, ZONE):%m-%d %H:%M}" == first


@pytest.mark.parametrize(
    ("when", "why"),
    [
        ("2026-03-06 08:00", "It is now Fri 2027-03-05 09:30"),
        ("2027-03-06", "no time of day"),
        ("tomorrow", "Write `when` as"),
        ("in 2 months", "s, m, h, d or w"),
        ("in 999999999w", "too far"),
        ("every 10s", "too often"),
        ("0 8 30 2 *", "not a time"),
        ("* * * * * *", "not a time"),
    ],
)
def test_what_cannot_be_kept_is_refused_with_the_reason(when, why):
    with pytest.raises(Problem, match=why):
        parse(when, NOW, ZONE)


@given(st.text("in every from0123456789-:*/,.smhdw ", max_size=40))
def test_any_text_has_a_future_or_is_refused(when):
    try:
        timing = parse(when, NOW, ZONE)
    except Problem:
        return
    assert timing.after(NOW, ZONE) > NOW


@given(ZONES, st.integers(0, 23), st.integers(0, 59), st.booleans())
def test_a_daily_time_comes_once_a_day_all_year(name, hour, minute, cron):
    zone = ZoneInfo(name)
    when = f"{minute} {hour} * * *" if cron else f"every 1d from 2027-03-01 {hour}:{minute:02}"
    timing, times = parse(when, NOW, zone), [NOW]
    for _ in range(260):
        times.append(timing.after(times[-1], zone))
    local = [datetime.fromtimestamp(time, zone) for time in times[1:]]
    assert (
        len({time.date() for time in local}) == 260 == (local[-1].date() - local[0].date()).days + 1
    )
    # Only a time that the clocks skip may move.
    assert sum((time.hour, time.minute) != (hour, minute) for time in local) <= 1


@pytest.mark.parametrize(
    ("when", "words"),
    [
        ("0 8 * * 1-5", "Mon to Fri 08:00"),
        ("30 21 * * * until 2027-03-12", "daily 21:30, until 2027-03-12"),
        ("0 0,20 * * 0,3", "Wed Sun 00:00 20:00"),
        ("0 8 1 * *", "cron 0 8 1 * *"),
    ],
)
def test_the_usual_rhythms_are_put_in_words(when, words):
    assert parse(when, NOW, ZONE).describe(ZONE) == words


def test_a_repeat_runs_on_its_last_day_and_then_ends():
    timing = parse("0 21 * * * until 2027-03-05", NOW, ZONE)
    assert timing.after(timing.after(NOW, ZONE), ZONE) is None
