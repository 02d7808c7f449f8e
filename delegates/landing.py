"""Merges a job, deploys it, and takes it back if that goes badly."""

import re
import time
from pathlib import Path

from msgspec.structs import replace

from delegates import logs
from delegates.git import Git, GitError
from delegates.rounds import PROMPTS, verify
from delegates.runs import Landing, Report
from delegates.trial import Trial
from delegates.turns import ask
from delegates.workbench import Workbench
from harness.host.errors import Problem
from harness.host.language import Text

MERGE = ("merge", "-q", "--ff", "--no-edit", "--no-verify-signatures", "-m")
MARKER = re.compile(r"(<{7}|>{7}) ")
LAST_TRY = 30
"""Seconds that a health check has at least: cut short, it would condemn a good version."""

OVERLAP = Text(
    "Your uncommitted edits in {path} overlap with this change: {files}. Commit or stash them.",
    "{path} 中未提交的修改与这次改动重叠：{files}。请先提交或 stash。",
)
ELSEWHERE = Text(
    "{path} is not on {branch}, so it would deploy the wrong code. Switch it back.",
    "{path} 当前不在 {branch} 分支上，会部署错误的代码。请先切换回去。",
)
UNRESOLVED = Text(
    "The conflicts with {branch} were not resolved: {files}.",
    "与 {branch} 的冲突未能解决：{files}。",
)
NOT_RESTARTED = Text("The hub did not start again in time.", "主程序未能及时重新启动。")
STAYS = Text(
    "The merge could not be reverted, so the bad version is still there: {why}",
    "无法撤销这次合并，有问题的版本仍然在线：{why}",
)
STILL_BAD = Text(
    "The last good version did not come back either, so look at it now.",
    "上一个正常版本也未能恢复，请立即检查。",
)
NOT_PUSHED = Text("It could not be pushed: {why}", "推送失败：{why}")


def land(bench: Workbench) -> Report:
    """An earlier runner may have done any part of this already."""
    project = bench.order.project
    trial = Trial(Path(bench.order.home)) if project.itself and project.deploy else None
    try:
        landing = bench.work.landing
        if not (landing and bench.tree.repository.contains(project.tip(), landing.merged)):
            if isinstance(outcome := _merge(bench, trial), Report):
                return outcome
            landing = outcome
        landing.failure = landing.failure or _release(bench, trial)
        bench.save()
        return _roll_back(bench, landing, trial) if landing.failure else _settle(bench)
    except Problem as problem:
        return Report("blocked", problem=str(problem))
    finally:
        if trial:
            trial.end()


def _merge(bench: Workbench, trial: Trial | None) -> Landing | Report:
    """Bring the work into the project's branch, or report why it may not go there."""
    order, tree = bench.order, bench.tree
    bench.open()
    tree.commit(f"Hand edits to: {order.title}")
    while True:
        tip = order.project.tip()
        _update(bench, tip)
        head = tree.head
        report = verify(bench, "")
        passed = report.verdict in ("verified", "unverified")
        if not (passed or (report.inherited and order.lenient)):
            return report
        # A rework may have bought its pass with a test, and the owner has not seen that.
        if tree.head != head and bench.described(report).weakened:
            return report
        if order.project.tip() == tip:
            break
    if order.project.deploy and tree.repository("branch", "--show-current") != order.project.branch:
        raise Problem(ELSEWHERE(path=order.project.root, branch=order.project.branch))
    bench.work.landing = landing = Landing(tip, tree.head)
    bench.save()
    if trial:
        trial.begin(bench.run.folder)
    _fast_forward(bench, tip, tree.head)
    return landing


