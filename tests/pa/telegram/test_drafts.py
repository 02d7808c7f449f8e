import asyncio

import pytest

from harness.agent.conversations import Incoming
from harness.agent.messages import OWNER, Message, Origin
from tests.standins.model import cut, hang, say

STORY = "Once upon a time there was a **very** patient bot. " * 4


@pytest.fixture(autouse=True)
def _brisk(monkeypatch):
    monkeypatch.setattr("pa.telegram.drafts.FIRST", 0.01)
    monkeypatch.setattr("pa.telegram.drafts.PACE", 0.02)


async def test_a_reply_streams_in_its_topic_and_no_draft_follows_it(hub, telegram, model):
    model.script(say(STORY, pause=0.05))
    telegram.say("a story", thread=3)
    reply = await telegram.expect("patient bot")
    await asyncio.sleep(0.1)
    assert len(set(telegram.drafts)) > 1 and reply.text.startswith(telegram.drafts[0][:10])
    assert {call["message_thread_id"] for call in telegram.called("sendMessageDraft")} == {3}
    assert [name for name, _ in telegram.calls if name.startswith("send")][-1] == "sendMessage"


async def test_a_silent_model_shows_typing_again_and_again(hub, telegram, model, monkeypatch):
    monkeypatch.setattr("pa.telegram.drafts.RENEW", 0.05)
    model.script(hang())
    telegram.say("hi")
    await telegram.until(lambda: len(telegram.called("sendChatAction")) >= 2)


async def test_a_hung_draft_does_not_delay_the_reply(hub, telegram, model):
    telegram.hang("sendMessageDraft")
    model.script(say(STORY, pause=0.03))
    telegram.say("a story")
    await telegram.expect("patient bot", timeout=15)
    assert len(telegram.called("sendMessageDraft")) == 1


async def test_a_draft_shows_neither_a_secret_nor_half_of_one(hub, telegram, model):
    hub.secrets.add("pin", "sesame-open-1234")
    model.script(hang(say("It is sesame-open-1234, I said sesame-open")))
    telegram.say("hi")
    await telegram.until(lambda: telegram.drafts and "said" in telegram.drafts[-1])
    assert not any("sesame" in draft for draft in telegram.drafts)


async def test_a_retried_reply_starts_its_draft_afresh(hub, telegram, model):
    model.script(cut(say("A false start. ")), hang(say("The real thing. ")))
    telegram.say("hi")
    await telegram.until(lambda: telegram.drafts[-1:] == ["The real thing."])


async def test_background_work_shows_nothing(hub, telegram, model):
    model.respond = lambda seen: say("Good morning. ", pause=0.03)
    telegram.say("/start")
    await telegram.expect("Hello")
    for name, origin in (("telegram:0/helper", OWNER), ("telegram:0", Origin("schedule", "1"))):
        hub.conversations.submit(Incoming(name, origin, Message("user", note="greet")))
    await telegram.expect("Good morning")
    assert not telegram.called("sendMessageDraft") and not telegram.called("sendChatAction")
