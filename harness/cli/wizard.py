"""`setup`, for either program: answers are tried before they are saved, one part at a time."""

import asyncio
import logging
import re
import shutil
import sys
import time
import zoneinfo
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import click
import tzlocal

from harness.cli import asking
from harness.host.config import Config
from harness.host.daemon import Daemon
from harness.host.errors import Problem
from harness.host.health import examine
from harness.host.language import Language, Text, speak, spoken
from harness.host.network import DIRECT, proxy_for
from harness.host.program import Program
from harness.host.runtime import LocaleConfig, Runtime
from harness.host.system import shell_program

Changes = dict[str, object]
"""Settings by dotted key, as `Config.save` takes them."""
Check = Callable[[Runtime], Awaitable[str]]
"""A real round trip on the runtime's config. It says what it found, or raises `Problem`."""

PATIENCE = 120
"""Seconds for a check. A model on this machine has to be loaded first."""
LANGUAGES: dict[str, Language] = {"English": "en", "中文": "zh"}

WELCOME = Text(
    "Setting up {name} in {home}\nEach part is saved as soon as it works, so Ctrl+C is safe.",
    "开始设置 {name}，主目录：{home}\n每一项验证通过后立即保存，随时可以按 Ctrl+C 退出。",
)
SYSTEM_PROXY = Text("Using the system's proxy, {proxy}", "将使用系统代理 {proxy}")
NO_PROXY = Text(
    "No system proxy is set. If a service cannot be reached, I will offer to use one.",
    "未检测到系统代理。如果某项服务连不上，届时可以填写代理。",
)
TRYING = Text("Trying it…", "正在验证……")
WHAT_NOW = Text("What now?", "接下来怎么办？")
CHANGE, AGAIN = Text("Change my answers", "重新填写"), Text("Try again", "再试一次")
BY_PROXY = Text("Change the proxy, and try again", "设置代理后再试")
KEEP, SKIP = Text("Save it all the same", "仍然保存"), Text("Skip this", "跳过")
PROXY = Text(
    "Proxy (such as 127.0.0.1:7890 or socks5://127.0.0.1:1080; none for no proxy):",
    "代理地址（如 127.0.0.1:7890 或 socks5://127.0.0.1:1080；填 none 表示直连）：",
)
NOT_PROXY = Text("Give a host and a port.", "请填写地址和端口。")
OVERRIDDEN = Text(
    "A variable in this shell overrides {keys}. Unset it, or the answer has no effect.",
    "当前终端的环境变量会覆盖 {keys}。请取消该变量，否则刚才的填写不会生效。",
)
ZONE = Text(
    "Your time zone, for reminders (Tab completes):", "你所在的时区，用于提醒（Tab 补全）："
)
NOT_ZONE = Text("Give a name such as Asia/Shanghai.", "请填写 Asia/Shanghai 这样的名称。")
MORE, DONE = Text("Anything else?", "还要设置什么？"), Text("No, that is all", "不用了，完成")
STOPPED = Text(
    "Stopped. What was finished is saved, and `{name} setup` goes on from there.",
    "已退出。完成的部分都已保存，运行 `{name} setup` 可以继续。",
)
SAVED = Text("Saved in {home}", "已保存到 {home}")
RESTART = Text("Restart the service, so that it uses this?", "现在重启服务，让设置生效吗？")
BY_HAND = Text(
    "{name} is running with the old settings. Restart it.", "{name} 仍在使用旧设置，请重启它。"
)
SERVICE = Text(
    "Run it in the background from now on, also after a reboot?",
    "从现在起在后台运行，并开机自启吗？",
)
UP = Text("{name} is running in the background.", "{name} 已在后台运行。")
NOT_ON_PATH = Text(
    "`{name}` is not on your PATH, so where I write it, type: {path}",
    "`{name}` 不在 PATH 中，提示里的 `{name}` 请换成：{path}",
)
NO_TERMINAL = Text(
    "There is no terminal to ask in. Set variables such as {prefix}_MODEL__API_KEY, "
    "and run `{name} setup --from-env`.",
    "没有可交互的终端。请设置 {prefix}_MODEL__API_KEY 等环境变量，再运行 `{name} setup --from-env`。",
)
NO_VARIABLES = Text(
    "No variable such as {prefix}_MODEL__API_KEY is set.",
    "没有设置 {prefix}_MODEL__API_KEY 这类环境变量。",
)
NOT_SAVED = Text("{part}: {why} Nothing was saved.", "{part}：{why} 未保存任何设置。")


