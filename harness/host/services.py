"""Each system's way to keep a program running: systemd, launchd and the Task Scheduler.

All three end the daemon's own process and no other. Its helpers follow it, since their pipes
close, and coding jobs carry on.
"""

import getpass
import os
import plistlib
import subprocess
import sys
import tempfile
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from xml.sax.saxutils import escape

from harness.host import system
from harness.host.errors import Problem
from harness.host.home import SOURCE
from harness.host.language import Text

REFUSED = Text("`{command}` failed: {why}", "`{command}` 失败：{why}")
NO_SYSTEMD = Text(
    "systemd cannot be reached: {why} Log in as this user directly, not through su or sudo. "
    "Without systemd, have your own supervisor start the `run` command.",
    "无法连接 systemd：{why} 请直接以该用户登录，不要通过 su 或 sudo。"
    "如果没有 systemd，请用自己的进程管理器启动 `run` 命令。",
)
NO_LINGER = Text(
    "It runs only while you are logged in, until you run: sudo loginctl enable-linger {user}",
    "目前只在你登录期间运行。要开机自启，请运行：sudo loginctl enable-linger {user}",
)

UNIT = """\
[Unit]
Description={name}
After=network.target
StartLimitIntervalSec=0

[Service]
ExecStart={command}
WorkingDirectory={folder}
Restart=always
RestartSec=5
KillMode=process
OOMPolicy=continue
TimeoutStopSec=30

[Install]
WantedBy={target}
"""

# RestartOnFailure does not cover a process that dies. So the task is started every minute, which
# does nothing while it runs.
TASK = """\
<?xml version="1.0" encoding="UTF-16"?>
<Task version="1.2" xmlns="http://schemas.microsoft.com/windows/2004/02/mit/task">
  <Triggers>
    <LogonTrigger><UserId>{user}</UserId></LogonTrigger>
    <TimeTrigger>
      <Repetition><Interval>PT1M</Interval></Repetition>
      <StartBoundary>2020-01-01T00:00:00</StartBoundary>
    </TimeTrigger>
  </Triggers>
  <Principals>
    <Principal id="Owner"><UserId>{user}</UserId><LogonType>InteractiveToken</LogonType></Principal>
  </Principals>
  <Settings>
    <MultipleInstancesPolicy>IgnoreNew</MultipleInstancesPolicy>
    <DisallowStartIfOnBatteries>false</DisallowStartIfOnBatteries>
    <StopIfGoingOnBatteries>false</StopIfGoingOnBatteries>
    <ExecutionTimeLimit>PT0S</ExecutionTimeLimit>
    <Priority>5</Priority>
  </Settings>
  <Actions Context="Owner">
    <Exec>
      <Command>{program}</Command>
      <Arguments>{arguments}</Arguments>
      <WorkingDirectory>{folder}</WorkingDirectory>
    </Exec>
  </Actions>
</Task>
"""


@dataclass(frozen=True)
class Manager(ABC):
    name: str
    arguments: tuple[str, ...]
    """For Python."""

    @abstractmethod
    def definition(self) -> bytes: ...

    @abstractmethod
    def install(self) -> str:
        """Register it, or replace what was registered. Returns a warning, if there is one."""

    @abstractmethod
    def restart(self, pid: int | None) -> None: ...

    @abstractmethod
    def uninstall(self, pid: int | None) -> None: ...

    def nudge(self) -> None:  # noqa: B027
        """Called again and again while a start is awaited."""


