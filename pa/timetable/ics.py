"""A term as an iCalendar file, and back."""

import hashlib
import re
from collections import Counter
from datetime import UTC, datetime, time, timedelta
from typing import Any
from zoneinfo import ZoneInfo

import icalendar
import recurring_ical_events

from bridge.timetable import Lesson, Term
from harness.host.errors import Problem
from pa.timetable.courses import MOST_LESSONS, one_line

BACK, AHEAD = timedelta(200), timedelta(370)
TEACHER = "X-TEACHER"
NEEDED = {"DTSTART", "DTEND", "DURATION", "RRULE", "RDATE", "EXDATE", "RECURRENCE-ID"}
INVALID = "This is not valid iCalendar. Read it, and pass `courses`."


def read(data: bytes, now: datetime) -> tuple[Lesson, ...]:
    """The timed events of the last half year and the next year, on the clock of `now`."""
    try:
        # Some programs fold a line in the middle of a character.
        lines = re.sub(rb"[\r\n]+[ \t]", b"", data).splitlines()
        text = b"\n".join(map(bytes.rstrip, lines)).decode("utf-8-sig")
        found = icalendar.Calendar.from_ical(text.strip().encode(), multiple=True)
        events = [
            event
            for calendar in found
            for event in recurring_ical_events.of(_mended(calendar, now)).between(
                now - BACK, now + AHEAD
            )
        ]
    except UnicodeDecodeError:
        raise Problem("An .ics file must be UTF-8. Convert this one with shell.") from None
    except (ValueError, KeyError, TypeError, AttributeError):
        # The library's message would quote the file.
        raise Problem(INVALID) from None
    lessons = set()
    for event in events:
        if isinstance(event.start, datetime) and event.get("STATUS", "").upper() != "CANCELLED":
            start, end = (
                t.astimezone(now.tzinfo) if t.tzinfo else t for t in (event.start, event.end)
            )
            facts = (one_line(event.get(key, "")) for key in ("SUMMARY", "LOCATION", TEACHER))
            lessons.add(Lesson(start.date(), f"{start:%H:%M}-{end:%H:%M}", *facts))
    if not found:
        raise Problem(INVALID)
    if not 0 < len(lessons) <= MOST_LESSONS:
        raise Problem(
            f"The file has {len(lessons)} timed events around now, and a timetable has from 1 to "
            f"{MOST_LESSONS}. Is it this term's?"
        )
    return tuple(sorted(lessons))


def write(term: Term, zone: ZoneInfo) -> bytes:
    """One event for each lesson, in UTC: every phone reads that alike."""
    calendar = icalendar.Calendar()
    for key, value in (("version", "2.0"), ("prodid", "-//pa//EN"), ("x-wr-calname", term.name)):
        calendar.add(key, value)
    for lesson in term.lessons:
        start, end = (
            datetime.combine(lesson.day, time.fromisoformat(each), zone).astimezone(UTC)
            for each in lesson.hours.split("-")
        )
        # With the same id, a second import replaces the first.
        uid = hashlib.sha256(f"{term.name} {lesson.day} {lesson}".encode()).hexdigest()[:32]
        facts = {
            "uid": uid,
            "dtstamp": datetime.now(UTC),
            "dtstart": start,
            "dtend": end + timedelta(end < start),
            "summary": lesson.name,
            "location": lesson.room,
            "description": lesson.teacher,
            TEACHER: lesson.teacher,
        }
        calendar.add_component(event := icalendar.Event())
        for key, fact in facts.items():
            if fact:
                event.add(key, fact)
    return bytes(calendar.to_ical())


def _mended(calendar: icalendar.Component, now: datetime) -> icalendar.Component:
    """Most timetables come from students' scripts, which bend the standard in the same ways."""
    events: list[Any] = calendar.walk("VEVENT")
    revised = {event.get("UID") for event in events if "RECURRENCE-ID" in event}
    versions = Counter(uid for uid, _ in {(e.get("UID"), e.get("SEQUENCE", 0)) for e in events})
    revised |= {uid for uid, count in versions.items() if count > 1}
    for number, event in enumerate(events):
        if "DTSTART" not in event or NEEDED & {name for name, _ in event.errors}:
            raise ValueError
        # They give one id to many events, of which the library would keep one.
        if event.get("UID") not in revised:
            event["UID"] = str(number)
        # With no zone, a rule's end in UTC would cut off the last lesson.
        for name in ("DTSTART", "DTEND"):
            if name in event and isinstance(at := event[name].dt, datetime) and not at.tzinfo:
                event[name].dt = at.replace(tzinfo=now.tzinfo)
        for rule in event.rrules:
            if re.search(rb"HOURLY|MINUTELY|SECONDLY|BYMINUTE=\d+,|BYSECOND=\d+,", rule.to_ical()):
                raise Problem("An event in this file repeats many times a day, as no class does.")
            if rule and not {"COUNT", "UNTIL"} & set(rule) and isinstance(event.start, datetime):
                raise Problem(
                    "An event in this file repeats for ever. Ask the owner for the term's weeks, "
                    "read the file, and pass `courses`."
                )
    return calendar
