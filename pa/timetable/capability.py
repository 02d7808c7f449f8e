"""The owner's timetable: understood here, shown to them, and then published to the group bot."""

import asyncio
from collections import defaultdict
from datetime import date, timedelta
from itertools import groupby
from typing import TYPE_CHECKING, Annotated, TypeVar
from zoneinfo import ZoneInfo

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from bridge.frames import Timetable
from bridge.timetable import Term
from harness.agent.messages import Outside
from harness.agent.prompt import read_prompt
from harness.agent.tools import Context, Family, Tool
from harness.host.errors import Problem
from harness.host.language import Text
from harness.host.timing import DAY, weekday
from pa.chat import Post
from pa.files import Files
from pa.hub import Hub
from pa.markdown import fenced
from pa.policy import Permit
from pa.qq.capability import Group, check_group
from pa.schedules.jobs import Job
from pa.schedules.tools import Allow, Schedules
from pa.timetable.courses import Course, Holiday, Source, Swap, as_courses, build, spans

if TYPE_CHECKING:
    from bridge.link import Link

S = TypeVar("S", bound=Struct)
Name = Annotated[str, Meta(pattern=r"^[\w-]{1,30}$")]

USUAL = "timetable"
LARGEST = 2 << 20

PUBLISH = Text(
    "Is this right? The bot will post the next day's classes each evening.",
    "这样对吗？确认后，机器人每晚会在群里发第二天的课程。",
)
CHANGED = Text("The timetable has changed. Publish this?", "课表有变动，要发布吗？")
WITHDRAW = Text(
    "Remove this timetable, and stop posting it?", "要删除这份课表，并停止在群里发布吗？"
)
SAVED = Text(
    "The timetable is saved. Your phone's calendar can import this file.",
    "课表已保存。这个文件可以导入手机日历。",
)
TIMETABLE = Text("Timetable", "课表")
BEGINS = Text("{name}: week 1 begins on {start}", "{name}：第 1 周从 {start} 开始")
POSTED = Text(
    "Posted in the QQ group {group} at {at} ({zone})", "每晚 {at}（{zone}）发到 QQ 群 {group}"
)
WEEKS = Text("weeks {weeks}", "第 {weeks} 周")
REFRESH = Text("Refresh the timetable", "更新课表")


class _Kept(Struct, frozen=True):
    source: Source = Source()
    group: str = ""
    post_at: str = "21:00"


