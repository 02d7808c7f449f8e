"""When something happens: once, at an interval, or by a cron expression."""

import re
import unicodedata
from datetime import UTC, date, datetime
from itertools import islice, pairwise
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from msgspec import Struct
from msgspec.structs import replace

from harness.host.errors import Problem
from harness.host.language import Text

HOUR, DAY = 3_600, 86_400
UNITS = {"s": 1, "m": 60, "h": HOUR, "d": DAY, "w": 7 * DAY}
FARTHEST = 50 * 365 * DAY
SPAN = r"(\d{1,9}(?:\.\d+)?) ?(s(?:ec(?:ond)?)?|m(?:in(?:ute)?)?|h(?:ou)?r?|d(?:ay)?|w(?:eek)?)s? ?"
FORMS = (
    "Write `when` as `2027-03-05 08:00` (local time), `in 1h30m`, `every 2h`, "
    "`every 2w from 2027-03-05 08:00`, or five cron fields such as `0 8 * * 1-5`. "
    "One that repeats may end in `until 2027-03-12`."
)
WEEKDAYS = Text("Mon Tue Wed Thu Fri Sat Sun", "周一 周二 周三 周四 周五 周六 周日")
ONCE = Text("once", "仅一次")
EVERY = Text("every {span}", "每 {span}")
DAILY = Text("daily", "每天")
WORKDAYS = Text("Mon to Fri", "周一至周五")
UNTIL = Text(", until {day}", "，到 {day} 为止")


class Timing(Struct, frozen=True, omit_defaults=True):
    at: float = 0
    """The one time, or any of the times of an interval."""
    every: float = 0
    cron: str = ""
    start: float = 0
    """An interval has no time before this."""
    end: float = 0
    """It has no time after this."""
    zone: str = ""
    """Whose clock it follows, if not the agent's."""

    @property
    def once(self) -> bool:
        return not (self.every or self.cron)

    @property
    def round_the_clock(self) -> bool:
        """Nobody chose the hours at which it runs."""
        return self.cron.split()[1].startswith("*") if self.cron else bool(self.every % DAY)

    def after(self, moment: float, zone: ZoneInfo) -> float | None:
        """The first of its times that is later than `moment`."""
        time = self._next(moment, ZoneInfo(self.zone) if self.zone else zone)
        return None if time and self.end and time > self.end else time

    def _next(self, moment: float, zone: ZoneInfo) -> float | None:
        if self.cron:
            times = (
                t.timestamp() for t in CronSim(self.cron, datetime.fromtimestamp(moment, zone))
            )
            # In the hour that a clock repeats, the first of them may lie in the past.
            return next((time for time in times if time > moment), None)
        if self.once:
            return self.at if self.at > moment else None
        moment = max(moment, self.start - 1)
        step = (moment - self.at) // self.every - 1
        while (time := self._step(step, zone)) <= moment:
            step += 1
        return time

    def shortest_gap(self, now: float) -> float:
        if not self.cron:
            return self.every or FARTHEST
        times = islice(CronSim(self.cron, datetime.fromtimestamp(now, UTC)), 62)
        return min(((b - a).total_seconds() for a, b in pairwise(times)), default=FARTHEST)

    def describe(self, zone: ZoneInfo) -> str:
        until = UNTIL(day=datetime.fromtimestamp(self.end, zone).date()) if self.end else ""
        return f"{self}{until}"

    def __str__(self) -> str:
        if re.fullmatch(r"\d+ [\d,]+ \* \* (\*|[0-7,-]+|mon-fri)", self.cron):
            fields = CronSim(self.cron, datetime.now(UTC))
            # In cron, both 0 and 7 are Sunday.
            days = [day for day in range(7) if fields.weekdays & {day + 1, (day + 1) % 7}]
            named = " ".join(WEEKDAYS().split()[day] for day in days)
            named = DAILY() if len(days) == 7 else WORKDAYS() if days == [*range(5)] else named
            clocks = (
                f"{hour:02}:{minute:02}" for hour in fields.hours for minute in fields.minutes
            )
            return " ".join([named, *sorted(clocks)])
        if not self.every:
            return f"cron {self.cron}" if self.cron else ONCE()
        unit = next(unit for unit in reversed(UNITS) if not self.every % UNITS[unit])
        return EVERY(span=f"{self.every // UNITS[unit]:.0f}{unit}")

    def _step(self, step: float, zone: ZoneInfo) -> float:
        if self.every % DAY:
            return self.at + step * self.every
        # Whole days keep their hour when the clocks change.
        wall = datetime.fromtimestamp(self.at, zone).replace(tzinfo=UTC).timestamp()
        return (
            datetime.fromtimestamp(wall + step * self.every, UTC).replace(tzinfo=zone).timestamp()
        )


def parse(when: str, now: float, zone: ZoneInfo, *, gap: float = 60) -> Timing:
    """What a model wrote, as a timing with a future and at least `gap` seconds between runs."""
    when = " ".join(unicodedata.normalize("NFKC", when).lower().split())
    try:
        rhythm, _, last = when.partition(" until ")
        timing = _read(rhythm, int(now), zone)
        if last:  # A day alone means its end.
            timing = replace(timing, end=_date(last if ":" in last else f"{last} 23:59", zone))
        first = timing.after(now, zone)
    except (ValueError, OverflowError, OSError, CronSimError) as error:
        raise Problem(f"{when[:100]!r} is not a time ({error}). {FORMS}") from None
    if first is None or first > now + FARTHEST:
        today = f"{datetime.fromtimestamp(now, zone):%a %Y-%m-%d %H:%M}"
        raise Problem(f"{when!r} is past or too far off. It is now {today}.")
    if timing.shortest_gap(now) < gap:
        raise Problem(f"That is too often. Leave at least {gap / 60:.0f} minutes between runs.")
    return timing


def in_hours(hour: int, start: int, end: int) -> bool:
    """Whether an hour lies from `start` until `end`, which may be after midnight."""
    return start <= hour < end if start <= end else not end <= hour < start


def weekday(day: date) -> str:
    return WEEKDAYS().split()[day.weekday()]


def moment(timestamp: float, zone: ZoneInfo) -> str:
    """A time as a person reads it."""
    local = datetime.fromtimestamp(timestamp, zone)
    return f"{weekday(local)} {local:%Y-%m-%d %H:%M}"


def _read(when: str, now: int, zone: ZoneInfo) -> Timing:
    word, _, rest = when.partition(" ")
    if word == "in":
        return Timing(now + _seconds(rest))
    if word == "every":
        span, _, first = rest.partition(" from ")
        start = _date(first, zone) if first else 0
        return Timing(start or now, _seconds(span), start=start)
    if len(fields := when.removeprefix("cron ").split()) == 5:
        return Timing(cron=" ".join(fields))
    return Timing(_date(when, zone))


def _seconds(span: str) -> int:
    parts = re.findall(SPAN, span) if re.fullmatch(f"(?:{SPAN})+", span) else []
    if not (seconds := round(sum(float(count) * UNITS[unit[0]] for count, unit in parts))):
        raise ValueError("a length is a number with s, m, h, d or w")
    return seconds


def _date(text: str, zone: ZoneInfo) -> float:
    if ":" not in text:
        raise ValueError("it has no time of day")
    padded = re.sub(r"(?<![\d.])(\d)(?!\d)", r"0\1", text.upper().replace("/", "-"))
    given = datetime.fromisoformat(padded)
    return given.replace(tzinfo=given.tzinfo or zone).timestamp()
