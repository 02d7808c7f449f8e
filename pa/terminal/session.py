"""The interactive chat. The prompt stays open while the agent works, so a line can steer it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import WordCompleter
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.patch_stdout import patch_stdout
from rich.console import Console

from harness.host.language import Text
from pa.client import Client
from pa.terminal.screen import Screen, harmless

WELCOME = Text(
    "/help lists the commands. Ctrl+C stops the agent, and Ctrl+D leaves.",
    "/help 查看命令，Ctrl+C 停止当前工作，Ctrl+D 退出。",
)
DRAFT_LINES = 12


async def converse(client: Client) -> None:
    async with contextlib.aclosing(client.stream("terminal.attach")) as events:
        commands = [f"/{name}" for name in (await anext(events))["ready"]]
        with patch_stdout(raw=True):
            console = Console(force_terminal=True, highlight=False)
            console.print(WELCOME(), style="dim", markup=False)
            session = _Session(client, Screen(console), commands)
            tasks = [asyncio.create_task(work) for work in (session.read(), session.show(events))]
            try:
                done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                done.pop().result()
            finally:
                for task in (*tasks, *session.calls):
                    task.cancel()
                await asyncio.gather(*tasks, *session.calls, return_exceptions=True)


class _Session:
    def __init__(self, client: Client, screen: Screen, commands: list[str]) -> None:
        self.calls: set[asyncio.Task[Any]] = set()
        self._client, self._screen = client, screen
        self._completer = WordCompleter(commands, sentence=True)
        self._prompt: PromptSession[str] = PromptSession(erase_when_done=True)

    async def show(self, events: AsyncIterator[dict[str, Any]]) -> None:
        async for event in events:
            self._screen.show(event)
            self._prompt.app.invalidate()

    async def read(self) -> None:
        secret = False
        while True:
            try:
                if secret:  # A prompt of its own keeps the value out of the line history.
                    line = await PromptSession[str]().prompt_async("🔑 ", is_password=True)
                else:
                    line = await self._prompt.prompt_async(
                        self._lead, completer=self._completer, complete_while_typing=False
                    )
                    print(f"› {line}")
            except KeyboardInterrupt:
                if not self.calls:
                    return
                line = "/stop"
            except EOFError:
                return
            if data := None if secret else self._screen.button(line):
                self._call("terminal.tap", data=data)
            elif line.strip():
                self._call("terminal.say", text=line)
            secret = not secret and line.startswith("/secret ")

    def _call(self, name: str, **args: str) -> None:
        task = asyncio.create_task(self._client.call(name, **args))
        self.calls.add(task)
        task.add_done_callback(self.calls.discard)
        task.add_done_callback(lambda _: self._prompt.app.invalidate())

    def _lead(self) -> StyleAndTextTuples:
        lines = harmless(self._screen.draft).splitlines()[-DRAFT_LINES:]
        working = "… " if self.calls else ""
        return [("", "".join(f"{line}\n" for line in lines)), ("bold", f"{working}› ")]
