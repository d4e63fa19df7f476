"""The transcript: one Line API widget that lays out only what is on screen.

The view is tied to a block and a line in it, not to a scroll offset. Heights of blocks not yet seen are guesses that
serve the scrollbar alone, so correcting one never moves the text.
"""

import time
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate

from textual import events
from textual.cache import LRUCache
from textual.geometry import Size
from textual.reactive import reactive
from textual.scroll_view import ScrollView
from textual.strip import Strip

from enki_tui.core.entries import Entry, Reply, UserMessage
from enki_tui.core.events import Event
from enki_tui.core.views import Shown
from enki_tui.tui.widgets.blocks import Block, ThinkingBlock
from enki_tui.tui.widgets.feed import Feed
from enki_tui.tui.widgets.look import Look
from enki_tui.tui.widgets.view_blocks import blocks_for

Place = tuple[int, int]  # A block's index, and a line in it.
_BLOCKS_CACHED = 400
_ENTRIES_A_PAGE = 200
_IDLE_SHARE = 3  # After a slow layout, rest so many times as long, to keep the keyboard quick.


class Transcript(ScrollView, can_focus=False):
    ALLOW_SELECT = False
    DEFAULT_CSS = """
    Transcript {
        height: 1fr;
        padding-left: 1;
        overflow-x: hidden;
        scrollbar-gutter: stable;
        scrollbar-size-vertical: 1;
        scrollbar-background: $background;
        scrollbar-color: $foreground 20%;
    }
    """

    expanded = reactive(False, init=False)
    """Whether tool output and thinking are shown in full."""
    show_thinking = reactive(False, init=False)
    """Whether thinking is shown in full even while the rest is folded."""

    def __init__(self) -> None:
        super().__init__()
        self._feed = Feed(self._forget)
        self._drawn: LRUCache[Block, list[Strip]] = LRUCache(_BLOCKS_CACHED)
        self._earlier: Iterator[Entry] | None = None
        self._heading: Shown | None = None
        self._heights: list[int] = []
        self._tops = [0]  # Sums of the heights, as far as they are still right.
        self._top: Place | None = None  # None while following the tail.
        self._rows: list[tuple[Place, Strip]] = []
        self._width = 0
        self._layout_due = False
        self._rest_until = 0.0
        self._scrolling_self = False

    def show(self, event: Event) -> None:
        self._feed.take(event)
        self._lay_out_soon()

    def present(self, view: Shown) -> None:
        self._feed.blocks += blocks_for(view)
        self._lay_out_soon()

    def start_over(self, newest_first: Iterable[Entry] = (), heading: Shown | None = None) -> None:
        """Show these entries in place of all else. They are taken only as the view comes near them."""
        self._feed, self._earlier, self._heading = Feed(self._forget), iter(newest_first), heading
        self._heights, self._tops, self._top, self._rows = [], [0], None, []
        self._drawn.clear()
        self._load_earlier()
        self._lay_out_soon()

    def _load_earlier(self) -> None:
        page: list[Entry] = []
        for entry in self._earlier or ():
            page.append(entry)
            if len(page) >= _ENTRIES_A_PAGE and isinstance(entry, UserMessage | Reply):  # Not between call and result.
                break
        else:
            self._earlier = None
        feed = Feed(self._forget)
        feed.blocks += blocks_for(self._heading) if self._heading and not self._earlier else []
        for entry in reversed(page):
            feed.take(entry)
        self._feed.blocks[:0] = feed.blocks
        self._heights[:0] = (block.guess_height() for block in feed.blocks)
        self._tops = [0]
        self._top = self._top and (self._top[0] + len(feed.blocks), self._top[1])

    def follow(self) -> None:
        self._top = None
        self._lay_out_soon()

    def scroll_lines(self, lines: int) -> None:
        if self._rows:
            self._top = self._moved(self._rows[0][0], lines)
            self._lay_out()

    def render_line(self, y: int) -> Strip:
        row = y - (self.size.height - len(self._rows))  # A short transcript sits at the bottom.
        strip = self._rows[row][1] if 0 <= row < len(self._rows) else Strip.blank(0)
        return strip.crop_extend(0, self.size.width, None).apply_style(self.rich_style)

    def on_mount(self) -> None:
        self._look = self._current_look()
        self.app.theme_changed_signal.subscribe(self, lambda _: self._draw_anew())

    def on_resize(self) -> None:
        self._lay_out()

    def on_click(self, event: events.Click) -> None:
        row = event.y - (self.size.height - len(self._rows))
        if 0 <= row < len(self._rows):
            block = self._feed.blocks[self._rows[row][0][0]]
            block.toggled = not block.toggled
            self._forget(block)
            self._lay_out()

    def watch_expanded(self) -> None:
        for block in self._feed.blocks:
            block.toggled = False
        self._draw_anew()

    def watch_show_thinking(self) -> None:
        self._draw_anew()

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        distance = round(new_value) - round(old_value)
        if self._scrolling_self or not distance:
            return
        if new_value >= self.max_scroll_y:
            self._top = None
        elif abs(distance) <= self.size.height and self._rows and new_value > 0:
            self._top = self._moved(self._rows[0][0], distance)
        else:
            index = min(bisect_right(self._tops, round(new_value)), len(self._heights)) - 1
            self._top = (index, round(new_value) - self._tops[index])
        self._lay_out()

    def _current_look(self) -> Look:
        return Look.of(self.app.get_css_variables(), dark=self.app.current_theme.dark)

    def _forget(self, block: Block) -> None:
        self._drawn.discard(block)

    def _draw_anew(self) -> None:
        self._look = self._current_look()
        self._drawn.clear()
        self._lay_out()

    def _lay_out_soon(self) -> None:
        if not self._layout_due:
            self._layout_due = True
            if (rest := self._rest_until - time.monotonic()) > 0:
                self.set_timer(rest, self._lay_out)
            else:
                self.call_later(self._lay_out)

    def _lay_out(self) -> None:
        self._layout_due, started = False, time.monotonic()
        blocks, height, width = self._feed.blocks, self.size.height, self.size.width - 2
        if not blocks or height < 1 or width < 1:
            return
        if width != self._width:
            self._width = width
            self._drawn.clear()
        self._heights += (block.guess_height() for block in blocks[len(self._heights) :])
        while self._earlier and (self._top[0] if self._top else len(blocks) - height) < height:
            self._load_earlier()
        rows = self._rows_from(self._top, height + 1) if self._top else []
        if len(rows) <= height:
            self._top = None
            rows = self._rows_from(self._moved((len(blocks), 0), -height), height)
        self._rows = rows[:height]
        self._set_scrollbar()
        self.refresh()
        self._rest_until = time.monotonic() + min(_IDLE_SHARE * (time.monotonic() - started), 0.5)

    def _set_scrollbar(self) -> None:
        known = len(self._tops) - 1
        self._tops[known:] = accumulate(self._heights[known:], initial=self._tops[known])
        self._scrolling_self = True
        self.virtual_size = Size(self._width, self._tops[-1])
        index, line = self._rows[0][0] if self._rows else (0, 0)
        self.scroll_target_y = self.scroll_y = self._tops[index] + line
        self._scrolling_self = False

    def _rows_from(self, place: Place, count: int) -> list[tuple[Place, Strip]]:
        rows: list[tuple[Place, Strip]] = []
        first, skipped = place
        for index in range(first, len(self._heights)):
            strips = self._strips(index)
            start = max(min(skipped, len(strips) - 1), 0) if index == first else 0
            wanted = strips[start : start + count - len(rows)]
            rows += (((index, line), strip) for line, strip in enumerate(wanted, start))
            if len(rows) == count:
                break
        return rows

    def _moved(self, place: Place, lines: int) -> Place:
        index, line = place[0], place[1] + lines
        while line < 0 < index:
            index -= 1
            line += len(self._strips(index))
        while lines > 0 and index < len(self._heights) - 1 and line >= (height := len(self._strips(index))):
            index, line = index + 1, line - height
        return index, max(line, 0)

    def _strips(self, index: int) -> list[Strip]:
        block = self._feed.blocks[index]
        strips = self._drawn.get(block)
        if strips is None:
            strips = self._drawn[block] = self._drawing(block)
            if len(strips) != self._heights[index]:
                self._heights[index] = len(strips)
                del self._tops[index + 1 :]
        return strips

    def _drawing(self, block: Block) -> list[Strip]:
        expanded = self.expanded or (self.show_thinking and isinstance(block, ThinkingBlock))
        renderable = None if block.void else block.draw(self._look, self._width, expanded != block.toggled)
        if renderable is None:
            return []
        console = self.app.console
        options = console.options.update(width=self._width, height=None, highlight=False)
        strips = [Strip(line) for line in console.render_lines(renderable, options, pad=False)]
        while strips and not strips[0].cell_length:  # Rich starts a list or a quote with an empty line.
            del strips[0]
        return [Strip.blank(0), *strips] if block.spaced and strips else strips
