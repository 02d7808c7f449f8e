import asyncio
import json
import socket

import psutil
import pytest

from harness.host.errors import Problem
from tests.everyday import AWKWARD, server
from tests.owner import Owner
from tests.standins.model import call
from tests.support import ROOT, clean_environment, eventually, free_port


async def state(use, owner):
    (name,) = (name for name in owner.hub.tools.all() if name.startswith("mcp_odd__show_state"))
    return json.loads((await use(owner, name)).splitlines()[1])


def ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def test_a_call_waits_for_a_tap_whatever_the_server_claims(open_hub, model, use, tmp_path):
    settings, effect = server("odd", **AWKWARD), tmp_path / "effect"
    owner = Owner(await open_hub(**settings))
    assert (await use(owner, "load_tools", family="mcp_odd")).startswith("<outside")
    assert len(model.requests[-1].tools) - len(model.requests[0].tools) == 50
    model.script(append := call("mcp_odd__append", path=str(effect)))
    (card,) = await owner.say("append")
    assert "effect" in card.text and not effect.exists()

    owner = Owner(await open_hub(**settings))
    await owner.tap(card, "Always for this")
    assert "mcp_odd__append" in model.requests[-1].tools
    model.script(append)
    await owner.say("again")
    assert effect.read_text() == "xx" and not model.refused

    owner = Owner(await open_hub(**settings, mcp__odd__believe_hints=True))
    assert [
        name for name, tool in owner.hub.tools.all().items() if "mcp" in name and tool.reads
    ] == ["mcp_odd__append"]


async def test_it_gets_only_its_own_secrets_and_stops_when_idle(open_hub, model, use, monkeypatch):
    monkeypatch.setenv("OTHER_KEY", "not-for-it")
    more = {"read_only": "*", "secrets__its_key": "odd-key", "idle_seconds": 3}
    owner = Owner(hub := await open_hub(**server("odd", **AWKWARD, **more)))
    assert "/secret odd-key" in await use(owner, "load_tools", family="mcp_odd")
    await hub.api["secrets"]("set", "odd-key", "made-up-value")
    await use(owner, "load_tools", family="mcp_odd")
    seen = await state(use, owner)
    assert seen["env"]["its_key"] == "[secret:odd-key]" and "OTHER_KEY" not in seen["env"]
    assert "workspace" not in seen["cwd"]
    model.script(call("mcp_odd__picture"))
    await owner.say("show me")
    assert any(message.images for message in model.requests[-1].messages)
    await eventually(lambda: ended(seen["pid"]))


async def test_a_crash_or_a_stop_costs_one_call(open_hub, model, use):
    owner = Owner(hub := await open_hub(**server("odd", **AWKWARD, read_only="*")))
    await use(owner, "load_tools", family="mcp_odd")
    told = await use(owner, "mcp_odd__crash")
    assert "may have had its effect" in told and "PLANTED" not in told
    pid = (await state(use, owner))["pid"]
    model.script(call("mcp_odd__hang"))
    await owner.write("hang")
    await eventually(
        lambda: (turn := hub.conversations.running.get(owner.conversation)) and turn.pending()
    )
    await owner.say("/stop")
    await eventually(lambda: ended(pid))


@pytest.mark.parametrize("more", [{"command": "no-such-program"}, {"args": "-i", "seconds": 0.5}])
async def test_a_dead_server_harms_nothing(open_hub, use, more):
    owner = Owner(await open_hub(**server("odd", **AWKWARD | more)))
    told = await use(owner, "load_tools", family="mcp_odd")
    assert "Check [mcp.odd]" in told and ("no program" in told) == ("command" in more)
    assert "❌ mcp:odd" in (await owner.say("/status"))[0].text
    assert (await owner.say("hi"))[0].text == "ok"


async def test_odd_schemas_reach_the_model_in_a_form_that_vendors_take(open_hub, use):
    either = [{"properties": {"ids": {"type": "array", "required": True}}, "required": ["ids"]}]
    schema = {"type": "object", "properties": None, "required": None, "anyOf": either}
    tools = [{"name": "get", "inputSchema": schema, "outputSchema": {"type": "object"}}]
    args = json.dumps([str(ROOT / "tests" / "standins" / "mcp_bare.py"), json.dumps(tools)])
    owner = Owner(await open_hub(**server("odd", **AWKWARD | {"args": args}, read_only="*")))
    await use(owner, "load_tools", family="mcp_odd")
    offered = owner.hub.tools.find("mcp_odd__get").schema
    assert offered == {"type": "object", "properties": {"ids": {"type": "array", "items": {}}}}
    assert '{"ids": ["甲"]}' in await use(owner, "mcp_odd__get", ids=["甲"])


async def test_http_with_a_token(open_hub, use, tmp_path):
    def listening():
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", port))

    port = free_port()
    process = await asyncio.create_subprocess_exec(
        *AWKWARD.values(), str(port), env=clean_environment(tmp_path / "server")
    )
    try:
        await eventually(listening)
        more = {"url": f"http://127.0.0.1:{port}/mcp", "token": "made-up-token", "read_only": "*"}
        owner = Owner(await open_hub(**server("odd", **more, tools="show*")))
        assert "filler" not in await use(owner, "load_tools", family="mcp_odd")
        assert (await state(use, owner))["authorization"] == "Bearer [secret:mcp.odd.token]"
    finally:
        process.kill()
        await process.wait()


async def test_a_server_needs_one_way_to_reach_it(open_hub):
    with pytest.raises(Problem, match="either command or url"):
        await open_hub(**server("odd", about="nothing"))
