"""The hub's end of one MCP server: started on first use, and stopped when idle or in doubt."""

import asyncio
import contextlib
import importlib.util
import logging
import os
import shutil
import uuid
from typing import TypeVar

import msgspec

from harness.host import processes, system
from harness.host.errors import Problem
from harness.host.language import Text
from harness.host.network import proxy_for
from harness.host.tasks import within
from pa.hub import Hub
from pa.mcp.settings import ServerConfig
from pa.vault import Vault

T = TypeVar("T")
log = logging.getLogger(__name__)

LONGEST_LINE = 16 << 20

NO_SDK = Text(
    "MCP needs an extra. In pa's checkout and environment, run: pip install -e '.[mcp]'",
    "MCP 需要额外安装。请在 pa 的源码目录和虚拟环境中运行：pip install -e '.[mcp]'",
)
NO_PROGRAM = Text(
    "There is no program `{command}`. Check [mcp.{name}]: command is the program alone, best with "
    "its full path, and the rest goes in args.",
    "找不到程序 `{command}`。请检查 [mcp.{name}]：command 只写程序本身（最好是完整路径），其余的写在 args 里。",
)
FAILED = Text(
    "The MCP server {name} failed, or did not answer within {seconds:g} s. Check [mcp.{name}]; "
    "the log has its last words.",
    "MCP 服务器 {name} 出错，或未在 {seconds:g} 秒内响应。请检查 [mcp.{name}]，日志中有它最后的输出。",
)


class Connection:
    def __init__(self, hub: Hub, vault: Vault, name: str, config: ServerConfig) -> None:
        self.label = f"mcp:{name}"
        self._hub, self._vault, self._name, self._config = hub, vault, name, config
        self._child: asyncio.subprocess.Process | None = None
        self._turning = asyncio.Lock()
        self._resting: asyncio.Task[None] | None = None
        self._mark = uuid.uuid4().hex

    async def ask(self, request: object, kind: type[T]) -> T:
        """One request to the relay. Its `Problem` holds none of the server's words."""
        async with self._turning:
            if self._resting:
                self._resting.cancel()
            if not self._child or self._child.returncode is not None:
                await self._start()
            assert self._child and self._child.stdout
            try:
                processes.send_line(self._child, request)
                async with asyncio.timeout(self._config.seconds):
                    answer = msgspec.json.decode(await self._child.stdout.readline(), type=kind)
            except BaseException as error:
                await self.stop()  # Or a late answer would be taken for the next request's.
                if not isinstance(error, (OSError, ValueError, msgspec.DecodeError)):
                    raise
                problem = self._fault()
                self._hub.health.failed(self.label, problem)
                raise problem from None
            self._hub.health.worked(self.label)
            self._resting = self._hub.tasks.spawn(self._rest())
            return answer

    async def stop(self) -> None:
        child, self._child = self._child, None
        if child and child.stdin:
            child.stdin.close()
            await asyncio.to_thread(processes.end_tree, None, self._mark, grace=2)
            await within(5, child.wait())  # What got away may hold a pipe open.

    def _fault(self) -> Problem:
        command = self._config.command
        if command and not shutil.which(os.path.expanduser(command)):
            return Problem(NO_PROGRAM(name=self._name, command=command))
        return Problem(FAILED(name=self._name, seconds=self._config.seconds))

    async def _rest(self) -> None:
        await asyncio.sleep(self._config.idle_seconds)
        async with self._turning:
            await self.stop()

    async def _start(self) -> None:
        if not importlib.util.find_spec("mcp"):
            raise Problem(NO_SDK())
        config = self._config
        # Not the workspace, where the model could plant a module or a package for it to run.
        folder = self._hub.home / "mcp" / self._name
        folder.mkdir(parents=True, exist_ok=True)
        bearer = {"Authorization": f"Bearer {config.token}"} if config.token else {}
        secrets = {key: self._secret(name) for key, name in config.secrets.items()}
        setup = {
            "url": config.url,
            "proxy": proxy_for(config.url, config.proxy),
            "argv": [os.path.expanduser(word) for word in (config.command, *config.args)],
            "folder": str(folder),
            "values": (bearer if config.url else config.env) | secrets,
            "seconds": config.seconds,
        }
        self._child = child = await processes.start_helper(
            "-m",
            "pa.mcp.relay",
            env=system.environment(proxy=not config.url) | {processes.MARK: self._mark},
            longest_line=LONGEST_LINE,
        )
        assert child.stderr
        processes.send_line(child, setup)
        self._hub.tasks.spawn(self._log(child.stderr))

    def _secret(self, name: str) -> str:
        """The owner named it in this server's settings, which binds one that is not bound yet."""
        config = self._config
        program = config.command in self._vault.names().get(name, ())
        place = config.url or (config.command if program else self.label)
        if not self._vault.check(name, place):
            self._vault.bind(name, [place])
        return self._vault.use(name, place)

    async def _log(self, stream: asyncio.StreamReader) -> None:
        while not stream.at_eof():
            with contextlib.suppress(ValueError):  # A line past the limit is dropped.
                if line := (await stream.readline()).decode(errors="replace").strip():
                    log.info("%s: %s", self.label, self._hub.secrets.scrub(line)[:1_000])
