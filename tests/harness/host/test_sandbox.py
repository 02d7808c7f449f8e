import asyncio
import shutil
import subprocess
import sys

import pytest

from harness.host import system
from harness.host.sandbox import Access, Sandbox, SandboxConfig
from tests.support import ROOT, need


@pytest.fixture
async def confined():
    need("bwrap")
    sandbox = Sandbox()
    assert await sandbox.probe() == ""

    async def run(command, access):
        return await sandbox.run(system.shell_argv(command), access, system.environment())

    return run


async def test_the_innermost_rule_decides(confined, tmp_path):
    for name in ("open/locked/inner", "open/hidden/shown", "other"):
        (tmp_path / name).mkdir(parents=True)
    for name in ("open/hidden/key", "open/key", "other/key"):
        (tmp_path / name).write_text("marker")
    top = tmp_path / "open"
    access = Access(
        top,
        writable=[top / "locked/inner", top, top / "hidden/shown", tmp_path / "absent"],
        readable=[top / "locked"],
        hidden=[top / "hidden", top / "key"],
        empty=[tmp_path / "fresh"],
    )
    script = """cat key hidden/key ../other/key
    for d in . locked locked/inner hidden hidden/shown ../other; do touch $d/new; done
    touch ../fresh/new && echo fresh works"""
    output = (await confined(script, access)).output
    assert "marker" not in output and "fresh works" in output
    made = {path.parent.name for path in tmp_path.rglob("new")}
    assert made == {"open", "inner", "shown"}


async def test_there_are_no_capabilities_and_no_other_processes(confined, tmp_path):
    script = "grep CapEff /proc/self/status; ls -d /proc/[0-9]* | wc -l"
    _, capabilities, count = (await confined(script, Access(tmp_path, [tmp_path]))).output.split()
    assert int(capabilities, 16) == 0 and int(count) < 6


async def test_the_network_is_off_unless_asked_for(confined, tmp_path):
    async with await asyncio.start_server(lambda _, writer: writer.close(), "127.0.0.1") as server:
        command = f"echo > /dev/tcp/127.0.0.1/{server.sockets[0].getsockname()[1]}"
        assert (await confined(command, Access(tmp_path, [tmp_path]))).code != 0
        assert (await confined(command, Access(tmp_path, [tmp_path], network=True))).code == 0


def test_an_environment_that_is_a_checkout_shows_only_python(tmp_path):
    need("bwrap")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path], check=True)
    (tmp_path / ".env").write_text("marker")
    code = f"""
import asyncio, sys
sys.path += {[str(ROOT), *sys.path]}
from harness.host.sandbox import *
argv = [sys.executable, "-c", "import os, sys; print(sorted(os.listdir(sys.prefix)))"]
print(asyncio.run(Sandbox().run(argv, Access(Path("/"), readable=python_paths()), {{}})).output)"""
    listed = subprocess.check_output([tmp_path / "bin/python", "-c", code], text=True)
    assert "'lib'" in listed and ".env" not in listed


async def test_the_probe_says_why(tmp_path, monkeypatch):
    assert "switched off" in await Sandbox(SandboxConfig(enabled=False)).probe()
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "bubblewrap is not installed" in await Sandbox().probe()
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho setting up uid map: denied; exit 1")
    (tmp_path / "bwrap").chmod(0o755)
    assert "setting up uid map: denied" in await Sandbox().probe()


async def test_a_container_is_confined_and_removed_when_it_overruns(tmp_path, monkeypatch):
    """Against a script in Docker's place: this checks what Docker is asked, not what it does."""
    sleep = shutil.which("sleep")
    script = f'#!/bin/sh\necho "$@" >> {tmp_path}/calls\n[ $1 = rm ] || exec {sleep} 60'
    (tmp_path / "docker").write_text(script)
    (tmp_path / "docker").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    sandbox = Sandbox(SandboxConfig(image="some-image"))
    finished = await sandbox.run(["work"], Access(tmp_path, [tmp_path]), {"KEY": "marker"}, 1)
    run, remove = (line.split() for line in (tmp_path / "calls").read_text().splitlines())
    assert finished.exceeded == "time" and f"--name={remove[-1]}" in run
    wanted = {"--network=none", "--cap-drop=ALL", "--env=KEY", f"--volume={tmp_path}:{tmp_path}:rw"}
    assert wanted <= set(run) and "marker" not in str(run)
