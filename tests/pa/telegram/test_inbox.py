import asyncio

import pytest

from harness.host.errors import Problem
from harness.host.language import Text
from pa.chat import Command, Post
from tests.standins.model import hang, say
from tests.standins.telegram import png
from tests.support import eventually


async def test_a_quick_turn_costs_one_send_and_no_other_call(hub, telegram, model, monkeypatch):
    monkeypatch.setattr("pa.telegram.drafts.FIRST", 30)
    telegram.say("hi")
    await telegram.expect("ok")
    calls = [name for name, _ in telegram.calls if name not in ("getUpdates", "setMyCommands")]
    assert calls == ["sendMessage"]
    assert telegram.called("sendMessage")[0]["link_preview_options"] == {"is_disabled": True}


async def test_an_update_is_on_the_disk_before_it_is_confirmed(hub, telegram, monkeypatch):
    syncing, disk = asyncio.Event(), asyncio.Event()

    async def slow_sync():
        syncing.set()
        await disk.wait()

    monkeypatch.setattr(hub.db, "sync", slow_sync)
    telegram.say("hi")
    await syncing.wait()
    await asyncio.sleep(0.1)
    assert telegram.pending
    disk.set()
    await telegram.until(lambda: not telegram.pending)


async def test_a_stranger_is_told_once_and_costs_nothing(start, telegram, model):
    await start()
    telegram.say("let me in", user_id=99)
    notice = await telegram.expect("This bot is private.")
    await start()
    telegram.say("/status", user_id=99)
    telegram.press(notice, "go_on:1", user_id=99)
    telegram.say("from a group", chat={"id": -5, "type": "group"})
    telegram.say("/stop")
    await telegram.expect("Nothing is running")
    assert [message.chat for message in telegram.messages] == [99, telegram.owner_id]
    assert not model.requests


async def test_a_repeated_update_runs_once_and_a_lower_id_still_counts(hub, telegram):
    telegram.say("/stop")
    again = list(telegram.pending)
    await telegram.expect("Nothing is running")
    await telegram.until(lambda: not telegram.pending)
    telegram.update_id = 7
    telegram.pending += again
    telegram.say("/start")
    await telegram.expect("Hello")
    assert len(telegram.messages) == 2


async def test_a_hung_poll_heals_and_status_shows_the_last_good_one(start, telegram, model):
    telegram.hang("getUpdates")
    telegram.say("hi")
    await start(telegram__poll_seconds=1)
    await telegram.expect("ok")
    telegram.say("/status")
    await telegram.expect("telegram: last worked")
    assert len(model.requests) == 1


async def test_a_webhook_is_removed_without_dropping_what_waits(start, telegram):
    telegram.webhook = "https://example.com/hook"
    telegram.say("hi")
    await start()
    await telegram.expect("ok")


async def test_polls_sends_and_downloads_all_take_the_proxy(start, telegram, model):
    """The stand-in is its own proxy here, and the only way to this address."""
    telegram.send_document(b"data", "a.txt")
    await start(telegram__base_url="http://telegram.invalid", telegram__proxy=telegram.url)
    await telegram.expect("ok")
    assert "inbox/a.txt" in model.requests[0].last


async def test_a_rival_poller_is_reported_once(start, telegram):
    telegram.fail("getUpdates", 409, "Conflict: terminated by other getUpdates request", times=2)
    await start()
    telegram.say("hi")
    await telegram.expect("ok")
    assert sum("Another program" in message.text for message in telegram.messages) == 1


async def test_the_doctor_names_the_cause_and_never_the_token(start, telegram):
    part = (await start()).health.parts["telegram"]
    assert await part.check() == "@pa_test_bot"
    telegram.blocked = True
    with pytest.raises(Problem, match="press Start"):
        await part.check()
    part = (await start(telegram__token="1:wrong-wrong-wrong")).health.parts["telegram"]
    assert "BotFather" in await eventually(lambda: part.problem)
    assert "wrong" not in part.problem


async def test_each_topic_is_its_own_conversation(hub, telegram, model):
    model.script(hang())
    telegram.say("about cats", thread=11)
    await model.expect("about cats")
    telegram.say("about dogs", thread=12)
    assert (await telegram.expect("ok")).thread == 12
    assert "about cats" not in model.requests[-1].text


async def test_commands_pass_a_slow_download_and_messages_do_not(hub, heard, telegram):
    download = asyncio.Event()
    telegram.send_document(b"data", delay=download)
    await telegram.until(lambda: telegram.called("getFile"))
    telegram.say("what is in it?")
    telegram.say("/status")
    await telegram.expect("up for")
    download.set()
    await telegram.expect("ok")
    assert [said.text for said in heard] == ["/status", "", "what is in it?"]


async def test_a_message_waits_for_the_command_before_it(hub, telegram, model):
    async def slow(conversation, args):
        await asyncio.sleep(0.3)
        return f"requests so far: {len(model.requests)}"

    hub.chat.commands["slow"] = Command(Text("x", "x"), slow)
    telegram.say("/slow")
    telegram.say("hi")
    await telegram.expect("requests so far: 0")
    await telegram.expect("ok")


async def test_clear_between_two_waiting_messages_keeps_its_place(start, telegram, model):
    for text in ("the old topic", "/clear", "the new topic"):
        telegram.say(text)
    await start()
    seen = await model.expect("the new topic")
    assert not any("the old topic" in message.text for message in seen.messages)


