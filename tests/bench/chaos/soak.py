"""Storms of events and faults, each followed by a calm in which everything must come right."""

import asyncio
import contextlib
import math
import shutil
import time
from collections import Counter
from dataclasses import dataclass, field
from random import Random

from tests.bench.chaos.audit import Audit
from tests.bench.chaos.machine import Clock, Disk, Keeper, Wire
from tests.bench.chaos.people import ASKS, OTHERS, People
from tests.everything import everything
from tests.standins import model as replies

MIX = ASKS | OTHERS
HEAVY = ("browse", "mcp", "job", "owner's relay")
FAULTS = {"cut": 30, "model": 25, "telegram": 20, "notion": 15, "qq": 10, "clock": 8, "disk": 6}
"""How often each strikes in a thousand events. Each also strikes once in every storm."""
MOMENTS = {
    "smtp": (b"\r\n.\r\n", "mail"),
    "napcat": (b'"data": {"message_id"', "post"),
    "telegram": (b"/sendMessage", "chat"),
    "notion": (b"POST /v1/pages ", "note"),
    "bridge": (b'"kind":"Relay"', "relay"),
}
"""On each wire: what passes while an effect's outcome is open, and the event that leads to it."""
JUMPS = (-7_200, -90, 0, 90, 2_400, 5 * 3_600, 26 * 3_600)
BACKLOG = 25
GROWTH = {"mib": 8, "handles": 16, "children": 0}
"""What caches and pools of idle connections may account for."""

UNLIMITED = {"budget__daily_tokens": 10**12, "bridge__rate": 1000}
QUICK_HUB = UNLIMITED | {
    "mail__poll_seconds": 0.5,
    "mail__daily_limit": 10**6,
    "memory__quiet_seconds": 2,
    "browser__idle_seconds": 1,
    "mcp__odd__idle_seconds": 1,
    "mcp__odd__read_only": "filler*",
    "agent__context_tokens": 16_000,
    "qq__alert_after": 2,
    "telegram__poll_seconds": 5,
}
QUICK_BOT = UNLIMITED | {"onebot__pause": 1, "onebot__alert_after": 2}
QUICK_BOT |= {f"limits__{name}": 10**6 for name in ("group", "group_daily")}


@dataclass(frozen=True)
class Plan:
    seed: int = 1
    events: int = 5_000
    kills: int = 200
    storms: int = 10
    """At least three. The last few have no kills: one to warm up, and the rest to measure growth."""
    pace: float = 12
    """Events a second."""
    patience: float = 120
    """Seconds that a calm may go without anything coming right."""
    mount: bool = False
    without: tuple = ()
    """Kinds of event to leave out."""


@dataclass
class Report:
    counts: dict = field(default_factory=dict)
    failures: list = field(default_factory=list)

    def __str__(self):
        lines = [
            f"{what}: {', '.join(f'{key} {n}' for key, n in counts.items())}"
            for what, counts in self.counts.items()
        ]
        lines += [f"FAILED {failure}" for failure in self.failures[:100]]
        return "\n".join([*lines, f"{len(self.failures)} failures"])


async def soak(folder, plan, tell=lambda line: None):
    """The programs' logs and databases are left in `folder`."""
    async with contextlib.AsyncExitStack() as stack:
        disk = stack.enter_context(Disk(folder / "homes", plan.mount))
        world = await stack.enter_async_context(everything(folder, homes=disk.folder, check="true"))
        wires = await _lay_wires(world, stack)
        report = await Soak(folder, plan, world, disk, wires, tell).run()
        for database in disk.folder.glob("*/*.db*"):
            shutil.copy(database, folder)
        return report


async def _lay_wires(world, stack):
    pa, bot = world.pa.set(**world.notion.settings(), **QUICK_HUB), world.qqbot.set(**QUICK_BOT)
    ends = {
        "telegram": (pa, "PA_TELEGRAM__BASE_URL"),
        "model": (pa, "PA_MODEL__BASE_URL"),
        "notion": (pa, "PA_NOTION__BASE_URL"),
        "imap": (pa, "PA_MAIL__IMAP"),
        "smtp": (pa, "PA_MAIL__SMTP"),
        "bridge": (pa, "PA_BRIDGE__URL"),
        "napcat": (bot, "QQBOT_ONEBOT__URL"),
    }
    wires = {}
    for name, (program, key) in ends.items():
        wire = wires[name] = await stack.enter_async_context(Wire(program.env[key]))
        program.env[key] = program.env[key].replace(wire.far, wire.address)
    return wires