def _update(bench: Workbench, tip: str) -> None:
    git, branch = bench.tree.git, bench.order.project.branch
    subject = f"Merge {branch} into {bench.order.branch}"
    try:
        git(*MERGE, subject, tip)
    except GitError:
        if not (files := git.names("diff", "-z", "--name-only", "--diff-filter=U")):
            raise
        try:
            ask(bench, PROMPTS["conflict"].format(branch=branch, files="\n".join(files)))
            if left := [name for name in files if _has_markers(bench, name)]:
                raise Problem(UNRESOLVED(branch=branch, files=", ".join(left)))
            bench.tree.commit(subject)
        finally:
            bench.tree.abort_merge()
    bench.work.base = tip


def _has_markers(bench: Workbench, name: str) -> bool:
    path = bench.tree.path / name
    return path.is_file() and not path.is_symlink() and any(map(MARKER.match, logs.lines(path)))


def _fast_forward(bench: Workbench, old: str, new: str) -> None:
    repository, branch = bench.tree.repository, bench.order.project.branch
    if not (path := repository.checkout_of(branch)):
        repository("update-ref", f"refs/heads/{branch}", new, old)
        return
    checkout = Git(path)
    if overlap := sorted(checkout.edited().keys() & repository.between(old, new)):
        raise Problem(OVERLAP(path=path, files=", ".join(overlap[:20])))
    checkout("merge", "-q", "--ff-only", "--no-overwrite-ignore", "--no-verify-signatures", new)


def _release(bench: Workbench, trial: Trial | None) -> str:
    """Deploy what is in the checkout and wait until it is healthy. Returns why not."""
    settings = bench.order.settings
    if failure := _attempt(
        bench, "deploy", bench.order.project.deploy, settings.deadline_minutes * 60
    ):
        return failure
    until = time.monotonic() + settings.health_seconds
    while True:
        if trial and not trial.started:
            failure = NOT_RESTARTED()
        else:
            seconds = max(until - time.monotonic(), LAST_TRY)
            failure = _attempt(bench, "health", bench.order.project.health, seconds)
        if not failure or (left := until - time.monotonic()) <= 0:
            return failure
        time.sleep(min(left, 1))


def _attempt(bench: Workbench, stage: str, command: str, seconds: float) -> str:
    if not command:
        return ""
    try:
        code, log = bench.trusted(stage, command, seconds)
    except Problem as stop:
        return f"$ {command}\n{stop}"
    return f"$ {command}\n{logs.tail(log, 1500)}\n(exit code {code})" if code else ""


def _roll_back(bench: Workbench, landing: Landing, trial: Trial | None) -> Report:
    """The project's branch gets a revert, and the job's branch the work again on top of that."""
    tree, title = bench.tree, bench.order.title
    landing.revert = landing.revert or tree.git.restate(
        landing.before, landing.merged, f"Revert: {title}"
    )
    bench.save()
    try:
        tree.commit(f"Hand edits to: {title}")
        if not tree.git.contains(tip := bench.order.project.tip(), landing.revert):
            with bench.away(tip):
                tree.git(*MERGE, f"Revert: {title}", landing.revert)
                _fast_forward(bench, tip, tree.head)
    except Problem as problem:
        return Report("blocked", problem=STAYS(why=problem), output=landing.failure)
    tree.git("reset", "-q", "--hard", tree.git.restate("HEAD", landing.revert, title))
    bench.work.base = landing.revert
    if trial:
        trial.reject()
    if failure := _release(bench, trial):
        return Report("rolled_back", problem=STILL_BAD(), output=f"{landing.failure}\n\n{failure}")
    return Report("rolled_back", output=landing.failure)


def _settle(bench: Workbench) -> Report:
    project, tree = bench.order.project, bench.tree
    report = Report("deployed" if project.deploy else "merged")
    try:
        if project.push:
            remote = tree.repository(
                "config", "--default", "origin", f"branch.{project.branch}.remote"
            )
            tree.repository("push", "-q", remote, f"refs/heads/{project.branch}")
    except GitError as error:
        report = replace(report, problem=NOT_PUSHED(why=error))
    report = bench.described(report)
    if tree.exists and not tree.git.edited(but=bench.work.litter):
        tree.remove()
    return report
