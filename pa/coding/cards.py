"""What the owner reads about a job."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from delegates.runs import Report
from harness.host.language import Text
from pa.chat import Button, Post
from pa.coding.records import OVER, Job, State
from pa.markdown import escaped, fenced

STATES: dict[State, Text] = {
    "queued": Text("Queued", "排队中"),
    "running": Text("Running", "进行中"),
    "merging": Text("Merging", "合并中"),
    "discarding": Text("Discarding", "丢弃中"),
    "verified": Text("Verified", "已验证"),
    "unverified": Text("Unverified (no checks)", "未验证（没有检查命令）"),
    "failed": Text("Failed", "失败"),
    "no_change": Text("No change", "没有改动"),
    "needs_answer": Text("Needs an answer", "需要你回答"),
    "cancelled": Text("Cancelled", "已取消"),
    "reviewed": Text("Reviewed", "已审查"),
    "blocked": Text("Merge held up", "合并受阻"),
    "merged": Text("Merged", "已合并"),
    "deployed": Text("Merged and deployed", "已合并并部署"),
    "rolled_back": Text("Rolled back", "已回滚"),
    "discarded": Text("Discarded", "已丢弃"),
}
BUTTONS = {
    "merge": Text("Merge", "合并"),
    "recheck": Text("Check again and merge", "重新检查并合并"),
    "retry": Text("Retry", "重试"),
    "always": Text("Always, when verified", "验证通过后总是合并"),
    "diff": Text("Diff", "查看改动"),
    "continue": Text("Continue", "继续"),
    "discard": Text("Discard", "丢弃"),
    "cancel": Text("Cancel", "取消"),
}
JOB = Text("job {id}", "任务 {id}")
NEW = Text("New failures: {names}", "新出现的失败：{names}")
OLD = Text("Failed before the job too: {names}", "任务开始前就失败的：{names}")
INHERITED = Text(
    "The checks failed before the job too, and no failure is known to be new.",
    "检查在任务开始前就不通过，没有发现新的失败。",
)
LEFT_OUT = Text("Left out, as git ignores them: {names}", "因被 git 忽略而未包含：{names}")
PASSED = Text("The checks passed.", "检查已通过。")
WEAKENED = Text("**Tests were deleted (-) or skipped (+):**", "**有测试被删除（-）或跳过（+）：**")
REVIEW = Text("Review:", "审查意见：")
UNDO = Text(
    "To get it back: `git branch rescued {commit}`", "如需找回：`git branch rescued {commit}`"
)
TOKENS = Text("{count:,} tokens", "{count:,} token")
NO_COST = Text("cost not reported", "未报告费用")


def heading(job: Job) -> str:
    return f"**{STATES[job.state]()}** · {escaped(job.project)}, {JOB(id=job.id)}: {escaped(job.title)}"


def button(job: Job, action: str) -> Button:
    """It names the run, so that an old card cannot merge work that came after it."""
    return Button(BUTTONS[action](), "job", f"{action}:{job.id}:{job.run}")


def tag(job: Job) -> str:
    return "" if job.ref or job.state == "discarded" else f"job:{job.id}"


def notice(job: Job, notices: Sequence[str]) -> Post:
    text = "\n".join((heading(job), *map(escaped, notices)))
    return Post(text, (button(job, "cancel"),), tag=tag(job), marked=True)


def final(job: Job, tree: Path) -> Post:
    report = job.report
    assert report
    if job.state == "discarded":
        undo = UNDO(commit=report.commit[:12]) if report.commit else escaped(report.problem)
        return Post(f"{heading(job)}\n{undo}".strip(), quiet=True, marked=True)
    known = job.state in ("merged", "deployed", "blocked", "rolled_back") and not job.unseen
    parts = [heading(job), escaped(report.problem[:1500])]
    if not known:
        parts += [_quoted(report.summary, 1500), *_checks(job, report)]
        if report.review:
            parts += [REVIEW(), _quoted(report.review, 3000)]
    blocks = (_shortened(report.output, 800), "" if known else report.diffstat)
    parts += map(fenced, filter(None, blocks))
    if not known:
        parts.append(_cost(job))
    if job.work.git_dir:
        commands = (["cd", str(tree)], job.work.reopen)
        parts.append(fenced("\n".join(shlex.join(command) for command in commands if command)))
    buttons = tuple(button(job, action) for action in _actions(job, report))
    return Post("\n\n".join(filter(None, parts)), buttons, tag=tag(job), marked=True)


def duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 90 else f"{seconds / 60:.0f} min"


def _actions(job: Job, report: Report) -> list[str]:
    diff = ["diff"] if report.diffstat else []
    if job.ref or job.state in OVER:
        return diff
    merge = []
    if job.state in ("blocked", "rolled_back"):
        merge = ["retry"]
    elif job.state in ("verified", "unverified") or report.inherited:
        merge = ["merge"]
    elif job.state in ("failed", "cancelled") and diff:
        merge = ["recheck"]
    always = ["always"] if job.state == "verified" and job.own and not report.weakened else []
    return [*merge, *diff, "continue", "discard", *always]


def _checks(job: Job, report: Report) -> list[str]:
    lines = [PASSED()] if report.passed else [INHERITED()] if report.inherited else []
    for text, names in ((NEW, report.new), (OLD, report.old), (LEFT_OUT, job.work.left_out)):
        if names:
            lines.append(text(names=escaped(", ".join(_some(names)))))
    if report.weakened:
        lines += [WEAKENED(), fenced("\n".join(_some(report.weakened)))]
    return lines


def _some(names: Sequence[str]) -> list[str]:
    return [*names[:8], *([f"… +{len(names) - 8}"] if names[8:] else [])]


def _quoted(text: str, limit: int) -> str:
    return "\n".join(f"> {escaped(line)}" for line in _shortened(text, limit).splitlines())


def _shortened(text: str, limit: int) -> str:
    """A failed command is named first, and an error or a question comes last."""
    return text if len(text) <= limit else f"{text[: limit // 3]}\n…\n{text[-limit * 2 // 3 :]}"


def _cost(job: Job) -> str:
    dollars = sum(usage.dollars for usage in job.work.spent.values())
    count = sum(usage.tokens for usage in job.work.spent.values())
    cost = f"${dollars:.2f}" if dollars else TOKENS(count=count) if count else NO_COST()
    return escaped(" · ".join(filter(None, (job.work.cli, duration(job.seconds), cost))))
