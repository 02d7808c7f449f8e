"""“Register an account on this site”: real Chromium, real Dovecot and a real SMTP server."""

import re

import aiosmtplib
import pytest

from tests.standins import sites
from tests.standins.mail import MailServers, letter
from tests.standins.model import call, say
from tests.standins.pilot import act, fly, visit
from tests.standins.sites import Site
from tests.support import eventually, need

NOTE = "my account is confirmed and works; its password is the vault secret named forum"


def fill_in(seen):
    address = re.search(r"your own mailbox, (\S+):", str(seen.body["tools"]))[1]
    passwords = [("new_password", field, "forum") for field in ("Password", "Password again")]
    return act(("fill", "Email", address), *passwords)(seen)


def follow_link(seen):
    return visit(re.search(r"http://\S+/join/confirm\S+", seen.text)[0])


def type_code(seen):
    code = re.search(r"Your code is (\w+)", seen.text)[1]
    return act(("fill", "Mailed code", code), ("click", "Confirm"))(seen)


@pytest.mark.parametrize(
    ("confirm", "scope"), [(follow_link, "Always for this"), (type_code, "For this errand")]
)
async def test_signing_up_takes_one_approval_and_the_human_check(
    pa, telegram, model, confirm, scope
):
    need("chromium")
    async with MailServers() as mail, Site() as site:
        mails = []

        async def send_mail(address, link, code):
            text = f"Your code is {code}\nOr open {link}"
            mails.append(letter("Confirm", text, "no-reply@forum.example", To=address))
            if confirm is follow_link:  # It is there before the agent begins to wait.
                await aiosmtplib.send(
                    mails[0],
                    sender="no-reply@forum.example",
                    recipients=[address],
                    hostname="127.0.0.1",
                    port=mail.smtp_port,
                    username=mail.address,
                    password=mail.password,
                )

        site.send_mail = send_mail
        await pa.set(**mail.settings, addresses__open=site.host).start()
        await mail.watched(pa.home)
        fly(
            model,
            visit(f"{site.url}/join"),
            fill_in,
            call("browser_hand_over", why="Please pass the human check."),
            act(("click", "Create account")),
            call("mail_wait", sender="forum.example"),
            confirm,
            call("remember", text=f"{site.url}: {NOTE}, with the login {mail.address}."),
            say("Registered."),
        )
        telegram.say(f"Register an account on {site.url}/join")
        await telegram.tap(await telegram.expect("Act on"), scope)
        card = await telegram.expect(lambda message: "Hand back" in message.buttons)
        for move in ("B3.C3", "B4.A4 > E4.H4", "B5.E4", sites.CODE):
            telegram.say(move, reply_to=card)
        await eventually(lambda: site.humans)
        await telegram.tap(card, "Hand back")
        if confirm is type_code:  # It comes late, and lands in Junk.
            await telegram.expect("Waiting for a mail")
            mail.deliver(*mails, folder="Junk")
        await telegram.expect("Registered.")
        account = site.accounts[mail.address]
        assert account["active"]
        assert (
            sum("Deny" in m.buttons or "approved" in m.text.lower() for m in telegram.messages) == 1
        )

        # Some sites welcome a member by quoting the password.
        welcome = f"Your password is {account['password']}"
        mail.deliver(letter(welcome, welcome, "no-reply@forum.example"))
        await model.expect("Your password is")

        # In another topic, it knows the account and logs in without being told the password.
        await pa.restart()
        login = ("fill", "Email", mail.address), ("secret", "Password", "forum")
        fly(
            model,
            call("search_memory", query="account"),
            visit(f"{site.url}/signin"),
            act(*login, ("click", "Sign in")),
            say("In."),
        )
        telegram.say(f"Log in to your account at {site.url}/signin", thread=7)
        await telegram.expect("In.")
        assert sum("Act on" in message.text for message in telegram.messages) == 1
        assert f"Signed in as {mail.address}" in model.requests[-1].last
        assert NOTE in model.requests[-1].text
        assert "new_password" not in str([message.calls for message in model.requests[-1].messages])

        await pa.stop()
        password = account["password"]
        assert len(password) >= 16
        assert not [seen for seen in model.requests if password in str(seen.body)]
        assert password not in pa.output + "".join(m.text for m in telegram.messages)
        files = (path for path in pa.home.rglob("*") if path.is_file())
        assert [p.name for p in files if password.encode() in p.read_bytes()] == ["vault.json"]
