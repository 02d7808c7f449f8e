"""`pa setup`."""

import asyncio

import click

from harness.cli.model_choice import MODEL
from harness.cli.wizard import TIME_ZONE, Part, Wizard, ask_language, setup_command
from harness.host.language import Text
from harness.host.sandbox import Sandbox, SandboxConfig
from pa.commands.program import PA
from pa.setup.accounts import BROWSER, MAIL, NOTION
from pa.setup.coding import CODING
from pa.setup.qq import QQ
from pa.setup.telegram import TELEGRAM

UNCONFINED = Text(
    "There is no sandbox here, so I will ask you before I run a command. {why}",
    "这里没有可用的沙箱，所以我运行命令前会先问你。{why}",
)
NEXT = Text(
    "`pa` starts me, and `pa chat` talks to me here.",
    "运行 `pa` 启动我，`pa chat` 可在终端里对话。",
)


def _ask_language(wizard: Wizard) -> None:
    wizard.save({"locale.language": ask_language()})


LANGUAGE = Part("language", Text("Language / 语言", "语言 / Language"), _ask_language)
PARTS = (MODEL, TELEGRAM, QQ, CODING, MAIL, NOTION, BROWSER, TIME_ZONE, LANGUAGE)


def guide(wizard: Wizard) -> None:
    """The model and Telegram on a first run, and then whatever the owner picks."""
    if first := not MODEL.is_set(wizard.config):
        _ask_language(wizard)
    wizard.welcome()
    if first:
        if why := asyncio.run(Sandbox(wizard.config.section("sandbox", SandboxConfig)).probe()):
            click.echo(UNCONFINED(why=why))
        for part in (MODEL, TELEGRAM, TIME_ZONE):
            if not part.is_set(wizard.config):
                wizard.do(part)
    wizard.offer(PARTS)
    reachable = TELEGRAM.is_set(wizard.config) or QQ.is_set(wizard.config)
    wizard.finish(service=bool(reachable and MODEL.is_set(wizard.config)))


def _whole(wizard: Wizard) -> None:
    guide(wizard)
    if not PA.running:
        click.echo(NEXT())


setup = setup_command(PA, PARTS, _whole)
