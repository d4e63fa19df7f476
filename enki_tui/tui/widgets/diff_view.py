"""A diff of any length, with line numbers, syntax colours and the changed words marked."""

from collections.abc import Sequence
from dataclasses import dataclass

from rich.segment import Segment
from textual import events
from textual.message import Message
from textual.reactive import reactive
from textual.strip import Strip

from enki_tui.core.diffs import FileDiff, parse_diff
from enki_tui.drawing.blocks import Block
from enki_tui.drawing.diff import SIDE_BY_SIDE_WIDTH
from enki_tui.drawing.diff_blocks import RowBlock, blocks_of_diff
from enki_tui.tui.widgets.column import Column, Position
from enki_tui.tui.widgets.look import look_of
from enki_tui.tui.widgets.paged_view import PagedView


class DiffView(PagedView, can_focus=True):
    """Shows a unified diff, side by side if it is wide enough. Only the lines on screen are laid out."""

    DEFAULT_CSS = "DiffView { align-vertical: top; padding-left: 0; }"

    diff = reactive("", init=False)
    """A unified diff, with or without git's headers."""
    path = reactive("", init=False)
    """Decides the syntax of a diff that names no file."""
    has_cursor = reactive(False, init=False)
    """Whether one line is marked. A click, `move` and `next_hunk` choose it."""

    @dataclass
    class Chosen(Message):
        """The user has double-clicked the line at the cursor."""

    def __init__(self, diff: str = "", path: str = "", *, id: str | None = None, classes: str | None = None) -> None:
        super().__init__(id=id, classes=classes)
        self._files: Sequence[FileDiff] = ()
        self._above: Sequence[Block] = ()
        self._is_side_by_side = False
        self._cursor = 0
        self.comments: dict[tuple[str, int, int], str] = {}
        """Shown below their lines, by the file's name and the line's old and new number."""
        self.set_reactive(DiffView.path, path)
        self.set_reactive(DiffView.diff, diff)
        self.show(parse_diff(diff))

    def watch_diff(self, diff: str) -> None:
        self.show(parse_diff(diff))

    def watch_path(self) -> None:
        self.show(self._files, self._above)

    def show(self, files: Sequence[FileDiff], above: Sequence[Block] = (), *, keeps_place: bool = False) -> None:
        self._files = files
        self._above = above
        self._column = Column(self._draw_block)
        blocks = self._column.blocks
        blocks += (*above, *blocks_of_diff(files, self.path, side_by_side=self._is_side_by_side))
        for block in blocks if self.comments else ():
            if isinstance(block, RowBlock):
                block.comment = self.comments.get(place_of(block), "")
        top = min(self._rows[0][0][0], len(blocks) - 1) if keeps_place and self._rows else 0
        self._top = (max(top, 0), 0)
        self._rows = []
        first_change = (at for at, block in enumerate(blocks) if isinstance(block, RowBlock) and block.line.sign != " ")
        self._cursor = min(self._cursor, len(blocks) - 1) if keeps_place else next(first_change, 0)
        self._lay_out_soon()

    @property
    def chosen(self) -> RowBlock | None:
        block = self._column.blocks[self._cursor] if self._column.blocks else None
        return block if isinstance(block, RowBlock) else None

    def move(self, rows: int) -> None:
        blocks = self._column.blocks
        wanted = min(max(self._cursor + rows, 0), len(blocks) - 1)
        ahead = range(wanted, len(blocks)) if rows > 0 else range(wanted, -1, -1)
        back = range(wanted, self._cursor, -1 if rows > 0 else 1)
        self._go_to(next((at for run in (ahead, back) for at in run if isinstance(blocks[at], RowBlock)), self._cursor))

    def next_hunk(self) -> bool:
        """Returns False if there is none."""
        present = self.chosen and self.chosen.row.hunk
        for at, block in enumerate(self._column.blocks[self._cursor :], self._cursor):
            if isinstance(block, RowBlock) and block.row.hunk is not present and block.line.sign != " ":
                self._top = self._column.moved((at, 0), -min(4, self.size.height // 3))
                self._lay_out()
                self._go_to(at)
                return True
        return False

    def _go_to(self, index: int) -> None:
        self._cursor = index
        shown = [position[0] for position, _ in self._rows]
        if shown and index <= shown[0]:
            self._top = self._column.moved((index, 0), -1)
        elif shown and index >= shown[-1]:
            self._top = self._column.moved((index + 1, 0), -self.size.height)
        self._lay_out()

    def on_resize(self) -> None:
        if self._is_side_by_side != (self.size.width >= SIDE_BY_SIDE_WIDTH):
            self._is_side_by_side = not self._is_side_by_side
            self.show(self._files, self._above)

    def on_click(self, event: events.Click) -> None:
        if self.has_cursor and (row := self._row_at(event.y)):
            self._cursor = row[0][0]
            self.refresh()
            if event.chain == 2:
                self.post_message(self.Chosen())

    def _marked(self, position: Position, strip: Strip) -> Strip:
        if not self.has_cursor:
            return strip
        is_chosen = position[0] == self._cursor and self.chosen
        return Strip([Segment("▌" if is_chosen else " ", (self._look or look_of(self.app)).accent), *strip])


def place_of(block: RowBlock) -> tuple[str, int, int]:
    return block.file.name, block.line.old, block.line.new
