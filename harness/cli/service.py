"""`service`, for either program."""

import os
import sys
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import click

from harness.host.daemon import NOT_INSTALLED, Daemon
from harness.host.errors import Problem
from harness.host.language import Text
from harness.host.program import Program

INSTALLED = Text(
    "Installed and running. Install again if PATH or the proxy changes.",
    "服务已安装并启动。PATH 或代理变化后，请重新安装一次。",
)
RESTARTED = Text("Restarted.", "已重启。")
REMOVED = Text(
    "Stopped and removed. Your data stays in {home}.", "服务已停止并移除，数据仍在 {home}。"
)
UP = Text("Running since {since} as process {pid}.", "运行中，启动于 {since}，进程号 {pid}。")
DOWN = Text(
    "Installed, but not running. See `{name} service logs`.",
    "服务已安装，但未运行。请查看 `{name} service logs`。",
)


def service_command(program: Program, run: Callable[[], object]) -> click.Group:
    @click.group()
    def service() -> None:
        """Start at boot and after a crash: with systemd, launchd or the Task Scheduler."""

    @service.command()
    def install() -> None:
        """Install and start the service, with this shell's PATH and proxy.

        Settings that were given as variables are saved, since a service would not see them.
        """
        warning = Daemon(program).install()
        click.echo(f"{INSTALLED()}\n{warning}".strip())

    @service.command()
    def status() -> None:
        """Say whether the service runs. The exit code is 1 if not."""
        daemon = Daemon(program)
        if not (process := daemon.process):
            said = DOWN if daemon.installed else NOT_INSTALLED
            raise Problem(said(name=program.name, home=program.home))
        since = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(process.create_time()))
        click.echo(UP(since=since, pid=process.pid))

    @service.command()
    @click.option("-n", "--lines", type=click.IntRange(0), default=50, help="How many lines.")
    @click.option("-f", "--follow", is_flag=True, help="Go on printing, until Ctrl+C.")
    def logs(lines: int, follow: bool) -> None:
        """Show the end of the log, and what the last start printed."""
        files = (program.home / "logs" / f"{program.name}.log", Daemon(program).output)
        seen = {path: _show(path, 0, lines) for path in files}
        with suppress(KeyboardInterrupt):
            while follow:
                time.sleep(0.3)
                seen = {path: _show(path, size, None) for path, size in seen.items()}

    @service.command()
    def restart() -> None:
        """Check the config, restart, and wait until it is up. Coding jobs carry on."""
        Daemon(program).restart()
        click.echo(RESTARTED())

    @service.command()
    def uninstall() -> None:
        """Stop the service and remove it. The data stays."""
        Daemon(program).uninstall()
        click.echo(REMOVED(home=program.home))

    @service.command(hidden=True)
    @click.argument("home")
    def host(home: str) -> None:
        """What the system starts."""
        os.environ[f"{program.name.upper()}_HOME"] = home
        sys.stdin = None
        Daemon(program).host(run)

    return service


def _show(path: Path, start: int, lines: int | None) -> int:
    """Print from `start` on, and return the end. Windows could not rotate a file kept open."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(start if start <= path.stat().st_size else 0)
        click.echo(b"".join(deque(file, lines)).decode(errors="replace"), nl=False)
        return file.tell()
    return 0
