"""A round of work: the CLI edits, we commit and check, and a failure goes back to it."""

import re
from pathlib import Path

from msgspec.structs import replace

from delegates import evidence, logs
from delegates.runs import Outcome, Report
from delegates.turns import ask, candidates, consult
from delegates.workbench import Workbench
from harness.host.errors import Problem
from harness.host.language import Text

REWORKS = 2
# Read now: if the project is this program, its files change under a runner.
PROMPTS = {
    file.stem: file.read_text(encoding="utf-8").strip()
    for file in Path(__file__).with_name("prompts").glob("*.md")
}
QUESTION = re.compile(r"^[\s*_#>]*QUESTION[*_]*[:：]", re.MULTILINE)
INTERRUPTED = "You were interrupted. Look at what is done already, and finish the job."

SETUP_FAILED = Text(
    "`setup` failed, and the job goes on without: {why}", "`setup` 失败，任务照常继续：{why}"
)
NO_REF = Text(
    "There is no branch or commit {ref}, here or at origin. Give a branch, or a pull request as #12.",
    "本地和 origin 上都没有 {ref} 这个分支或提交。请给出分支名，或用 #12 表示拉取请求。",
)


def work(bench: Workbench) -> Report:
    candidates(bench, bench.work.cli)  # If there is none, say so before a long setup.
    bench.open()
    bench.keep_edits()
    if failure := set_up(bench):
        bench.notify(SETUP_FAILED(why=failure.output[-400:]))
    again = f"\n\n{INTERRUPTED}" if bench.progress.starts > 1 else ""
    report = verify(bench, edit(bench, bench.order.request + again, bench.order.title))
    if (critic := bench.order.project.critic) and report.verdict in ("verified", "unverified"):
        report = replace(report, review=_opinion(bench, critic, ""))
    return report


def edit(bench: Workbench, request: str, subject: str) -> str:
    with bench.tree.noting_ignored():
        summary = ask(bench, request)
        bench.tree.commit(subject)
    return summary


def verify(bench: Workbench, summary: str, reworks: int = REWORKS) -> Report:
    """Judge what is committed, whatever the CLI says of it."""
    project, tree = bench.order.project, bench.tree
    while True:
        if QUESTION.search(summary):
            return Report("needs_answer", summary)
        if not tree.changed:
            return Report("no_change", summary)
        if not project.check:
            return Report("unverified", summary)
        report = replace(_judge(bench), summary=summary)
        if (
            report.verdict == "verified"
            or not reworks
            or (report.inherited and bench.order.lenient)
        ):
            return report
        checked, reworks = tree.head, reworks - 1
        history = _history(report)
        if left_out := ", ".join(bench.work.left_out[:30]):
            history += f"\nGit ignores these, so they were not committed or checked: {left_out}"
        request = PROMPTS["rework"].format(
            command=project.check, history=history, output=report.output
        )
        answer = edit(bench, request, "Mend the failing checks")
        summary = f"{summary[:1200]}\n\n{answer}".strip()
        if tree.head == checked and not QUESTION.search(answer):
            return replace(report, summary=summary)


def review(bench: Workbench) -> Report:
    """Check and lint a branch or pull request, and leave the repository as it was."""
    project = bench.order.project
    try:
        commit = _fetch(bench)
        bench.tree.add(bench.tree.repository("merge-base", project.tip(), commit), commit)
        bench.save()
        if not bench.tree.changed:
            return Report("no_change")
        report = _judge(bench) if project.check else Report("unverified")
        if project.lint and not (lint := _run(bench, "lint", project.lint)).passed:
            output = f"{report.output[-2000:]}\n\n$ {project.lint}\n{lint.output[-2000:]}"
            report = replace(report, verdict="failed", output=output.strip(), inherited=False)
        checks = f"The checks' verdict: {report.verdict}.\n{report.output}"
        passed, findings = report.verdict == "verified", _opinion(bench, "", checks)
        return bench.described(replace(report, verdict="reviewed", passed=passed, review=findings))
    finally:
        bench.tree.remove()


def set_up(bench: Workbench) -> Outcome | None:
    """Run `setup` if the dependencies have changed since it last passed. Returns its failure."""
    order, tree = bench.order, bench.tree
    # It has the network, and would run what the job wrote.
    if not order.project.setup or (order.offline and tree.changed):
        return None
    if tree.dependencies() == bench.work.set_up:
        return None
    with bench.unchanged():
        try:
            code, log = bench.shell("setup", order.project.setup, network=True)
        finally:
            tree.note_litter()
        if not (code or order.ref):
            tree.commit_locks()
    if code:
        return Outcome(False, output=f"$ {order.project.setup}\n{logs.tail(log)}")
    bench.work.set_up = tree.dependencies()
    return None


def _judge(bench: Workbench) -> Report:
    if failure := set_up(bench):
        return Report("failed", output=failure.output)
    now = _run(bench, "check", bench.order.project.check)
    if now.passed:
        return Report("verified")
    before = _baseline(bench)
    old = tuple(name for name in now.failures if name in before.failures)
    new = tuple(name for name in now.failures if name not in old)
    # Named failures that give way to nameless ones mean that the tests no longer even start.
    inherited = not (before.passed or new or (before.failures and not old))
    return Report("failed", output=now.output, new=new, old=old, inherited=inherited)


def _baseline(bench: Workbench) -> Outcome:
    """How the checks fare without the job. Only a failure needs to know."""
    work, command = bench.work, bench.order.project.check
    if (key := f"{work.base} {command}") not in work.baselines:
        with bench.away(work.base):
            work.baselines = {key: replace(_run(bench, "baseline", command), output="")}
    return work.baselines[key]


def _run(bench: Workbench, stage: str, command: str) -> Outcome:
    with bench.tree.as_merged(bench.step("left-out")), bench.unchanged():
        code, log = bench.shell(stage, command, network=bench.network)
    if not code:
        return Outcome(True)
    output = evidence.COLOUR.sub("", logs.tail(log)) or f"exit code {code}"
    return Outcome(False, evidence.failures(logs.lines(log, last=8 << 20)), output)


def _history(report: Report) -> str:
    advice = "Leave what is no part of your task, and say so."
    if report.old:
        return f"These failed before your work too: {', '.join(report.old[:30])}. {advice}"
    return f"It failed before your work too. {advice}" if report.inherited else ""


def _opinion(bench: Workbench, critic: str, checks: str) -> str:
    """A reviewer's findings, or why there are none. It does not decide the verdict."""
    request = bench.order.request
    prompt = PROMPTS["review"].format(base=bench.work.base, request=request, checks=checks)
    try:
        return consult(bench, candidates(bench, critic), prompt)
    except Problem as problem:
        return str(problem)


def _fetch(bench: Workbench) -> str:
    git, ref = bench.tree.repository, bench.order.ref
    if pull := re.fullmatch(r"(?:#|(?:.*/)?pull/)?(\d{1,6})(?:/.*)?", ref):
        remote = f"refs/pull/{pull[1]}/head"
    elif commit := git.commit_of(ref):
        return commit
    else:
        remote = ref.removeprefix("origin/")
    try:
        git("check-ref-format", "--allow-onelevel", remote)
        listed = git("ls-remote", "--exit-code", "--", "origin", remote).split()[0]
        git("fetch", "-q", "--no-tags", "--no-write-fetch-head", "--", "origin", listed)
    except Problem as problem:
        raise Problem(f"{NO_REF(ref=ref)} ({problem})") from None
    return listed
