"""Draws a tool's result in block characters: an image, or a chart of time series."""

import re
from typing import Any

from rich.style import Style
from rich.text import Text

from enki_tui.core.charts import Chart
from enki_tui.drawing.look import Look


def picture(rows: list[Any], width: int) -> list[Text]:
    """Draw an image from rows of hex colours. Each cell shows two pixels, one above the other."""
    colours = [[f"#{colour}" for colour in re.findall("[0-9a-f]{6}", str(row))][:width] for row in rows]
    return [
        Text.assemble(*(("▀", Style(color=top, bgcolor=below)) for top, below in zip(*pair, strict=False)))
        for pair in zip(colours[::2], colours[1::2], strict=False)
    ]


def chart(data: dict[str, Any], look: Look, width: int) -> list[Text]:
    lines = Chart.of(data).lines(width)
    return [Text.assemble((lettering, look.faint), (bars, look.accent)) for lettering, bars in lines]
