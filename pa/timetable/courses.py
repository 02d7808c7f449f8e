"""From a timetable as schools write it to the lessons of each day."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, timedelta
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from bridge.timetable import Lesson, Term
from harness.host.errors import Problem
from harness.host.language import Text
from harness.host.timing import weekday

Words = Annotated[str, Meta(max_length=100)]

MOST_WEEKS, MOST_LESSONS = 53, 5_000
LONGEST_TERM = timedelta(weeks=28)
ODD, EVEN = "单|odd", "双|even"
FILLER = rf"{ODD}|{EVEN}|weeks?|wks?|周次|全部|[第周全每上:。()\[\]{{}}【】]"

HOLIDAY = Text("holiday", "放假")
FOLLOWS = Text("the classes of {weekday} {day}", "调休，上 {day} {weekday}的课")
MOVED = Text("classes moved to {day}", "课程调到 {day}")


class Course(Struct, frozen=True, forbid_unknown_fields=True):
    """One cell of the timetable."""

    name: Words
    weekday: Annotated[int, Meta(ge=1, le=7, description="1 is Monday")]
    periods: Annotated[Words, Meta(description="`3-4`, or times: `10:00-11:35`")]
    weeks: Annotated[
        Words, Meta(description="as written: `1-8,10-16周`, `1-15周(单)`, `2-16 even`")
    ]
    room: Words = ""
    teacher: Words = ""


class Holiday(Struct, frozen=True, forbid_unknown_fields=True):
    first: date
    last: date
    name: Words = ""


class Swap(Struct, frozen=True, forbid_unknown_fields=True):
    """调休: `day` has the classes of the date `follows`."""

    day: date
    follows: date


class Source(Struct, frozen=True, omit_defaults=True):
    """All that a term is made from, kept so that a correction need not repeat the rest."""

    start: date | None = None
    periods: tuple[str, ...] = ()
    courses: tuple[Course, ...] = ()
    imported: tuple[Lesson, ...] = ()
    """From an .ics file, in the place of courses."""
    holidays: tuple[Holiday, ...] = ()
    swaps: tuple[Swap, ...] = ()


def build(name: str, source: Source) -> Term:
    if source.start and source.start.weekday():
        raise Problem(f"{source.start} is a {source.start:%A}. Give the Monday of week 1.")
    usual = sorted({*_this_term(source), *_expand(source)})
    if not 0 < len(usual) <= MOST_LESSONS:
        raise Problem(f"That makes {len(usual)} lessons. Give from 1 to {MOST_LESSONS}.")
    start = source.start or usual[0].day - timedelta(usual[0].day.weekday())
    # A wrong year would otherwise leave the classes of a holiday in place.
    dates = [d for each in source.holidays for d in (each.first, each.last)]
    for day in (*dates, *(d for each in source.swaps for d in (each.day, each.follows))):
        if not start - timedelta(90) <= day <= usual[-1].day + timedelta(90):
            raise Problem(f"{day} is far outside the term, {start} to {usual[-1].day}.")
    notes = {swap.follows: MOVED(day=swap.day) for swap in source.swaps}
    for holiday in source.holidays:
        if holiday.last < holiday.first:
            raise Problem(f"The holiday from {holiday.first} ends before it begins.")
        days = range((holiday.last - holiday.first).days + 1)
        notes |= {holiday.first + timedelta(n): one_line(holiday.name) or HOLIDAY() for n in days}
    follows = {swap.day: swap.follows for swap in source.swaps}
    if len(follows) < len(set(source.swaps)):
        raise Problem("A day can follow only one other day.")
    notes |= {day: FOLLOWS(weekday=weekday(other), day=other) for day, other in follows.items()}
    lessons = [lesson for lesson in usual if lesson.day not in notes]
    for day, other in follows.items():
        lessons += (replace(lesson, day=day) for lesson in usual if lesson.day == other)
    if not lessons:
        raise Problem("The holidays leave no lesson at all.")
    return Term(name, start, tuple(sorted(lessons)), dict(sorted(notes.items())))


def weeks(text: str) -> list[int]:
    """The weeks that `1-8,10-16周`, `第1-15周(单)` or `2-16 even` stand for."""
    marks = r"[,;、|和]| and |(?<=\d周) ?(?=\d)| (?=[单双]周$)"
    parts = [part for part in re.split(marks, _tidy(text)) if part.strip()]
    parity = [_parity(part) for part in parts]
    if len(parts) > 1 and parity[-1] is not None and not re.search(r"\d", parts[-1]):
        parts, parity = parts[:-1], [parity[-1]] * (len(parts) - 1)  # `1-16周, 单周`
    if None in parity:
        bare = any(p is None and "周" not in part for part, p in zip(parts, parity, strict=True))
        if re.match(rf"\D*({ODD}|{EVEN})", parts[0]) or (bare and parity[-1] is not None):
            raise Problem(
                f"In the weeks {text!r}, schools differ on whether odd or even holds for every "
                "part. Write `1-8周,10-16周(双)` if only for one, or else `1-8双,10-16双`."
            )
    found: set[int] = set()
    for part, remainder in zip(parts, parity, strict=True):
        numbers = _range(re.sub(FILLER, " ", part), MOST_WEEKS)
        chosen = {week for week in numbers if remainder in (None, week % 2)}
        if not chosen:
            raise Problem(
                f"{text!r} is not a list of weeks. Write it like `1-8,10-16` or `1-15单`."
            )
        found |= chosen
    if not found:
        raise Problem("A course has no weeks. Ask the owner how long the term is.")
    return sorted(found)


def spans(numbers: Iterable[int]) -> str:
    """The reverse of `weeks`, without odd and even."""
    runs: list[list[int]] = []
    for number in sorted(set(numbers)):
        if runs and runs[-1][-1] == number - 1:
            runs[-1][1:] = [number]
        else:
            runs.append([number])
    return ",".join("-".join(map(str, run)) for run in runs)


def as_courses(source: Source, start: date) -> Source:
    """An imported timetable in the form in which the model can correct it."""
    held: dict[Course, list[int]] = defaultdict(list)
    for each in _this_term(source):
        course = Course(each.name, each.day.isoweekday(), each.hours, "", each.room, each.teacher)
        held[course].append((each.day - start).days // 7 + 1)
    courses = tuple(replace(course, weeks=spans(numbers)) for course, numbers in held.items())
    return replace(source, start=start, courses=courses, imported=())


def one_line(text: object) -> str:
    return " ".join(str(text).split())[:100]


def _this_term(source: Source) -> list[Lesson]:
    """An exported calendar often holds the last term too."""
    lessons = [each for each in source.imported if each.day >= (source.start or date.min)]
    if source.imported and not lessons:
        raise Problem(f"The calendar has no lesson from {source.start} on. Check term_start.")
    if lessons and not source.start and lessons[-1].day - lessons[0].day > LONGEST_TERM:
        raise Problem(
            f"The calendar runs from {lessons[0].day} to {lessons[-1].day}, which is more than a "
            "term. Give term_start; if nothing shows it, ask the owner."
        )
    return lessons


def _expand(source: Source) -> Iterator[Lesson]:
    for course in source.courses:
        if not source.start:
            raise Problem("Give term_start. If nothing shows it, ask the owner.")
        facts = [one_line(each) for each in (course.name, course.room, course.teacher)]
        hours = _hours(course.periods, source.periods)
        for week in weeks(course.weeks):
            day = source.start + timedelta(7 * (week - 1) + course.weekday - 1)
            yield from (Lesson(day, each, *facts) for each in hours)


def _hours(text: str, periods: Sequence[str]) -> list[str]:
    """One span for each run of neighbouring periods."""
    if ":" in _tidy(text):
        return [_clock(text)]
    parts = re.sub(r"periods?|[第小节()\[\]]", " ", _tidy(text).replace("、", ",")).split(",")
    ranges = [_range(part, len(periods)) for part in parts]
    if not all(ranges):
        raise Problem(
            f"The periods {text!r} are not among the {len(periods)} in period_times. Write them "
            "like `3-4`. If nothing shows their times, ask the owner."
        )
    runs = (run.split("-") for run in spans(n for each in ranges for n in each).split(","))
    ends = ((_clock(periods[int(r[0]) - 1]), _clock(periods[int(r[-1]) - 1])) for r in runs)
    return [_clock(first[:6] + last[6:]) for first, last in ends]


def _clock(text: str) -> str:
    time = r" *([01]?\d|2[0-3]):([0-5]\d) *"
    if match := re.fullmatch(f"{time}-{time}", _tidy(text)):
        hours = "{:0>2}:{}-{:0>2}:{}".format(*match.groups())
        if "05:00" <= hours[:5] < hours[6:]:  # `2:00-3:40` is the afternoon, on a 12-hour clock.
            return hours
    raise Problem(f"{text!r} is not a span of the 24-hour clock, such as 14:00-14:45.")


def _range(text: str, most: int) -> range:
    """Empty unless it is `3`, `3-5` or `03-04-05`, from 1 to `most`."""
    if not re.fullmatch(r" *\d+( *- *\d+)* *", text):
        return range(0)
    numbers = [int(number) for number in text.split("-")]
    found = range(numbers[0], numbers[-1] + 1)
    sound = numbers[0] >= 1 and numbers[-1] <= most and (not numbers[2:] or numbers == [*found])
    return found if sound else range(0)


def _parity(part: str) -> int | None:
    odd, even = re.search(ODD, part), re.search(EVEN, part)
    return None if bool(odd) == bool(even) else int(bool(odd))


def _tidy(text: str) -> str:
    text = " ".join(unicodedata.normalize("NFKC", text).lower().split())
    return re.sub("[-~‐–—−至到]+| to ", "-", text)