@dataclass(frozen=True)
class Part:
    name: str
    """As in `setup NAME`. With a `check`, it is also the section of the config."""
    title: Text
    ask: Callable[["Wizard"], object]
    is_set: Callable[[Config], object] = lambda _: False
    check: Check | None = None


class Wizard:
    def __init__(self, program: Program, language: Language | None = None) -> None:
        self.program, self.config = program, Config(program.home, program.name)
        self.changed = False
        """Whether a running daemon would now be out of date."""
        saved = self.config.section("locale", LocaleConfig).language
        speak(language or (spoken() if saved == "auto" else saved))
        logging.getLogger().addHandler(logging.NullHandler())  # Each failure is shown once, by us.

    @contextmanager
    def conversation(self) -> Iterator[None]:
        name = self.program.name
        if not sys.stdin.isatty():
            raise Problem(NO_TERMINAL(name=name, prefix=name.upper()))
        try:
            yield
        except (KeyboardInterrupt, EOFError, click.Abort):
            click.echo(f"\n{STOPPED(name=name)}")
            self._restart(ask=False)
            sys.exit(130)

    def welcome(self) -> None:
        click.echo(f"\n{WELCOME(name=self.program.name, home=self.program.home)}")
        proxy = proxy_for("https://example.com")  # This reads settings, and connects nowhere.
        click.echo(SYSTEM_PROXY(proxy=re.sub("//.*@", "//", proxy)) if proxy else NO_PROXY())

    def do(self, part: Part) -> None:
        click.secho(f"\n{part.title()}", bold=True, underline=True)
        try:
            part.ask(self)
        except Problem as problem:
            failed(problem)
        self.config.reload()

    def offer(self, parts: Sequence[Part]) -> None:
        """A menu of the parts, until the owner has had enough."""
        while True:
            click.echo()
            menu = {f"{'✓' if p.is_set(self.config) else '·'} {p.title()}": p for p in parts}
            if not (part := asking.select(MORE(), {DONE(): None, **menu})):
                return
            self.do(part)

    def settle(
        self, ask: Callable[[], Changes | None], attempt: Callable[[Changes], str], proxy: str = ""
    ) -> bool:
        """Ask, try and save, or let the owner mend or skip. `proxy` is the part's key for one."""
        route: Changes = {}
        answers = ask()
        while answers is not None:
            try:
                worked(attempt(answers | route))
                choice = KEEP
            except Problem as problem:
                failed(problem)
                ways = (CHANGE, AGAIN, proxy and BY_PROXY, answers and KEEP, SKIP)
                choice = asking.select(WHAT_NOW(), {w(): w for w in ways if isinstance(w, Text)})
            if choice is KEEP:
                self.save(answers | route)
                return True
            if choice is BY_PROXY:
                route = {proxy: asking.text(PROXY(), self._known_proxy(), _is_proxy) or None}
            elif choice is not AGAIN:
                answers = ask() if choice is CHANGE else None
        return False

    def trying(self, check: Check) -> Callable[[Changes], str]:
        """An attempt on a copy of the config, so that a wrong answer replaces no right one."""
        return lambda changes: asyncio.run(self._rehearse(check, changes))

    def save(self, changes: Changes) -> None:
        if not changes:
            return
        self.config.save(changes)
        self.changed = True
        given = self.config.from_environment()
        if keys := [k for k, v in changes.items() if k in given and given[k] != str(v)]:
            click.secho(OVERRIDDEN(keys=", ".join(keys)), fg="yellow")

    def adopt_environment(self, parts: Sequence[Part]) -> None:
        """Save the settings that were given as variables, if all of them work."""
        if not (given := self.config.from_environment()):
            raise Problem(NO_VARIABLES(prefix=self.program.name.upper()))
        self.program.check_config()
        for part in parts:
            if part.check and any(key.startswith(f"{part.name}.") for key in given):
                try:
                    worked(self.trying(part.check)({}))
                except Problem as problem:
                    raise Problem(NOT_SAVED(part=part.name, why=problem)) from None
        self.save(given)
        self.finish(ask=False)

    def finish(self, *, ask: bool = True, service: bool = False) -> None:
        """See that what runs uses the new settings. With `service`, offer to install one."""
        name = self.program.name
        click.echo(f"\n{SAVED(home=self.program.home)}")
        if not shutil.which(name) and Path(sys.argv[0]).stem == name:
            click.echo(NOT_ON_PATH(name=name, path=shell_program(sys.argv[0])))
        if self.program.running:
            self._restart(ask=ask)
        elif service and asking.confirm(SERVICE()):
            self._manage(Daemon.install)

    def _restart(self, *, ask: bool) -> None:
        if not (self.changed and self.program.running):
            return
        if ask and Daemon(self.program).process and asking.confirm(RESTART()):
            self._manage(Daemon.restart)
        else:
            click.secho(BY_HAND(name=self.program.name), fg="yellow")

    def _manage(self, action: Callable[[Daemon], str | None]) -> None:
        try:
            warning = action(Daemon(self.program))
        except Problem as problem:
            failed(problem)
        else:
            worked(f"{UP(name=self.program.name)} {warning or ''}")

    def _known_proxy(self) -> str:
        """One that another part uses, unless showing it would show a password."""
        return next((p for p in self.config.proxies() if p != DIRECT and "@" not in p), "")

    async def _rehearse(self, check: Check, changes: Changes) -> str:
        name, language = self.program.name, spoken()

        def assemble(home: Path, environ: Mapping[str, str]) -> Runtime:
            Config(home, name, environ).save(changes)
            return Runtime(home, name, environ)

        click.secho(TRYING(), dim=True)
        async with self.program.rehearsal(assemble) as runtime:
            speak(language)
            (finding,) = await examine({name: partial(check, runtime)}, PATIENCE)
            said = finding.detail.replace(str(runtime.home), str(self.program.home))
            said = runtime.secrets.scrub(said)
        if not finding.ok:
            raise Problem(said)
        return said


