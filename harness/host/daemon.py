"""A program as an installed service: what it remembers of the install, and how it starts."""

import contextlib
import hashlib
import json
import os
import re
import socket
import sys
import time
import traceback
from collections.abc import Callable
from urllib.parse import urlsplit

import psutil

from harness.host import services, system
from harness.host.config import Config
from harness.host.errors import Problem
from harness.host.home import hold, write_private
from harness.host.language import Text
from harness.host.program import Program

START_SECONDS = 45
PROXY_SECONDS = 120
ALSO_KEPT = re.compile(r"QQBOT_.*|HF_.*|PLAYWRIGHT_BROWSERS_PATH|DOCKER_HOST")

NOT_INSTALLED = Text(
    "No service is installed for {home}. Run `{name} service install`.",
    "{home} 尚未安装服务。请运行 `{name} service install`。",
)
NOT_UP = Text(
    "It did not come up. See `{name} service logs`. {last}",
    "服务未能启动，请查看 `{name} service logs`。{last}",
)
WAITING = Text("Waiting for the proxy at {host}:{port}.", "正在等待代理 {host}:{port}。")


class Daemon:
    def __init__(self, program: Program) -> None:
        self._program, self._home = program, program.home
        self._record, self._pid = self._home / "service.json", self._home / "service.pid"
        self.output = self._home / "logs" / "service.log"
        """What the last start printed, such as why it failed."""

    @property
    def installed(self) -> bool:
        return self._record.exists()

    @property
    def process(self) -> psutil.Process | None:
        with contextlib.suppress(FileNotFoundError, psutil.Error):
            pid, argv = json.loads(self._pid.read_bytes())
            if (process := psutil.Process(pid)).cmdline() == argv:
                return process
        return None

    def install(self) -> str:
        """Register and start it. Returns a warning, if there is one."""
        name = self._program.name
        self._program.check_config()
        if not self.process:
            with hold(self._home):  # Raises while it runs in a terminal.
                pass
        if self.installed:
            name = self._manager().name
        elif os.environ.get(f"{name.upper()}_HOME"):
            name += f"-{hashlib.sha256(bytes(self._home)).hexdigest()[:6]}"
        warning = self._manager(name).install()
        config = Config(self._home, self._program.name)
        if settings := config.from_environment():
            config.save(settings)
        write_private(self._record, json.dumps({"name": name, "env": self._environment(config)}))
        self._restart()
        return warning

    def restart(self) -> None:
        """A config that it could not start with leaves the running one alone."""
        self._manager()
        self._program.check_config()
        self._restart()

    def uninstall(self) -> None:
        self._manager().uninstall(process.pid if (process := self.process) else None)
        self._record.unlink()

    def host(self, run: Callable[[], object]) -> None:
        """Be the service's process. There is no terminal, and under pythonw not even a stdout."""
        self.output.parent.mkdir(exist_ok=True)
        write_private(self._pid, json.dumps([os.getpid(), psutil.Process().cmdline()]))
        with (
            self.output.open("w", encoding="utf-8", buffering=1) as output,
            open(os.devnull, "w", encoding="utf-8") as nowhere,
            contextlib.redirect_stdout(output),
            contextlib.redirect_stderr(nowhere),  # The log goes to its own files, which rotate.
        ):
            try:
                os.environ.update(json.loads(self._record.read_bytes())["env"])
                if time.time() - self._record.stat().st_mtime > START_SECONDS:
                    _await_proxies(Config(self._home, self._program.name))
                run()
            except Exception as error:
                print(error if isinstance(error, Problem) else traceback.format_exc())
                sys.exit(1)

    def _restart(self) -> None:
        manager, old, ready = self._manager(), self.process, self._home / self._program.ready
        self._record.touch()  # A start that was asked for does not wait for the proxy.
        manager.restart(old.pid if old else None)
        deadline = time.monotonic() + START_SECONDS
        while time.monotonic() < deadline:
            if (new := self.process) and new != old:
                with contextlib.suppress(FileNotFoundError):
                    if ready.stat().st_mtime >= self._pid.stat().st_mtime:
                        return
            elif self._failed():
                break
            else:
                manager.nudge()
            time.sleep(0.1)
        last = self.output.read_text("utf-8").strip()[-1000:] if self._failed() else ""
        raise Problem(NOT_UP(name=self._program.name, last=last))

    def _failed(self) -> bool:
        """Whether a process has said why it ends, since a start was asked for."""
        if self.process or not self.output.exists():
            return False
        said = self.output.stat()
        return said.st_size > 0 and said.st_mtime > self._record.stat().st_mtime

    def _manager(self, name: str = "") -> services.Manager:
        if not (name or self.installed):
            raise Problem(NOT_INSTALLED(home=self._home, name=self._program.name))
        arguments = ("-X", "utf8", "-m", self._program.name, "service", "host", str(self._home))
        return services.manager(name or json.loads(self._record.read_bytes())["name"], arguments)

    def _environment(self, config: Config) -> dict[str, str]:
        """PATH, the proxy and what the config names, but no other key that this shell holds."""
        named = re.findall(r"\w+", config.path.read_text("utf-8")) if config.path.exists() else []
        own = f"{self._program.name.upper()}_"
        return system.environment(proxy=True) | {
            name: value
            for name, value in os.environ.items()
            if (name in named or ALSO_KEPT.fullmatch(name)) and not name.startswith(own)
        }


def _await_proxies(config: Config) -> None:
    """At boot, work that goes on from before would otherwise fail before the proxy is up."""
    deadline = time.monotonic() + PROXY_SECONDS
    for address in {
        os.environ.get("HTTPS_PROXY") or os.environ.get("ALL_PROXY"),
        *config.proxies(),
    }:
        parts = urlsplit(address if address and "//" in address else f"//{address}")
        said = False
        while parts.hostname and parts.port and time.monotonic() < deadline:
            with contextlib.suppress(OSError):
                socket.create_connection((parts.hostname, parts.port), 3).close()
                break
            if not said:
                print(WAITING(host=parts.hostname, port=parts.port))
            said = True
            time.sleep(0.5)
