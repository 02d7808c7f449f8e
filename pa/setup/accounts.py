"""The wizard's parts for the mailbox, Notion and the browser."""

import click

from harness.cli import asking
from harness.cli.wizard import Changes, Part, Wizard, failed, worked
from harness.host.errors import Problem
from harness.host.language import Text, speak, spoken
from harness.host.runtime import Runtime
from memory_sync.notion.settings import NotionConfig
from pa.app import assemble
from pa.browser.wire import BrowserConfig
from pa.client import call
from pa.commands.notion import connect_notion
from pa.mail import capability as mail
from pa.mail.account import ADDRESS, DOMAINS, MailConfig

MAIL_HOW = Text(
    "Give me a mailbox of my own, not yours. In its web settings, switch IMAP and SMTP on,\n"
    "and make an authorisation code (163, 126, QQ) or an app password (Gmail).",
    "请给我一个专用邮箱，不要用你自己的。在网页邮箱的设置里开启 IMAP 和 SMTP，\n"
    "并生成授权码（163、126、QQ）或应用专用密码（Gmail）。",
)
MAIL_ADDRESS = Text("Its address (empty skips):", "邮箱地址（留空跳过）：")
NOT_ADDRESS = Text("Such as me@163.com.", "形如 me@163.com。")
PASSWORD = Text("The code or password:", "授权码或密码：")
SERVER = Text("Its {kind} server, as host or host:port:", "{kind} 服务器（主机名或 主机名:端口）：")
NOTION_GRANT = Text(
    "May I write on that page, and make pages under it, without asking you each time?",
    "允许我直接在这个页面里写内容、新建子页面，不必每次问你吗？",
)
NOTION_READY = Text("From now on the hub keeps Notion in step.", "此后主程序会保持与 Notion 同步。")
EXECUTABLE = Text(
    "The path of Chrome, Edge or Chromium (empty skips):",
    "Chrome、Edge 或 Chromium 的路径（留空跳过）：",
)


def _ask_mail(wizard: Wizard) -> None:
    old = wizard.config.section("mail", MailConfig)

    def ask() -> Changes | None:
        nonlocal old  # A second round starts from the first one's answers.
        address = asking.text(MAIL_ADDRESS(), old.address, _is_address)
        if not address:
            return None
        # A saved password goes to no other mailbox's server.
        kept = old if address == old.address else MailConfig()
        answers = {key: getattr(kept, key) for key in ("provider", "username", "imap", "smtp")}
        answers |= {"address": address, "password": asking.secret(PASSWORD(), kept.password, bool)}
        domain = address.lower().partition("@")[2]
        if not (kept.provider or domain in DOMAINS):
            for key in ("imap", "smtp"):
                usual = answers[key] or f"{key}.{domain}"
                answers[key] = asking.text(SERVER(kind=key.upper()), usual, bool)
        old = MailConfig(**answers)
        return {f"mail.{key}": value or None for key, value in answers.items()}

    click.echo(MAIL_HOW())
    wizard.settle(ask, wizard.trying(_check_mail), "mail.proxy")


def _is_address(typed: str) -> bool | str:
    return not typed or bool(ADDRESS.fullmatch(typed)) or NOT_ADDRESS()


async def _check_mail(runtime: Runtime) -> str:
    return await mail.check(runtime.config.section("mail", MailConfig))


def _ask_notion(wizard: Wizard) -> None:
    page = ""

    def attempt(route: Changes) -> str:
        nonlocal page
        wizard.save(route)  # It is the hub that connects, and it reads the proxy from the config.
        page = connect_notion()
        return NOTION_READY()

    if wizard.settle(dict, attempt, "notion.proxy") and asking.confirm(
        NOTION_GRANT(), default=False
    ):
        call("grant", kind="notion", target=page)


def _ask_browser(wizard: Wizard) -> None:
    def ask() -> Changes | None:
        path = asking.text(EXECUTABLE(), wizard.config.section("browser", BrowserConfig).executable)
        return {"browser.executable": path, "browser.attach": None} if path else None

    attempt = wizard.trying(_check_browser)
    try:
        worked(attempt({}))
    except Problem as problem:
        failed(problem)
        wizard.settle(ask, attempt)


async def _check_browser(runtime: Runtime) -> str:
    language, hub = spoken(), assemble(runtime.home)
    speak(language)
    try:
        return await hub.health.checks()["browser"]()
    finally:
        await hub.close()


MAIL = Part(
    "mail",
    Text("A mailbox", "邮箱"),
    _ask_mail,
    lambda config: config.section("mail", MailConfig).address,
    _check_mail,
)
NOTION = Part(
    "notion",
    Text("Memory in Notion", "把记忆同步到 Notion"),
    _ask_notion,
    lambda config: config.section("notion", NotionConfig).page,
)
BROWSER = Part("browser", Text("Try the browser", "检查浏览器"), _ask_browser, check=_check_browser)
