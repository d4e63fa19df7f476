"""Draws a tool's result in block characters: an image, or a chart of time series."""

import math
import re
from typing import Any

from rich.style import Style
from rich.text import Text

from enki_tui.core.text import one_line
from enki_tui.drawing.look import Look

_EIGHTHS = " ▁▂▃▄▅▆▇█"
Column = tuple[float, float] | None


def picture(rows: list[Any], width: int) -> list[Text]:
    """Draw an image from rows of hex colours. Each cell shows two pixels, one above the other."""
    colours = [[f"#{colour}" for colour in re.findall("[0-9a-f]{6}", str(row))][:width] for row in rows]
    return [
        Text.assemble(*(("▀", Style(color=top, bgcolor=below)) for top, below in zip(*pair, strict=False)))
        for pair in zip(colours[::2], colours[1::2], strict=False)
    ]


def chart(data: dict[str, Any], look: Look, width: int) -> list[Text]:
    series = [(str(one["label"]), [column and tuple(column) for column in one["columns"]]) for one in data["series"]]
    ranges = [(min(c[0] for c in columns if c), max(c[1] for c in columns if c)) for _, columns in series]
    margin = max(len(_short(value)) for pair in ranges for value in pair)
    height = 5 if len(series) == 1 else 3
    room = max(width - margin - 2, 1)
    lines = []
    for (label, columns), (low, high) in zip(series, ranges, strict=True):
        levels = [
            0 if value is None else 1 + round((value - low) / (high - low or 1) * (height * 8 - 1))
            for value in _resized(columns, room)
        ]
        lines.append(Text(one_line(label, max(width, 1)), look.faint))
        for row in reversed(range(height if high > low else 1)):
            if row == 0:
                mark = _short(low)
            elif row == height - 1:
                mark = _short(high)
            else:
                mark = ""
            bars = "".join(_EIGHTHS[min(max(level - row * 8, 0), 8)] for level in levels)
            lines.append(Text.assemble((f"{mark:>{margin}} │", look.faint), (bars, look.accent)))
    start, end = (str(data[key]).replace("T", " ").replace("Z", "") for key in ("from", "to"))
    end = f"{end.removeprefix(start[:11])} UTC"
    return [*lines, Text(" " * (margin + 2) + start + end.rjust(max(room - len(start), len(end) + 1)), look.faint)]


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
