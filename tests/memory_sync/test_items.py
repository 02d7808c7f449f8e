import asyncio
from datetime import UTC

import pytest

from harness.agent.search import Query
from harness.host.database import Database
from harness.host.errors import Problem
from harness.host.secrets import Secrets
from memory_sync.items import BY_OWNER, Item, Items


@pytest.fixture
def items(tmp_path):
    db, secrets = Database(tmp_path / "db"), Secrets()
    secrets.add("bank", "hunter2hunter2")
    yield Items(db, secrets, UTC)
    db.close()


def test_every_revision_is_kept_and_forgetting_is_undone(items):
    key = items.add(Item("fact", "Lives in Hangzhou")).key
    items.change(key, BY_OWNER, text="Lives in Shanghai")
    items.change(key, BY_OWNER, text="Lives in Shanghai")
    items.forget(key)
    assert not items.latest() and not items.index.search(Query("Shanghai"))
    items.restore(key)
    assert [r.text[9:] for r in items.revisions(key)] == ["Hangzhou", *["Shanghai"] * 3]
    assert items.index.search(Query("Shanghai")) and not items.index.search(Query("Hangzhou"))


def test_a_purged_item_stays_a_tombstone(items):
    key = items.add(Item("fact", "Smokes")).key
    items.purge(key)
    assert [(r.text, r.deleted) for r in items.revisions(key)] == [("", True)]
    with pytest.raises(Problem):
        items.restore(key)


async def test_the_feed_gives_each_changed_item_once_and_wakes_its_reader(items):
    first, second = items.add(Item("note", "a")), items.add(Item("note", "b"))
    waiting = asyncio.create_task(items.changed(second.sequence))
    await asyncio.sleep(0)
    assert not waiting.done()
    items.forget(first.key)
    await waiting
    assert [(item.text, item.deleted) for item in items.changes(0)] == [("b", False), ("a", True)]


def test_a_secret_is_never_stored(items):
    assert items.add(Item("note", "PIN hunter2hunter2")).text == "PIN [secret:bank]"
