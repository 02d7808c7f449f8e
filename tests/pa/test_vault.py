import pytest

from harness.agent.tools import Context, Tool
from harness.host.errors import Problem
from pa.chat import TERMINAL
from pa.vault import Vault
from tests.standins.model import call, say

SITE = "https://example.com"


def test_a_secret_is_given_only_where_it_is_bound(hub):
    Vault(hub).store("邮箱", "marker-value", ["https://Example.com:443/login"])
    vault = Vault(hub)
    assert vault.use("邮箱", f"{SITE}/other") == "marker-value"
    for place in (
        "http://example.com",
        "https://example.com:8443",
        "https://example.com.invalid",
        "https://example.com@other.invalid",
        "https://other.invalid\\@example.com",
        "curl",
    ):
        with pytest.raises(Problem):
            vault.use("邮箱", place)
    assert (hub.home / "vault.json").stat().st_mode & 0o077 == 0


def test_generating_replaces_and_reveals_nothing(hub):
    vault = Vault(hub)
    vault.store("mine", "marker-value", [SITE])
    made = vault.generate("new", [SITE])
    assert len(made) == 16 and made == vault.generate("new", [SITE]) == vault.use("new", SITE)
    assert hub.secrets.scrub(made) == "[secret:new]"
    for name, place in (("mine", SITE), ("new", "https://other.invalid")):
        with pytest.raises(Problem, match="already"):
            vault.generate(name, [place])


async def test_first_use_binds_with_a_tap(hub, owner, model):
    vault, filled = Vault(hub), []
    vault.store("login", "marker-value")

    async def fill(context: Context, site: str) -> str:
        """Fill in the password."""
        filled.append(vault.use("login", site, context))
        return "Filled."

    hub.tools.add(Tool.of(fill))
    model.script(call("fill", site=SITE), call("fill", site="https://other.invalid"), say("."))
    (card,) = await owner.say("Log in")
    assert SITE in card.text and not filled
    await owner.tap(card, "Once")
    assert filled == ["marker-value"] and "only with" in model.requests[-1].last


BATCH = ["hello", f"/secret A {SITE}", " /first+value\n", "between", "/secret B", "second", "bye"]


@pytest.mark.parametrize("crash", range(len(BATCH) + 1))
async def test_a_batch_delivered_again_stores_the_same(open_hub, crash):
    for batch in (BATCH[:crash], BATCH):
        hub = await open_hub()
        taken = [hub.chat.intercept(str(key), TERMINAL, text) for key, text in enumerate(batch)]
    assert taken == [False, True, True, False, True, True, False]
    assert [await hub.api["secret_value"](name) for name in "AB"] == ["/first+value", "second"]
    assert await hub.api["secrets"]() == {"A": (SITE,), "B": ()}
    assert hub.chat.outbox("terminal").backlog() == 4


@pytest.mark.parametrize(
    "text", ["/secret A marker-value", "/secret A\nmarker-value", "/secret A=marker"]
)
async def test_a_value_typed_beside_the_name_is_dropped(hub, owner, text):
    assert hub.chat.intercept("1", TERMINAL, text)
    (post,) = owner.posts()
    assert "Nothing was stored" in post.text and "marker" not in post.text


async def test_a_command_or_the_button_cancels(hub, owner):
    await owner.say("/secret A")
    await owner.say("/grants")
    assert not hub.chat.intercept("1", TERMINAL, "ordinary")
    (prompt,) = await owner.say("/secret A")
    assert not hub.chat.intercept("2", "telegram:0", "in another conversation")
    await owner.tap(prompt, "Cancel")
    assert not hub.chat.intercept("3", TERMINAL, "ordinary")


def test_a_damaged_vault_is_not_overwritten(hub):
    (hub.home / "vault.json").write_text("{")
    with pytest.raises(Problem, match="damaged"):
        Vault(hub)
