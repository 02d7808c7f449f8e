import pytest

from harness.host.errors import Problem
from pa.chat import Button, Post
from tests.standins.telegram import png

YES = (Button("Yes", "test", "1"),)
LONG = "\n\n".join(f"Part {number} " + "字" * 3000 for number in range(3))


def on_tap(hub, outcome):
    async def handle(conversation, arg):
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    hub.chat.buttons["test"] = handle


def put(hub, name, data):
    (hub.workspace / name).write_bytes(data)
    return str(hub.workspace / name)


async def test_a_flood_wait_midway_resends_nothing(hub, telegram):
    telegram.fail("sendMessage", 429, "Too Many Requests", after=1, retry_after=1)
    hub.chat.post(Post(LONG, YES))
    await telegram.expect("Part 2")
    shown = [(message.text[:6], message.buttons) for message in telegram.messages]
    assert shown == [("Part 0", []), ("Part 1", []), ("Part 2", ["Yes"])]


async def test_a_restart_midway_resends_nothing(start, telegram):
    telegram.hang("sendMessage", after=2)
    (await start()).chat.post(LONG)
    await telegram.until(lambda: len(telegram.called("sendMessage")) == 3)
    await start()
    await telegram.expect("Part 2")
    assert len(telegram.messages) == 3


async def test_an_unclear_send_goes_again(hub, telegram):
    telegram.lose_answer("sendMessage")
    hub.chat.post("news")
    await telegram.until(lambda: len(telegram.messages) == 2)


async def test_posts_wait_in_order_while_the_bot_is_blocked(hub, telegram):
    telegram.blocked = True
    hub.chat.post("one")
    hub.chat.post(Post("two", quiet=True))
    await telegram.until(lambda: telegram.called("sendMessage"))
    telegram.blocked = False
    await telegram.expect("two")
    assert [(m.text, m.quiet) for m in telegram.messages] == [("one", False), ("two", True)]


async def test_a_post_for_a_deleted_topic_goes_to_the_main_chat(hub, telegram):
    telegram.deleted_topics.add(5)
    hub.chat.post(Post("news", YES), "telegram:5")
    message = await telegram.expect("news")
    assert (message.thread, message.buttons) == (0, ["Yes"])


async def test_what_telegram_refuses_goes_in_a_plainer_form(hub, telegram):
    telegram.fail("sendMessage", 400, "can't parse entities")
    hub.chat.post(Post("**news**", (Button("Yes", "test", "长" * 30),)))
    message = await telegram.expect("news")
    assert not message.entities and not message.buttons


async def test_a_hopeless_post_is_reported_and_holds_up_no_other(hub, telegram):
    telegram.fail("sendMessage", 400, "SOMETHING_NEW")
    for post in ("doomed", Post("broken", YES, columns=0), "next"):
        hub.chat.post(post)
    await telegram.expect("next")
    assert ["could not be sent" in m.text for m in telegram.messages] == [True, True, False]


async def test_images_go_as_photos_and_the_rest_as_files(hub, telegram):
    files = {"a.png": png(), "tall.png": png(10, 900), "报告 1.txt": b"text"}
    paths = tuple(put(hub, name, data) for name, data in files.items())
    hub.chat.post(Post("**Here**", YES, files=paths))
    last = await telegram.expect("Here")
    assert [m.kind for m in telegram.messages] == ["photo", "document", "document"]
    assert [m.file for m in telegram.messages] == list(files.values())
    assert (last.file_name, last.buttons, last.styled("bold")) == ("报告 1.txt", ["Yes"], ["Here"])


@pytest.mark.parametrize("fault", ["missing", "empty", "huge", "link", "cut"])
async def test_a_file_that_cannot_go_is_named_instead(hub, telegram, tmp_path, monkeypatch, fault):
    monkeypatch.setattr("pa.telegram.sender.UPLOAD_TRIES", 2)
    path = hub.workspace / "report.txt"
    (private := tmp_path / "private").write_text("private")
    if fault == "link":
        path.symlink_to(private)
    elif fault != "missing":
        with path.open("wb") as file:
            file.truncate({"empty": 0, "huge": 51 << 20, "cut": 5}[fault])
    if fault == "cut":
        telegram.fail("sendDocument", times=100)
    hub.chat.post(Post("The report", YES, files=(str(path),)))
    message = await telegram.expect("could not send")
    assert "The report" in message.text and "report.txt" in message.text and message.buttons
    assert [message.file for message in telegram.messages] == [None]


@pytest.mark.parametrize("photo", [False, True])
async def test_a_tap_closes_its_card_once(hub, telegram, photo):
    on_tap(hub, "*Done.*")
    hub.chat.post(Post("😀 Run `ls`?", YES, files=(put(hub, "a.png", png()),) * photo))
    card = await telegram.expect("Run")
    telegram.press(card, "test:1")
    await telegram.tap(card, "Yes")
    assert (card.text, card.buttons) == ("😀 Run ls?\n\nDone.", [])
    assert (card.styled("code"), card.styled("italic")) == (["ls"], ["Done."])
    assert len(telegram.messages) == 1


async def test_an_outcome_that_does_not_fit_follows_the_card(hub, telegram):
    on_tap(hub, "Done.")
    hub.chat.post(Post("x" * 4095, YES))
    await telegram.tap(card := await telegram.expect("x"), "Yes")
    assert await telegram.expect("Done.") is not card and not card.buttons


async def test_a_tap_replaces_a_screenshot_and_then_takes_it_away(hub, telegram):
    keys = tuple(Button(str(number), "test") for number in range(7))
    hub.chat.post(Post("first", keys, columns=3, files=(put(hub, "a.png", png()),)))
    card = await telegram.expect("first")
    assert [len(row) for row in card.keyboard] == [3, 3, 1]
    on_tap(hub, Post("second", YES, files=(put(hub, "b.png", png(50)),)))
    await telegram.tap(card, "4")
    assert (card.text, card.file, card.buttons) == ("second", png(50), ["Yes"])
    on_tap(hub, Post("finished"))
    await telegram.tap(card, "Yes")
    assert [await telegram.expect("finished")] == telegram.messages


async def test_a_refused_tap_leaves_the_card_and_says_why(hub, telegram):
    on_tap(hub, Problem("Not now. " * 50))
    hub.chat.post(Post("Sure?", YES))
    card = await telegram.expect("Sure?")
    assert (await telegram.tap(card, "Yes")).startswith("Not now.")
    telegram.fail("answerCallbackQuery", 400, "query is too old")
    telegram.press(card, "forged:1")
    await telegram.expect("no longer works")
    assert card.buttons == ["Yes"]


async def test_a_commands_answer_passes_an_upload_and_other_posts_do_not(hub, telegram):
    telegram.hang("sendDocument")
    hub.chat.post(Post("The report", files=(put(hub, "a.txt", b"text"),)))
    hub.chat.post("news")
    await telegram.until(lambda: telegram.called("sendDocument"))
    telegram.say("/status", thread=3)
    answer = await telegram.expect("up for", timeout=10)
    assert telegram.messages == [answer] and answer.thread == 3
