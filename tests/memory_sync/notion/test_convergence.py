"""Edits on both sides, deletions, faults and kills, in any order: both sides end up the same,
with no edit lost and no row doubled. `-m slow` runs more than 10,000 steps.
"""

import asyncio
import contextlib
import itertools
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

from harness.agent.transcript import Transcript
from harness.host.runtime import Runtime
from memory_sync.archive import Archive
from memory_sync.items import BY_AGENT, BY_OWNER, Item, Items
from memory_sync.notion.api import Api, Away
from memory_sync.notion.ledger import Ledger
from memory_sync.notion.schema import MIGRATIONS
from memory_sync.notion.settings import NotionConfig
from memory_sync.notion.sync import Sync
from memory_sync.notion.workspace import build
from tests.standins.notion import NotionStandin, plain

ANY = st.integers(0, 50)
TAILS = st.sampled_from(["", " 中文 🎉", "\n\n## **more**\n- `a`", "\n" + "😀" * 1100])
REQUESTS = st.sampled_from(["", "POST pages$", "PATCH pages", "GET pages", "query"])


class TwoSides(RuleBasedStateMachine):
    """Each text is `lineage.edit`, so that a lost edit and a doubled row both show."""

    steps = 0

    def __init__(self):
        super().__init__()
        self.folder, self.runner = tempfile.TemporaryDirectory(), asyncio.Runner()
        self.now, self.numbers = 1_900_000_000.0, itertools.count()
        self.notion = NotionStandin(lag=20, clock=lambda: self.now)
        self.written, self.foreign, self.unseen, self.deleted = set(), set(), {}, {}
        self.runner.run(self.begin())

    async def begin(self):
        await self.notion.__aenter__()
        self.open()
        self.ledger.move_to(await build(self.api, self.notion.root, None))
        self.resume()

    def open(self):
        notion = self.notion
        self.runtime = runtime = Runtime(Path(self.folder.name), "pa", {})
        self.items = Items(runtime.db, runtime.secrets, runtime.zone)
        self.archive = Archive(runtime, Transcript(runtime.db, runtime.secrets), self.items)
        runtime.db.migrate("notion", MIGRATIONS)
        self.ledger = Ledger(runtime.db, self.items, lambda: self.now)
        self.config = NotionConfig(
            notion.token, notion.root, notion.owner, base_url=notion.url, requests_per_minute=1e9
        )
        self.api = Api(runtime.http, self.config)

    def resume(self):
        place = self.ledger.workspace()
        self.sync = Sync(self.runtime, self.config, self.api, self.ledger, self.archive, place)

    async def round(self, everything=False):
        await self.sync.read([], everything=everything)
        while await self.sync.write():
            pass

    def text(self, old, tail):
        number = next(self.numbers)
        return f"{old.partition('.')[0] or f'L{number}'}.{number}{tail}"

    def pick(self, things, number):
        return things[number % len(things)] if things else None

    def held(self, row):
        values = self.notion.values(row)
        return f"{values['Memory']}\n{values['More']}".strip()

    def known(self):
        return sorted(self.items.changes(0, 1000), key=lambda item: item.text)

    def touch(self, text, deleted=None):
        """What the lineage's end must be, as long as only one side has had a say."""
        self.deleted.setdefault(text.partition(".")[0], []).append(deleted)

    @rule(tail=TAILS)
    def remember(self, tail):
        self.written.add(self.items.add(Item("fact", self.text("", tail))).text)

    @rule(number=ANY, tail=TAILS)
    def correct(self, number, tail):
        if item := self.pick(self.known(), number):
            text = self.text(item.text, tail)
            self.written.add(self.items.change(item.key, BY_AGENT, text=text).text)

    @rule(number=ANY, flag=st.sampled_from(["pinned", "deleted", "private"]))
    def toggle(self, number, flag):
        if item := self.pick(self.known(), number):
            self.items.change(item.key, BY_OWNER, **{flag: not getattr(item, flag)})
            self.touch(item.text, ("here", not item.deleted) if flag == "deleted" else None)

    @rule(number=ANY, tail=TAILS, new=st.booleans(), foreign=st.booleans())
    def type_in_notion(self, number, tail, new, foreign):
        by, row = self.notion.other if foreign else None, self.pick(self.notion.rows(), number)
        old = "" if new or not row else self.held(row)
        text = self.text(old, tail)
        line, _, more = text.partition("\n")
        if old:
            self.notion.edit(row, by, Memory=line, More=more)
            self.touch(text)
        else:
            row = self.notion.add_row(by=by, Memory=line, More=more)
        self.unseen[row.id] = text  # It replaces one that was typed over in Notion itself.
        if foreign:
            self.foreign.add(text)

    @rule(number=ANY, racing=st.booleans())
    def pin_in_notion(self, number, racing):
        def pin():
            rows = [row for row in self.notion.rows() if self.held(row) not in self.foreign]
            if row := self.pick(rows, number):
                self.notion.edit(row, Pin=not self.notion.values(row)["Pin"])

        self.notion.meanwhile("PATCH pages", pin) if racing else pin()

    @rule(number=ANY, restore=st.booleans())
    def trash_in_notion(self, number, restore):
        # A row that is made and trashed before any poll sees it was never a memory.
        rows = [r for r in self.notion.rows(trashed=restore) if self.ledger.link_at(r.id)]
        if row := self.pick(rows, number):
            by = self.notion.other if self.held(row) in self.foreign else None
            self.notion.trash(row, not restore, by)
            self.touch(self.held(row), ("there", not restore))

    @rule(
        wanted=REQUESTS,
        status=st.sampled_from([0, 409, 429, 500, 502, 503, 529]),
        saved=st.booleans(),
    )
    def fault(self, wanted, status, saved):
        saved &= status not in (409, 429, 529)
        self.notion.fail(wanted, status, saved=saved, retry_after=0)

    @rule(seconds=st.sampled_from([0, 5, 50, 400]), everything=st.booleans())
    def synchronise(self, seconds, everything):
        self.now += seconds
        with contextlib.suppress(Away):
            self.runner.run(self.round(everything))

    @rule(
        seconds=st.sampled_from([0, 50]),
        wanted=REQUESTS,
        after=st.integers(0, 2),
        saved=st.booleans(),
    )
    def kill(self, seconds, wanted, after, saved):
        async def cut_short():
            running = asyncio.create_task(self.round())
            self.notion.meanwhile(wanted, running.cancel, saved=saved, after=after)
            with contextlib.suppress(Away, asyncio.CancelledError):
                await running
            await self.runtime.close()
            await asyncio.sleep(0.002)  # What was on the wire still arrives.
            self.open()
            self.resume()

        self.now += seconds
        self.runner.run(cut_short())

    def check_invariants(self, *args, **more):
        TwoSides.steps += 1
        super().check_invariants(*args, **more)

    def teardown(self):
        try:
            self.runner.run(self.converge())
        finally:
            self.runner.run(self.runtime.close())
            self.runner.run(self.notion.__aexit__())
            self.runner.close()
            self.folder.cleanup()

    async def converge(self):
        notion = self.notion
        notion.heal()
        for _ in range(3):
            self.now += 200
            await self.round(everything=True)
        items = self.known()
        assert self.ledger.backlog() == 0
        assert not [refusal for refusal in notion.refusals if refusal[0] == 400]

        here = [(i.text, i.pinned, i.key) for i in items if not (i.deleted or i.private)]
        there = [(self.held(r), *map(notion.values(r).get, ("Pin", "Key"))) for r in notion.rows()]
        assert sorted(here) == sorted(there)
        lineages = [item.text.partition(".")[0] for item in items]
        assert len(lineages) == len(set(lineages)), "doubled"

        history = [old for item in items for old in self.items.revisions(item.key)]
        assert self.written | set(self.unseen.values()) <= {old.text for old in history}, "lost"
        assert all(old.marked for old in history if old.text in self.foreign)
        trash = {plain(row.cells["title"]).partition(".")[0] for row in notion.rows(trashed=True)}
        for item, lineage in zip(items, lineages, strict=True):
            assert not (item.private and lineage in trash)
            if (acts := self.deleted.get(lineage)) in ([("here", True)], [("there", True)]):
                assert item.deleted, acts
            assert acts or not item.deleted

        before = len(notion.requests)
        self.now += 200
        await self.round(everything=True)
        assert not [line for line in notion.requests[before:] if "pages" in line], "never quiet"


def test_both_sides_converge():
    run_state_machine_as_test(TwoSides, settings=settings(max_examples=20, stateful_step_count=40))


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_both_sides_converge_over_ten_thousand_steps():
    TwoSides.steps = 0
    run_state_machine_as_test(TwoSides, settings=settings(max_examples=260, stateful_step_count=60))
    print(f"{TwoSides.steps} steps")
    assert TwoSides.steps >= 10_000
