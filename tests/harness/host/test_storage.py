import asyncio
import sqlite3

import pytest

from harness.host.database import Database
from harness.host.errors import Problem
from harness.host.home import HomeTaken, hold
from harness.host.outbox import Later, Outbox, Undeliverable
from tests.support import eventually


@pytest.fixture
def db(tmp_path):
    database = Database(tmp_path / "test.db")
    yield database
    database.close()


def test_a_failed_migration_leaves_nothing_behind(db):
    with pytest.raises(sqlite3.OperationalError):
        db.migrate("part", ["CREATE TABLE a (x); nonsense"])
    db.migrate("part", ["CREATE TABLE a (x)"])
    db.run("INSERT INTO a VALUES (1)")
    db.migrate("part", ["CREATE TABLE a (x)", "ALTER TABLE a ADD y DEFAULT 2"])
    assert tuple(db.row("SELECT * FROM a")) == (1, 2)


def test_a_newer_database_is_refused(db):
    db.migrate("part", ["CREATE TABLE a (x)", "CREATE TABLE b (x)"])
    with pytest.raises(Problem, match="newer version"):
        db.migrate("part", ["CREATE TABLE a (x)"])


def test_an_inner_transaction_falls_with_the_outer(db):
    with pytest.raises(KeyError), db.transaction():
        with db.transaction():
            db.set("key", 1)
        raise KeyError
    assert db.get("key") is None


def test_a_home_has_one_holder(tmp_path):
    with hold(tmp_path), pytest.raises(HomeTaken), hold(tmp_path):
        pass


async def test_the_outbox_keeps_order_and_knows_an_unclear_send_from_a_refused_one(db):
    outbox = Outbox(db, "test", str)
    for item in "abcd":
        outbox.put(item)
    faults = {"a": Later(0), "b": TimeoutError(), "c": Undeliverable("gone")}
    tried = []

    async def send(parcel):
        tried.append((parcel.item, parcel.unclear))
        if parcel.item in faults:
            raise faults.pop(parcel.item)

    delivering = asyncio.create_task(outbox.deliver(send))
    await eventually(lambda: not outbox.backlog())
    delivering.cancel()
    assert [item for item, _ in tried] == list("aabbcd")
    assert [item for item, unclear in tried if unclear] == ["b"]
    assert db.value("SELECT failure FROM outbox") == "gone"
