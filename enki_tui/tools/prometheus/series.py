"""Condenses a long series to statistics and a few points that keep its spikes."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from enki_tui.core.text import counted, one_line
from enki_tui.providers.loose import record
from enki_tui.tools.times import as_utc

Point = tuple[float, float]
_CHART_COLUMNS = 120


def label_of(labels: Any) -> str:
    pairs = ", ".join(f'{key}="{value}"' for key, value in record(labels).items() if key != "__name__")
    return one_line(f"{record(labels).get('__name__', '')}{{{pairs}}}", 400)


def shown(value: float) -> str:
    return f"{value:.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:.6g}"


@dataclass
class Series:
    """One time series. NaN and infinite values are only counted."""

    label: str
    points: list[Point]
    not_numbers: int

    @classmethod
    def of(cls, item: dict[str, Any]) -> "Series":
        """Parse one series of a range result. For a native histogram, the values are its counts."""
        counts = [(when, record(histogram).get("count", "nan")) for when, histogram in item.get("histograms") or ()]
        points = [(float(when), float(value)) for when, value in item.get("values") or counts]
        finite = [point for point in points if math.isfinite(point[1])]
        return cls(label_of(item.get("metric")), finite, len(points) - len(finite))

    @property
    def peak(self) -> float:
        return max((abs(value) for _, value in self.points), default=-1)

    @property
    def spikiness(self) -> float:
        values = [value for _, value in self.points] or [0]
        middle = statistics.median_low(values)
        return max(max(values) - middle, middle - min(values)) / (abs(middle) or 1)

    def described(self, most_points: int) -> str:
        non_finite = f", {self.not_numbers:,} NaN or infinite" if self.not_numbers else ""
        if not self.points:
            return f"{self.label}\n  no numbers{non_finite}"
        ordered = sorted(value for _, value in self.points)
        low = min(self.points, key=lambda point: point[1])
        high = max(self.points, key=lambda point: point[1])
        start, end = as_utc(self.points[0][0]), as_utc(self.points[-1][0])
        span = f"{counted(len(self.points), 'point')}{non_finite} from {start} to {end}"
        if low[1] == high[1]:
            return f"{self.label}\n  {span}, all {shown(low[1])}{self._gaps()}"
        figures = {"mean": sum(value / len(ordered) for value in ordered), "median": statistics.median_low(ordered)}
        figures |= {"p95": ordered[math.ceil(len(ordered) * 0.95) - 1], "last": self.points[-1][1]}
        extremes = f"min {shown(low[1])} at {as_utc(low[0])}, max {shown(high[1])} at {as_utc(high[0])}"
        lines = [
            self.label,
            span + self._gaps(),
            ", ".join([extremes, *(f"{k} {shown(v)}" for k, v in figures.items())]),
        ]
        if most_points > 0:
            lines.append(_listed(thinned(self.points, most_points)))
        return "\n  ".join(lines)

    def _gaps(self) -> str:
        steps = [(later[0] - earlier[0], earlier[0]) for earlier, later in pairwise(self.points)]
        usual = min(steps, default=(0, 0))[0]
        gaps = [step for step in steps if step[0] > 1.5 * usual]
        if not gaps:
            return ""
        seconds, start = max(gaps)
        return f"; {counted(len(gaps), 'gap')}, the longest {seconds:g} s after {as_utc(start)}"

    def chart(self, start: float, end: float) -> dict[str, Any]:
        """The data for a chart: each column's lowest and highest value, or None if it has no point."""
        count = min(_CHART_COLUMNS, round((end - start) / self._step) + 1)
        columns: list[list[float] | None] = [None] * count
        for when, value in self.points:
            column = min(max(round((when - start) / (end - start or 1) * (count - 1)), 0), count - 1)
            low, high = columns[column] or (value, value)
            columns[column] = [min(low, value), max(high, value)]
        return {"label": self.label, "columns": columns}

    @property
    def _step(self) -> float:
        return min((later[0] - earlier[0] for earlier, later in pairwise(self.points)), default=0) or 1


def thinned(points: Sequence[Point], most: int) -> list[Point]:
    """Downsample to about `most` points: the first, the last, and the lowest and highest of each bucket."""
    if len(points) <= most:
        return list(points)
    size = math.ceil(len(points) / max((most - 2) // 2, 1))
    buckets = (points[at : at + size] for at in range(0, len(points), size))
    extremes = {pick(bucket, key=lambda point: point[1]) for bucket in buckets for pick in (min, max)}
    return sorted({points[0], *extremes, points[-1]})


def _listed(points: Sequence[Point]) -> str:
    """The points as text. The date is given only where it changes."""
    words = []
    last_day = ""
    for when, value in points:
        day, _, clock = as_utc(when).removesuffix("Z").partition("T")
        if day != last_day:
            words.append(day)
        words.append(f"{clock}={shown(value)}")
        last_day = day
    return " ".join(words)
