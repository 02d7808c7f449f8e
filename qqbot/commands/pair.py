"""`qqbot pair`."""

import click

from bridge.pairing import PORT, invite
from harness.host.home import find_home
from harness.host.language import Text

NEXT = Text(
    "Open port {port} and restart the bot. Then run this on the agent's machine, "
    "and show it to nobody:\n\npa bridge pair {code}",
    "请开放端口 {port} 并重启机器人，然后在助手所在的机器上运行下面的命令（不要给别人看）："
    "\n\npa bridge pair {code}",
)


@click.command()
@click.argument("host")
@click.option("--owner", type=click.IntRange(1), required=True, help="Your own QQ number.")
@click.option("--port", type=click.IntRange(1, 65535), default=PORT, help="The bridge's port.")
def pair(host: str, owner: int, port: int) -> None:
    """Make a token and a certificate, and print the command for the agent's machine.

    HOST is this machine's address or name, as the agent reaches it. An earlier pairing ends.
    """
    click.echo(NEXT(port=port, code=invite(find_home("qqbot"), owner, host, port).code))
