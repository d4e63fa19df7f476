"""The transcript: a conversation's events as blocks, with folding, search and selection."""

import asyncio
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from rich.style import Style
from textual import events
from textual.message import Message
from textual.reactive import reactive
from textual.strip import Strip

from enki_tui.core.citations import cited_at
from enki_tui.core.entries import Entry, Reply, UserMessage
from enki_tui.core.events import Event
from enki_tui.core.timeline import Stretch
from enki_tui.core.views import Shown
from enki_tui.core.wording import without_own_words
from enki_tui.drawing.blocks import Block, RemarkBlock, ThinkingBlock, UnreadBlock
from enki_tui.drawing.feed import Feed
from enki_tui.drawing.view_blocks import blocks_for
from enki_tui.tui.widgets.column import Column, Position
from enki_tui.tui.widgets.marks import Point, Span, cells_of, painted
from enki_tui.tui.widgets.paged_view import PagedView

_ENTRIES_PER_PAGE = 200
_STRETCHES_AT_A_TIME = 100
_SCREENS_READ_AHEAD = 3
_SELECTED = Style(reverse=True)
_MATCH = Style(bold=True, underline=True)
_LAST_LINE = 1 << 30


class Transcript(PagedView):
    """Shows a conversation, stored or streaming, with folding, search and selection."""

    entries: reactive[Sequence[Entry]] = reactive((), init=False, always_update=True, repaint=False)
    """Setting this shows these entries in place of all else."""
    expanded = reactive(False, init=False)
    """Whether tool output and thinking are shown in full."""
    show_thinking = reactive(False, init=False)
    """Whether thinking is shown in full even while the rest is folded."""
    highlight = reactive("", init=False)
    """Text to mark wherever it shows, in any letter case. `find` goes to it."""

    @dataclass
    class Selected(Message):
        """The user has selected this text with the mouse."""

        text: str

    @dataclass
    class Cited(Message):
        """The user has clicked a citation of the entry with this id."""

        entry: int

    def __init__(self, *, id: str | None = None, classes: str | None = None) -> None:
        super().__init__(id=id, classes=classes)
        self._pattern: re.Pattern[str] | None = None
        self._pressed_at: Point | None = None
        self.start_over()

    def show(self, event: Event) -> None:
        self._feed.take(event)
        self._lay_out_soon()

    def present(self, view: Shown) -> None:
        self._column.blocks += blocks_for(view)
        self._lay_out_soon()

    def start_over(self, newest_first: Iterable[Entry] | Iterable[Stretch] = (), heading: Shown | None = None) -> None:
        """Show these entries in place of all else. They are read lazily, as the view scrolls near them."""
        self._column = Column(self._draw_block)
        self._feed = Feed(self._column.blocks, self._column.forget, folds_reads=True)
        self._earlier: Iterator[Entry | Stretch] | None = iter(newest_first)
        self._has_unread = False
        self._heading = heading
        self._top = None
        self._rows = []
        self._selection: Span | None = None
        self._found: Position | None = None
        self._load_earlier()
        self._lay_out_soon()

    def replace_heading(self, heading: Shown) -> None:
        """For one of a single block."""
        if self._heading and not self._earlier:
            self._column.blocks[0] = blocks_for(heading)[0]
            self._lay_out_soon()
        self._heading = heading

    def copy_selection(self) -> bool:
        """Post the selection again and drop it. Returns whether there was one."""
        had_one = self._selection is not None
        self._post_selection()
        self._selection = None
        self.refresh()
        return had_one

    async def find(self, *, older: bool = True) -> bool:
        """Go to the next line that holds `highlight`, from the last one found or else from the end."""
        column = self._column
        pattern = self._pattern
        if pattern is None or not column.blocks:
            return False
        index, line = self._found or (len(column.blocks) - 1, _LAST_LINE)
        words = without_own_words(self.highlight)
        while 0 <= index < len(column.blocks):
            if isinstance(block := column.blocks[index], UnreadBlock) and block.stretch.may_contain(words):
                count = self._read(index)
                index += count - 1 if older else 0
                continue
            lines = [n for n in self._lines_with(pattern, index) if (n < line if older else n > line)]
            if lines:
                self._found = index, lines[-1 if older else 0]
                self._top = self._found
                self._load_near(self.size.height)
                self._top = column.moved(self._found, -self.size.height // 2)
                self._lay_out()
                return True
            index += -1 if older else 1
            line = _LAST_LINE if older else -1
            while index < 0 and self._earlier and column is self._column:
                count = len(column.blocks)
                self._load_earlier(only_with=words)
                index += len(column.blocks) - count
                await asyncio.sleep(0)  # The log may be long, and the next key may change the query.
        return False

    def _lines_with(self, pattern: re.Pattern[str], index: int) -> list[int]:
        block = self._column.blocks[index]
        if block.void or not (pattern.search(block.source) or pattern.search(block.rendered_text)):
            return []
        lines = [n for n, strip in enumerate(self._column.strips(index)) if pattern.search(strip.text)]
        if not lines and not self._is_expanded(block):
            self._toggle(block)
            return self._lines_with(pattern, index)
        return lines or [_first_line(block)]  # If no line matches, the match is wrapped over two lines.

    def watch_entries(self) -> None:
        self.start_over(reversed(self.entries))

    def watch_expanded(self) -> None:
        for block in self._column.blocks:
            block.toggled = False
        self._redraw()

    def watch_show_thinking(self) -> None:
        self._redraw()

    def watch_highlight(self, text: str) -> None:
        self._pattern = re.compile(re.escape(text), re.IGNORECASE) if text else None
        self._found = None

    def on_mouse_down(self, event: events.MouseDown) -> None:
        if event.button == 1:
            self._selection = None
            self._pressed_at = self._point_at(event)
            self.capture_mouse()
            self.refresh()

    def on_mouse_move(self, event: events.MouseMove) -> None:
        if self._pressed_at and (self._selection or self._point_at(event) != self._pressed_at):
            if event.y <= 0 or event.y >= self.size.height:  # No pointer is reported above the top row.
                self.scroll_lines(-1 if event.y <= 0 else 1)
            self._selection = Span(self._pressed_at, self._point_at(event) or self._pressed_at)
            self.refresh()

    def on_mouse_up(self) -> None:
        self.release_mouse()
        if self._pressed_at:
            self._pressed_at = None
            self._post_selection()

    def on_click(self, event: events.Click) -> None:
        if self._selection or event.button != 1 or not (row := self._row_at(event.y)):
            return
        position, strip = row
        index, line = position
        block = self._column.blocks[index]
        before = strip.crop(0, max(event.x - self.gutter.left, 0)).text
        if not block.folds and event.chain == 1 and (entry := cited_at(strip.text, len(before))):
            self.post_message(self.Cited(entry))
        elif block.folds and event.chain == 1 and (line <= _first_line(block) or not self._is_expanded(block)):
            self._toggle(block)
            self._lay_out()
        elif event.chain > 1 and (point := self._point_at(event)):
            whole_line = Span((position, 0), (position, strip.cell_length))
            self._selection = Span.word_at(point, strip) if event.chain == 2 else whole_line
            self._post_selection()
            self.refresh()

    def _post_selection(self) -> None:
        if self._selection and (text := self._selection.text(self._column)).strip():
            self.post_message(self.Selected(text))

    def _point_at(self, event: events.MouseEvent) -> Point | None:
        row = self._row_at(min(max(event.y, self._blank_rows), self._blank_rows + len(self._rows) - 1))
        return (row[0], max(event.x - self.gutter.left, 0)) if row else None

    def _toggle(self, block: Block) -> None:
        block.toggled = not block.toggled
        self._column.forget(block)

    def _is_expanded(self, block: Block) -> bool:
        by_default = self.expanded or (self.show_thinking and isinstance(block, ThinkingBlock))
        return not by_default if block.toggled else by_default

    def _marked(self, position: Position, strip: Strip) -> Strip:
        for cells in list(cells_of(self._pattern, strip)) if self._pattern else ():
            strip = painted(strip, cells, _SELECTED if position == self._found else _MATCH)
        if self._selection and (selected := self._selection.cells_in(position, strip)):
            strip = painted(strip, selected, _SELECTED)
        return strip

    def _load_near(self, height: int) -> None:
        column = self._column

        def top() -> int:
            return self._top[0] if self._top else len(column.blocks)

        while top() < (height if self._top else 2 * height) and self._earlier:
            self._load_earlier()
        while self._has_unread:
            near = column.blocks_near(top(), _SCREENS_READ_AHEAD * height)
            unread = next((index for index in near if isinstance(column.blocks[index], UnreadBlock)), None)
            if unread is None:
                break
            self._read(unread)

    def _load_earlier(self, only_with: Sequence[str] = ()) -> None:
        """Put the next page before the first block. With `only_with`, stretches without those words stay unread."""
        unread: list[Block] = []
        page: list[Entry] = []
        for item in self._earlier or ():
            if not isinstance(item, Stretch):
                page.append(item)
                # A page must not end between a call and its result.
                if len(page) >= _ENTRIES_PER_PAGE and isinstance(item, UserMessage | Reply):
                    break
            elif only_with and not item.may_contain(only_with):
                unread.append(UnreadBlock(item))
                if len(unread) >= _STRETCHES_AT_A_TIME:
                    break
            else:
                page += reversed(item.read())
                if unread or len(page) >= _ENTRIES_PER_PAGE // 2 or only_with:
                    break
        else:
            self._earlier = None
        heading = blocks_for(self._heading) if self._heading and not self._earlier else []
        if self._column.blocks:
            self._has_unread |= bool(unread)
            self._replace(slice(0, 0), [*heading, *_blocks_of(reversed(page)), *reversed(unread)])
            return
        self._feed.blocks += heading
        for entry in reversed(page):  # The newest page goes through the live feed, since its calls may still run.
            self._feed.take(entry)

    def _read(self, index: int) -> int:
        """Replace an unread block by its own, and return how many those are."""
        block = self._column.blocks[index]
        assert isinstance(block, UnreadBlock)
        blocks = _blocks_of(block.stretch.read()) or [RemarkBlock("", void=True)]
        self._replace(slice(index, index + 1), blocks)
        return len(blocks)

    def _replace(self, places: slice, blocks: Sequence[Block]) -> None:
        self._column.replace(places, blocks)
        added = len(blocks) - (places.stop - places.start)

        def shifted(position: Position) -> Position:
            return position if position[0] < places.stop else (position[0] + added, position[1])

        self._top = shifted(self._top) if self._top else None
        self._found = shifted(self._found) if self._found else None
        self._rows = [(shifted(position), strip) for position, strip in self._rows]
        if self._pressed_at:
            position, cell = self._pressed_at
            self._pressed_at = shifted(position), cell
        if self._selection:
            self._selection = self._selection.shifted(shifted)


def _blocks_of(entries: Iterable[Entry]) -> list[Block]:
    feed = Feed([], lambda block: None, folds_reads=True)
    for entry in entries:
        feed.take(entry)
    return feed.blocks


def _first_line(block: Block) -> int:
    """The index of the block's first line of text, after the blank line that may precede it."""
    return 1 if block.spaced else 0
