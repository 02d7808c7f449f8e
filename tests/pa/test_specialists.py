import asyncio

from harness.agent.conversations import Incoming
from harness.agent.messages import OWNER, Message, Outside
from harness.agent.tools import Context, Tool
from pa.policy import Permit, appeared
from tests.owner import Owner
from tests.standins.model import call, calls, say
from tests.support import eventually


def is_specialist(seen):
    return "in the background on the brief" in seen.system


async def test_specialists_run_at_once_in_fresh_contexts_and_wake_the_caller_once(owner, model):
    gate, inside = asyncio.Event(), []

    async def respond(seen):
        if not is_specialist(seen):
            return None
        inside.append(seen)
        await gate.wait()
        return say("FOUND " + seen.last.split()[-1])

    model.respond = respond
    model.script(
        calls(*(call("specialist", role="researcher", brief=f"look at {x}") for x in "AB"))
    )
    await owner.write("PRIVATE CHAT")
    await eventually(lambda: len(inside) == 2 and owner.posts())
    gate.set()
    await owner.settled()
    assert all("PRIVATE CHAT" not in seen.text for seen in inside)
    assert all(not {"write_file", "shell", "specialist"} & set(seen.tools) for seen in inside)
    assert "FOUND A" in model.requests[-1].text and "FOUND B" in model.requests[-1].text
    assert len(model.requests) == 5


async def test_a_specialist_inherits_the_mark_and_frees_no_composed_link(hub, owner, model):
    found = {}

    async def visit(context: Context) -> str:
        """Notes what it may do."""
        links = ("https://seen.example/a", "https://made-up.example/x")
        found.update(
            marked=context.marked, free=[appeared(context.history, link) for link in links]
        )
        hub.policy.require(context, Permit("site", "Visit?", "it"))
        found["ran"] = True
        return "visited"

    hub.tools.add(Tool.of(visit))
    steps = [call("visit")]
    model.respond = lambda seen: steps.pop() if is_specialist(seen) and steps else None
    brief = "open https://seen.example/a and https://made-up.example/x"
    model.script(call("specialist", role="errand", brief=brief))
    forward = Outside("a forward", "see https://seen.example/a", foreign=True)
    (card,) = (post for post in await owner.say("look", outside=(forward,)) if post.buttons)
    assert found == {"marked": True, "free": [True, False]}
    await owner.tap(card, "Once")
    assert found["ran"]
    assert '<outside source="errand-1">' in model.requests[-1].last


async def test_stop_ends_the_specialists_too(hub, owner, model):
    model.respond = lambda seen: asyncio.Future() if is_specialist(seen) else None
    model.script(call("specialist", role="planner", brief="plan"))
    await owner.write("go")
    await model.expect(is_specialist)
    await owner.say("/stop")
    assert not hub.conversations.busy(owner.conversation)


async def test_other_background_work_does_not_hold_a_conclusion_back(hub, owner, model):
    model.respond = lambda seen: asyncio.Future() if "ENDLESS" in seen.last else None
    other = Incoming(f"{owner.conversation}/other", OWNER, Message("user", note="ENDLESS"))
    hub.conversations.submit(other)
    await model.expect("ENDLESS")
    model.script(call("specialist", role="planner", brief="plan"))
    await owner.write("go")
    await model.expect("planner-1 concluded")


async def test_one_that_waits_for_a_tap_does_not_hold_the_others_back(hub, owner, model):
    async def respond(seen):
        if is_specialist(seen) and "SLOW" in seen.last:
            await eventually(
                lambda: hub.conversations.busy(owner.conversation) == ["terminal:main/errand-2"]
            )
            return call("shell", command="true", access="host")
        if is_specialist(seen):
            await eventually(owner.posts)
            return say("THE PLAN")
        return None

    model.respond = respond
    briefs = {"planner": "quick", "errand": "SLOW"}
    model.script(calls(*(call("specialist", role=r, brief=b) for r, b in briefs.items())))
    await owner.say("go")
    assert "THE PLAN" in model.requests[-1].text and not is_specialist(model.requests[-1])


async def test_each_role_has_its_tier_and_the_critic_can_check_but_not_mend(open_hub, model):
    owner = Owner(await open_hub(model__light__name="small"))
    roles = ("researcher", "critic")
    model.script(calls(*(call("specialist", role=role, brief=role.upper()) for role in roles)))
    await owner.say("go")
    researcher, critic = (
        next(seen for seen in model.requests if is_specialist(seen) and role.upper() in seen.text)
        for role in roles
    )
    assert (researcher.model, critic.model) == ("small", "standin")
    assert {"web_search", "web_fetch"} <= set(researcher.tools)
    assert "shell" in critic.tools and "write_file" not in critic.tools
