"""The service's whole life. The daemon is real, and a stand-in plays systemd."""

import asyncio
import json
import os
import socket
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from delegates.runs import Run
from delegates.trial import Trial
from tests.qq import bot_model, napcat, pair, qqbot  # noqa: F401
from tests.standins import systemctl
from tests.support import eventually, free_port

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the stand-in is for systemd")

# Root would get a unit in /etc, so the command line is made to see an ordinary user.
AS_USER = "import os, runpy; os.getuid = lambda: 1000; runpy.run_module({!r}, run_name='__main__')"


@pytest.fixture
def manage(tmp_path):
    units, programs = tmp_path / "config/systemd/user", tmp_path / "bin"
    programs.mkdir()
    scripts = {"systemctl": f'exec "{sys.executable}" "{systemctl.__file__}" "{units}" "$@"'}
    for name in ("systemctl", "loginctl"):
        (programs / name).write_text(f"#!/bin/sh\n{scripts.get(name, '')}\n")
        (programs / name).chmod(0o755)

    def manage_it(program):
        program.argv = [sys.executable, "-c", AS_USER.format(program.name)]
        program.env["PATH"] = f"{programs}{os.pathsep}{program.env['PATH']}"
        program.env["XDG_CONFIG_HOME"] = str(tmp_path / "config")
        return units

    yield manage_it
    for pid in units.glob("*.pid"):
        systemctl.control(pid, "disable")


def daemon_of(program):
    return psutil.Process(json.loads((program.home / "service.pid").read_bytes())[0])


def bot_of(hub):
    children = (child.as_dict(["pid", "cmdline"]) for child in hub.children())
    with suppress(psutil.NoSuchProcess, StopIteration):
        return psutil.Process(next(c["pid"] for c in children if "qqbot" in (c["cmdline"] or ())))


def ended(process):
    with suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


async def test_install_restart_and_uninstall(pa, qqbot, napcat, manage):  # noqa: F811
    units = manage(pa)
    pair(pa, qqbot)
    pa.set(qq__bot_home=qqbot.home).env |= {k: v for k, v in qqbot.env.items() if "__" in k}
    pa.env["UNRELATED_KEY"] = "not-for-the-service"
    assert "service install" in (await pa.run("service", "restart", check=False)).err
    await pa.run("service", "install")
    first = daemon_of(pa)
    assert str(first.pid) in (await pa.run("service", "status")).out
    await napcat.connected()
    # A probe of the sandbox may be a child too, for a moment.
    bot = await eventually(lambda: bot_of(first))

    async def all_work():  # The hub may be between two attempts to dial its bot.
        found = json.loads((await pa.run("doctor", "--json", check=False)).out)["findings"]
        working = {each["name"] for each in found if each["ok"]}
        return {"model", "telegram", "qq", "qqbot model", "qqbot onebot"} <= working

    await eventually(all_work)
    stored = (pa.home / "service.json").read_text() + next(units.glob("*.service")).read_text()
    assert pa.env["PATH"] in stored
    assert "not-for-the-service" not in stored and "dummy-model-key" not in stored

    good = (pa.home / "config.toml").read_text()
    pa.configure("[telegramm]")
    assert "Did you mean telegram?" in (await pa.run("service", "restart", check=False)).err
    assert not ended(first)
    (pa.home / "config.toml").write_text(good)

    # As a job's runner does when it deploys the hub itself.
    trial, run = Trial(pa.home), Run(pa.folder)
    with run.lock:
        trial.begin(run.folder)
        await pa.run("service", "restart")
        await pa.run("doctor", "--after-deploy")
        assert trial.started
        trial.end()
    await eventually(lambda: bot_of(daemon_of(pa)))
    second = daemon_of(pa)
    assert ended(first) and ended(bot) and not ended(second)
    assert "NapCat is online" in (await qqbot.run("service", "logs")).out

    await pa.run("service", "uninstall")
    assert ended(second) and not list(units.glob("*.service"))
    assert (await pa.run("service", "status", check=False)).code == 1


async def test_at_boot_it_waits_for_the_proxy_and_a_failed_start_says_why(pa, manage):
    units, port = manage(pa), free_port()
    await pa.set(telegram__proxy=f"127.0.0.1:{port}").run("service", "install")
    (unit,), output = units.glob("*.service"), Path(pa.home, "logs/service.log")
    os.utime(pa.home / "service.json", (0, 0))
    await asyncio.to_thread(systemctl.control, unit, "restart")
    await eventually(lambda: "Waiting for the proxy" in output.read_text())
    assert not (pa.home / "control.json").exists()
    with socket.create_server(("127.0.0.1", port)):
        await eventually((pa.home / "control.json").exists)

    (pa.home / "vault.json").write_text("{")
    assert "vault.json is damaged" in (await pa.run("service", "restart", check=False)).err


async def test_the_bot_alone_has_a_doctor_a_service_and_backups(qqbot, napcat, manage):  # noqa: F811
    manage(qqbot)
    said = await qqbot.set(onebot__token="wrong-token").run("doctor", check=False)
    assert said.code == 1 and "NapCat refuses the token" in said.out
    await qqbot.set(onebot__token=napcat.token).run("service", "install")
    await qqbot.run("doctor", "--after-deploy")
    await qqbot.run("backup")
    assert "service uninstall" in (await qqbot.run("restore", check=False)).err
    await qqbot.run("service", "uninstall")
    await qqbot.run("restore")
    assert len(list(qqbot.home.glob("replaced-*/qqbot.db"))) == 1
