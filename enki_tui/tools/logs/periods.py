"""The period that is searched, the earlier one that it is compared with, and what has changed between them."""

import math
from dataclasses import dataclass

from enki_tui.tools.times import as_local

_GROWTH = 2
_LEAST_SURPRISE = 5  # A count must be this far from the expected one, so that chance is not reported.


@dataclass(frozen=True)
class Period:
    start: float = -math.inf
    end: float = math.inf  # The first moment that is not in it.

    @classmethod
    def between(cls, since: float | None, until: float | None) -> "Period":
        """In whole seconds, since many logs have no finer resolution."""
        return cls(-math.inf if since is None else int(since), math.inf if until is None else int(until) + 1)

    @property
    def is_bounded(self) -> bool:
        return self != Period()

    def overlaps(self, start: float, seconds: float) -> bool:
        return start + seconds >= self.start and start < self.end

    def seconds_within(self, other: "Period") -> float:
        return max(min(self.end, other.end) - max(self.start, other.start), 0)

    def __str__(self) -> str:
        bounds = (("since", self.start), ("until", self.end - 1))
        return " ".join(f"{word} {as_local(moment)}" for word, moment in bounds if math.isfinite(moment))


def change(count: int, earlier: int, scale: float) -> str:
    """`scale` is how many times longer the searched period is than the earlier one. Empty if nothing has changed."""
    expected = earlier * scale
    if not earlier:
        return "NEW"
    if not count:
        return "GONE" if expected >= _LEAST_SURPRISE else ""
    if count >= max(_GROWTH * expected, expected + _LEAST_SURPRISE):
        return f"GREW (rate ×{count / expected:,.1f}, earlier {earlier:,})"
    if expected >= max(_GROWTH * count, count + 2 * _LEAST_SURPRISE):
        return f"FELL (rate ÷{expected / count:,.1f}, earlier {earlier:,})"
    return ""
