"""Keeps the checkout's virtual environment in step with pyproject.toml."""

import hashlib
import os
import signal
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
BIN = VENV / ("bin" if os.name == "posix" else "Scripts")


def prepare(extras: str = "") -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(
            "pa needs Python 3.11 or later. Run this script with one: python3.11 " + sys.argv[0]
        )
    wanted = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + bytes(ROOT)).hexdigest()
    stamp = VENV / f"installed{extras}"
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print("Installing into .venv; this takes a minute or two.", file=sys.stderr)
    _step(
        [sys.executable, "-m", "venv", str(VENV)],
        "Python could not make a virtual environment. On Debian or Ubuntu: apt install python3-venv",
    )
    _step(
        [
            str(BIN / "python"),
            "-m",
            "pip",
            "install",
            "--quiet",
            "--no-compile",
            "-e",
            f".{extras}",
        ],
        "The install failed. Check the network, or set HTTPS_PROXY or PIP_INDEX_URL, and try again.",
    )
    # pip would spend most of its time on this: on one core, and on the libraries' own tests too.
    compiling = ["-m", "compileall", "-qq", "-j0", "-x", r"site-packages.*\Wtests\W", str(VENV)]
    subprocess.call([BIN / "python", "-W", "ignore", *compiling], stdin=subprocess.DEVNULL)
    stamp.write_text(wanted)


def become(program: str, *args: str) -> None:
    """Run one of the environment's programs in place of this script."""
    command = [str(BIN / program), *args]
    if os.name == "posix":
        os.execv(command[0], command)
    process = subprocess.Popen(command)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The program decides what Ctrl+C means.
    sys.exit(process.wait())


def _step(command: list, remedy: str) -> None:
    if subprocess.call(command, cwd=ROOT, stdin=subprocess.DEVNULL, stdout=sys.stderr):
        sys.exit(remedy)
