import os
import plistlib
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from harness.host.services import Launchd, Systemd, TaskScheduler
from tests.support import need

HOME = '/srv/我的 "pa" & 100% $HOME'
ARGUMENTS = ("-m", "pa", "service", "host", HOME)


@pytest.mark.parametrize("root", [True, False])
def test_systemd_accepts_the_unit_and_reads_it_as_meant(tmp_path, root):
    (unit := tmp_path / "pa.service").write_bytes(Systemd("pa", ARGUMENTS, root).definition())
    argv = [need("systemd-analyze"), "verify", "--man=no", unit]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.returncode == 0 and "pa.service" not in done.stderr
    debug = os.environ | {"SYSTEMD_LOG_LEVEL": "debug"}
    read = subprocess.run(argv, capture_output=True, text=True, env=debug).stdout
    assert "KillMode: process" in read and "Restart: always" in read
    assert r'host "/srv/我的 \"pa\" & 100% \$\$HOME"' in read


def test_launchd_keeps_it_alive_and_leaves_its_jobs_alone():
    plist = plistlib.loads(Launchd("pa", ARGUMENTS, 501).definition())
    assert plist["ProgramArguments"] == [sys.executable, *ARGUMENTS]
    assert plist["KeepAlive"] and plist["AbandonProcessGroup"]


def test_the_windows_task_has_no_window_and_no_time_limit():
    task = ElementTree.fromstring(TaskScheduler("pa", ("host", r"C:\张 三&co")).definition())
    assert task.findtext(".//{*}Command").endswith('pythonw.exe"')
    assert task.findtext(".//{*}Arguments") == r'host "C:\张 三&co"'
    assert task.findtext(".//{*}ExecutionTimeLimit") == "PT0S"
