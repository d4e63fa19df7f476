"""A column of blocks that lays out only those that are looked at.

A position in it is a block and a line of that block, not an offset. The heights of blocks not yet seen are guesses
that only the scrollbar uses, so correcting one never moves the text.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate

from textual.cache import LRUCache
from textual.strip import Strip

from enki_tui.drawing.blocks import Block

Position = tuple[int, int]  # A block's index, and a line in it.
Row = tuple[Position, Strip]
_BLOCKS_CACHED = 400


class Column:
    """A transcript's blocks, with a cache of their drawn lines and their known or guessed heights."""

    def __init__(self, draw: Callable[[Block], list[Strip]]) -> None:
        self.blocks: list[Block] = []
        self._draw = draw
        self._drawn: LRUCache[Block, list[Strip]] = LRUCache(_BLOCKS_CACHED)
        self._heights: list[int] = []
        self._tops = [0]  # Running sums of the heights. The list is cut short when a height changes.

    def replace(self, places: slice, blocks: Sequence[Block]) -> None:
        self._guess_the_rest()
        self.blocks[places] = blocks
        self._heights[places] = (block.guess_height() for block in blocks)
        self._tops = [0]

    def blocks_near(self, index: int, lines: int) -> Iterator[int]:
        """The indexes of those within that many lines above and below. Each is drawn only after it is yielded."""
        for places in (range(index, len(self.blocks)), range(min(index, len(self.blocks)) - 1, -1, -1)):
            left = lines
            for place in places:
                yield place
                left -= len(self.strips(place)) if place != index else 0
                if left <= 0:
                    break

    def forget(self, block: Block) -> None:
        self._drawn.discard(block)

    def forget_all(self) -> None:
        self._drawn.clear()

    def strips(self, index: int) -> list[Strip]:
        block = self.blocks[index]
        strips = self._drawn.get(block)
        if strips is None:
            strips = self._drawn[block] = self._draw(block)
            self._guess_the_rest()
            if len(strips) != self._heights[index]:
                self._heights[index] = len(strips)
                del self._tops[index + 1 :]
        return strips

    def undrawn_near_the_end(self, lines: int) -> int | None:
        """The index of the last block within that many lines of the end that would have to be drawn."""
        for index in reversed(range(len(self.blocks))):
            if (strips := self._drawn.get(self.blocks[index])) is None:
                return index
            if (lines := lines - len(strips)) <= 0:
                break
        return None

    def rows_from(self, position: Position, count: int) -> list[Row]:
        rows: list[Row] = []
        first, skipped = position
        for index in range(first, len(self.blocks)):
            strips = self.strips(index)
            start = max(min(skipped, len(strips) - 1), 0) if index == first else 0
            wanted = strips[start : start + count - len(rows)]
            rows += (((index, line), strip) for line, strip in enumerate(wanted, start))
            if len(rows) == count:
                break
        return rows

    def moved(self, position: Position, lines: int) -> Position:
        index = position[0]
        line = position[1] + lines
        while line < 0 and index > 0:
            index -= 1
            line += len(self.strips(index))
        while lines > 0 and index < len(self.blocks) - 1 and line >= (height := len(self.strips(index))):
            index += 1
            line -= height
        return index, max(line, 0)

    def offset_of(self, position: Position) -> int:
        self._update_tops()
        return self._tops[position[0]] + position[1]

    def position_at(self, offset: int) -> Position:
        self._update_tops()
        index = max(min(bisect_right(self._tops, offset), len(self._heights)) - 1, 0)
        return index, offset - self._tops[index]

    def _update_tops(self) -> None:
        self._guess_the_rest()
        known = len(self._tops) - 1
        self._tops[known:] = accumulate(self._heights[known:], initial=self._tops[known])

    def _guess_the_rest(self) -> None:
        self._heights += (block.guess_height() for block in self.blocks[len(self._heights) :])
