"""The embedded model server, started when it is first needed."""

import asyncio
import importlib.util
import os
import secrets
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from harness.agent.providers import llama
from harness.agent.providers.faults import Fault
from harness.agent.providers.vendors import Endpoint
from harness.host import processes, system
from harness.host.language import Text

PACKAGES = ("xllamacpp", "huggingface_hub")

NOT_INSTALLED = Text(
    "the embedded server is not installed; install the `local` extra, or choose it in the set-up",
    "尚未安装内置模型服务；请安装 `local` 扩展，或在设置向导中选择它",
)
NOT_STARTED = Text("the embedded server did not start: {why}", "内置模型服务未能启动：{why}")


def installed() -> bool:
    return all(map(importlib.util.find_spec, PACKAGES))


class Embedded:
    def __init__(self, endpoint: Endpoint, log: Path) -> None:
        self._endpoint, self._log = replace(endpoint, api_key=secrets.token_hex(24)), log
        self._process: asyncio.subprocess.Process | None = None
        self._lock = asyncio.Lock()

    async def endpoint(self) -> Endpoint:
        """Where the server listens. It is started first if it is not running."""
        async with self._lock:
            if not self._process or self._process.returncode is not None:
                try:
                    await self._start()
                except BaseException:
                    await self.stop()
                    raise
        return self._endpoint

    async def stop(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(ProcessLookupError):
                process.kill()
            if process.stdin:
                process.stdin.close()
            await process.wait()

    async def _start(self) -> None:
        if not installed():
            raise Fault("server", NOT_INSTALLED())
        endpoint = self._endpoint
        hub = {name: value for name, value in os.environ.items() if name.startswith("HF_")}
        with self._log.open("wb") as log:
            self._process = process = await processes.start_helper(
                "-P", llama.__file__, env=system.environment(proxy=True) | hub, cwd=None, stderr=log
            )
        assert process.stdout
        settings = {"name": endpoint.name, "key": endpoint.api_key, "template": endpoint.template}
        window = endpoint.window or endpoint.vendor.window
        processes.send_line(process, {**settings, "window": window})
        async for line in process.stdout:
            if line.startswith(b"http://"):
                self._endpoint = replace(endpoint, base_url=f"{line.decode().strip()}/v1")
                return
        said = self._log.read_text(encoding="utf-8", errors="replace").strip()
        raise Fault("server", NOT_STARTED(why=said.rpartition("\n")[2]))
