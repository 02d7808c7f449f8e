"""The owner and a real `pa run`, through both stand-ins, with kills."""

import asyncio
import random
import re

import pytest

from tests.standins.model import call, hang, say
from tests.standins.telegram import png
from tests.support import eventually


@pytest.mark.parametrize("protocol", ["chat", "messages", "responses"])
async def test_an_errand_with_tools_survives_a_kill(pa, telegram, model, protocol):
    model.thinking = True
    model.script(call("write_file", path="清单.txt", content="牛奶"), hang())
    telegram.send_photo(png(), "把这张清单记下来，再发给我")
    await pa.set(model__protocol=protocol).start()
    await model.expect(lambda seen: seen.messages[-1].role == "tool")
    await pa.kill()

    model.script(call("send_file", path="清单.txt"), say("**记好了**"))
    await pa.start()
    assert (await telegram.expect("记好了")).styled("bold") == ["记好了"]
    assert [(m.file_name, m.file) for m in telegram.messages if m.file] == [
        ("清单.txt", "牛奶".encode())
    ]
    last = model.requests[-1]
    assert last.protocol == protocol and not model.refused
    assert [c.name for m in last.messages for c in m.calls] == ["write_file", "send_file"]
    assert sum(len(message.images) for message in last.messages) == 1
    assert telegram.token not in pa.output


async def test_commands_answer_while_the_model_hangs(pa, telegram, model):
    model.script(hang())
    telegram.say("think for ever")
    await pa.start()
    await model.expect("think for ever")
    answers = {
        "/start": "Hello",
        "/help": "/clear",
        "/status": "think for ever",
        "/model": "standin",
        "/costs": "Today",
        "/stop": "Stopped",
        "/clear": "afresh",
    }
    for command, answer in answers.items():
        telegram.say(command)
        await telegram.expect(answer)
    assert len(model.requests) == 1
    telegram.say("something new")
    assert "think for ever" not in (await model.expect("something new")).text


async def test_a_message_sent_mid_turn_steers_it(pa, telegram, model):
    async def respond(seen):
        if len(model.requests) > 1:
            return say("Done.")
        telegram.say("make it blue")
        telegram.say("/status")
        await telegram.expect("up for")
        return call("write_file", path="a.txt", content="red")

    model.respond = respond
    telegram.say("paint it")
    await pa.start()
    await telegram.expect("Done.")
    assert [m.role for m in model.requests[1].messages] == ["user", "assistant", "tool", "user"]
    assert "make it blue" in model.requests[1].last


async def test_kills_at_random_moments_lose_no_message(pa, telegram, model):
    def list_notes(seen):
        asked = "\n".join(message.text for message in seen.messages if message.role == "user")
        return say(" ".join(re.findall(r"^note-\d+\.$", asked, re.MULTILINE)))

    model.respond = list_notes
    chance, notes = random.Random(2), []
    for _ in range(6):
        await pa.start()
        telegram.say("/start")
        await telegram.expect("Hello")
        for _ in range(3):
            notes.append(f"note-{len(notes)}.")
            telegram.say(notes[-1])
            await asyncio.sleep(chance.uniform(0, 0.008))
        await pa.kill()
    await pa.start()
    assert (await telegram.expect(notes[-1])).text.split() == notes


@pytest.mark.parametrize("stage", ["download", "model"])
async def test_a_message_that_keeps_crashing_it_is_set_aside(pa, telegram, model, stage):
    if stage == "model":
        model.script(hang(), hang(), hang())
        telegram.say("the poison")
    else:
        telegram.send_document(b"data", caption="the poison", delay=asyncio.Event())
    for tries in (1, 2, 3):
        await pa.start()
        await eventually(lambda n=tries: len(model.requests + telegram.called("getFile")) == n)
        await pa.kill()
    await pa.start()
    assert "the poison" in (await telegram.expect("set it aside")).text
    telegram.say("something else")
    assert "the poison" not in (await model.expect("something else")).last
    await telegram.expect("ok")


async def test_a_card_waits_through_a_restart_and_its_action_runs_once(pa, telegram, model):
    model.script(call("shell", command="echo ran>> log.txt", access="host"), say("Still here."))
    telegram.say("write the log")
    await pa.start()
    card = await telegram.expect(lambda message: "Once" in message.buttons)
    telegram.say("are you there?")
    await telegram.expect("Still here.")
    await pa.stop()
    assert not (pa.workspace / "log.txt").exists()

    await pa.start()
    telegram.press(card, card.keyboard[0][0]["callback_data"])
    await telegram.tap(card, "Once")
    await telegram.expect("ok")
    assert card.text.count("Approved once.") == 1 and not card.buttons
    assert (pa.workspace / "log.txt").read_text().split() == ["ran"]


async def test_an_effect_cut_by_a_kill_is_not_repeated(pa, telegram, model):
    log = pa.workspace / "log.txt"
    command = """python -c "import time; open('log.txt', 'a').write('ran '); time.sleep(2)\""""
    model.script(call("shell", command=command))
    telegram.say("write the log")
    await pa.set(sandbox__enabled=False).start()
    await telegram.tap(await telegram.expect(lambda message: message.buttons), "Once")
    await eventually(lambda: log.exists() and log.read_text())
    await pa.restart()
    await telegram.expect("ok")
    assert "unknown" in model.requests[-1].last and not model.refused
    assert log.read_text() == "ran "


async def test_the_code_in_the_terminal_pairs_the_owner_for_good(pa, telegram):
    await pa.set(telegram__owner_id=None).start()
    code = (await eventually(lambda: re.search(r"start=(\w+)", pa.output)))[1]
    telegram.say(code)
    telegram.say("hi")
    await telegram.expect("Paired")
    await telegram.expect("ok")
    await pa.restart()
    telegram.say(code, user_id=99)
    assert (await telegram.expect("This bot is private.")).chat == 99
    telegram.say("/start")
    await telegram.expect("Hello")
