"""`pa bridge`."""

import click

from bridge.pairing import PORT, invite, read_code
from harness.host.config import Config
from harness.host.home import find_home
from harness.host.language import Text

NEITHER = Text(
    "Give the code that `qqbot pair` printed, or --owner for a bot on this machine.",
    "请给出 `qqbot pair` 输出的配对码；如果机器人就在本机，请用 --owner。",
)
REMOTE = Text("Paired with the bot at {url}. Restart pa.", "已与 {url} 的机器人配对，请重启 pa。")
LOCAL = Text(
    "Paired. From its next start, `pa run` also runs the bot. "
    "The bot takes [model], [onebot] and [groups] from {path}.",
    "已配对。下次启动时 `pa run` 会一并运行机器人。机器人的 [model]、[onebot] 和 [groups] 请写在 {path}。",
)


@click.group()
def bridge() -> None:
    """Join this agent to its QQ group bot."""


@bridge.command()
@click.argument("code", nargs=-1)
@click.option("--owner", type=click.IntRange(1), help="Your own QQ number, for a bot here.")
@click.option("--port", type=click.IntRange(1, 65535), default=PORT, help="The bridge's port.")
def pair(code: tuple[str, ...], owner: int | None, port: int) -> None:
    """Pair with a bot on this machine, or with the one whose `qqbot pair` printed CODE."""
    if bool(code) == bool(owner):
        raise click.UsageError(NEITHER())
    config = Config(find_home("pa"), "pa")
    if owner:
        home = find_home("qqbot")
        invite(home, owner, port=port).accept(config, bot_home=home)
        click.echo(LOCAL(path=home / "config.toml"))
    else:
        invitation = read_code("".join(code))
        invitation.accept(config)
        click.echo(REMOTE(url=invitation.url))
