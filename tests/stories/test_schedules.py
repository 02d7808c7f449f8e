"""The owner sets schedules in Telegram, and a real `pa run` keeps them, with kills."""

import asyncio
import json
import time

import pytest

from tests.standins.coding import FIX, Coder, project_config, sample_repository
from tests.standins.mail import MailServers, letter
from tests.standins.model import call, calls, hang, say
from tests.standins.pilot import fly


@pytest.fixture(autouse=True)
def _shanghai(pa):
    pa.set(locale__timezone="Asia/Shanghai", schedules__recheck=0)


async def test_a_reminder_that_fell_due_in_a_crash_comes_once(pa, telegram, model):
    model.script(call("remind", text="关火", when="in 3s"))
    telegram.say("三秒后提醒我关火")
    await pa.start()
    await telegram.expect("(Asia/Shanghai)")
    due = time.monotonic() + 3
    await pa.kill()
    await asyncio.sleep(due - time.monotonic())
    await pa.start()
    reminder = await telegram.expect("⏰ 关火")
    await telegram.tap(reminder, "In 10 min")
    await pa.restart()
    telegram.say("/schedules")
    await telegram.expect("#2 关火")
    assert sum(message.text.startswith("⏰ 关火") for message in telegram.messages) == 1
    assert len(model.requests) == 1


async def test_a_task_outlives_a_kill_and_what_it_sent_can_be_asked_about(pa, telegram, model):
    task = {"title": "Reading", "instruction": "List five papers.", "when": "in 2s"}
    model.script(call("load_tools", family="schedules"), call("schedule_task", **task))
    model.script(say("Set."), hang())
    telegram.say("find me papers in a moment")
    await pa.start()
    await model.expect("Schedule #1 is due")
    await pa.kill()
    model.script(say("1. A 2. B 3. Gamma rays"))
    await pa.start()
    await telegram.expect("Gamma rays")
    telegram.say("more on the third")
    seen = await model.expect("more on the third")
    assert "Gamma rays" in seen.text and seen.text.count("Schedule #1 is due") == 1
    assert not model.refused


async def test_a_watch_is_approved_once_and_repairs_what_it_watches(pa, telegram, model, tmp_path):
    up = tmp_path / "up"
    up.mkdir()
    watch = {"title": "Blog", "when": "every 5m", "on": "failure", "urgent": True}
    allow = {"commands": [f"mkdir {up}"]}
    model.script(call("schedule_watch", command=f"ls {up}", access="host", allow=allow, **watch))
    model.script(say("Watching."))
    telegram.say("盯着博客，挂了就重启")
    await pa.start()
    await telegram.tap(await telegram.expect("Set up this schedule?"), "Once")
    await telegram.expect("Watching.")
    await pa.run("schedules", "run", 1)
    assert len(model.requests) == 2

    up.rmdir()
    model.script(call("shell", command=f"mkdir {up}", access="host"), say("Restarted."))
    await pa.run("schedules", "run", 1)
    assert "Blog: the check fails" in (await telegram.expect("Restarted.")).text
    assert up.exists() and not any("Run this" in m.text for m in telegram.messages[1:])


async def test_the_command_line_works_with_no_hub_running(pa, model):
    model.script(call("remind", text="起床\x1b[2J", when="0 8 * * 1-5"), say("Set."))
    assert (await pa.run("ask", "每个工作日早上8点叫我")).out == "Set.\n"
    (listed,) = json.loads((await pa.run("schedules", "--json")).out)
    assert listed["next"].endswith("T08:00:00+08:00")
    assert (await pa.run("schedules", "pause", 1)).out == "1\treminder\tpaused\t起床[2J\n"
    assert "no schedule 7" in (await pa.run("schedules", "delete", 7, check=False)).err


async def test_an_unanswered_mail_is_chased_on_friday_with_no_further_tap(pa, telegram, model):
    ann = "ann@example.org"
    task = {
        "title": "Ann",
        "instruction": "If Ann has not answered, nudge her.",
        "when": "0 9 * * 5",
    }
    search = call("mail_search", sender=ann)
    async with MailServers() as mail:
        model.script(call("schedule_task", allow={"recipients": [ann]}, **task), say("Set."))
        telegram.say("Tell me if Ann has not answered by Friday, and nudge her")
        await pa.set(**mail.settings).start()
        await telegram.tap(await telegram.expect(f"recipient: {ann}"), "Once")
        await telegram.expect("next Fri")
        await telegram.expect("Set.")

        model.script(search, call("mail_send", to=[ann], subject="Plan", body="?"), say("Nudged."))
        await pa.run("schedules", "run", 1)
        await telegram.expect("Nudged.")
        assert [sent.recipients for sent in mail.sent] == [[ann]]

        mail.deliver(letter("Yes to the plan"))
        model.respond = lambda seen: (
            None
            if not seen.tools
            else call("stay_silent")
            if seen.messages[-1].role == "tool"
            else search
        )
        await pa.run("schedules", "run", 1)
        assert await model.expect(lambda seen: seen.tools and "Yes to the plan" in seen.last)
        assert len(mail.sent) == 1


async def test_an_out_of_office_note_is_no_answer_by_friday_even_after_a_kill(pa, telegram, model):
    ann = "ann@example.org"
    async with MailServers() as mail:
        wait = call("mail_wait", sender=ann, answer=True, minutes=0.05)
        send = call("mail_send", to=[ann], subject="Plan", body="?")
        fly(model, send, wait, say("Ann has not answered."))
        telegram.say("Ask Ann about the plan, and tell me if she has not answered by Friday")
        await pa.set(**mail.settings).start()
        await telegram.tap(await telegram.expect(lambda m: "Once" in m.buttons), "Once")
        await telegram.expect("Waiting for a mail")
        await pa.kill()
        thread = {"In_Reply_To": mail.sent[0]["Message-ID"], "Auto_Submitted": "auto-replied"}
        mail.deliver(letter("Out of office", **thread))
        await pa.start()
        await telegram.expect("Ann has not answered.")
        assert await model.expect("none came by the deadline")


async def test_the_briefing_gets_the_nights_jobs_and_mail_and_the_goals_with_no_tap(
    pa, telegram, model, tmp_path
):
    async with MailServers() as mail, Coder(tmp_path) as coder:
        pa.configure(coder.config("shell") + project_config(sample_repository(tmp_path / "blog")))
        job = call("code", project="blog", task=f"Mend the sum\nRUN {FIX}")
        goal = call("remember", text="The thesis deadline is on Friday.")
        fly(model, job, goal, call("morning_briefing"), say("Set."))
        telegram.say("Mend the sum. The thesis deadline is on Friday. Brief me each morning.")
        await pa.set(**mail.settings).start()
        assert "daily 08:00" in (await telegram.expect("Morning briefing")).text
        await telegram.expect("Set.")
        await telegram.expect(lambda message: "Merge" in message.buttons)
        telegram.say("/clear")
        await telegram.expect("afresh")
        mail.deliver(letter("Your visa is ready"))

        look = calls(call("search_memory", query="deadline"), call("mail_search", unread=True))
        fly(model, call("load_tools", family="mail"), look, say("Good morning."))
        await pa.run("schedules", "run", 1)
        await telegram.expect("Good morning.")
        seen = await model.expect(lambda seen: "unread | ann@" in seen.last)
        assert "Your visa is ready" in seen.last
        assert "thesis" in seen.text and "**Verified** · blog" in seen.text
        assert not any("Deny" in message.buttons for message in telegram.messages)
