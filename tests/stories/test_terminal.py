"""`pa ask` and `pa chat`, alone and as clients of `pa run`."""

import asyncio
import json

import pexpect

from tests.standins.model import call, hang, say, status


async def test_ask_prints_one_answer_and_remembers_it_with_or_without_the_daemon(pa, model):
    model.script(say("**答案** one"), say("two"))
    assert (await pa.run("ask", "第一个问题")).out == "**答案** one\n"
    await (await pa.start()).ready()
    assert (await pa.run("ask", "and:", "-", stdin="PIPED")).out == "two\n"
    assert "第一个问题" in model.requests[1].text and "and: PIPED" in model.requests[1].last
    assert "Another process" in (await pa.run("run", check=False)).err


async def test_ask_fails_in_one_line_when_the_model_does(pa, model):
    model.respond = lambda seen: status(401, "Incorrect API key.")
    code, out, err = await pa.run("ask", "hi", check=False)
    assert (code, out) == (1, "")
    assert "401" in err and len(err.splitlines()) == 1 and "\\" not in err


async def test_a_bad_config_is_one_line(pa):
    pa.configure("[agent]\nstep = 3")
    code, _, err = await pa.run("ask", "hi", check=False)
    assert code == 1 and "config.toml" in err and "steps?" in err and "Traceback" not in err


async def test_an_approval_that_nobody_can_answer_here_goes_to_telegram(pa, model, telegram):
    await (await pa.set(sandbox__enabled="false").start()).ready()
    model.script(call("shell", command="echo ran > proof"), say("FINISHED"))
    assert (await pa.run("ask", "do it", check=False)).code == 3
    await telegram.tap(await telegram.expect("echo ran > proof"), "Once")
    await telegram.expect("FINISHED")
    assert (pa.workspace / "proof").exists()


async def test_the_control_port_answers_nobody_without_the_token(pa):
    await (await pa.start()).ready()
    address = json.loads((pa.home / "control.json").read_text())
    for token, answered in ((address["token"], True), ("x" * len(address["token"]), False)):
        reader, writer = await asyncio.open_connection("127.0.0.1", address["port"])
        writer.write(f'{token}["audit", {{}}]\n'.encode())
        assert bool(await reader.read()) == answered
        writer.close()


async def test_chat_streams_asks_stops_and_keeps_a_secret(pa, model):
    pa.set(sandbox__enabled="false", telegram__token=None)
    terminal = pexpect.spawn(
        pa.argv[0], [*pa.argv[1:], "chat"], env=pa.env | {"TERM": "xterm"}, encoding="utf-8"
    )

    async def type_and_see(keys, text):
        terminal.send(keys)
        await asyncio.to_thread(terminal.expect_exact, text, timeout=60)

    try:
        await type_and_see("", "›")
        model.script(hang(say("STREAMED")))
        await type_and_see("你好\r", "STREAMED")
        await type_and_see("\x03", "Stopped.")
        model.script(call("shell", command="echo ran > proof"), say("\x1b]0;title\x07 FINISHED"))
        await type_and_see("do it\r", "/1 Once")
        await type_and_see("/1\r", "FINISHED")
        assert "\x1b]0;" not in terminal.before
        assert (pa.workspace / "proof").exists()
        await type_and_see("/secret BANK\r", "🔑")
        await type_and_see("hunter2hunter2\r", "›")
        assert "hunter2" not in terminal.before
        model.script(say("LAST"))
        await type_and_see("bye\r", "LAST")
        assert "hunter2" not in model.requests[-1].text
        await type_and_see("\x04", pexpect.EOF)
    finally:
        terminal.close(force=True)
    assert terminal.exitstatus == 0
