"""`pa chat` and `pa ask`."""

import asyncio
import contextlib
import signal
import sys
from collections.abc import AsyncIterator
from typing import Any

import click

from harness.host.errors import Problem
from harness.host.language import Text, speak
from pa.client import Client, connect
from pa.commands.run import ensure_model
from pa.markdown import harmless, unescaped

CHOOSE = Text("Your choice", "请选择")
WAITS = Text(
    "This waits for your approval, in Telegram or `pa chat`.",
    "此操作等待你批准，请到 Telegram 或 `pa chat` 中处理。",
)
TOO_LARGE = Text(
    "The input is over 5 MB. Put it in the workspace as a file, and ask about that.",
    "输入超过 5 MB。请把它作为文件放进工作区，再针对该文件提问。",
)
NOT_UTF8 = Text(
    "The input is not UTF-8 text. Convert it, or put it in the workspace as a file.",
    "输入不是 UTF-8 文本。请先转换编码，或把它作为文件放进工作区。",
)
LARGEST_INPUT = 5 << 20
EXIT_CODES = {"failed": 1, "set_aside": 1, "stopped": 1, "parked": 3, "paused": 3}


@click.command()
def chat() -> None:
    """Talk to the agent in this terminal.

    If `pa run` is up, this is its client. Otherwise the hub runs for as long as the chat is open.
    """
    ensure_model()
    asyncio.run(_chat())


async def _chat() -> None:
    async with connect(serve=True) as client:
        if sys.stdin.isatty():
            from pa.terminal.session import converse

            return await converse(client)
        from rich.console import Console

        from pa.terminal.screen import Screen

        screen = Screen(Console(highlight=False))
        async with contextlib.aclosing(client.stream("terminal.attach")) as events:
            await anext(events)
            while line := await asyncio.to_thread(sys.stdin.readline):
                if not line.strip():
                    continue
                data = screen.button(line)
                name, args = ("tap", {"data": data}) if data else ("say", {"text": line.strip()})
                async for event in _exchange(client, events, f"terminal.{name}", args):
                    screen.show(event)
    return None


@click.command()
@click.argument("text", nargs=-1, required=True)
def ask(text: tuple[str, ...]) -> None:
    """Print one answer. A lone - reads the question from standard input. Beside other words it
    reads material for them, which the agent does not take for your instructions.

    The exit code is 1 if the agent failed, and 3 if it waits for something, such as an approval.
    """
    ensure_model()
    question = " ".join(word for word in text if word != "-").strip()
    piped = _piped() if "-" in text else ""
    if not question:
        question, piped = piped, ""
    if not question:
        raise click.UsageError("TEXT is empty.")
    sys.exit(asyncio.run(_ask(question, piped)))


def _piped() -> str:
    data = sys.stdin.buffer.read(LARGEST_INPUT + 1)
    if len(data) > LARGEST_INPUT:
        raise Problem(TOO_LARGE())
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n").strip()
    except UnicodeDecodeError:
        raise Problem(NOT_UTF8()) from None


async def _ask(question: str, piped: str) -> int:
    async with (
        connect() as client,
        contextlib.aclosing(client.stream("ask.attach", wait=question != "/stop")) as events,
    ):
        speak((await anext(events))["language"])
        try:
            return EXIT_CODES.get(await _answer(client, events, text=question, piped=piped), 0)
        except asyncio.CancelledError:  # Ctrl+C.
            await client.call("ask.stop")
            raise


async def _answer(client: Client, events: AsyncIterator[dict[str, Any]], **args: str) -> str:
    """Print what comes of it, and return how the last turn ended."""
    name = "ask.say"
    while True:
        *happened, last = [event async for event in _exchange(client, events, name, args)]
        ending: str = last["idle"]
        posts = [event["post"] for event in happened if "post" in event]
        for post in posts:
            shown = harmless("\n".join(filter(None, (post.get("text"), *post.get("files", ())))))
            if ending == "failed":
                shown = unescaped(shown)
            click.echo(shown, err=bool(post.get("quiet")) or ending in ("failed", "parked"))
        buttons = posts[-1].get("buttons") if posts and ending != "failed" else None
        if not (buttons and ending):
            return ending
        if not sys.stdin.isatty():
            if ending == "parked":
                await client.call("ask.hand_on")
                click.echo(WAITS(), err=True)
            return ending
        name, args = "ask.tap", {"data": _choose(buttons)}


def _choose(buttons: list[dict[str, str]]) -> str:
    labels = "   ".join(f"[{n}] {button['label']}" for n, button in enumerate(buttons, 1))
    click.echo(harmless(labels), err=True)
    # Under asyncio's own handler, Ctrl+C would not end the prompt.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        button = buttons[click.prompt(CHOOSE(), type=click.IntRange(1, len(buttons)), err=True) - 1]
    finally:
        signal.signal(signal.SIGINT, handler)
    return f"{button['action']}:{button['arg']}"


async def _exchange(
    client: Client, events: AsyncIterator[dict[str, Any]], name: str, args: dict[str, str]
) -> AsyncIterator[dict[str, Any]]:
    """Make a call, and yield what there is to show until the agent is idle again."""
    await client.call(name, **args)
    async for event in events:
        yield event
        if "idle" in event:
            return
