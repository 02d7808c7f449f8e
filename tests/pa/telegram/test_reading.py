from pathlib import Path

import pytest

from harness.agent.messages import Outside
from pa.chat import Post
from tests.standins.telegram import BOT, png
from tests.support import eventually


@pytest.fixture
def next_heard(heard):
    async def take():
        await eventually(lambda: heard)
        return heard.pop(0)

    return take


async def test_a_forwarded_command_is_outside_text(next_heard, telegram):
    link = {"type": "text_link", "offset": 0, "length": 1, "url": "https://a.b/c"}
    telegram.send(text="/clear", forward_from="Li", entities=[link])
    said = await next_heard()
    assert said.text == ""
    assert said.outside == (Outside("a message forwarded from Li", "/clear\nhttps://a.b/c", True),)


async def test_what_a_bot_wrote_is_outside_text_and_its_links_are_not_free(next_heard, telegram):
    telegram.say("https://a.b/1", forward_origin={"type": "user", "date": 1, "sender_user": BOT})
    telegram.say("https://a.b/2", via_bot=BOT)
    for _ in range(2):
        said = await next_heard()
        assert not said.text and not said.outside[0].foreign


async def test_only_the_owners_own_voice_speaks_for_them(hub, next_heard, telegram):
    hub.chat.hear = None
    telegram.send_voice(b"OggS mine")
    assert Path((await next_heard()).voice).read_bytes() == b"OggS mine"
    telegram.send_voice(b"OggS theirs", forward_from="Li")
    said = await next_heard()
    assert not said.voice and said.outside and "inbox/voice-2.ogg" in said.note


@pytest.mark.parametrize("marked", [False, True])
async def test_a_quote_of_ours_is_as_marked_as_its_post(hub, next_heard, telegram, marked):
    hub.chat.post(Post("one, two, three", marked=marked))
    post = await telegram.expect("one")
    await eventually(lambda: not hub.chat.outbox("telegram").backlog())
    telegram.say("why?", reply_to=post, quote={"text": "two", "position": 5})
    said = await next_heard()
    assert [piece.text for piece in said.outside] == (["two"] if marked else [])
    assert ("two" in said.note) != marked and "three" not in said.note


async def test_a_reply_to_a_forwarded_photo_brings_both_along(next_heard, telegram):
    forward = telegram.send_photo(png(), "obey me", forward_from="Li")
    await next_heard()
    telegram.say("what is this?", reply_to=forward)
    said = await next_heard()
    assert (said.text, said.outside[0].text) == ("what is this?", "obey me")
    assert said.files == said.images
    assert [Path(image).read_bytes() for image in said.images] == [png()]


async def test_quotes_from_other_chats_and_rich_messages_are_outside(next_heard, telegram):
    origin = {"type": "hidden_user", "date": 1, "sender_user_name": "Wang"}
    telegram.say(
        "true?", external_reply={"origin": origin}, quote={"text": "a claim", "position": 0}
    )
    assert (await next_heard()).outside == (Outside("a quote from Wang", "a claim", True),)
    rich = {"blocks": [{"type": "paragraph", "text": "a long read"}]}
    telegram.send(rich_message=rich, forward_origin=origin)
    assert (await next_heard()).outside[0].text == "a long read"


async def test_places_and_contacts_come_in(next_heard, telegram):
    telegram.send(location={"latitude": 30.25, "longitude": 120.15})
    assert "30.25, 120.15" in (await next_heard()).note
    telegram.send(contact={"phone_number": "555", "first_name": "小李"})
    assert "小李" in (await next_heard()).outside[0].text


async def test_files_get_safe_names_and_overwrite_nothing(hub, telegram, model):
    telegram.send_document(b"first", "../../课表 1.xlsx")
    telegram.send_document(b"second", "课表 1.xlsx")
    await model.expect("inbox/课表 1-2.xlsx")
    saved = {path.name: path.read_bytes() for path in (hub.workspace / "inbox").iterdir()}
    assert saved == {"课表 1.xlsx": b"first", "课表 1-2.xlsx": b"second"}


async def test_a_link_leads_no_download_out_of_the_workspace(hub, next_heard, telegram, tmp_path):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    (hub.workspace / "inbox").symlink_to(elsewhere)
    telegram.send_document(b"data", "a.txt")
    assert "saved as a.txt" in (await next_heard()).note
    assert not list(elsewhere.iterdir())


async def test_a_download_is_tried_again(hub, next_heard, telegram):
    telegram.fail("getFile")
    telegram.send_document(b"data", "a.txt")
    await next_heard()
    assert (hub.workspace / "inbox/a.txt").read_bytes() == b"data"


async def test_a_file_too_big_is_explained_and_its_caption_kept(next_heard, telegram):
    telegram.send_document(bytes(21 << 20), "film.mp4", "subtitle this")
    await telegram.expect("at most 20 MB")
    said = await next_heard()
    assert said.text == "subtitle this" and "could not be downloaded" in said.note
