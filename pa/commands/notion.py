"""`pa notion`."""

import asyncio

import click

from harness.host.config import Config
from harness.host.home import find_home
from harness.host.language import Text
from memory_sync.notion.settings import NotionConfig, page_id
from pa import client

HOW = Text(
    "1. At https://www.notion.so/profile/integrations make an internal integration; copy its secret.\n"
    "2. Make a page, and add the integration under its ••• menu, Connections.",
    "1. 在 https://www.notion.so/profile/integrations 新建一个内部集成，复制它的密钥。\n"
    "2. 新建一个页面，在它的 ••• 菜单“集成”里添加这个集成。",
)
TOKEN, LINK = Text("The secret", "集成密钥"), Text("The page's link", "页面链接")
CHAT = Text(
    "Keep the chat itself in the Journal too? Whoever can open the page can read it",
    "日记里也保存聊天原文吗？能打开这个页面的人都看得到",
)
WHO = Text(
    "Which of these is you? Only your edits count as corrections",
    "哪一位是你？只有你的修改才算更正",
)
CONNECTED = Text(
    "Connected as {owner}, with {items} items in memory: https://www.notion.so/{page}",
    "已以 {owner} 的身份连接，记忆中共有 {items} 条：https://www.notion.so/{page}",
)
PROGRESS = Text(
    "{status}… (Ctrl-C is safe: `pa run` carries on)",
    "{status}……（可以按 Ctrl-C，`pa run` 会接着做）",
)
DONE = Text("Synced: {status}.", "已同步：{status}。")


@click.group()
def notion() -> None:
    """Keep the memory in Notion too."""


@notion.command()
@click.argument("link", default="")
@click.option("--token", default="", help="The integration's secret. Left out, it is asked for.")
@click.option("--chat/--no-chat", default=None, help="Keep the chat itself in the Journal.")
@click.option("--owner", default="", help="Your name or email, in a workspace of several people.")
def connect(link: str, token: str, chat: bool | None, owner: str) -> None:
    """Build the workspace under the page at LINK, or adopt and restore the one that is there."""
    connect_notion(link, token, chat, owner)
    asyncio.run(_sync(""))


@notion.command()
@click.option(
    "--vanished",
    type=click.Choice(["forget", "restore"]),
    help="What to do about many rows that are gone at once.",
)
def sync(vanished: str | None) -> None:
    """Read everything from Notion and send all that waits."""
    asyncio.run(_sync(vanished or ""))


def connect_notion(
    link: str = "", token: str = "", chat: bool | None = None, owner: str = ""
) -> str:
    """Ask for what is missing, connect, and return the page's id. Call it outside an event loop.

    It restores what Notion holds, and leaves the upload to the hub.
    """
    saved = Config(find_home("pa"), "pa").section("notion", NotionConfig)
    if not (token or saved.token):
        click.echo(HOW())
    if not token:  # Enter keeps the saved one.
        default = saved.token or None
        token = click.prompt(TOKEN(), default, hide_input=True, show_default=False)
    page = page_id(link or click.prompt(LINK(), saved.page or None))
    chat = click.confirm(CHAT(), saved.chat) if chat is None else chat
    given = {"token": token, "page": page, "chat": chat}
    answer = client.call("notion.connect", **given, owner=owner)
    if people := answer.get("people"):
        for number, name in enumerate(people.values(), 1):
            click.echo(f"{number}. {name}")
        chosen = click.prompt(WHO(), type=click.IntRange(1, len(people)))
        answer = client.call("notion.connect", **given, owner=list(people)[chosen - 1])
    click.echo(CONNECTED(**answer | {"page": page.replace("-", "")}))
    return page


async def _sync(verdict: str) -> None:
    async with client.connect() as hub:
        async for left, status in hub.stream("notion.sync", verdict=verdict):
            if left:
                click.echo(PROGRESS(status=status))
        click.echo(DONE(status=status))
