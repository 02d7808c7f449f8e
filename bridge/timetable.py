"""A term's classes, day by day. Both agents put them into words here, and no model does."""

import datetime as dt

from msgspec import Struct

from harness.host.language import Text
from harness.host.timing import weekday

WEEK = Text(", week {week}", "，第 {week} 周")
FREE = Text("No classes.", "没有课。")
UNKNOWN = Text(
    "The timetable covers only {first} to {last}.", "课表只包含 {first} 至 {last} 的课程。"
)


class Lesson(Struct, frozen=True, order=True, array_like=True):
    day: dt.date
    hours: str
    """Such as `08:00-09:35`, on the school's clock."""
    name: str
    room: str = ""
    teacher: str = ""

    def __str__(self) -> str:
        return " ".join(filter(None, (self.hours, self.name, self.room, self.teacher)))


class Term(Struct, frozen=True):
    name: str
    start: dt.date
    """The Monday of week 1."""
    lessons: tuple[Lesson, ...]
    """In order, and at least one."""
    notes: dict[dt.date, str]
    """Why a day is not as usual."""

    def week(self, day: dt.date) -> int:
        return (day - self.start).days // 7 + 1

    def covers(self, day: dt.date) -> bool:
        return min(self.start, self.lessons[0].day) <= day <= self.lessons[-1].day

    def describe(self, day: dt.date) -> str:
        heading = f"{day} {weekday(day)}"
        if not self.covers(day):
            return f"{heading}\n{UNKNOWN(first=self.start, last=self.lessons[-1].day)}"
        heading += WEEK(week=self.week(day))
        if note := self.notes.get(day):
            heading += f" ({note})"
        lessons = [str(lesson) for lesson in self.lessons if lesson.day == day]
        return "\n".join([heading, *(lessons or [FREE()])])
