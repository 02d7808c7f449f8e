import json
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
        FILE.replace(b"A101\n", "A101\nDTSTAMP:2027-02-01\nDESCRIPTION:1-2节\n王老师\n".encode()),
        FILE.replace(b";TZID=Asia/Shanghai", b"").replace(b"COUNT=4", b"UNTIL=20270412T000000Z"),
        FILE + FILE,
    ],
)
def test_rules_exceptions_and_zones_as_programs_save_them(data):
    assert [f"{lesson.day} {lesson}" for lesson in ics.read(data, NOW)] == LESSONS


def calendar(*days, more="UID:same"):
    events = (
        f"BEGIN:VEVENT\n{more}\nDTSTART:{day}T080000\nDURATION:PT1H\nEND:VEVENT\n" for day in days
    )
    return f"BEGIN:VCALENDAR\n{''.join(events)}END:VCALENDAR".encode()


@pytest.mark.parametrize("more", ["UID:same", "UID:", "UID:same\nSEQUENCE:1", "SUMMARY:no id"])
def test_events_that_share_an_id_are_all_kept(more):
    assert len(ics.read(calendar(20270301, 20270302, 20270308, more=more), NOW)) == 3


def test_the_last_term_in_the_same_file_is_left_out():
    lessons = ics.read(calendar(20260907, 20270301, 20270607), NOW)
    with pytest.raises(Problem, match="Give term_start"):
        build("t", Source(imported=lessons))
    assert build("t", Source(NOW.date(), imported=lessons)).lessons == lessons[1:]


async def test_one_room_of_an_imported_timetable_is_corrected_in_a_new_conversation(rota, model):
    (rota.hub.workspace / "课表.ics").write_bytes(FILE)
    await rota.ask("set_timetable", ics="课表.ics")
    await rota.say("/clear")
    await rota.ask("saved_timetable")
    saved = json.loads(model.requests[-1].last.splitlines()[1].replace("A101", "B2"))["source"]
    (post,) = await rota.ask("set_timetable", term_start=saved["start"], courses=saved["courses"])
    assert "+ Mon 08:00-09:40 高数, 上 B2, weeks 1,7" in post.text and "补课" not in post.text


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
        (FILE.replace(b";COUNT=4", b""), "for ever"),
        (b"", "not valid"),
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
