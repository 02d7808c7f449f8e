"""`pa ask` and `pa chat`, alone and as clients of `pa run`."""

import asyncio
import json
import signal
import subprocess

import pexpect
import pytest

from tests.standins.model import call, hang, say, status


class Terminal(pexpect.spawn):
    async def type_and_see(self, keys, text):
        self.send(keys)
        await asyncio.to_thread(self.expect_exact, text, timeout=60)


@pytest.fixture
def tty(pa):
    """Runs a command on a terminal of its own."""
    opened = []

    def run(*args):
        env = pa.env | {"TERM": "xterm"}
        opened.append(Terminal(pa.argv[0], [*pa.argv[1:], *args], env=env, encoding="utf-8"))
        return opened[-1]

    yield run
    for terminal in opened:
        terminal.close(force=True)


async def test_ask_prints_one_answer_and_remembers_it_with_or_without_the_daemon(pa, model):
    model.script(say("**答案** one"), say("two"))
    assert (await pa.run("ask", "第一个问题")).out == "**答案** one\n"
    await (await pa.start()).ready()
    assert (await pa.run("ask", "and:", "-", stdin="PIPED")).out == "two\n"
    assert "第一个问题" in model.requests[1].text
    assert model.requests[1].last.endswith('"standard input">\nPIPED\n</outside>\nand:')
    assert "Another process" in (await pa.run("run", check=False)).err


async def test_ask_takes_a_question_as_people_save_it_and_refuses_what_it_cannot(pa, model):
    await pa.run("ask", "-", stdin="\ufeff一\r\n二\r\n")
    assert model.requests[0].last.endswith("]\n一\n二")
    assert "5 MB" in (await pa.run("ask", "-", stdin="x" * (6 << 20), check=False)).err
    given = {"input": "你好".encode("gbk"), "env": pa.env, "capture_output": True}
    done = await asyncio.to_thread(subprocess.run, [*pa.argv, "ask", "-"], **given)
    assert b"not UTF-8" in done.stderr and len(model.requests) == 1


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


@pytest.mark.parametrize("daemon", [False, True])
async def test_two_asks_at_once_each_get_their_own_answer(pa, model, daemon):
    if daemon:
        await (await pa.start()).ready()
    model.respond = lambda seen: say(f"\x1b]0;\x07{seen.last[-1]}", pause=0.05)
    answers = await asyncio.gather(pa.run("ask", "甲"), pa.run("ask", "乙"))
    assert [answer.out for answer in answers] == ["]0;甲\n", "]0;乙\n"]


async def test_a_killed_ask_is_answered_in_telegram_and_not_to_the_next(pa, model, telegram, tty):
    await (await pa.start()).ready()
    model.script(say("FIRST", pause=0.3), say("SECOND"))
    first = tty("ask", "one")
    await model.expect(lambda seen: True)
    first.kill(signal.SIGKILL)
    assert (await pa.run("ask", "two")).out == "SECOND\n"
    await telegram.expect("FIRST")


async def test_ctrl_c_stops_an_ask_for_good_and_leaves_its_choice(pa, model, tty):
    pa.set(sandbox__enabled="false")
    model.script(hang(), call("shell", command="echo ran"))
    first = tty("ask", "NEVER MIND")
    await model.expect("NEVER MIND")
    await first.type_and_see("\x03", pexpect.EOF)
    second = tty("ask", "do it")
    await second.type_and_see("", "Your choice")
    assert "Stopped by the user" in model.requests[-1].text
    await second.type_and_see("\x03", pexpect.EOF)


async def test_chat_streams_asks_stops_and_keeps_a_secret(pa, model, tty):
    pa.set(sandbox__enabled="false", telegram__token=None)
    terminal = tty("chat")
    type_and_see = terminal.type_and_see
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
    await type_and_see("/secret not/a/name\r", "🔑")
    await type_and_see("hunter3hunter3\r", "was not kept")
    await type_and_see("/secret OTHER\r", "🔑")
    await type_and_see("\x03", "was not kept")
    model.script(say("LAST"))
    await type_and_see("typo\x03\x1b[200~一\r二\x1b[201~\x1b\r三\r", "LAST")
    assert model.requests[-1].last.endswith("]\n一\n二\n三")
    assert "hunter" not in model.requests[-1].text
    await type_and_see("\x04", pexpect.EOF)
    terminal.close()
    assert terminal.exitstatus == 0


async def test_chat_says_in_the_owners_language_that_the_hub_has_died(pa, model, tty):
    await (await pa.set(locale__language="zh").start()).ready()
    terminal = tty("chat")
    await terminal.type_and_see("", "›")
    model.script(hang(say("STREAMED")))
    await terminal.type_and_see("你好\r", "STREAMED")
    await pa.kill()
    await terminal.type_and_see("", pexpect.EOF)
    assert terminal.before.count("主程序在回答之前停止了") == 1
    assert "client.py" not in terminal.before
