import json

import pytest

from harness.agent.messages import Call, Message, Outside
from harness.agent.tools import Context, Tool
from harness.host.errors import Problem
from pa.audit import BURST
from pa.policy import Permit, appeared
from tests.standins.model import call, calls, say

LINK = "https://example.com/a?b=1"


@pytest.fixture
def sent(hub):
    """What a tool that needs approval has really done."""
    done = []

    async def mail(context: Context, to: list[str], body: str = "hi") -> str:
        """Send a mail."""
        hub.policy.require(context, Permit("recipient", "Send?", f"{to} {body}", tuple(to)))
        done.append(to)
        return "Sent."

    hub.tools.add(Tool.of(mail))
    return done


async def test_once_runs_once_and_the_chat_stays_usable(owner, model, sent):
    model.script(call("mail", to=["a"]), say("Meanwhile."), call("mail", to=["a"]))
    (card,) = await owner.say("Mail")
    assert not (await owner.say("Something else"))[0].buttons and not sent
    (second,) = await owner.tap(card, "Once")
    assert not await owner.tap(card, "Once") and not await owner.tap(card, "Always for this")
    assert sent == [["a"]] and second.buttons != card.buttons


async def test_a_denial_runs_nothing_and_is_final(hub, owner, model, sent):
    model.script(call("mail", to=["a"]), say("Fine."))
    (card,) = await owner.say("Mail")
    await owner.tap(card, "Deny")
    await owner.tap(card, "Once")
    assert not sent and "denied" in model.requests[-1].last
    (entry,) = await hub.audit.entries(trouble=True)
    assert (entry["origin"], entry["decision"], entry["outcome"]) == ("owner", "denied", "not run")


async def test_an_errands_grant_covers_its_targets_until_it_ends(hub, owner, model, sent):
    model.script(*(call("mail", to=[to]) for to in "aab"), say("Done."), call("mail", to=["a"]))
    (card,) = await owner.say("Mail")
    (other,) = await owner.tap(card, "For this errand")
    assert sent == [["a"], ["a"]]
    await owner.tap(other, "Once")
    assert not hub.db.rows("SELECT * FROM grants")
    assert (await owner.say("A new errand"))[0].buttons


async def test_an_empty_target_does_not_grant_everything(owner, model, sent):
    model.script(call("mail", to=[""]), call("mail", to=["b"]))
    (card,) = await owner.say("Mail")
    assert (await owner.tap(card, "For this errand"))[0].buttons and sent == [[""]]


async def test_always_needs_every_target_and_can_be_revoked(hub, owner, model, sent):
    model.script(call("mail", to=["a"]), call("mail", to=["a"]), call("mail", to=["a", "b"]))
    (card,) = await owner.say("Mail")
    assert (await owner.tap(card, "Always for this"))[0].buttons and len(sent) == 2
    decisions = [entry["decision"] for entry in await hub.audit.entries()]
    assert decisions == ["asked", "approved", "granted", "asked"]
    (listing,) = await owner.say("/grants")
    await owner.tap(listing, "Revoke 1")
    assert not hub.policy.grants.cover("recipient", ["a"])


async def test_a_forged_button_grants_nothing(hub, owner, model, sent):
    model.script(call("mail", to=[]))
    await owner.say("Mail")
    for data in ("approve:1:always", "approve:1:x", "approve:9:once", "approve:", "revoke:x"):
        with pytest.raises(Problem):
            await hub.chat.tap(owner.conversation, data)
    assert len(hub.policy.cards()) == 1 and not sent


async def test_erasing_a_call_erases_its_card_and_its_record(hub, owner, model, sent):
    model.script(call("mail", to=["a"], body="marker"))
    (card,) = await owner.say("Mail")
    hub.transcript.erase(range(1, hub.transcript.last_id() + 1))
    await owner.tap(card, "Once")
    kept = [
        tuple(row)
        for name in ("approvals", "audit")
        for row in hub.db.rows(f"SELECT * FROM {name}")
    ]
    assert len(kept) == 2 and "marker" not in str(kept) and not sent


async def test_a_card_hides_nothing(owner, model, sent):
    model.script(call("mail", to=["a\u202e"], body="```" + "\n" * 300 + "\x1b[2K the rest"))
    (card,) = await owner.say("Mail")
    assert "the rest" in card.text and card.text.count("\n") < 12 and "````" in card.text
    assert not {"\u202e", "\x1b"} & set(card.text)


async def test_a_burst_of_failures_alerts_once_and_can_be_read(owner, model):
    failing = (call("read_file", path=f"absent-{n}") for n in range(BURST * 2))
    model.script(calls(*failing), call("recent_errors"), say("."))
    posts = await owner.say("Read")
    assert sum("pa audit" in post.text for post in posts) == 1
    await model.expect(lambda seen: "No such file" in seen.text.partition("the audit log")[2])


def page(text, foreign=True):
    return Message("tool", outside=(Outside("a page", text, foreign),))


def asking(arguments):
    return Message("assistant", calls=(Call("1", "search", arguments),))


@pytest.mark.parametrize(
    ("history", "free"),
    [
        ([Message("user", f"看看{LINK}。")], True),
        ([page(f"See {LINK}."), asking(json.dumps({"url": LINK}))], True),
        ([asking(json.dumps({"url": f"{LINK}2"})), page(f"{LINK}2 {LINK}")], False),
        ([page(f"{LINK}&more=2")], False),
        ([page(LINK, foreign=False)], False),
        ([Message("assistant", LINK)], False),
        ([asking(json.dumps({"query": LINK})), page(LINK)], False),
        ([asking(json.dumps({"query": LINK}).replace("e", "\\u0065")), page(LINK)], False),
        ([asking(json.dumps({"query": f"{LINK}\nx".replace("/", "%2F")})), page(LINK)], False),
        ([asking(json.dumps({"query": f"{LINK}.a"})), page(f"{LINK} a")], False),
    ],
)
def test_a_link_is_free_only_if_the_model_did_not_write_it_first(history, free):
    assert appeared(history, LINK) == free
