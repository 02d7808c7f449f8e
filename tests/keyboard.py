"""Someone who types at a program's pseudo-terminal."""

import asyncio
import contextlib

import pexpect

from tests.support import PATIENCE

DOWN, UP, ENTER, CLEAR, CTRL_C = "\x1b[B", "\x1b[A", "\r", "\x15", "\x03"


class Keyboard:
    def __init__(self, child):
        self.child, self.shown = child, ""

    async def see(self, pattern):
        """Wait for a regular expression, and return its match."""
        try:
            await asyncio.to_thread(self.child.expect, pattern)
        except pexpect.ExceptionPexpect:
            raise AssertionError(f"no {pattern!r} in: {self.child.before[-3000:]}") from None
        self.shown += self.child.before + ("" if pattern is pexpect.EOF else self.child.after)
        return self.child.match

    async def answer(self, question, keys="", end=ENTER):
        await self.see(question)
        self.child.send(keys + end)

    async def give_model(self, model, key, zh=False):
        """Choose the stand-in, as a service with an address."""
        await self.answer("要使用哪个模型" if zh else "Which model should", UP * 3)
        await self.answer("服务地址" if zh else "Its address", model.url)
        await self.answer("哪种接口" if zh else "Which API")
        await self.answer("API 密钥" if zh else "API key", key)
        await self.answer("模型名称" if zh else "Tab lists")

    async def exit_code(self):
        await self.see(pexpect.EOF)
        return self.child.wait()


@contextlib.contextmanager
def typing_at(program, *args):
    """Run a `Program` in a terminal."""
    env = program.env | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
    child = pexpect.spawn(
        "/usr/bin/env",  # With no arguments, pexpect would split a path at its spaces.
        [*map(str, program.argv), *args],
        PATIENCE,
        env=env,
        cwd=program.folder,
        encoding="utf-8",
        dimensions=(50, 300),
    )
    child.delaybeforesend = None
    try:
        yield Keyboard(child)
    finally:
        child.close(force=True)