def ask_language() -> Language:
    now = next(title for title, language in LANGUAGES.items() if language == spoken())
    speak(asking.select("Language / 语言", LANGUAGES, now))
    return spoken()


def on_utc() -> bool:
    """Servers are, and their owners seldom."""
    return time.tzname[0] == "UTC"


def _ask_zone(wizard: Wizard) -> None:
    zones = sorted(zoneinfo.available_timezones())
    usual = "Asia/Shanghai" if on_utc() and spoken() == "zh" else tzlocal.get_localzone_name()
    usual = wizard.config.section("locale", LocaleConfig).timezone or usual or ""
    zone = asking.word(ZONE(), zones, usual, lambda typed: typed in zones or NOT_ZONE())
    wizard.save({"locale.timezone": zone})


TIME_ZONE = Part(
    "timezone",
    Text("Time zone", "时区"),
    _ask_zone,
    lambda config: config.section("locale", LocaleConfig).timezone or not on_utc(),
)


def worked(what: object) -> None:
    click.echo(f"{click.style('✓', 'green')} {what}")


def failed(why: object) -> None:
    click.echo(f"{click.style('✗', 'red')} {why}")


def setup_command(
    program: Program, parts: Sequence[Part], whole: Callable[..., object]
) -> click.Command:
    """`whole` is the wizard when no part is named. It gets any option that the caller adds."""
    by_name = {part.name: part for part in parts}

    @click.command(epilog=f"PART is one of: {', '.join(by_name)}.")
    @click.argument("part", type=click.Choice(list(by_name)), required=False, metavar="[PART]")
    @click.option("--language", type=click.Choice(["en", "zh"]), help="The questions' language.")
    @click.option(
        "--from-env",
        is_flag=True,
        help=f"Ask nothing: try the {program.name.upper()}_SECTION__KEY variables, and save them.",
    )
    def setup(part: str | None, language: Language | None, from_env: bool, **more: object) -> None:
        """Set up step by step, or change one PART. Answers are tried before they are saved."""
        if part and from_env:
            raise click.UsageError("--from-env takes no PART. Set only that part's variables.")
        wizard = Wizard(program, language)
        if from_env:
            return wizard.adopt_environment(parts)
        with wizard.conversation():
            if part:
                wizard.do(by_name[part])
                wizard.finish()
            else:
                whole(wizard, **more)
        return None

    return setup


def _is_proxy(typed: str) -> bool | str:
    address = r"((https?|socks5h?)://)?(\S+@)?([\w.-]+|\[[\da-f:]+\]):\d{1,5}/?"
    return typed in ("", DIRECT) or bool(re.fullmatch(address, typed, re.ASCII)) or NOT_PROXY()
