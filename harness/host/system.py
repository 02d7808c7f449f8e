"""What differs between Linux, macOS and Windows."""

import errno
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

WINDOWS = sys.platform == "win32"
MACOS = sys.platform == "darwin"
SHELL = "PowerShell" if WINDOWS else "bash" if os.path.exists("/bin/bash") else "sh"

_INHERITED = """PATH HOME USER LOGNAME SHELL LANG LC_ALL LC_CTYPE TZ TMPDIR
    XDG_CONFIG_HOME XDG_DATA_HOME XDG_CACHE_HOME XDG_RUNTIME_DIR
    SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE NODE_EXTRA_CA_CERTS
    SYSTEMROOT SYSTEMDRIVE WINDIR COMSPEC PATHEXT TEMP TMP USERNAME USERDOMAIN USERPROFILE HOMEDRIVE
    HOMEPATH APPDATA LOCALAPPDATA PROGRAMDATA PROGRAMFILES PROGRAMFILES(X86) PROGRAMW6432 OS
    COMPUTERNAME PSMODULEPATH NUMBER_OF_PROCESSORS PROCESSOR_ARCHITECTURE"""


def environment(*, proxy: bool = False) -> dict[str, str]:
    """What a child process may inherit: what programs need to run, and no key."""
    kept = {name: os.environ[name] for name in _INHERITED.split() if name in os.environ}
    # A relative entry would find programs in whatever folder the child runs in.
    kept["PATH"] = os.pathsep.join(filter(os.path.isabs, os.get_exec_path()))
    kept["PYTHONUTF8"] = "1"
    if WINDOWS:
        kept["NODEFAULTCURRENTDIRECTORYINEXEPATH"] = "1"
    if proxy:
        from urllib.request import getproxies

        for scheme, address in getproxies().items():
            if scheme in ("http", "https", "all", "no"):
                kept[f"{scheme}_proxy".upper()] = address
                if not WINDOWS:
                    kept[f"{scheme}_proxy"] = address
    return kept


def shell_argv(command: str) -> list[str]:
    """How to run a command line in this system's shell, which then writes UTF-8."""
    if not WINDOWS:
        return [f"/bin/{SHELL}", "-c", command]
    utf8 = "$OutputEncoding = [Console]::OutputEncoding = [Text.UTF8Encoding]::new()"
    shell = shutil.which("pwsh") or "powershell.exe"
    return [shell, "-NoProfile", "-NonInteractive", "-Command", f"{utf8}; {command}"]


def shell_program(path: str) -> str:
    """The start of a command line that runs this program."""
    return "& '{}'".format(path.replace("'", "''")) if WINDOWS else shlex.quote(path)


def console_python() -> str:
    """This interpreter, in the form that can print. On Windows a service runs under pythonw."""
    return Path(sys.executable).as_posix().replace("pythonw.exe", "python.exe")


def service_check_argv(name: str) -> list[str]:
    """A command that succeeds if a system service runs. `name` must be one plain word."""
    if WINDOWS:
        return shell_argv(f"if ((Get-Service '{name}').Status -ne 'Running') {{ exit 1 }}")
    if MACOS:
        return shell_argv(f"launchctl print 'system/{name}' | grep 'state = running'")
    return ["systemctl", "is-active", "--", name]


def own_session() -> dict[str, Any]:
    """Options for `Popen` that keep a child away from our terminal and its signals."""
    if sys.platform == "win32":
        return {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW}
    return {"start_new_session": True}


def session_of(pid: int) -> int | None:
    """The pid of the process that began this one's session, where there are sessions."""
    if sys.platform != "win32":
        with suppress(OSError):
            return os.getsid(pid)
    return None


def adopt_orphans() -> None:
    """On Linux, make orphaned descendants children of this process, so that none gets away."""
    if sys.platform == "linux":
        import ctypes

        set_child_subreaper = 36
        ctypes.CDLL(None).prctl(set_child_subreaper, 1, 0, 0, 0)


def limit_hoarding() -> None:
    """Once glibc has freed a large buffer it keeps such buffers for good, and so for each thread."""
    trim_threshold, mmap_threshold, arena_max = -1, -3, -8
    for option in ((trim_threshold, 1 << 20), (mmap_threshold, 1 << 19), (arena_max, 1)):
        _glibc("mallopt", *option)


def return_memory() -> None:
    """Hand the gaps in the heap back to the system. It takes about a millisecond."""
    _glibc("malloc_trim", 0)


def _glibc(function: str, *args: int) -> None:
    if sys.platform == "linux":
        import ctypes

        with suppress(AttributeError):  # musl has neither the habit nor the function.
            getattr(ctypes.CDLL(None), function)(*args)


def user_ids() -> tuple[int, int] | None:
    """This process's user and group, where they are numbers."""
    if sys.platform == "win32":
        return None
    return os.getuid(), os.getgid()


@contextmanager
def pinned(path: Path, *, make: bool = False) -> Iterator[tuple[str, int | None]]:
    """A name and a `dir_fd` that reach an absolute path through no link, whatever is moved
    meanwhile. Raises `OSError` at a link. With `make`, missing folders on the way are made.
    """
    if sys.platform == "win32":
        # There is no `dir_fd` here, but also no sandboxed command that could race with us.
        if path.resolve() != path:
            raise OSError(errno.ELOOP, "A link is in the way", str(path))
        if make:
            path.parent.mkdir(parents=True, exist_ok=True)
        yield str(path), None
    else:
        flags = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
        folder = os.open(path.anchor, flags)
        try:
            for part in path.parts[1:-1]:
                if make:
                    with suppress(FileExistsError):
                        os.mkdir(part, dir_fd=folder)
                folder, outer = os.open(part, flags, dir_fd=folder), folder
                os.close(outer)
            yield path.name, folder
        finally:
            os.close(folder)


if sys.platform == "win32":
    PLAIN_FILE = os.O_BINARY
else:
    PLAIN_FILE = os.O_NOFOLLOW | os.O_NONBLOCK
    """Flags for `os.open` that neither follow a link nor wait on a pipe."""
