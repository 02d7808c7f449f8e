import sqlite3
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.agent.schedule import Scheduler
from harness.host.runtime import Runtime
from harness.host.timing import HOUR, Timing, moment, parse
from tests.clock import Clock
from tests.support import eventually


class Rig:
    def __init__(self, home, start="2027-03-01 12:00", zone="Asia/Shanghai"):
        self.home, self.clock, self.fired, self.notices = home, Clock(start, zone), [], []
        self.runtime = None
        self.restart(zone)

    def restart(self, zone="Asia/Shanghai"):
        if self.runtime:
            self.runtime.db.close()
        self.runtime = Runtime(self.home, "t", {"T_LOCALE__TIMEZONE": zone})
        self.book = Scheduler(self.runtime, "jobs", str, self.fire, self.notices.append)
        self.clock.drive(self.book)

    def fire(self, schedule, due):
        if schedule.job == "broken":
            raise ValueError
        if schedule.job == "disk" and not self.notices:
            self.notices.append("full")
            raise sqlite3.OperationalError
        self.fired.append(
            moment(due, self.runtime.zone)[9:] + " late" * bool(self.book.lateness(due))
        )

    def add(self, when, job="job", grace=3 * HOUR):
        return self.book.add(job, parse(when, self.clock.now, self.runtime.zone), grace)


@pytest.fixture
async def rig(tmp_path):
    rig = Rig(tmp_path)
    yield rig
    await rig.runtime.close()


def test_a_run_is_not_repeated_after_a_restart(rig):
    rig.add("0 22 * * *")
    rig.clock.jump("2027-03-01 22:00")
    rig.restart()
    rig.clock.jump("2027-03-01 22:30")
    assert rig.fired == ["03-01 22:00"]


def test_a_short_outage_makes_it_late_and_a_long_one_is_one_notice(rig):
    daily, once = rig.add("0 21 * * *"), rig.add("2027-03-02 09:00")
    rig.clock.jump("2027-03-01 21:02")
    assert (rig.fired, rig.notices) == (["03-01 21:00 late"], [])
    rig.clock.jump("2027-03-05 08:00")
    assert len(rig.fired) == 1
    assert [[each.id for each in notice] for notice in rig.notices] == [[once.id, daily.id]]
    rig.clock.jump("2027-03-08 21:30")
    assert rig.fired[1:] == ["03-08 21:00 late"]


@pytest.mark.parametrize(("day", "days"), [("03-13", "13 14 15"), ("11-06", "06 07 08")])
@pytest.mark.parametrize("cron", ["30 1 * * *", "30 2 * * *", "0 21 * * *"])
def test_daylight_saving_neither_drops_nor_doubles_a_run(tmp_path, day, days, cron):
    rig = Rig(tmp_path, f"2027-{day} 00:00", "America/New_York")
    rig.add(cron)
    rig.clock.run(f"2027-{day[:3]}{days[-2:]} 23:00", step=600)
    assert [each[3:5] for each in rig.fired] == days.split()


def test_a_clock_that_was_years_ahead_leaves_nothing_asleep(rig):
    rig.add("0 21 * * *"), rig.add("2027-03-02 09:00")
    rig.clock.jump("2035-01-01 12:00")
    rig.add("every 8h")
    rig.clock.jump("2027-03-01 12:05")
    rig.clock.run("2027-03-02 10:00")
    assert rig.fired == ["03-01 20:00", "03-01 21:00", "03-02 04:00", "03-02 09:00"]


@settings(max_examples=30)
@given(st.lists(st.integers(-3 * HOUR, 3 * HOUR) | st.none(), max_size=12))
def test_no_time_fires_twice_however_the_clock_jumps(tmp_path_factory, jumps):
    rig = Rig(tmp_path_factory.mktemp("home"))
    rig.add("0 * * * *")
    for jump in jumps:
        rig.restart() if jump is None else rig.clock.jump(jump)
    rig.clock.run("2027-03-04 12:00", step=1_800)
    times = [each[:11] for each in rig.fired]
    assert len(times) == len(set(times))
    assert {f"03-04 {hour:02}:00" for hour in range(12)} <= set(times)
    rig.runtime.db.close()


def test_a_full_disk_loses_no_run_and_a_bug_stops_no_other(rig):
    rig.add("in 1h", "broken"), rig.add("in 1h", "disk")
    with pytest.raises(sqlite3.OperationalError):
        rig.clock.jump(HOUR)
    rig.clock.jump(1)
    assert rig.fired == ["03-01 13:00"]


async def test_a_new_time_zone_moves_what_follows_the_clock(rig):
    number = rig.add("0 21 * * *").id
    rig.restart("Asia/Tokyo")
    rig.runtime.start()
    await eventually(lambda: rig.book.get(number).due == rig.clock.at("2027-03-01 20:00"))


async def test_a_new_schedule_wakes_the_sleeping_service(rig):
    rig.book.clock = time.time
    rig.runtime.start()
    await eventually(lambda: rig.runtime.db.get("jobs.zone"))
    rig.book.add("job", Timing(time.time() + 0.1), HOUR)
    await eventually(lambda: rig.fired, timeout=20)