@dataclass(frozen=True)
class Systemd(Manager):
    root: bool
    """Root gets a system unit, and anyone else a unit of their own."""

    @property
    def _file(self) -> Path:
        own = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "systemd/user"
        return (Path("/etc/systemd/system") if self.root else own) / f"{self.name}.service"

    def definition(self) -> bytes:
        words = (sys.executable, *(word.replace("$", "$$") for word in self.arguments))
        quoted = (word.replace("\\", "\\\\").replace('"', '\\"') for word in words)
        command = " ".join(f'"{word}"' for word in quoted)
        target = "multi-user.target" if self.root else "default.target"
        unit = UNIT.format(name=self.name, command=command, folder=SOURCE, target=target)
        return unit.replace("%", "%%").encode()

    def install(self) -> str:
        try:
            self._control("daemon-reload")
        except Problem as problem:
            raise Problem(NO_SYSTEMD(why=problem)) from None
        _write(self._file, self.definition())
        self._control("daemon-reload")
        self._control("enable", self._file.name)
        if self.root or _run("loginctl", "--no-ask-password", "enable-linger", check=False):
            return ""
        return NO_LINGER(user=getpass.getuser())

    def restart(self, pid: int | None) -> None:
        self._control("restart", self._file.name)

    def uninstall(self, pid: int | None) -> None:
        if self._file.exists():
            self._control("disable", "--now", self._file.name)
            self._file.unlink()
            self._control("daemon-reload")

    def _control(self, *args: str) -> None:
        _run("systemctl", "--system" if self.root else "--user", *args)


@dataclass(frozen=True)
class Launchd(Manager):
    user: int

    @property
    def _label(self) -> str:
        return f"local.pa-hub.{self.name}"

    @property
    def _file(self) -> Path:
        return Path.home() / "Library/LaunchAgents" / f"{self._label}.plist"

    @property
    def _target(self) -> str:
        return f"gui/{self.user}/{self._label}"

    def definition(self) -> bytes:
        return plistlib.dumps(
            {
                "Label": self._label,
                "ProgramArguments": [sys.executable, *self.arguments],
                "WorkingDirectory": str(SOURCE),
                "KeepAlive": True,
                "AbandonProcessGroup": True,
                "ExitTimeOut": 30,
            }
        )

    def install(self) -> str:
        self.uninstall(None)
        _write(self._file, self.definition())
        return ""

    def restart(self, pid: int | None) -> None:
        _run("launchctl", "kickstart", "-k", self._target, check=False)

    def nudge(self) -> None:
        # Loading is refused while it is loaded, and also while it is still being unloaded.
        _run("launchctl", "bootstrap", f"gui/{self.user}", str(self._file), check=False)

    def uninstall(self, pid: int | None) -> None:
        _run("launchctl", "bootout", self._target, check=False)
        self._file.unlink(missing_ok=True)


class TaskScheduler(Manager):
    def definition(self) -> bytes:
        values = {
            "user": "\\".join(filter(None, (os.environ.get("USERDOMAIN"), getpass.getuser()))),
            "program": f'"{Path(sys.executable).with_name("pythonw.exe")}"',
            "arguments": subprocess.list2cmdline(self.arguments),
            "folder": str(SOURCE),
        }
        return TASK.format_map({k: escape(v) for k, v in values.items()}).encode("utf-16")

    def install(self) -> str:
        with tempfile.TemporaryDirectory() as folder:
            _write(file := Path(folder, "task.xml"), self.definition())
            _run("schtasks", "/Create", "/F", "/TN", self.name, "/XML", str(file))
        return ""

    def restart(self, pid: int | None) -> None:
        _end(pid)

    def nudge(self) -> None:
        # This is ignored until the scheduler has noticed that the last run ended.
        _run("schtasks", "/Run", "/TN", self.name)

    def uninstall(self, pid: int | None) -> None:
        if _run("schtasks", "/Query", "/TN", self.name, check=False):
            _run("schtasks", "/Delete", "/F", "/TN", self.name)
        _end(pid)


def manager(name: str, arguments: tuple[str, ...]) -> Manager:
    if not (ids := system.user_ids()):
        return TaskScheduler(name, arguments)
    if system.MACOS:
        return Launchd(name, arguments, ids[0])
    return Systemd(name, arguments, root=ids[0] == 0)


def _end(pid: int | None) -> None:
    import psutil

    if pid and psutil.pid_exists(pid):
        (process := psutil.Process(pid)).terminate()
        psutil.wait_procs([process], 30)


def _write(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)


def _run(*argv: str, check: bool = True) -> bool:
    try:
        done = subprocess.run(
            argv, capture_output=True, errors="replace", timeout=120, **system.own_session()
        )
        why = (done.stderr.strip() or f"exit code {done.returncode}") if done.returncode else ""
    except (OSError, subprocess.TimeoutExpired) as error:
        why = str(error)
    if why and check:
        raise Problem(REFUSED(command=" ".join(argv), why=why))
    return not why
