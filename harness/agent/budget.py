"""What every call cost, and the daily cap that is checked before the next."""

import time
from collections.abc import Callable
from typing import Annotated

from msgspec import Meta, Struct

from harness.agent.model import OverBudget
from harness.host.language import Text
from harness.host.runtime import Runtime

SCHEMA = [
    """CREATE TABLE spending (
        day TEXT NOT NULL, purpose TEXT NOT NULL, model TEXT NOT NULL,
        calls INTEGER NOT NULL, input INTEGER NOT NULL, cached INTEGER NOT NULL,
        output INTEGER NOT NULL, unpriced INTEGER NOT NULL, usd REAL NOT NULL, saved REAL NOT NULL,
        PRIMARY KEY (day, purpose, model)) WITHOUT ROWID"""
]
SUMS = """total(calls), total(input), total(cached), total(output), total(unpriced),
    total(usd), total(saved)"""
WARN_AT = 0.8

STOPPED = Text(
    "Today's spending cap is reached ({used}), so I have stopped. It resets at midnight.",
    "今日用量已达上限（{used}），我先停下了。上限在午夜重置。",
)
MONEY = Text("${used:.2f} of ${cap:.2f}", "${used:.2f} / ${cap:.2f}")
TOKENS = Text("{used:,.0f} of {cap:,.0f} tokens", "{used:,.0f} / {cap:,.0f} token")


class BudgetConfig(Struct, frozen=True):
    daily_usd: Annotated[float, Meta(gt=0)] = 5.0
    """The most to spend in a day, in US dollars, on models whose price is known."""
    daily_tokens: Annotated[int, Meta(gt=0)] = 10_000_000
    """The most tokens to use in a day on models whose price is not known."""


class Price(Struct, frozen=True):
    input: Annotated[float, Meta(ge=0)]
    """US dollars for a million tokens sent."""
    output: Annotated[float, Meta(ge=0)]
    """US dollars for a million tokens written."""
    cached: Annotated[float, Meta(ge=0)] | None = None
    """For a million read from the provider's cache. The default is `input`."""
    caching: Annotated[float, Meta(ge=0)] | None = None
    """For a million written to the provider's cache. The default is `input`."""


class Usage(Struct):
    input: int = 0
    """All that was sent, `cached` and `caching` included."""
    output: int = 0
    cached: int = 0
    caching: int = 0


class Spent(Struct, frozen=True):
    calls: float
    input: float
    cached: float
    output: float
    unpriced: float
    """The tokens that `usd` leaves out, because their price is not known."""
    usd: float
    saved: float
    """What the same calls would have cost more without the provider's cache."""


class Budget:
    """Whoever calls a paid endpoint calls `check` before and `record` after."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._db = runtime, runtime.db
        self._config = runtime.config.section("budget", BudgetConfig)
        self._db.migrate("spending", SCHEMA)
        self.on_warning: list[Callable[[str], object]] = []
        """Given `standing()` as spending passes 80%, in the transaction that records it."""

    def check(self) -> None:
        """Raises `OverBudget` once today's cap is reached."""
        if self.share() >= 1:
            raise OverBudget(STOPPED(used=self.standing()))

    def record(self, purpose: str, model: str, usage: Usage, price: Price | None = None) -> None:
        """Count a call: in money if it has a price, else in tokens."""
        unpriced, usd, saved = usage.input + usage.output, 0.0, 0.0
        if price:
            rates = ((usage.cached, price.cached), (usage.caching, price.caching))
            saved = sum(n * (price.input - rate) for n, rate in rates if rate is not None) / 1e6
            usd = (usage.input * price.input + usage.output * price.output) / 1e6 - saved
            unpriced = 0
        with self._db.transaction():
            before = self.share()
            self._db.run(
                """INSERT INTO spending VALUES (?, ?, ?, 1, ?, ?, ?, ?, ?, ?)
                ON CONFLICT (day, purpose, model) DO UPDATE SET
                calls = calls + 1, input = input + excluded.input,
                cached = cached + excluded.cached, output = output + excluded.output,
                unpriced = unpriced + excluded.unpriced, usd = usd + excluded.usd,
                saved = saved + excluded.saved""",
                self._day(),
                purpose,
                model,
                usage.input,
                usage.cached,
                usage.output,
                unpriced,
                usd,
                saved,
            )
            if before < WARN_AT <= self.share():
                for warn in self.on_warning:
                    warn(self.standing())

    def raise_cap(self) -> None:
        """If the cap is reached, allow as much again until midnight. A second tap adds nothing."""
        if self.share() >= 1:
            self._db.set("spending.raised", {self._day(): self.share() * self._times() + 1})

    def standing(self) -> str:
        """Today's spending against the cap, in a few words."""
        spent, times = self.today(), self._times()
        money = MONEY(used=spent.usd, cap=self._config.daily_usd * times)
        tokens = TOKENS(used=spent.unpriced, cap=self._config.daily_tokens * times)
        if spent.usd and spent.unpriced:
            return f"{money}; {tokens}"
        return tokens if spent.unpriced else money

    def today(self) -> Spent:
        return Spent(*self._db.rows(f"SELECT {SUMS} FROM spending WHERE day = ?", self._day())[0])

    def total(self) -> Spent:
        return Spent(*self._db.rows(f"SELECT {SUMS} FROM spending")[0])

    def by_purpose(self, *, today: bool) -> dict[str, Spent]:
        """The dearest first."""
        rows = self._db.rows(
            f"""SELECT purpose, {SUMS} FROM spending WHERE day >= ?
            GROUP BY purpose ORDER BY total(usd) DESC, total(unpriced) DESC""",
            self._day() if today else "",
        )
        return {purpose: Spent(*sums) for purpose, *sums in rows}

    def share(self) -> float:
        """How much of today's cap is used: 1 is all."""
        spent, caps = self.today(), self._config
        return max(spent.usd / caps.daily_usd, spent.unpriced / caps.daily_tokens) / self._times()

    def _times(self) -> float:
        """Today's cap, as a multiple of the configured one."""
        return float(self._db.get("spending.raised", {}).get(self._day(), 1))

    def _day(self) -> str:
        return self._runtime.local(time.time()).date().isoformat()
