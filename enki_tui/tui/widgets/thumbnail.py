"""An image in half-blocks: each cell shows two pixels, one above the other."""

import asyncio

from rich.color import Color
from rich.segment import Segment
from rich.style import Style
from textual.reactive import reactive
from textual.strip import Strip
from textual.widget import Widget

from enki_tui.core.text import one_line
from enki_tui.images import BadImage, scaled_pixels
from enki_tui.tui.widgets.working import start


class Thumbnail(Widget):
    """A small preview of an image, drawn in coloured block characters."""

    ALLOW_SELECT = False
    DEFAULT_CSS = "Thumbnail { width: 24; height: 8; }"

    content = reactive(b"")
    """A PNG, JPEG, GIF or WebP file. It is scaled to the widget's size, off the event loop."""

    def __init__(self, content: bytes = b"", *, id: str | None = None, classes: str | None = None) -> None:
        super().__init__(id=id, classes=classes)
        self._lines: list[Strip] = []
        self.set_reactive(Thumbnail.content, content)

    def watch_content(self) -> None:
        self.on_resize()

    def on_resize(self) -> None:
        if self.size.area:
            start(self, self._draw)

    async def _draw(self) -> None:
        self._lines = await asyncio.to_thread(_half_blocks, self.content, *self.size) if self.content else []
        self.refresh()

    def render_line(self, y: int) -> Strip:
        line = self._lines[y] if y < len(self._lines) else Strip.blank(0)
        return line.crop_extend(0, self.size.width, None).apply_style(self.rich_style)


def _half_blocks(content: bytes, width: int, height: int) -> list[Strip]:
    try:
        rows = [[Color.from_rgb(*pixel) for pixel in row] for row in scaled_pixels(content, width, height * 2)]
    except BadImage as error:
        return [Strip([Segment(one_line(f"This {error}.", 200))])]
    lines = []
    for at in range(0, len(rows), 2):
        below = rows[at + 1] if at + 1 < len(rows) else [None] * len(rows[at])
        lines.append(Strip(Segment("▀", Style(color=a, bgcolor=b)) for a, b in zip(rows[at], below, strict=True)))
    return lines
