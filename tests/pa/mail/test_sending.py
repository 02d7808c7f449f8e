from tests.owner import Owner
from tests.standins.mail import letter
from tests.standins.model import call
from tests.support import eventually

ANN = "ann@example.org"
PLAN = {"to": [ANN], "subject": "Plan", "body": "Hi"}


async def test_a_grant_covers_its_recipient_alone(desk, mail):
    await desk.open(mail__daily_limit=2)
    await desk.use("mail_send", **PLAN)
    await desk.approve("Always for this")
    await desk.use("mail_send", **PLAN, cc=[f'"{ANN}" <eve@example.net>'])
    assert "Cc: eve@example.net" in desk.posts[0].text
    await desk.approve("Deny")
    assert "Sent." in await desk.use("mail_send", **PLAN | {"to": ["Ann <ANN@example.org>"]})
    assert "limit of 2" in await desk.use("mail_send", **PLAN)
    assert [sent.recipients for sent in mail.sent] == [[ANN], [ANN]]


async def test_what_is_sent_is_what_the_card_showed(desk, mail):
    await desk.open(mail__name="小助手")
    (file := desk.hub.workspace / "报告.txt").write_text("old")
    subject, body = "你好\r\nBcc: eve@example.net", "很长" * 2000 + "\n.\nend"
    await desk.use("mail_send", to=[ANN], subject=subject, body=body, attachments=["报告.txt"])
    file.write_text("new")
    await desk.approve()
    assert not mail.sent
    await desk.approve()
    (sent,) = mail.sent
    assert (sent.recipients, sent["Bcc"], sent["Subject"]) == (
        [ANN],
        None,
        " ".join(subject.split()),
    )
    assert sent["From"] == f"小助手 <{mail.address}>" and sent["Date"]
    assert sent.get_body().get_content().splitlines() == body.splitlines()
    assert [(a.get_filename(), a.get_content()) for a in sent.iter_attachments()] == [
        ("报告.txt", "new")
    ]
    assert sent.raw.isascii() and max(map(len, sent.raw.splitlines())) <= 998


async def test_bad_drafts_are_refused_before_any_card(desk, mail):
    await desk.open()
    (desk.hub.workspace / "leak").write_text(mail.password)
    for change, why in [
        ({"to": []}, "bare address"),
        ({"to": ["ann"]}, "bare address"),
        ({"to": [f"a{n}@example.org" for n in range(21)]}, "at most 20"),
        ({"attachments": ["../pa.db"]}, "closed"),
        ({"attachments": ["leak"]}, "secret"),
    ]:
        assert why in await desk.use("mail_send", **PLAN | change)
    assert not desk.hub.policy.cards()


async def test_reply_and_forward(desk, mail):
    long = f"<{'A' * 120}@outlook.example>"
    headers = {"Message_ID": long, "References": "<1@x>", "Cc": "bob@example.org"}
    mail.deliver(letter("回复：Re: 计划", "See file.", files={"图.png": b"\x89PNG"}, **headers))
    id = await (await desk.open()).newest()
    await desk.use("mail_reply", id=id, body="好", everyone=True)
    await desk.approve()
    reply = await mail.expect()
    assert (reply["Subject"], reply.recipients) == ("Re: 计划", [ANN, "bob@example.org"])
    assert f"In-Reply-To: {long}\r\nReferences: <1@x> {long}".encode() in reply.raw

    await desk.use("mail_forward", id=id, to=["cy@example.org"], note="FYI")
    assert "See file." in desk.posts[0].text and "图.png" in desk.posts[0].text
    await desk.approve()
    assert [a.get_content() for a in (await mail.expect()).iter_attachments()] == [b"\x89PNG"]


async def test_an_unclear_send_is_not_repeated_even_under_a_grant(desk, mail):
    await desk.open()
    desk.hub.policy.grants.add("recipient", [ANN, "bob@example.org"])
    mail.unknown.add("bob@example.org")
    assert "Not sent" in await desk.use("mail_send", **PLAN | {"to": ["bob@example.org"]})
    assert "not to bob@" in await desk.use("mail_send", **PLAN, cc=["bob@example.org"])
    mail.lose_answer = True
    assert "may or may not" in await desk.use("mail_send", **PLAN)
    await desk.open()
    await desk.use("mail_send", **PLAN | {"body": "Reworded"})
    assert "may have arrived" in desk.posts[0].text and len(mail.sent) == 2
    assert "Sent." in await desk.approve()


async def test_no_grant_lets_it_talk_to_a_machine(desk, mail, model):
    mail.deliver(letter(Auto_Submitted="auto-replied"))
    await desk.open()
    desk.hub.policy.grants.add("recipient", [ANN])
    await desk.use("mail_reply", id=await desk.newest(), body="Thanks")
    assert "machine" in desk.posts[0].text and not mail.sent
    model.respond = lambda seen: call("mail_send", **PLAN | {"body": str(len(mail.sent))})
    (card,) = await desk.owner.say("Go")
    assert "machine" in card.text and len(mail.sent) == 5


async def test_replies_go_back_to_their_conversation_and_our_own_mail_nowhere(desk, mail, model):
    await desk.open(watch=True)
    desk.owner = Owner(desk.hub, "telegram:7")
    await desk.send(to=[ANN, mail.address])
    sent, asked = await mail.expect(), len(model.requests)
    mail.deliver(letter("Other", "By id", "bob@example.org", References=sent["Message-ID"]))
    mail.deliver(letter("答复: Plan", "By topic", In_Reply_To="<tencent_1@qq.com>"), folder="Junk")
    await desk.use("mail_wait", sender="nobody.example")
    for text in ("By id", "By topic"):
        assert (await desk.owner.expect(text)).conversation == "telegram:7"
    await eventually(lambda: desk.arrived == 2)
    assert mail.count() == 2 and len(mail.sent) == 1 and len(model.requests) == asked + 1
