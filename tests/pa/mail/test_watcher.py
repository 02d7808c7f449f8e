import asyncio
import json
import re

import pytest

from tests.standins.mail import Relay, letter
from tests.standins.model import say, status
from tests.support import eventually


def all_matter(seen):
    subjects = re.findall(r"Subject: (.*)", seen.last)
    return say(json.dumps({number: f"{s}!" for number, s in enumerate(subjects, 1)}))


@pytest.mark.parametrize(("mail", "poll"), [("", 1000), ("IMAP4rev1", 0.1)], indirect=["mail"])
async def test_new_mail_is_noticed_by_idle_or_by_polling(desk, mail, model, poll):
    model.respond = all_matter
    await desk.open(watch=True, mail__poll_seconds=poll)
    for subject in ("One", "Two"):
        mail.deliver(letter(subject))
        assert (await desk.owner.expect(f"{subject}!")).marked
    assert not any(seen.tools for seen in model.requests)
    assert mail.count(criteria="UNSEEN") == 2


async def test_each_mail_is_told_once_through_outages_and_renumbering(desk, mail, model):
    model.respond = all_matter
    mail.drop([letter("Old")], days_ago=0.01)
    await desk.open(watch=True)
    mail.deliver(letter("First", "Code 1", Message_ID="<same@example.org>"))
    await desk.owner.expect("First!")
    validity = (await desk.newest()).split("-")[1]
    model.respond = all_matter

    await mail.stop_imap()
    await eventually(lambda: desk.hub.health.parts["mail"].problem)
    mail.renumber()
    mail.drop([letter("Second", "Code 2", Message_ID="<same@example.org>")])
    await mail.start_imap()
    await desk.owner.expect("Second!")
    assert (await desk.newest()).split("-")[1] != validity
    assert "Search for it again" in await desk.use("mail_read", id=f"inbox-{validity}-1")

    await desk.open()
    model.respond = all_matter
    mail.deliver(letter("Moved in"), days_ago=30)
    mail.deliver(letter("Third"))
    await desk.open(watch=True)
    await desk.owner.expect("Third!")
    judged = "".join(seen.last for seen in model.requests if not seen.tools)
    assert re.findall(r"Subject: (.*)", judged) == ["First", "Second", "Third"]


async def test_a_flood_is_one_call_and_one_short_notice(desk, mail, model):
    model.respond = all_matter
    await desk.open(watch=True)
    await desk.open()
    mail.drop(letter(f"Offer {number}") for number in range(120))
    await desk.open(watch=True, mail__notice_seconds=1000)
    notice = await desk.owner.expect("115 more")
    assert notice.text.count("Mail from") == 5
    mail.deliver(letter())
    await eventually(lambda: desk.arrived == 121)
    assert len(model.requests) == 1 and not desk.owner.posts()


async def test_no_mail_is_lost_to_a_failed_triage_or_a_malformed_neighbour(desk, mail, model):
    await desk.open(watch=True)
    for number, answer in enumerate([status(400), say("All fine."), say('{"9": "x"}')]):
        model.script(answer)
        mail.deliver(b"From: a@\r\nMessage-ID: <>\r\nSubject: [%d](x)\r\n\r\n\xff" % number)
        await desk.owner.expect(rf"\[{number}\](x)")


async def test_large_mail_is_never_downloaded(desk, mail, model):
    async with Relay(mail.imap_port) as wire:
        await desk.open(watch=True, mail__imap=wire.address, mail__largest_mb=1)
        mail.deliver(letter("Film", files={"film.mp4": bytes(2 << 20)}))
        await model.expect("past the limit of 1 MB")
        assert "past the limit" in await desk.use("mail_read", id=await desk.newest())
        assert len(wire.down) < 50_000
        mail.deliver(letter("Scan", "The text.", files={"scan.png": bytes(700_000)}))
        assert "scan.png" in (await model.expect("The text.")).last
        assert len(wire.down) < 600_000


async def test_a_refused_login_alerts_once_and_does_not_loop(desk, mail):
    for _ in range(2):
        await desk.open(mail__password="wrong-password", mail__poll_seconds=0.01)
        desk.hub.start()
        await eventually(lambda: desk.hub.health.parts["mail"].problem)
    await asyncio.sleep(0.6)
    assert sum("refused the login" in post.text for post in desk.owner.posts()) == 1
    assert mail.logins <= 2


async def test_a_mail_that_the_server_withholds_blocks_nothing(desk, mail, model):
    def withhold(data, from_client):
        return data.replace(b"FETCH 1 (BODY.PEEK[])", b"FETCH 1 (NONSENSE)")

    async with Relay(mail.imap_port, withhold) as server:
        await desk.open(watch=True, mail__imap=server.address)
        mail.deliver(letter("Damaged"), letter("Next"))
        await model.expect("would not hand over")
        await model.expect("Subject: Next")
