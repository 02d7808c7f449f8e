import time

from harness.agent.messages import OWNER
from tests.standins.mail import letter
from tests.support import eventually

BOUNCE = """From: MAILER-DAEMON@example.org\r
Subject: Undelivered\r
Content-Type: multipart/report; boundary=b\r
\r
--b\r
\r
No such user.\r
--b\r
Content-Type: {kind}\r
\r
Message-ID: {id}\r
\r
--b--\r
"""


def woken(model, text):
    return model.expect(lambda seen: seen.tools and text in seen.last)


async def test_the_inbox_is_no_chat_and_the_code_reaches_the_waiting_errand(desk, mail, model):
    mail.deliver(letter("Old", "Code 0000", "no-reply@site.example"), days_ago=2)
    await desk.open(watch=True)
    assert "Waiting" in await desk.use("mail_wait", sender="site.example")
    await desk.open(watch=True)
    mail.deliver(BOUNCE.format(kind="message/rfc822", id="<x@y>").encode())
    mail.deliver(letter("Code", "Code 1111", "no-reply@evilsite.example"))
    await eventually(lambda: desk.arrived == 2)
    mail.deliver(letter("Code", "Code 4815", "no-reply@mail.site.example"), folder="Junk")
    assert "1111" not in (await woken(model, "4815")).last
    turns = desk.hub.db.rows("SELECT errand FROM turns")
    assert len(turns) == 2 and turns[0][0] == turns[1][0]
    (message,) = (m for m in desk.hub.transcript.context("terminal:main") if "4815" in m.content)
    assert message.origin == OWNER and not message.text and message.outside[0].foreign
    assert not mail.sent


async def test_a_mail_from_just_before_counts_once(desk, mail):
    await desk.open(watch=True)
    await desk.open()
    mail.deliver(letter("验证码", "Stale 1111"), days_ago=0.1)
    mail.deliver(letter("验证码", "4815"))
    result = await desk.use("mail_wait", containing="验证码")
    assert "4815" in result and "1111" not in result
    assert "Waiting" in await desk.use("mail_wait", containing="验证码")
    await desk.approve("Stop waiting")
    assert not desk.hub.db.rows("SELECT 1 FROM mail_waits")


async def test_tell_me_if_they_have_not_answered(desk, mail, model):
    await desk.open(watch=True, locale__timezone="Asia/Shanghai")
    mail.deliver(letter("Earlier"))
    await desk.send(to=["ann@example.org"])
    sent = (await mail.expect())["Message-ID"]
    mail.deliver(letter("Away", In_Reply_To=sent, Auto_Submitted="auto-replied"))
    until = f"{desk.hub.local(time.time() + 3):%Y-%m-%dT%H:%M:%S}"
    await desk.use("mail_wait", sender="Ann <ann@example.org>", answer=True, until=until)
    await woken(model, "none came by the deadline")

    for kind in ("message/rfc822", "text/rfc822-headers"):
        await desk.send(to=["bob@example.org"])
        mail.deliver(BOUNCE.format(kind=kind, id=(await mail.expect())["Message-ID"]).encode())
        assert "No such user" in await desk.use("mail_wait", sender="bob@example.org", answer=True)


async def test_silence_is_not_claimed_while_the_mailbox_is_down(desk, mail, model, monkeypatch):
    monkeypatch.setattr("pa.mail.waits.GRACE", 0.2)
    await desk.open(watch=True)
    await mail.stop_imap()
    await desk.use("mail_wait", sender="example.org", minutes=0.002)
    await woken(model, "unreachable")


async def test_a_wait_needs_a_filter_and_a_deadline(desk):
    await desk.open()
    assert "Give sender" in await desk.use("mail_wait")
    assert "90 days" in await desk.use("mail_wait", sender="a.cn", until="2001-01-01")
    assert "Write until" in await desk.use("mail_wait", sender="a.cn", until="Friday")
    assert "sent no mail" in await desk.use("mail_wait", sender="a@a.cn", answer=True)
    assert "one address or domain" in await desk.use("mail_wait", sender="某某论坛")


async def test_a_sender_is_understood_however_the_model_writes_it(desk, mail):
    await desk.open(watch=True)
    for sender in ("https://www.a.cn/join", "@A.cn", "*.a.cn", "论坛 <No.Reply@mail.a.cn>"):
        mail.deliver(letter(text=f"For {sender}", sender="no.reply@mail.a.cn"))
        assert f"For {sender}" in await desk.use("mail_wait", sender=sender)
