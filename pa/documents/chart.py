"""What a chart shows, and the limits within which it stays legible."""

import math
from typing import Literal

from msgspec import Struct

Kind = Literal["bar", "horizontal_bar", "stacked_bar", "line", "pie", "scatter"]

MOST_SERIES = 10
MOST_LABELS = {"pie": 20, "line": 5_000, "scatter": 5_000}
MOST_BARS = 100


class Series(Struct, frozen=True):
    name: str
    values: list[float | None]


class Chart(Struct, frozen=True):
    kind: Kind
    title: str
    labels: list[str | float]
    series: list[Series]
    label_axis: str
    value_axis: str

    def fault(self) -> str:
        """Why it cannot be drawn, if it cannot."""
        most = MOST_LABELS.get(self.kind, MOST_BARS)
        values = [value for series in self.series for value in series.values if value is not None]
        if not (0 < len(self.labels) <= most and 0 < len(self.series) <= MOST_SERIES):
            return f"Give 1 to {most} labels and 1 to {MOST_SERIES} series. Group the rest."
        if any(len(series.values) != len(self.labels) for series in self.series):
            return (
                f"Each series needs {len(self.labels)} values, one for each label. null is a gap."
            )
        if not (values and all(map(math.isfinite, values))):
            return "Give finite numbers, and null for a gap."
        if self.kind == "pie" and (self.series[1:] or min(values) < 0 or not sum(values)):
            return "A pie takes one series of positive values. Use bars."
        if self.kind == "scatter" and any(isinstance(label, str) for label in self.labels):
            return "The labels of a scatter are its x values, so they must be numbers."
        return ""