class Soak:
    def __init__(self, folder, plan, world, disk, wires, tell):
        self._plan, self._world, self._disk, self._wires, self._tell = (
            plan,
            world,
            disk,
            wires,
            tell,
        )
        self._random, self._effects = Random(plan.seed), folder / "effects"
        self._effects.touch()
        self._people = People(world, Random(plan.seed), self._effects)
        self._clock = Clock(folder / "clock", world.pa, world.qqbot)
        self._keepers = [Keeper(p, folder / f"{p.name}.log", disk) for p in (world.pa, world.qqbot)]
        self._mix = {kind: weight for kind, weight in MIX.items() if kind not in plan.without}
        self._struck, self._unclear, self._report = Counter(), set(), Report()
        self._planned, self._began = [], time.monotonic()
        self._serve(world.model, self._people.think)
        self._serve(world.bot_model, self._people.think_for_bot)

    async def run(self):
        plan, report = self._plan, self._report
        lasting = [asyncio.create_task(keeper.run()) for keeper in self._keepers]
        lasting.append(asyncio.create_task(self._people.tap()))
        try:
            await self._world.mail.watched(self._world.pa.home)
            await self._people.act("repeat")
            bloody = plan.storms - max(plan.storms * 3 // 10, 2)
            for number in range(plan.storms):
                if number == bloody + 1:
                    await self._calm(self._mix)  # All that is loaded on first use is now loaded.
                    before = await self._sizes()
                kills = len(range(number, plan.kills, bloody)) * (number < bloody)
                await self._storm(len(range(number, plan.events, plan.storms)), kills)
                await self._calm(kind for kind in self._mix if kind not in HEAVY)
            self._clock.set(self._clock.furthest + 60)
            await self._calm(["remind"], overdue=True)
            self._compare(before, await self._sizes())
        finally:
            for task in lasting:
                task.cancel()
            ends = await asyncio.gather(*lasting, return_exceptions=True)
        report.failures += [repr(end) for end in ends if isinstance(end, Exception)]
        await self._check_ends()
        totals = {"events": len(self._people.events), "seconds": round(self._seconds)}
        report.counts = {"run": totals, "faults": self._struck} | report.counts
        return report

    @property
    def _seconds(self):
        return time.monotonic() - self._began

    # The storm.

    async def _storm(self, events, kills):
        """The order of all that happens follows from the seed. The timing does not."""
        random = self._random
        steps = random.choices(list(self._mix), list(self._mix.values()), k=events)
        faults = [f for f, rate in FAULTS.items() for _ in range(max(rate * events // 1000, 1))]
        steps += [(fault, Random(random.random())) for fault in (*faults, *["kill"] * kills)]
        random.shuffle(steps)
        async with asyncio.TaskGroup() as striking:
            for step in steps:
                if isinstance(step, tuple):
                    striking.create_task(getattr(self, f"_strike_{step[0]}")(step[1]))
                    continue
                await self._people.act(step)
                await asyncio.sleep(random.expovariate(self._plan.pace))
                for _ in range(10):  # A slow machine gets time, so that the faults meet work.
                    await asyncio.sleep(0.1 * (len(self._world.telegram.pending) > BACKLOG))

    async def _moment(self, random):
        """Wait for any moment, or for one at which an effect is under way. Returns its wire."""
        wire = random.choice(list(self._wires))
        if wire in MOMENTS and random.random() < 0.7:
            words, kind = MOMENTS[wire]
            passing = self._wires[wire].passing(words)
            await self._people.act(kind)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(passing, 3)
                self._struck["of these, in the middle of an effect"] += 1
        else:
            await asyncio.sleep(random.random() / 2)
        return wire

    def _doubt(self):
        """A message that is on its way to Telegram just now may be sent again."""
        length = len(self._world.telegram.messages)
        self._unclear |= {length, length + 1}

    async def _strike_kill(self, random):
        wire = await self._moment(random)
        bot = wire == "napcat" or (wire in ("bridge", "imap") and random.random() < 0.7)
        await self._keepers[bot].kill()
        self._struck[f"SIGKILLs of {self._keepers[bot].program.name}"] += 1
        if not bot:
            self._doubt()

    async def _strike_cut(self, random):
        wire = await self._moment(random)
        self._wires[wire].cut()
        self._struck["cut connections"] += 1
        if wire == "telegram":
            self._doubt()

    async def _strike_disk(self, random):
        await self._moment(random)
        if not self._disk.full:
            self._struck["full disks"] += 1
            first = len(self._world.telegram.messages)
            await self._disk.fill(random.uniform(0.3, 2.5), ballast=random.random() < 0.5)
            self._unclear.update(range(first, len(self._world.telegram.messages) + 2))

    async def _strike_clock(self, random):
        self._clock.set(random.choice(JUMPS))
        self._struck["clock jumps"] += 1

    async def _strike_model(self, random):
        faults = [replies.status(429, retry_after=0.2), *map(replies.status, (500, 503, 529))]
        half = replies.say("half an answ")
        faults += [replies.cut(half), replies.end_early(half), replies.stream_error(half)]
        model = random.choice((self._world.model, self._world.model, self._world.bot_model))
        burst = random.choices(faults, k=random.choice((1, 1, 2, 5)))
        self._planned += [(model, fault) for fault in burst]

    async def _strike_telegram(self, random):
        method = random.choice(("sendMessage", "sendMessage", "getUpdates", "editMessageText"))
        more = random.choice(({"status": 429, "retry_after": 1}, {"status": 502, "times": 2}))
        self._world.telegram.fail(method, **more)
        self._struck["Telegram 429s and 5xx"] += more.get("times", 1)

    async def _strike_notion(self, random):
        wanted = random.choice(("", "POST pages$", "PATCH"))
        status, saved = random.choice(((429, False), (500, False), (503, True), (0, True)))
        self._world.notion.fail(wanted, status, saved=saved, retry_after=0)
        self._struck["Notion 429s and 5xx"] += 1

    async def _strike_qq(self, random):
        self._struck["NapCat timeouts and restarts"] += 1
        if fault := random.choice(("lost", "late", "late", "")):
            self._world.napcat.faults.append(fault)
        else:
            await self._world.napcat.restart()

    def _serve(self, model, think):
        def respond(seen):
            model.requests.clear()  # Thousands of histories would fill the memory.
            if planned := next((each for each in self._planned if each[0] is model), None):
                self._planned.remove(planned)
                self._struck["model 429s, 5xx and broken streams"] += 1
                return planned[1]
            return think(seen)

        model.respond = respond

    # The calm.

    async def _calm(self, probes, *, overdue=False):
        """With no restart, all must come right, and then a new event of each kind must succeed."""
        world = self._world
        self._planned.clear()
        world.napcat.faults.clear()
        world.telegram.heal()
        world.notion.heal()
        if not overdue:
            self._clock.set(0)
            await self._settled()
        await world.napcat.cut()  # It may still hold the socket of a bot that was just killed.
        await world.napcat.connected()
        for kind in probes:
            await self._people.act(kind, calm=True)
        await self._settled(overdue)

    async def _settled(self, overdue=False):
        fewest, deadline, failures = math.inf, 0, self._report.failures
        while True:
            began = time.monotonic()
            audit = Audit(self._world, self._people, self._effects, self._unclear, overdue=overdue)
            if len(audit.open) < fewest:
                fewest, deadline = len(audit.open), began + self._plan.patience
            if set(audit.open) <= set(failures) or began > deadline:
                break
            await asyncio.sleep(max(0.2, 3 * (time.monotonic() - began)))
        self._report.counts |= audit.counts
        failures += (new := [each for each in audit.wrong + audit.open if each not in failures])
        self._tell(f"{self._seconds:.0f} s: {len(self._people.events)} events, {self._now()} {new}")

    def _now(self):
        return [keeper.size() for keeper in self._keepers]

    async def _sizes(self):
        """Once the browser and the like have had time to go idle."""
        for _ in range(300):
            if len(self._disk.users()) == len(self._keepers):
                break
            await asyncio.sleep(0.1)
        return self._now()

    def _compare(self, before, after):
        for keeper, old, new in zip(self._keepers, before, after, strict=True):
            name, counts = keeper.program.name, {}
            for (what, most), was, now in zip(GROWTH.items(), old, new, strict=True):
                counts[what] = f"{was} to {now}"
                if now > was + most:
                    self._report.failures.append(f"{name}'s {what} grew from {was} to {now}")
            self._report.counts[f"{name} over the storms with no kill"] = counts

    async def _check_ends(self):
        failures, world = self._report.failures, self._world
        failures += [f"{k.program.name} died by itself" for k in self._keepers if k.deaths]
        failures += [f"a model refused: {r}" for r in world.model.refused + world.bot_model.refused]
        for _ in range(100):
            if not (left := self._disk.users()):
                return
            await asyncio.sleep(0.1)
        failures += [f"left behind: {process.info['cmdline']}"[:300] for process in left]
