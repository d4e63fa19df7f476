"""A Line API widget over a column of blocks. It follows the tail until it is scrolled up."""

import time

from textual.geometry import Size
from textual.scroll_view import ScrollView
from textual.strip import Strip

from enki_tui.drawing.blocks import Block
from enki_tui.drawing.look import Look
from enki_tui.drawing.rendering import lines_of
from enki_tui.tui.widgets.column import Column, Position, Row
from enki_tui.tui.widgets.look import look_of

_IDLE_SHARE = 3  # After a layout, wait this many times as long as it took, to keep the keyboard responsive.
_STEP_SECONDS = 0.002
_PAUSE_SECONDS = 0.003
_KEY_SECONDS = 0.05
_LONGEST_REST_SECONDS = 0.5


class PagedView(ScrollView, can_focus=False):
    """A scrolling view that draws only the blocks that are on screen."""

    ALLOW_SELECT = False  # Textual's selection needs every line's offset, and those are not known here.
    DEFAULT_CSS = """
    PagedView {
        height: 1fr;
        padding-left: 1;
        align-vertical: bottom;
        overflow-x: hidden;
        scrollbar-gutter: stable;
        scrollbar-size-vertical: 1;
    }
    """

    def __init__(self, *, id: str | None = None, classes: str | None = None) -> None:
        super().__init__(id=id, classes=classes)
        self._column = Column(self._draw_block)
        self._top: Position | None = None  # None while following the tail.
        self._rows: list[Row] = []
        self._width = 0
        self._look: Look | None = None
        self._layout_due = False
        self._laid_out_at = self._rest_until = self._due_at = 0.0
        self._scrolling_self = False

    @property
    def following(self) -> bool:
        return self._top is None

    def follow(self) -> None:
        self._top = None
        self._lay_out_soon()

    def scroll_lines(self, lines: int) -> None:
        if self._rows:
            self._top = self._column.moved(self._rows[0][0], lines)
            self._lay_out()

    def defer_repaint(self) -> None:
        """Put off the next repaint for a moment, so that a key's echo comes first."""
        self._rest_until = min(time.monotonic() + _KEY_SECONDS, self._laid_out_at + _LONGEST_REST_SECONDS)

    give_way = defer_repaint  # The released name.

    def render_line(self, y: int) -> Strip:
        strip = self._marked(*row) if (row := self._row_at(y)) else Strip.blank(0)
        return strip.crop_extend(0, self.size.width, None).apply_style(self.rich_style)

    def on_mount(self) -> None:
        self.app.theme_changed_signal.subscribe(self, lambda _: self._redraw())

    def on_resize(self) -> None:
        self._lay_out()

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        distance = round(new_value) - round(old_value)
        if self._scrolling_self or not distance:
            return
        if new_value >= self.max_scroll_y:
            self._top = None
        elif abs(distance) <= self.size.height and self._rows and new_value > 0:
            self._top = self._column.moved(self._rows[0][0], distance)
        else:
            self._top = self._column.position_at(round(new_value))
        self._lay_out()

    def _is_expanded(self, block: Block) -> bool:
        return block.toggled

    def _marked(self, position: Position, strip: Strip) -> Strip:
        return strip

    def _load_near(self, height: int) -> None:
        """Make the blocks that are about to come into view, if they are not made yet."""

    @property
    def _blank_rows(self) -> int:
        """The number of empty rows above a column that is shorter than the view."""
        return self.size.height - len(self._rows) if self.styles.align_vertical == "bottom" else 0

    def _row_at(self, y: int) -> Row | None:
        row = y - self._blank_rows
        return self._rows[row] if 0 <= row < len(self._rows) else None

    def _redraw(self) -> None:
        self._look = None
        self._column.forget_all()
        self._lay_out()

    def _lay_out_soon(self) -> None:
        if not self._layout_due and self.is_attached:
            self._layout_due = True
            self._due_at = time.monotonic()
            self.call_later(self._lay_out_when_rested)

    def _lay_out_when_rested(self) -> None:
        if (rest := self._rest_until - time.monotonic()) > 0:
            self.set_timer(rest, self._lay_out_when_rested)
        elif self._draw_for_a_moment():
            self._lay_out()
        else:
            self.set_timer(_PAUSE_SECONDS, self._lay_out_when_rested)

    def _draw_for_a_moment(self) -> bool:
        """Draw the newest blocks in small steps, so that a key need not wait for all. Returns whether that is done."""
        started = time.monotonic()
        if not (self.following and self._rows) or started > self._due_at + _LONGEST_REST_SECONDS:
            return True
        while (index := self._column.undrawn_near_the_end(self.size.height)) is not None:
            self._column.strips(index)
            if time.monotonic() > started + _STEP_SECONDS:
                return False
        return True

    def _lay_out(self) -> None:
        self._layout_due = False
        started = time.monotonic()
        column = self._column
        height = self.size.height
        width = self.size.width - 2
        if height < 1 or width < 1:
            return
        if width != self._width:
            self._width = width
            column.forget_all()
        self._load_near(height)
        rows = column.rows_from(self._top, height + 1) if self._top else []
        if len(rows) <= height:
            self._top = None
            rows = column.rows_from(column.moved((len(column.blocks), 0), -height), height)
        self._rows = rows[:height]
        self._set_scrollbar()
        self.refresh()
        self._laid_out_at = time.monotonic()
        self._rest_until = self._laid_out_at + min(_IDLE_SHARE * (self._laid_out_at - started), _LONGEST_REST_SECONDS)

    def _set_scrollbar(self) -> None:
        self._scrolling_self = True
        self.virtual_size = Size(self._width, self._column.offset_of((len(self._column.blocks), 0)))
        self.scroll_target_y = self.scroll_y = self._column.offset_of(self._rows[0][0] if self._rows else (0, 0))
        self._scrolling_self = False

    def _draw_block(self, block: Block) -> list[Strip]:
        self._look = self._look or look_of(self.app)
        strips = list(map(Strip, lines_of(block, self.app.console, self._look, self._width, self._is_expanded(block))))
        while strips and not strips[0].cell_length:  # Rich starts a list or a quote with an empty line.
            del strips[0]
        return [Strip.blank(0), *strips] if block.spaced and strips else strips
