"""Stands in for systemctl: it runs a unit's ExecStart, and signals only the main process.

Usage: systemctl.py UNIT_FOLDER --user VERB [UNIT]. The pid is kept beside the unit.
"""

import configparser
import shlex
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil


def control(file, verb):
    kept = file.with_suffix(".pid")
    if verb in ("restart", "disable"):
        with suppress(FileNotFoundError, psutil.NoSuchProcess):
            (old := psutil.Process(int(kept.read_text()))).terminate()
            while old.status() != psutil.STATUS_ZOMBIE:
                psutil.wait_procs([old], 0.05)
    if verb == "restart":
        unit = configparser.ConfigParser()
        unit.read(file, "utf-8")
        argv = shlex.split(unit["Service"]["ExecStart"].replace("$$", "$"))
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        process = subprocess.Popen(argv, cwd=unit["Service"]["WorkingDirectory"], env={}, **quiet)
        kept.write_text(str(process.pid))


if __name__ == "__main__":
    folder, _scope, verb, *names = sys.argv[1:]
    if names:
        control(Path(folder, names[-1]), verb)
