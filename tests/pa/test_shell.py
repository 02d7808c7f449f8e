import asyncio
import json
import os

import psutil
import pytest

from tests.owner import Owner
from tests.standins.model import call, say
from tests.support import eventually, need


@pytest.fixture
def shell(model):
    """Has the model run a command. Gives the card if there is one, else what the model was told."""
    need("bwrap")

    async def run(hub, command, tap="", **more):
        owner, replies = Owner(hub), [call("shell", command=command, **more)]
        model.respond = lambda seen: replies.pop() if replies else say("Done.")
        post = (await owner.say("Run it"))[-1]
        assert post.buttons or not tap
        if tap:
            post = (await owner.tap(post, tap))[-1]
        return post if post.buttons else model.requests[-1].last

    return run


async def test_python_is_the_hubs_own_and_read_only(hub, shell):
    code = (
        "import openpyxl, os; print('locked', os.statvfs(openpyxl.__file__).f_flag & os.ST_RDONLY)"
    )
    assert "locked 1" in await shell(hub, f'python -c "{code}"')


async def test_limits_are_explained(open_hub, shell):
    hub = await open_hub(sandbox__memory_mb=40)
    assert "time limit" in await shell(hub, "sleep 60", seconds=1)
    hungry = "python -c \"import time; held = b'x' * (90 << 20); time.sleep(60)\""
    assert "too much memory" in await shell(hub, hungry)
    assert "No space left" in await shell(hub, "head -c 30000000 /dev/zero > /tmp/big")


async def test_stopping_ends_all_that_a_command_started(hub, owner, model):
    need("bwrap")
    model.script(call("shell", command="(setsid sleep 91 &); touch begun; sleep 91"))
    await owner.write("Wait")
    await eventually((hub.workspace / "begun").exists)
    started = psutil.Process().children(recursive=True)
    assert await hub.conversations.stop(owner.conversation) and len(started) >= 3
    await eventually(lambda: not any(p.is_running() and p.status() != "zombie" for p in started))


async def test_changing_an_opened_folder_takes_a_tap_and_spares_git(open_hub, shell, tmp_path):
    (notes := tmp_path / "notes").joinpath(".git/hooks").mkdir(parents=True)
    (notes / "a").write_text("mine")
    hub = await open_hub(files__write=str(notes))
    told = await shell(hub, f"cat {notes}/a; rm {notes}/a")
    assert "mine" in told and "Read-only" in told
    await shell(hub, f"mv {notes}/a {notes}/b", "Always for this", access="folders")
    await shell(hub, f"cd {notes}; touch c .git/hooks/x; mv .git old", access="folders")
    assert {path.name for path in notes.rglob("*")} == {".git", "hooks", "b", "c"}


async def test_an_opened_home_shows_neither_keys_nor_the_hub(
    open_hub, shell, tmp_path, monkeypatch
):
    monkeypatch.setenv("HOME", str(tmp_path))
    hub = await open_hub(files__read="~")
    for path in (tmp_path / ".netrc", hub.home / "private", tmp_path / "public"):
        path.write_text(f"marker of {path.name}")
    told = await shell(hub, f"touch works; grep -rh marker {tmp_path}")
    assert told.count("marker") == 1 and "marker of public" in told
    assert (hub.workspace / "works").exists()


async def test_the_network_takes_a_tap_and_ignores_planted_settings(hub, shell):
    async with await asyncio.start_server(lambda _, writer: writer.close(), "127.0.0.1") as server:
        port = server.sockets[0].getsockname()[1]
        await shell(hub, "echo planted > ~/.curlrc")
        assert "planted" in await shell(hub, "cat ~/.curlrc")
        command = f"cat ~/.curlrc; echo > /dev/tcp/127.0.0.1/{port}"
        told = await shell(hub, command, "Once", access="network")
    assert "Exit code 0" in told and "planted" not in told


async def test_a_script_changed_behind_a_card_is_asked_about_again(hub, shell, owner):
    (hub.workspace / "job.sh").write_text("touch shown")
    card = await shell(hub, "sh job.sh", access="host")
    assert "job.sh" in card.text.splitlines()[0]
    (hub.workspace / "job.sh").write_text("touch swapped")
    (again,) = await owner.tap(card, "Always for this")
    assert not (hub.workspace / "swapped").exists()
    await owner.tap(again, "Always for this")
    assert (hub.workspace / "swapped").exists()
    assert len(await hub.policy.grants.standing()) == 1


async def test_a_secret_goes_only_to_its_program(hub, shell):
    await hub.api["secrets"]("set", "TOKEN", "marker-value")
    told = await shell(hub, "printenv TOKEN", "Always for this", secrets=["TOKEN"])
    assert "[secret:TOKEN]" in told
    assert await hub.api["secrets"]() == {"TOKEN": ("printenv",)}
    assert "only with printenv" in await shell(hub, "env", secrets=["TOKEN"])
    for command in ("printenv TOKEN | rev", "./printenv TOKEN", "printenv $(id)"):
        assert "one installed program" in await shell(hub, command, secrets=["TOKEN"])
    assert "Exit code 1" in await shell(hub, "printenv TOKEN")


async def test_a_host_command_inherits_no_key(hub, shell, monkeypatch):
    monkeypatch.setenv("PA_MODEL__API_KEY", "marker")
    told = await shell(hub, "env", "Once", access="host")
    assert os.environ["HOME"] in told and "marker" not in told


async def test_the_always_offered_tools_are_terse(hub):
    ours = [tool for name, tool in hub.tools.always.items() if "file" in name or name == "shell"]
    assert len(ours) == 7
    assert len(json.dumps([(t.name, t.description, t.schema) for t in ours])) < 600 * 3.5
