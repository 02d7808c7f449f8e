from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.agent.search import Entry, Index, Query
from harness.agent.terms import excerpt, named_days
from harness.host.database import Database


@pytest.fixture
def db(tmp_path):
    db = Database(tmp_path / "db")
    yield db
    db.close()


@pytest.fixture
def index(db):
    return Index(db, "said", UTC)


def on(day):
    return datetime.fromisoformat(f"{day}T12:00Z").timestamp()


def keys(index, text, **more):
    return [hit.entry.key for hit in index.search(Query(text, **more))]


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("课表", "明天的课表发我一下"),
        ("猫", "我养了一只猫"),
        ("python 部署", "用Python部署服务"),
        ("ＰＹＴＨＯＮ", "用python写"),
        ("cafe", "Meet at the Café"),
        ("What did I buy?", "Bought two kettles"),
        ("Don", "Don called"),
        ("running", "She runs daily"),
        ("東京タワー", "昨日東京タワーに行った"),
        ("13800138000", "电话13800138000。"),
        ("13800138000", "Call 138-0013-8000"),
        ("4,500", "房租4500元"),
        ("iphone", "买了iPhone15"),
        ("mu5101", "Flight MU 5101"),
    ],
)
def test_finds(index, query, text):
    index.add(Entry("other", "don't mind 别的事情", 1), Entry("wanted", text, 1))
    assert keys(index, query) == ["wanted"]


@pytest.mark.parametrize("query", ["dentsit", "denist", "resturant", "trainnig", "postgres"])
async def test_a_slip_or_a_beginning_is_enough_when_guessing(index, query):
    index.add(
        Entry("other", "A desk", 1), Entry("wanted", "dentist restaurant training PostgreSQL", 1)
    )
    assert not keys(index, query)
    assert [hit.entry.key for hit in await index.find(Query(query, guesses=1))] == ["wanted"]


def test_any_query_and_text_are_safe_and_removal_leaves_nothing(db, index):
    syntax = st.sampled_from(['"', "*", " NEAR(", " OR ", "terms:", "^", "\0", "§", "5月", "课"])
    texts = st.lists(st.text() | syntax).map("".join)

    @given(texts, texts)
    def check(text, query):
        index.add(Entry("key", text, 1, speaker=query))
        assert keys(index, query, guesses=2) in ([], ["key"])
        index.remove("key")

    check()
    db.run("CREATE VIRTUAL TABLE temp.held USING fts5vocab(main, said_terms, row)")
    assert not db.rows("SELECT * FROM temp.held")


def test_a_reply_is_found_by_what_it_answers(index):
    index.add(
        Entry("elsewhere", "Dr Wu, on Elm Road.", 1, session="a"),
        Entry("asked", "Which dentist is good?", 1, session="b"),
        Entry("reply", "Dr Li, on Oak Road.", 1, session="b"),
    )
    assert set(keys(index, "dentist")) == {"asked", "reply"}


def test_a_named_speaker_or_day_comes_first(index):
    index.add(
        Entry("ann", "went hiking", on("2024-03-05"), "Ann"),
        Entry("bob", "went hiking", on("2025-11-21"), "Bob"),
        Entry("cat", "went hiking", on("2026-07-01"), "Cat"),
    )
    for query in ("Bob hiking", "hiking on 21 Nov", "十一月二十一号 hiking", "hiking in 2025"):
        assert keys(index, query)[0] == "bob"
    assert not list(named_days("May I go?"))


def test_scope_dates_and_hiding_hold(index):
    index.add(
        Entry(1, "exam", on("2026-01-01"), session="a", scope="a"),
        Entry(2, "exam", on("2026-02-01"), session="a", scope="a"),
        Entry(3, "exam", on("2026-02-01"), session="b", scope="b"),
    )
    for words in ("exam", ""):
        assert sorted(keys(index, words, scope="a")) == [1, 2]
        assert keys(index, words, scope="a", since=on("2026-01-15")) == [2]
    index.hide(2)
    assert keys(index, "exam", scope="a") == [1]


def test_old_entries_are_found_among_many_with_little_effort(index):
    index.add(Entry("rare", "the zebra and a dog", 1), Entry("pair", "dog park", 1))
    index.add(*(Entry(n, ("dog food", "car park")[n % 2], 2) for n in range(6000)))
    assert keys(index, "zebra dog", effort=1000)[0] == "rare"
    assert keys(index, "dog park", effort=1000)[0] == "pair"


async def test_compacting_erases_removed_terms(db, index):
    for number in range(50):
        index.add(Entry(number, "xylophon" if number == 3 else f"filler {number}", 1))
    index.remove(3)
    await index.compact()
    assert not db.rows("SELECT 1 FROM said_terms_data WHERE instr(block, CAST('ylophon' AS BLOB))")
    assert len(await index.find(Query("filler", 100))) == 49


def test_an_excerpt_shows_the_match():
    assert "门禁密码" in excerpt("废话" * 900 + "门禁密码" + "废话" * 900, "门禁", 100)