class Timetables:
    def __init__(self, hub: Hub, files: Files, link: "Link | None", schedules: Schedules) -> None:
        self._hub, self._files, self._link, self._schedules = hub, files, link, schedules
        self._book = schedules.runs.book

    async def set_timetable(
        self,
        context: Context,
        name: Name = USUAL,
        ics: str = "",
        courses: Annotated[tuple[Course, ...], Meta(max_length=500)] = (),
        term_start: date | None = None,
        period_times: tuple[str, ...] | None = None,
        holidays: tuple[Holiday, ...] | None = None,
        swaps: tuple[Swap, ...] | None = None,
        group: Group | None = None,
        post_at: Annotated[str, Meta(pattern="^(1[2-9]|2[0-3]):[0-5][0-9]$")] | None = None,
    ) -> str:
        """Save a timetable, from an .ics path or from courses. What is left out stays as it was;
        a list replaces the whole list. `term_start` is the Monday of week 1, and `period_times`
        is like ["08:00-08:45", …]. With a QQ `group`, the bot posts the next day's classes at
        `post_at` (21:00); 0 stops that. Give a `name` only for another person's timetable.
        """
        from pa.timetable import ics as calendar

        old = self._all().get(name)
        source = _updated(
            (old or _Kept()).source,
            start=term_start,
            periods=period_times,
            holidays=holidays,
            swaps=swaps,
        )
        if ics:
            data, now = self._files.read(ics, LARGEST), self._hub.local(self._book.clock())
            imported = await asyncio.to_thread(calendar.read, data, now)
            source = replace(source, imported=imported, courses=courses)
        elif courses:
            source = replace(source, imported=(), courses=courses)
        chat = None if group is None else str(group or "")
        kept = _updated(old or _Kept(), source=source, group=chat, post_at=post_at)
        term = build(name, source)
        if ics or courses:
            self._schedules.runs.done(context)
        summary = _summary(term, kept, self._hub.zone)
        before = _summary(build(name, old.source), old, self._hub.zone) if old else []
        if old and summary == before and group is None:
            return "It is unchanged."
        if old and kept.group in (old.group, "") and summary != before:
            gone = [f"− {line}" for line in before if line not in summary]
            come = [f"+ {line}" for line in summary if line not in before]
            title, summary = CHANGED(), [_title(name), *gone, *come]
        else:
            title = PUBLISH() if kept.group else CHANGED()
        details = "\n".join(summary)
        if published := kept.group or (old and old.group):
            if kept.group:
                await check_group(self._link, kept.group)
            self._hub.policy.require(context, Permit("timetable", title, details))
        path = f"timetables/{name}.ics"
        self._files.write(path, await asyncio.to_thread(calendar.write, term, self._hub.zone))
        copy = await self._files.keep(path)
        text = SAVED() if published else f"{SAVED()}\n{fenced(details)}"
        with self._hub.db.transaction():
            self._store(name, kept, term)
            self._hub.chat.send(context.conversation, Post(text, files=(str(copy),), marked=True))
        where = f"and published to group {kept.group}" if kept.group else "for the owner alone"
        return f"Saved {len(term.lessons)} lessons {where}. The owner has seen it, and has {path}."

    async def saved_timetable(self, name: Name = USUAL) -> Outside:
        """A timetable as it was saved, to correct or to compare with."""
        kept = self._known(name)
        source = kept.source
        if source.imported:
            source = as_courses(source, build(name, source).start)
        return Outside("the timetable", msgspec.json.encode(replace(kept, source=source)).decode())

    async def remove_timetable(self, context: Context, name: Name = USUAL) -> str:
        """Forget a timetable, and end its posts and its refresh."""
        self._known(name)
        self._hub.policy.require(context, Permit("timetable", WITHDRAW(), _title(name)))
        with self._hub.db.transaction():
            self._store(name, None, None)
            if refresh := self._book.get(f"timetable {name}"):
                self._book.switch(refresh, "deleted")
        return "Removed."

    async def refresh_timetable(
        self,
        context: Context,
        portal: str,
        steps: str = "",
        login_sites: tuple[str, ...] = (),
        when: str = "0 18 * * 0",
        name: Name = USUAL,
    ) -> str:
        """Read a saved timetable again each week of its term, from the portal's address. `steps`
        says how to log in (the account, the secret's name) and find it. `login_sites` are the
        other hosts on the way, such as the school's single sign-on. Only the owner hears of it.
        """
        last = build(name, self._known(name).source).lessons[-1].day
        instruction = read_prompt(__file__, "refresh").format(portal=portal, steps=steps, name=name)
        job = Job("task", REFRESH(), instruction, duty="set_timetable")
        when, allow = (
            f"{when.partition(' until ')[0]} until {last}",
            Allow(sites=(portal, *login_sites)),
        )
        key = f"timetable {name}"
        return await self._schedules.add_task(context, job, when, allow, 6 * DAY, key)

    async def classes(self, day: date, days: Annotated[int, Meta(ge=1, le=14)] = 1) -> Outside:
        """The classes from `day` on, in every saved timetable."""
        if not (terms := self._terms()):
            raise Problem("No timetable is saved.")
        dates = [day + timedelta(n) for n in range(days)]
        return _listed([(term, each) for term in terms for each in dates])

    def today(self) -> Outside | None:
        day = self._hub.local(self._book.clock()).date()
        current = [(term, day) for term in self._terms() if term.covers(day)]
        return _listed(current) if current else None

    def _store(self, name: str, kept: _Kept | None, term: Term | None) -> None:
        saved = self._all()
        old = saved.pop(name, None)
        if self._link and old and old.group and old.group != (kept and kept.group):
            self._link.send(Timetable(old.group, name))
        if kept:
            saved[name] = kept
        if self._link and kept and kept.group:
            cron = f"{kept.post_at[3:]} {kept.post_at[:2]} * * *"
            self._link.send(Timetable(kept.group, name, term, cron, self._hub.zone.key or ""))
        self._hub.db.set("timetables", msgspec.to_builtins(saved))

    def _all(self) -> dict[str, _Kept]:
        return msgspec.convert(self._hub.db.get("timetables", {}), dict[str, _Kept])

    def _terms(self) -> list[Term]:
        return [build(name, kept.source) for name, kept in self._all().items()]

    def _known(self, name: str) -> _Kept:
        if name not in (saved := self._all()):
            raise Problem(f"No timetable is called {name}. Saved: {', '.join(saved) or 'none'}.")
        return saved[name]


def _updated(struct: S, **changes: object) -> S:
    return replace(struct, **{key: value for key, value in changes.items() if value is not None})


def _title(name: str) -> str:
    return TIMETABLE() if name == USUAL else name


def _listed(days: list[tuple[Term, date]]) -> Outside:
    text = "\n\n".join(f"{term.name}: {term.describe(day)}" for term, day in days)
    return Outside("the timetable", text)


def _summary(term: Term, kept: _Kept, zone: ZoneInfo) -> list[str]:
    """Made from the lessons themselves, so it shows exactly what the group will be told."""
    weeks: dict[tuple[int, str, str], list[int]] = defaultdict(list)
    for lesson in term.lessons:
        weeks[lesson.day.weekday(), weekday(lesson.day), str(lesson)].append(term.week(lesson.day))
    lines = [BEGINS(name=_title(term.name), start=term.start)]
    lines += [POSTED(group=kept.group, at=kept.post_at, zone=zone)] * bool(kept.group)
    lines += [f"{key[1]} {key[2]}, {WEEKS(weeks=spans(weeks[key]))}" for key in sorted(weeks)]
    # Days in a row have the same distance from their place in the list.
    notes = enumerate(term.notes.items())
    for (_, note), run in groupby(notes, lambda n: (n[1][0].toordinal() - n[0], n[1][1])):
        days = [str(day) for _, (day, _) in run]
        lines.append(f"{' – '.join(dict.fromkeys((days[0], days[-1])))}: {note}")
    return lines


def install(hub: Hub, files: Files, link: "Link | None", schedules: Schedules) -> None:
    tables = Timetables(hub, files, link, schedules)
    tools = [
        Tool.of(tables.set_timetable),
        Tool.of(tables.classes, reads=True),
        Tool.of(tables.saved_timetable, reads=True),
        Tool.of(tables.refresh_timetable),
        Tool.of(tables.remove_timetable),
    ]
    hub.tools.add_family(
        Family("timetable", "school classes (课表)", tools, read_prompt(__file__, "guide"))
    )
    schedules.runs.briefing.append(tables.today)