async def test_an_album_is_one_turn_though_it_comes_slowly(hub, telegram, model):
    for number in range(3):
        caption = "which is best?" if number == 1 else None
        telegram.send_photo(png(20 + number), caption, album="9", delay=0.3 * (number > 0))
        await telegram.until(lambda: not telegram.pending)
    await telegram.expect("ok")
    (seen,) = model.requests
    assert "which is best?" in seen.last
    assert len(seen.messages[-1].images) == 3


async def test_a_comment_shares_a_turn_with_the_file_after_it(hub, telegram, model):
    telegram.say("sum this up")
    telegram.send_document(b"data", "a.txt", forward_from="Li", delay=0.2)
    await telegram.expect("ok")
    assert "sum this up" in model.requests[0].text and "inbox/a.txt" in model.requests[0].text


async def test_a_download_cut_by_a_restart_is_made_again(start, telegram, model):
    download = asyncio.Event()
    telegram.send_document(b"data", "a.txt", delay=download)
    for restarts in range(1, 5):
        await start()
        await telegram.until(lambda n=restarts: len(telegram.called("getFile")) >= n)
    download.set()
    await model.expect("inbox/a.txt")


async def test_only_an_edit_that_changes_words_counts(hub, heard, telegram):
    first, command = telegram.say("at 5"), telegram.say("/start")
    for message, text in ((first, "at 5"), (command, "/clear"), (first, "at 6"), (first, "at 7")):
        telegram.edit(message, text)
    await eventually(lambda: len(heard) == 4)
    assert [said.text for said in heard] == ["at 5", "/start", "at 6", "at 7"]
    assert len({said.key for said in heard}) == 4
    assert "edited" in heard[-1].note


async def test_an_intercepted_message_is_deleted_and_stored_nowhere(hub, telegram, model):
    hub.chat.intercept = lambda key, conversation, text: text == "hunter2-hunter2"
    secret = telegram.say("hunter2-hunter2")
    await telegram.until(lambda: telegram.deleted == [secret])
    telegram.fail("deleteMessage")
    telegram.say("hunter2-hunter2")
    await telegram.expect("delete it yourself")
    assert not model.requests
    assert not any(b"hunter2" in file.read_bytes() for file in hub.home.glob("pa.db*"))


async def test_a_bad_update_is_reported_and_stops_nothing(hub, telegram, model):
    async def deaf(said):
        raise ValueError("no ears")

    hub.chat.hear = deaf
    telegram.pending.append({"update_id": 1, "a_future_kind": {"x": 1}})
    telegram.send(forum_topic_created={"name": "New", "icon_color": 1}, thread=4)
    telegram.send_voice(b"OggS")
    telegram.say("hi")
    await telegram.expect("no ears")
    await telegram.expect("ok")
    assert len(model.requests) == 1


async def test_language_and_menu_follow_the_owners_app(start, telegram):
    telegram.language = "zh-hans"
    hub = await start()
    telegram.say("/stop")
    await telegram.expect("没有正在进行")
    await telegram.until(lambda: telegram.commands.get("stop") == "停止当前工作")
    assert telegram.commands.keys() == hub.chat.commands.keys()


async def test_a_reply_finds_its_posts_tag_after_a_restart(start, telegram, model):
    hub = await start()
    hub.chat.post(Post("Which branch?", tag="job:7"))
    question = await telegram.expect("Which branch?")
    await eventually(lambda: not hub.chat.outbox("telegram").backlog())
    hub, replies = await start(), []

    async def on_reply(said, arg):
        replies.append((said.text, arg))
        return True

    hub.chat.replies["job"] = on_reply
    telegram.say("main", reply_to=question)
    assert await eventually(lambda: replies) == [("main", "7")]
    assert not model.requests


@pytest.mark.parametrize("command", ["/stop", "/clear"])
async def test_a_stop_drops_an_earlier_download_and_nothing_later(hub, telegram, model, command):
    telegram.send_document(b"data", "a.txt", caption="CAPTION", delay=asyncio.Event())
    await telegram.until(lambda: telegram.called("getFile"))
    for text in ("BEHIND IT", command, "LATER"):
        telegram.say(text)
    await telegram.expect("Stopped." if command == "/stop" else "afresh")
    await telegram.expect("dropped the file")
    await eventually(lambda: any(message.text == "ok" for message in telegram.messages))
    (seen,) = model.requests
    assert "LATER" in seen.last and "inbox/a.txt" not in seen.text
    kept = [message.text for _, message in hub.transcript.since(0, 10)]
    assert kept[:2] == ["CAPTION", "BEHIND IT"]
    assert ("CAPTION" in seen.text) == (command == "/stop")


async def test_an_erased_photo_takes_its_description_with_it(start, telegram, model):
    hub = await start(model__vision__name="eyes")
    model.script(say("PASSPORT 12345"))
    telegram.send_photo(png(), "keep this")
    await telegram.expect("ok")
    assert "PASSPORT" in model.requests[-1].text
    hub.transcript.erase([1])
    hub.db.run("PRAGMA wal_checkpoint(TRUNCATE)")
    assert b"PASSPORT" not in hub.db.path.read_bytes()
