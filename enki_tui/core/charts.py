"""Draws time series on one shared axis: in block characters, or as SVG."""

import html
import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from enki_tui.core.text import one_line

_EIGHTHS = " ▁▂▃▄▅▆▇█"
_COLOURS = ("#2f6fde", "#d1495b", "#2a9d6f", "#c98a00")
_LEFT, _RIGHT, _TOP, _BOTTOM = 60, 790, 10, 170  # Of the plot in an SVG.
_LINE_HEIGHT = 18
Column = tuple[float, float] | None


@dataclass(frozen=True)
class Chart:
    series: list[tuple[str, list[Column]]]
    low: float
    high: float
    start: str
    end: str

    @classmethod
    def of(cls, data: dict[str, Any]) -> "Chart":
        """From a result's display. With several series the axis includes zero, so that their heights compare."""
        series = [
            (str(one["label"]), [column and tuple(column) for column in one["columns"]]) for one in data["series"]
        ]
        values = [value for _, columns in series for column in columns if column for value in column]
        if len(series) > 1:
            values.append(0)
        start, end = (str(data[key]).replace("T", " ").replace("Z", "") for key in ("from", "to"))
        return cls(series, min(values), max(values), start, f"{end.removeprefix(start[:11])} UTC")

    def _share(self, value: float) -> float:
        return (value - self.low) / (self.high - self.low or 1)

    def lines(self, width: int) -> Iterator[tuple[str, str]]:
        """Each as its lettering and its bars."""
        margin = max(len(_short(self.low)), len(_short(self.high)))
        height = 5 if len(self.series) == 1 else 3
        room = max(width - margin - 2, 1)
        for label, columns in self.series:
            values = _resized(columns, room)
            levels = [0 if value is None else 1 + round(self._share(value) * (height * 8 - 1)) for value in values]
            yield one_line(label, max(width, 1)), ""
            for row in reversed(range(height if self.high > self.low else 1)):
                mark = {height - 1: _short(self.high), 0: _short(self.low)}.get(row, "")
                yield f"{mark:>{margin}} │", "".join(_EIGHTHS[min(max(level - row * 8, 0), 8)] for level in levels)
        yield " " * (margin + 2) + self.start + self.end.rjust(max(room - len(self.start), len(self.end) + 1)), ""

    def svg(self) -> str:
        parts = []
        for value in dict.fromkeys((self.low, (self.low + self.high) / 2, self.high)):
            y = self._y(value)
            parts.append(f'<path d="M{_LEFT} {y}H{_RIGHT}" stroke="currentColor" opacity=".2"/>')
            parts.append(_lettering(_short(value), _LEFT - 6, y + 4, "end"))
        y = _BOTTOM + _LINE_HEIGHT
        parts += (_lettering(self.start, _LEFT, y), _lettering(self.end, _RIGHT, y, "end"))
        for number, (label, columns) in enumerate(self.series):
            y += _LINE_HEIGHT
            path = f"{self._path(columns)}M{_LEFT} {y - 4}h16"
            style = f'fill="none" stroke="{_COLOURS[number % len(_COLOURS)]}" stroke-width="2" stroke-linecap="round"'
            parts += (f'<path d="{path}" {style}/>', _lettering(one_line(label, 110), _LEFT + 22, y))
        return f'<svg viewBox="0 0 800 {y + 8}" role="img" fill="currentColor" font-size="12">{"".join(parts)}</svg>'

    def _path(self, columns: list[Column]) -> str:
        """A gap in the series is a gap in the line."""
        step = (_RIGHT - _LEFT) / max(len(columns) - 1, 1)
        pieces = []
        for is_there, run in groupby(enumerate(columns), lambda numbered: bool(numbered[1])):
            points = [f"{_LEFT + at * step:.1f} {self._y(value)}" for at, column in run for value in column or ()]
            if is_there:
                pieces.append("M" + "L".join(points))
        return "".join(pieces)

    def _y(self, value: float) -> float:
        return round(_BOTTOM - self._share(value) * (_BOTTOM - _TOP), 1)


def _lettering(text: str, x: float, y: float, anchor: str = "start") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{html.escape(text)}</text>'


def _resized(columns: list[Column], count: int) -> list[float | None]:
    """Resample to `count` cells. Each shows its columns' highest value, unless they hold a far more unusual dip."""
    tops = sorted(column[1] for column in columns if column)
    usual = tops[len(tops) // 2]
    values = list[float | None]()
    for cell in range(count):
        first = cell * len(columns) // count
        inside = columns[first : max((cell + 1) * len(columns) // count, first + 1)]
        present = [value for column in inside if column for value in column]
        is_a_dip = present and usual - min(present) > 3 * abs(max(present) - usual)
        values.append(min(present) if is_a_dip else max(present, default=None))
    return values


def _short(value: float) -> str:
    power = min(int(math.log10(abs(value))) // 3, 4) if abs(value) >= 1_000 else 0
    return f"{value / 1000**power:.4g}{' kMGT'[power].strip()}"
