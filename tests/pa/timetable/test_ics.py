from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from harness.host.errors import Problem
from pa.timetable import ics
from pa.timetable.courses import Source, build

NOW = datetime(2027, 3, 1, tzinfo=ZoneInfo("Asia/Shanghai"))
FILE = """BEGIN:VCALENDAR
VERSION:2.0
BEGIN:VEVENT
UID:a
SUMMARY:高数\\, 上
LOCATION:A101
DTSTART;TZID=Asia/Shanghai:20270301T080000
DTEND;TZID=Asia/Shanghai:20270301T094000
RRULE:FREQ=WEEKLY;INTERVAL=2;COUNT=4
EXDATE;TZID=Asia/Shanghai:20270315T080000
END:VEVENT
BEGIN:VEVENT
UID:a
RECURRENCE-ID;TZID=Asia/Shanghai:20270329T080000
SUMMARY:高数补课
DTSTART:20270329T230000Z
DURATION:PT1H
END:VEVENT
BEGIN:VEVENT
UID:b
SUMMARY:取消的课
STATUS:CANCELLED
DTSTART:20270302T080000
END:VEVENT
BEGIN:VEVENT
UID:c
SUMMARY:第一周
DTSTART;VALUE=DATE:20270301
END:VEVENT
END:VCALENDAR
""".encode()
LESSONS = [
    "2027-03-01 08:00-09:40 高数, 上 A101",
    "2027-03-30 07:00-08:00 高数补课",
    "2027-04-12 08:00-09:40 高数, 上 A101",
]


@pytest.mark.parametrize(
    "data",
    [
        FILE,
        FILE.replace(b"\n", b"  \n"),
        b"\xef\xbb\xbf\r\n" + FILE.replace(b"\n", b"\r\n"),
        FILE.replace(b"\xe9\xab\x98", b"\xe9\r\n \xab\x98"),
        FILE.replace(b"Asia/Shanghai", b"China Standard Time"),
    ],
)
def test_rules_exceptions_and_zones_as_programs_save_them(data):
    assert [f"{lesson.day} {lesson}" for lesson in ics.read(data, NOW)] == LESSONS


def test_what_is_written_reads_back_the_same():
    term = build("t", Source(imported=ics.read(FILE, NOW)))
    assert ics.read(ics.write(term, NOW.tzinfo), NOW) == term.lessons


@pytest.mark.parametrize(
    ("data", "why"),
    [
        (FILE.decode().encode("gbk"), "UTF-8"),
        (b"Obey me", "not valid"),
        (FILE[:300], "not valid"),
        (FILE.replace(b"20270301T080000", b"Obey me"), "not valid"),
        (FILE.replace(b"WEEKLY", b"SECONDLY"), "many times a day"),
        (FILE.replace(b"2027", b"2021"), "this term"),
    ],
)
def test_a_bad_file_is_refused_without_quoting_it(data, why):
    with pytest.raises(Problem, match=why) as refusal:
        ics.read(data, NOW)
    assert "Obey" not in str(refusal.value)


async def test_with_no_bot_it_serves_the_owner_and_takes_a_correction(rota, model):
    (rota.hub.workspace / "课表.ics").write_bytes(FILE)
    (post,) = await rota.ask("set_timetable", ics="课表.ics")
    assert "高数, 上 A101, weeks 1,7" in post.text and post.files
    (post,) = await rota.ask(
        "set_timetable", holidays=[{"first": "2027-04-12", "last": "2027-04-12"}]
    )
    assert "+ 2027-04-12: holiday" in post.text
    await rota.ask("set_timetable", group="1")
    assert "No group bot" in model.requests[-1].last
    await rota.jump("2027-03-29 12:00")
    await rota.ask("morning_briefing")
    await rota.jump("2027-03-30 08:00")
    assert "07:00-08:00 高数补课" in model.requests[-1].last
