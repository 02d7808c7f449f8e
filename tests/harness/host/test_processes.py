import asyncio
import os
import sys
import tracemalloc

import psutil
import pytest

from harness.host import processes, system
from tests.support import eventually

# Leaves three sleepers: a child, an orphan in a session of its own, and an orphan with no
# environment.
FAMILY = """
import subprocess, sys, time, pathlib
sleep = [sys.executable, "-S", "-c", "import time; time.sleep(90)"]
def orphan(options):
    code = f"import subprocess as s; print(s.Popen({sleep}, stdout=s.DEVNULL, {options}).pid)"
    return int(subprocess.check_output([sys.executable, "-S", "-c", code]))
pids = [subprocess.Popen(sleep).pid, orphan("start_new_session=True"), orphan("env={}")]
pathlib.Path("draft").write_text(" ".join(map(str, pids)))
pathlib.Path("draft").rename("pids")
time.sleep(float(sys.argv[1]))
"""


def python(code, *args):
    return [sys.executable, "-S", "-c", code, *args]


def alive(folder):
    def running(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return list(filter(running, map(int, (folder / "pids").read_text().split())))


async def test_output_and_code_survive_any_bytes(tmp_path):
    (folder := tmp_path / "项目").mkdir()
    code = """import sys
sys.stdout.buffer.write(sys.stdin.buffer.read() + '中文'.encode('gbk') + b'\\xff end'); exit = 3
raise SystemExit(exit)"""
    finished = await processes.run(python(code), cwd=folder, stdin="好😀 ".encode())
    assert finished.code == 3
    assert finished.output.startswith("好😀 ") and finished.output.endswith(" end")


async def test_no_key_is_inherited_and_the_proxy_only_on_request(monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "marker")
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:9")
    monkeypatch.setenv("PATH", os.pathsep.join([".", "", os.path.dirname(sys.executable)]))
    output = (await processes.run(python("import os; print(os.environ)"))).output
    assert "PATH" in output and "marker" not in output and "127.0.0.1:9" not in output
    assert system.environment(proxy=True)["HTTPS_PROXY"] == "http://127.0.0.1:9"
    assert system.environment()["PATH"] == os.path.dirname(sys.executable)


async def test_endless_output_is_stopped_in_flat_memory(monkeypatch):
    monkeypatch.setattr(processes, "FLOOD", 40 << 20)
    tracemalloc.start()
    finished = await processes.run(python("print('first')\nwhile 1: print('x' * 99999)"), keep=999)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert finished.exceeded == "output" and peak < 8 << 20
    assert finished.output.startswith("first") and "bytes left out" in finished.output


async def test_time_and_memory_are_limited():
    assert (await processes.run(python("while 1: pass"), seconds=0.2)).exceeded == "time"
    hungry = python("import time; held = b'x' * (100 << 20); time.sleep(60)")
    assert (await processes.run(hungry, memory_mb=50)).exceeded == "memory"


async def test_cancelling_ends_the_whole_tree(tmp_path):
    running = asyncio.create_task(processes.run(python(FAMILY, "90"), cwd=tmp_path))
    await eventually((tmp_path / "pids").exists)
    assert len(alive(tmp_path)) == 3
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    await eventually(lambda: not alive(tmp_path), 10)


async def test_what_a_command_leaves_behind_is_ended(tmp_path):
    assert (await processes.run(python(FAMILY, "0"), cwd=tmp_path)).code == 0
    await eventually(lambda: not alive(tmp_path), 10)


async def test_a_lingering_child_does_not_hold_up_the_result(tmp_path):
    finished = await processes.run(python(FAMILY, "0"), cwd=tmp_path, linger=True)
    left = alive(tmp_path)
    for pid in left:
        psutil.Process(pid).kill()
    assert finished.code == 0 and len(left) == 3


async def test_a_detached_tree_is_found_again_by_its_mark(tmp_path):
    leader = processes.detach(python(FAMILY, "90"), cwd=tmp_path, mark=str(tmp_path))
    await eventually((tmp_path / "pids").exists)
    processes.end_tree(mark=str(tmp_path), grace=5)
    assert leader.wait(10) != 0
    await eventually(lambda: not alive(tmp_path), 10)
