"""Keeps the checkout's virtual environment in step with pyproject.toml."""

import hashlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
BIN = VENV / ("bin" if os.name == "posix" else "Scripts")
PYTHON = BIN / "python"


def prepare(extras: str = "") -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(
            "pa needs Python 3.11 or later. Run this script with one: python3.11 " + sys.argv[0]
        )
    wanted = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + bytes(ROOT)).hexdigest()
    stamp = VENV / "installed"
    # An install with extras also serves a script that asks for none.
    if stamp.exists() and stamp.read_text().startswith(wanted + extras):
        return
    print("Installing into .venv; this takes about a minute.", file=sys.stderr)
    if not _run(sys.executable, "-m", "venv", VENV):
        sys.exit(
            "Python could not make a virtual environment. On Debian or Ubuntu: apt install python3-venv"
        )
    if not _install(f".{extras}"):
        sys.exit(
            "The install failed. Check the network, or set HTTPS_PROXY or PIP_INDEX_URL, and try again."
        )
    # An installer would also compile the libraries' own tests, which are half of their files.
    _run(PYTHON, "-Wignore", "-m", "compileall", "-qq", "-j0", "-x", r"packages.*\Wtests\W", VENV)
    stamp.write_text(wanted + extras)


def become(program: str, *args: str) -> None:
    """Run one of the environment's programs in place of this script."""
    command = [str(BIN / program), *args]
    if os.name == "posix":
        os.execv(command[0], command)
    process = subprocess.Popen(command)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The program decides what Ctrl+C means.
    sys.exit(process.wait())


def _install(project: str) -> bool:
    """uv is the quicker by far. It is told pip's mirror, and pip takes over if it fails."""
    pip = (PYTHON, "-m", "pip")
    listed = subprocess.run([*pip, "config", "list"], capture_output=True, errors="replace").stdout
    settings = dict(re.findall(r"(?m)^(\S+)\.index-url='(.+)'", listed))
    mirror = settings.get(":env:") or settings.get("install") or settings.get("global")
    index = {"UV_DEFAULT_INDEX": mirror} if mirror else {}
    return (
        _run(*pip, "install", "-q", "uv")
        and _run(PYTHON, "-m", "uv", "pip", "install", "-q", "-p", PYTHON, "-e", project, **index)
    ) or _run(*pip, "install", "-q", "--no-compile", "-e", project)


def _run(*command: object, **variables: str) -> bool:
    env = variables | dict(os.environ)
    return not subprocess.call(
        command, cwd=ROOT, env=env, stdin=subprocess.DEVNULL, stdout=sys.stderr
    )
