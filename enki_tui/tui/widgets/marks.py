"""Selections and search matches on the lines of a column."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style
from textual.strip import Strip

from enki_tui.tui.widgets.column import Column, Position

Point = tuple[Position, int]  # A line, and a cell in it.
_BREAK_CONTEXT = 12  # The characters on each side of a line break that are looked up in the source.
_WORD = re.compile(r"[\w./~@:+-]*\w")


@dataclass(frozen=True)
class Span:
    """From one cell to another, both included, in either order."""

    anchor: Point
    reach: Point

    @classmethod
    def word_at(cls, point: Point, strip: Strip) -> "Span | None":
        position, cell = point
        words = (
            cls((position, start), (position, end - 1)) for start, end in cells_of(_WORD, strip) if start <= cell < end
        )
        return next(words, None)

    def cells_in(self, position: Position, strip: Strip) -> tuple[int, int] | None:
        (first, start), (last, end) = sorted((self.anchor, self.reach))
        if not first <= position <= last:
            return None
        start = start if position == first else 0
        end = end + 1 if position == last else strip.cell_length
        edge = 0
        for character in strip.text:  # Selecting half of a wide character selects all of it.
            left = edge
            edge += cell_len(character)
            if left < start < edge:
                start = left
            if left < end < edge:
                end = edge
        return start, end

    def text(self, column: Column) -> str:
        (first, _), (last, _) = sorted((self.anchor, self.reach))
        return "\n".join(line for index in range(first[0], last[0] + 1) for line in self._lines_of(column, index))

    def _lines_of(self, column: Column, index: int) -> list[str]:
        """The selected lines of one block, without the gutter, and joined again where they were only wrapped."""
        block = column.blocks[index]
        lines = list[str]()
        source = block.rendered_text
        for line, strip in enumerate(column.strips(index)):
            if cells := self.cells_in((index, line), strip):
                gutter = 0 if strip.text[: block.gutter].strip() else block.gutter
                text = strip.crop(max(cells[0], gutter), cells[1]).text.rstrip()
                before = lines[-1][-_BREAK_CONTEXT:] if lines and text else ""
                separators = [
                    separator
                    for separator in ("\n", " ", "")
                    if before and before + separator + text[:_BREAK_CONTEXT] in source
                ]
                if separators and separators[0] != "\n":
                    lines[-1] += separators[0] + text
                else:
                    lines.append(text)
        return lines

    def shifted(self, move: Callable[[Position], Position]) -> "Span":
        return Span(*((move(position), cell) for position, cell in (self.anchor, self.reach)))


def cells_of(pattern: re.Pattern[str], strip: Strip) -> Iterator[tuple[int, int]]:
    text = strip.text
    return ((cell_len(text[: match.start()]), cell_len(text[: match.end()])) for match in pattern.finditer(text))


def painted(strip: Strip, cells: tuple[int, int], style: Style) -> Strip:
    start, end = (min(cell, strip.cell_length) for cell in cells)
    middle = Strip(Segment.apply_style(strip.crop(start, end), post_style=style))
    return Strip.join([strip.crop(0, start), middle, strip.crop(end)])
