"""What the owner is shown of their schedules."""

from collections.abc import Sequence
from zoneinfo import ZoneInfo

from harness.agent.schedule import Schedule
from harness.host.language import Text
from harness.host.timing import moment
from pa.chat import Button, Post
from pa.markdown import escaped, fenced
from pa.schedules.jobs import Job

PAGE = 10
SIGNS = {"reminder": "⏰", "task": "🗓", "briefing": "🌅", "watch": "👀"}
ACTIONS = {
    "pause": Text("Pause", "暂停"),
    "resume": Text("Resume", "恢复"),
    "run": Text("Run", "运行"),
    "delete": Text("Delete", "删除"),
    "undo": Text("Undo", "撤销"),
}
STATES = {
    "on": Text("next {when} ({zone}), {timing}", "下次 {when}（{zone}），{timing}"),
    "paused": Text("paused", "已暂停"),
    "done": Text("over", "已结束"),
    "deleted": Text("deleted", "已删除"),
}
SNOOZES = {
    10: Text("In 10 min", "10 分钟后"),
    60: Text("In 1 hour", "1 小时后"),
    1_440: Text("Tomorrow", "明天"),
}
DONE = Text("Done", "完成")
NONE = Text("Nothing is scheduled.", "目前没有定时安排。")
MORE = Text("More", "更多")
RESTS = Text("It rests in quiet hours.", "免打扰时段内不会运行。")
RECOVERED = Text("✅ {name}: all is well again.", "✅ {name}：已恢复正常。")
GIVEN_UP = Text("I have paused {name}, which cannot run: {why}", "{name} 无法运行，已暂停：{why}")
MISSED = Text("Missed while I was off or asleep:", "我关机或休眠期间错过了这些：")
OTHERS = Text("… and {count} more.", "……另有 {count} 项。")


def name(schedule: Schedule[Job]) -> str:
    return escaped(f"#{schedule.id} {schedule.job.title[:200]}")


def standing(schedule: Schedule[Job], zone: ZoneInfo) -> str:
    """As plain text."""
    when = moment(schedule.due, zone) if schedule.due else ""
    state = STATES[schedule.state](when=when, zone=zone, timing=schedule.timing.describe(zone))
    return f"{state}; {schedule.job.trouble}" if schedule.job.trouble else state


def changed(schedule: Schedule[Job], zone: ZoneInfo, undo: str, *, rests: bool = False) -> Post:
    """What the model did to a schedule, and the action that takes it back."""
    job = schedule.job
    lines = [_line(schedule, zone), RESTS() * rests, job.instruction and fenced(job.instruction)]
    button = Button(ACTIONS["undo"](), "schedule", f"{undo}:{schedule.id}")
    return Post("\n".join(filter(None, lines)), (button,), quiet=True, marked=marked([schedule]))


def listing(schedules: Sequence[Schedule[Job]], start: int, zone: ZoneInfo) -> Post:
    start = start if start < len(schedules) else 0
    if not (page := schedules[start : start + PAGE]):
        return Post(NONE())
    buttons = [
        Button(f"{ACTIONS[action]()} {each.id}", "schedules", f"{start}:{action}:{each.id}")
        for each in page
        for action in ("pause" if each.state == "on" else "resume", "run", "delete")
    ]
    if schedules[start + PAGE :]:
        buttons.append(Button(MORE(), "schedules", f"{start + PAGE}::"))
    text = "\n\n".join(_line(each, zone) for each in page)
    return Post(text, tuple(buttons), columns=3, marked=marked(page))


def reminder(schedule: Schedule[Job], due: float, late: str) -> Post:
    text = "\n".join(map(escaped, [*schedule.job.title.splitlines(), late])).strip()
    buttons = [
        Button(label(), "snooze", f"{schedule.id}:{due:.0f}:{minutes}")
        for minutes, label in (*SNOOZES.items(), (0, DONE))
    ]
    return Post(f"⏰ {text}", tuple(buttons), marked=schedule.job.marked)


def recovered(schedule: Schedule[Job]) -> Post:
    return Post(RECOVERED(name=name(schedule)), marked=schedule.job.marked)


def given_up(schedule: Schedule[Job]) -> Post:
    button = Button(ACTIONS["resume"](), "schedule", f"resume:{schedule.id}")
    text = GIVEN_UP(name=name(schedule), why=escaped(schedule.job.trouble))
    return Post(text, (button,), marked=True)


def missed(schedules: Sequence[Schedule[Job]], zone: ZoneInfo) -> Post:
    # What repeats will come again, so the others are named first.
    listed = sorted(schedules, key=lambda each: not each.timing.once)[: 5 * PAGE]
    lines = [f"- {moment(each.due or 0, zone)} {name(each)}" for each in listed]
    if others := len(schedules) - len(listed):
        lines.append(OTHERS(count=others))
    buttons = (
        Button(f"{ACTIONS['run']()} {each.id}", "rerun", str(each.id)) for each in listed[:PAGE]
    )
    return Post("\n".join([MISSED(), *lines]), tuple(buttons), columns=3, marked=marked(listed))


def _line(schedule: Schedule[Job], zone: ZoneInfo) -> str:
    return f"{SIGNS[schedule.job.kind]} {name(schedule)}\n{escaped(standing(schedule, zone))}"


def marked(schedules: Sequence[Schedule[Job]]) -> bool:
    """Why a run failed may be in a site's words."""
    return any(each.job.marked or each.job.trouble for each in schedules)
