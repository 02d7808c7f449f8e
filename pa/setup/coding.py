"""The wizard's coding part: the CLIs that are here, and the repositories they may work on."""

import asyncio
from pathlib import Path

import click

from delegates.projects import Project
from harness.cli import asking
from harness.cli.wizard import PATIENCE, Part, Wizard, failed, worked
from harness.host.config import Config
from harness.host.errors import Problem
from harness.host.health import examine
from harness.host.home import SOURCE
from harness.host.language import Text
from pa.client import call
from pa.coding.logins import logins

FOUND = Text(
    "Found {names}. Trying each one's login with one short question…",
    "已找到 {names}，正在各问一句话来验证登录……",
)
ITSELF = Text(
    "My own source can be a project, so that you can have a bug in the bot fixed from QQ.\n"
    "Deploying a fix restarts the service, so I must run as one.",
    "可以把我自己的源码加为项目，这样在 QQ 里就能让我修机器人的 bug。\n部署修复时会重启服务，所以我需要作为服务运行。",
)
SAVE = Text("Add it, and approve these commands?", "添加这个项目，并批准其中的命令吗？")
PATH = Text("A git checkout to work on (Enter for no more):", "要处理的 git 仓库路径（回车结束）：")
ADDED = Text(
    "{name} is a project. `pa project add` changes it.",
    "已添加 {name}，可用 `pa project add` 修改。",
)


def _projects(config: Config) -> dict[str, Project]:
    return config.section("projects", dict[str, Project])


def _ask(wizard: Wizard) -> None:
    try:
        _try_clis(wizard.config)
    except Problem as problem:
        failed(problem)
    if (SOURCE / ".git").exists() and not any(p.itself for p in _projects(wizard.config).values()):
        click.echo(ITSELF())
        _add(SOURCE, bridge=True)
    while path := asking.text(PATH()):
        _add(Path(path).expanduser().resolve())


def _try_clis(config: Config) -> None:
    checks = logins(config, PATIENCE / 3)
    click.secho(FOUND(names=", ".join(checks)), dim=True)
    for found in asyncio.run(examine(checks, PATIENCE)):
        (worked if found.ok else failed)(f"{found.name}: {found.detail}")


def _add(path: Path, **changes: object) -> None:
    try:
        name, draft, text = call("projects.draft", path=str(path), name="", changes=changes)
        click.secho(text, dim=True)
        if asking.confirm(SAVE()):
            call("projects.save", name=name, project=draft)
            worked(ADDED(name=name))
    except Problem as problem:
        failed(problem)


CODING = Part("coding", Text("Coding jobs", "编码任务"), _ask, _projects)
