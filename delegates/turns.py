"""One turn of a coding CLI, and the choice of which CLI takes it."""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from delegates.clis import claude, codex, kimi, pi
from delegates.clis.adapter import Adapter, Reading, Usage
from delegates.confinement import user_home, variables
from delegates.logs import tail
from delegates.settings import CliConfig, CodingConfig
from delegates.workbench import Workbench
from harness.host.errors import Problem
from harness.host.language import Text

ADAPTERS = {
    "codex": codex.ADAPTER,
    "claude": claude.ADAPTER,
    "kimi": kimi.ADAPTER,
    "pi": pi.ADAPTER,
}
RETRIES = 4
"""Failed model calls in a row after which a CLI gives way to the next."""

NONE_INSTALLED = Text(
    "No coding CLI was found (looked for {names}). Install one and log in to it, "
    "or set its `command` under [coding.clis.NAME].",
    "没有找到编码 CLI（已查找 {names}）。请安装并登录其中一个，或在 [coding.clis.名称] 下设置 `command`。",
)
UNKNOWN = Text(
    "There is no coding CLI called {name!r}. Use one of: {names}.",
    "没有名为 {name!r} 的编码 CLI。可用的有：{names}。",
)
MISSING = Text(
    "{name} is not installed, so {next} takes over.", "{name} 未安装，改由 {next} 接手。"
)
GIVES_WAY = Text(
    "{name} failed, so {next} takes over: {why}", "{name} 出错，改由 {next} 接手：{why}"
)
ALL_FAILED = Text(
    "{name} failed. Check its login and quota, then continue the job: {why}",
    "{name} 出错。请检查它的登录状态和额度，然后继续任务：{why}",
)


@dataclass(frozen=True)
class Cli:
    name: str
    command: tuple[str, ...]
    env: Mapping[str, str]
    state: tuple[Path, ...]
    adapter: Adapter | None

    @property
    def guarded(self) -> list[Path]:
        """What must stay read-only. Links are not followed: a job could have made them."""
        names = self.adapter.guarded if self.adapter else ()
        return [Path(os.path.normpath(self.state[0] / name)) for name in names]

    @property
    def confines(self) -> bool:
        return bool(self.adapter and self.adapter.confines)


def named(settings: CodingConfig, name: str) -> str:
    """A CLI's name as the config spells it, or "" for none."""
    names = {each.casefold(): each for each in (*ADAPTERS, *settings.clis)}
    if (typed := name.strip().casefold()) and typed not in names:
        raise Problem(UNKNOWN(name=name, names=", ".join(names.values())))
    return names.get(typed, "")


def installed(settings: CodingConfig, *first: str) -> list[Cli]:
    """The CLIs that are here, in the order to try them. Raises `Problem` if there is none."""
    names = list(dict.fromkeys(filter(None, (*first, *settings.order))))
    if not (found := [cli for name in names for cli in _find(settings, name)]):
        raise Problem(NONE_INSTALLED(names=", ".join(names)))
    return found


def _find(settings: CodingConfig, name: str) -> Iterator[Cli]:
    config, adapter = settings.clis.get(name, CliConfig()), ADAPTERS.get(name)
    env = variables(*settings.env, *config.env)
    if not (adapter or config.command):
        return
    program, *rest = config.command or (name,)
    if not (path := shutil.which(os.path.expanduser(program), path=env.get("PATH"))):
        return
    home = user_home(env)
    state = [home / env.get(adapter.moved_by, adapter.state)] if adapter else []
    state += [home / place.removeprefix("~/") for place in config.state]
    yield Cli(name, (path, *rest), env, tuple(state), adapter)


def ask(bench: Workbench, request: str) -> str:
    """Have the job's CLI, or else the next that works, take a turn. Returns what it said."""
    order, work = bench.order, bench.work
    wanted = work.cli or order.project.cli
    clis = candidates(bench, wanted)
    if wanted not in ("", clis[0].name) and not order.offline:
        bench.notify(MISSING(name=wanted, next=clis[0].name))
    tries = [(cli, "") for cli in clis]
    if work.session and clis[0].name == work.cli:
        tries.insert(0, (clis[0], work.session))  # If the session is gone, it starts afresh.
    while True:
        cli, session = tries.pop(0)
        prompt = request if session else f"{order.brief}\n\n{request.removeprefix(order.request)}"
        reading = Reading(session, work.spent.get(session, Usage()))
        work.cli = cli.name
        others = [other.name for other, _ in tries if other is not cli]
        try:
            _turn(bench, cli, prompt, reading, patient=not others, keep=True)
        finally:
            if cli.adapter and reading.session:
                work.reopen = [cli.name, *cli.adapter.reopen(reading.session)]
        if reading.finished:
            return reading.text
        if reading.retries:  # The fault is not the session's.
            tries = [each for each in tries if each[0] is not cli]
        if not tries:
            raise Problem(ALL_FAILED(name=cli.name, why=reading.error))
        if tries[0][0] is not cli:
            bench.notify(GIVES_WAY(name=cli.name, next=others[0], why=reading.error))


def consult(bench: Workbench, clis: Sequence[Cli], prompt: str) -> str:
    """The opinion of the first of these that works, in a conversation of its own."""
    for cli in clis:
        reading = Reading("", Usage())
        with bench.unchanged():
            _turn(bench, cli, prompt, reading, patient=cli is clis[-1], keep=False)
        if reading.finished:
            return f"{cli.name}: {reading.text}"
    raise Problem(ALL_FAILED(name=cli.name, why=reading.error))


def candidates(bench: Workbench, first: str) -> list[Cli]:
    clis = installed(bench.order.settings, first, bench.order.project.cli)
    if not (clis := [cli for cli in clis if cli.confines or not bench.order.offline]):
        raise Problem(NONE_INSTALLED(names="codex"))
    return clis


def _turn(
    bench: Workbench, cli: Cli, prompt: str, reading: Reading, *, patient: bool, keep: bool
) -> None:
    adapter, work = cli.adapter, bench.work

    def watch(line: bytes) -> bool:
        if adapter:
            adapter.take(reading, line)
        if keep and reading.session != work.session:
            work.session = reading.session
            bench.save()
        return not (reading.refused or (reading.retries >= RETRIES and not patient))

    if keep:
        work.session, work.reopen = reading.session, []
    arguments = []
    if adapter:
        cli.state[0].mkdir(parents=True, exist_ok=True)
        arguments = adapter.arguments(reading.session, bench.network)
    try:
        code, log = bench.execute(
            cli.name,
            [*cli.command, *arguments],
            cli.env,
            prompt=prompt,
            state=cli.state,
            guarded=cli.guarded,
            network=True,
            watch=watch if adapter else None,
        )
    finally:
        work.spent[reading.session] = reading.usage
    if not adapter:
        reading.finished, reading.text = True, tail(log)
    if code or not reading.finished:
        why = reading.error or tail(log.with_suffix(".err")) or f"exit code {code}"
        reading.finished, reading.error = False, why[-400:]
