"""Doctor, backup and restore, as the owner types them."""

import json
import os
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from harness.host import backups
from pa.commands.program import PA
from qqbot.commands.upkeep import BOT
from tests.everything import everything
from tests.standins.mail import Relay
from tests.support import ROOT, Program, eventually, free_port, need


def small_disk(folder, megabytes):
    """A prefix under which a command finds a small, empty disk at `folder`."""
    disk = ["--size", str(megabytes << 20), "--tmpfs", str(folder)]
    return [need("bwrap"), "--die-with-parent", "--dev-bind", "/", "/", *disk]


async def doctor(program, *args):
    done = await program.run("doctor", "--json", *args, check=False)
    report = json.loads(done.out)
    assert done.code == (not report["ok"])
    return report["ok"], {each["name"]: each for each in report["findings"]}


async def test_the_doctor_tries_each_part_with_the_hub_down_or_up(pa, model):
    _, found = await doctor(pa)
    assert all(found[name]["ok"] for name in ("config", "database", "model", "telegram"))
    assert "not running" in found["daemon"]["detail"] and len(model.requests) == 1
    assert not (await doctor(pa, "--after-deploy"))[0]

    await pa.set(model__base_url=f"http://127.0.0.1:{free_port()}/v1").start()
    await pa.ready()
    ok, found = await doctor(pa)
    assert not ok and not found["model"]["ok"] and found["daemon"]["detail"] == "running"
    assert (await doctor(pa, "--after-deploy"))[0]
    assert "already runs" in (await pa.run("run", check=False)).err

    address = (pa.home / "control.json").read_bytes()
    await pa.kill()
    (pa.home / "control.json").write_bytes(address)
    assert not (await doctor(pa, "--after-deploy"))[0]


async def test_each_service_is_reached_through_a_socks_proxy_of_its_own(tmp_path):
    async with everything(tmp_path) as world, Relay() as proxy:
        pa, sections = world.pa, ("model", "telegram", "notion", "embeddings", "voice", "search")
        for name in sections:  # Loopback is never proxied, and only the proxy knows these names.
            url = pa.env[f"PA_{name.upper()}__BASE_URL"].replace("127.0.0.1", f"{name}.invalid")
            pa.set(**{f"{name}__base_url": url, f"{name}__proxy": f"socks5h://{proxy.address}"})
        hub = PA.assemble(pa.home, pa.set(embeddings__price=0).env)
        try:
            for name in sections:
                await hub.health.checks()[name]()
        finally:
            await hub.close()
        assert set(proxy.asked) == {f"{name}.invalid" for name in sections}


async def test_a_bad_config_is_a_finding(pa):
    ok, found = await doctor(pa.configure("[telegram]\nproxi = 'none'"))
    assert not ok
    said = f"{pa.home / 'config.toml'}: telegram.proxi is not a setting. Did you mean proxy?"
    assert found["config"]["detail"] == said


async def test_a_running_hub_is_backed_up_and_lives_on_in_another_home(pa, tmp_path):
    await pa.start()
    await pa.ready()
    await pa.run("ask", "我的课表在周三")
    (pa.workspace / "笔记.md").write_text("kept")
    pa.set(qq__bot_home=tmp_path / "bot")
    file = tmp_path / "我的 backup.zip"
    assert "qqbot backup" in (await pa.run("backup", file)).out
    assert "already runs" in (await pa.run("restore", file, check=False)).err

    moved = Program("pa", tmp_path / "新 电脑")
    await moved.run("restore", file)
    assert (moved.workspace / "笔记.md").read_text() == "kept"
    assert "我的课表在周三" in (await moved.run("memory", "search", "课表")).out

    with closing(sqlite3.connect(moved.home / "pa.db")) as connection, connection:
        connection.execute("UPDATE versions SET version = version + 1 WHERE part = 'telegram'")
    await moved.run("backup", "not/yet/there/")
    assert list((moved.folder / "not/yet/there").glob("pa-*.zip"))
    await moved.run("backup")
    assert "newer version" in (await moved.run("restore", check=False)).err
    assert not list(moved.home.glob("replaced-*"))


async def test_a_restore_knows_the_version_of_every_part_whether_set_up_or_not(tmp_path):
    async def parts(program, home, environ):
        home.mkdir(exist_ok=True)
        runtime = program.assemble(home, environ)
        try:
            return {row["part"] for row in runtime.db.rows("SELECT part FROM versions")}
        finally:
            await runtime.close()

    async with everything(tmp_path) as world:
        for program, real in ((PA, world.pa), (BOT, world.qqbot)):
            known = await parts(program, tmp_path / f"{real.name}-trial", program.bare)
            assert await parts(program, real.home, real.env) <= known


def test_each_place_in_a_home_is_backed_up_or_left_out_on_purpose():
    left_out = """logs lock jobs worktrees sandbox kept images llama.log service.json service.pid
        trial.json trial.started trial.db .ssh"""
    kept = {"pa.db", backups.CONFIG, *backups.SMALL, *backups.LARGE, *backups.SECRET}
    named = {
        name
        for package in ("pa", "qqbot", "harness", "delegates", "memory_sync", "bridge")
        for file in (ROOT / package).rglob("*.py")
        for name in re.findall(r'home(?:\.resolve\(\))? / "([\w.-]+)"', file.read_text("utf-8"))
    }
    assert {"workspace", "browser", "logs"} <= named
    assert not named - {name.partition("/")[0] for name in kept} - set(left_out.split())


async def test_a_full_disk_gets_no_half_backup_and_loses_nothing_to_a_restore(pa, tmp_path):
    await pa.run("ask", "hi")
    (pa.workspace / "large").write_bytes(os.urandom(3 << 20))
    await pa.run("backup", whole := tmp_path / "whole.zip")
    (small := tmp_path / "small").mkdir()
    script = """"$@" backup small; echo mine > small/persona.md
        PA_HOME=small "$@" restore "$0"; ls -A small; cat small/persona.md"""
    pa.argv = [*small_disk(small, 2), "sh", "-c", script, str(whole), *pa.argv]
    done = await pa.run()
    assert "No backup was written" in done.err and "The disk is full" in done.err
    assert set(done.out.split()) - {"lock"} == {"persona.md", "mine"}


async def test_a_full_disk_confirms_nothing_and_the_hub_goes_on_when_there_is_room(
    pa, telegram, model
):
    pa.argv = [*small_disk(pa.home, 16), *pa.argv]
    telegram.say("first")
    await pa.start()
    await telegram.expect()
    (hub,) = psutil.Process(pa.process.pid).children()
    filler = Path(f"/proc/{hub.pid}/root{pa.home}/filler")
    with pytest.raises(OSError, match="No space"):
        filler.write_bytes(bytes(16 << 20))

    telegram.say(long := "second " * 500)
    await eventually(lambda: "disk is full" in pa.output)
    assert telegram.pending and len(model.requests) == 1
    filler.unlink()
    await model.expect(long.strip())
    await eventually(lambda: not telegram.pending)
