"""The interactive chat. The prompt stays open while the agent works, so a line can steer it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any

from prompt_toolkit import PromptSession
from prompt_toolkit.application import get_app
from prompt_toolkit.completion import WordCompleter
from prompt_toolkit.filters import Condition
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.key_binding import KeyBindings
from prompt_toolkit.patch_stdout import patch_stdout
from rich.console import Console

from harness.host.errors import describe
from harness.host.language import Text, speak
from pa.client import GONE, Client
from pa.terminal.screen import Screen

WELCOME = Text(
    "/help lists the commands. Alt+Enter adds a line, Ctrl+C stops, and Ctrl+D leaves.",
    "/help 查看命令，Alt+Enter 换行，Ctrl+C 停止，Ctrl+D 退出。",
)


async def converse(client: Client) -> None:
    async with contextlib.aclosing(client.stream("terminal.attach")) as events:
        ready = await anext(events)
        speak(ready["language"])
        commands = [f"/{name}" for name in ready["ready"]]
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
        self._prompt: PromptSession[str] = PromptSession(
            self._lead,
            completer=WordCompleter(commands, sentence=True),
            complete_while_typing=False,
            erase_when_done=True,
            key_bindings=_keys(),
            prompt_continuation="  ",
        )

    async def show(self, events: AsyncIterator[dict[str, Any]]) -> None:
        async for event in events:
            self._screen.show(event)
            self._prompt.app.invalidate()

    async def read(self) -> None:
        while True:
            try:
                line = await self._prompt.prompt_async()
            except KeyboardInterrupt:
                if not self._working:
                    return
                line = "/stop"
            except EOFError:
                return
            if not (words := line.lower().split()):
                continue
            print(f"› {line}")
            if data := self._screen.button(line):
                self._call("terminal.tap", data=data)
                continue
            self._call("terminal.say", text=line)
            if words[0] == "/secret" and len(words) > 1:
                await self._read_secret()

    async def _read_secret(self) -> None:
        try:  # A prompt of its own keeps the value out of the line history.
            value = await PromptSession[str]().prompt_async("🔑 ", is_password=True)
        except (KeyboardInterrupt, EOFError):
            value = ""
        # Any command calls it off. Otherwise the next line would be taken for the value.
        self._call("terminal.confide", text=value.strip() or "/secret")

    @property
    def _working(self) -> bool:
        return bool(self.calls or self._screen.draft)

    def _call(self, name: str, **args: str) -> None:
        task = asyncio.create_task(self._client.call(name, **args))
        self.calls.add(task)
        task.add_done_callback(self._called)

    def _called(self, task: asyncio.Task[Any]) -> None:
        self.calls.discard(task)
        self._prompt.app.invalidate()
        # If the hub has gone, `show` ends the chat and says so.
        if not task.cancelled() and (error := task.exception()) and str(error) != GONE():
            print(describe(error))

    def _lead(self) -> StyleAndTextTuples:
        draft = "".join(f"{row}\n" for row in self._screen.tail())
        return [("", draft), ("bold", "… › " if self._working else "› ")]


def _keys() -> KeyBindings:
    keys = KeyBindings()
    keys.add("escape", "enter")(lambda event: event.current_buffer.insert_text("\n"))
    typing = Condition(lambda: bool(get_app().current_buffer.text))
    keys.add("c-c", filter=typing)(lambda event: event.current_buffer.reset())
    return keys
