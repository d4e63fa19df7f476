"""Prints a conversation. What is finished goes to the scrollback; what is still open is redrawn below it."""

import base64
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import dropwhile, islice

from rich.console import Console
from rich.live import Live
from rich.segment import SegmentLines
from rich.style import Style

from enki_tui.core.entries import Entry, Prefix
from enki_tui.core.events import Discarded, Event, Retrying, activity_after
from enki_tui.core.text import duration
from enki_tui.core.views import Said, Shown
from enki_tui.drawing.blocks import Block, RemarkBlock, ThinkingBlock
from enki_tui.drawing.feed import Feed
from enki_tui.drawing.look import Look
from enki_tui.drawing.rendering import Line, lines_of
from enki_tui.drawing.view_blocks import blocks_for

# The terminal's own colours, since its background is not known.
LOOK = Look(
    accent=Style(color="cyan"),
    faint=Style(dim=True),
    good=Style(color="green"),
    caution=Style(color="yellow"),
    bad=Style(color="red"),
    raised=Style(),
    code_style="ansi_dark",
)
_FRAME_SECONDS = 0.08
_ENTRIES_REDRAWN = 400


class Printer:
    """Prints events and views, and keeps the unfinished part of a turn live at the bottom."""

    def __init__(self, console: Console, shows_thinking: Callable[[], bool]) -> None:
        self.console = console
        self._shows_thinking = shows_thinking
        self._live = Live(console=console, auto_refresh=False, transient=True)
        self._feed = Feed([], lambda block: None)
        self._printed = 0
        self._doing = ""
        self._began = 0.0
        self._retry_at = 0.0
        self._drawn = 0.0
        self._stale = False

    def show(self, *blocks: Block) -> None:
        self._print([line for block in blocks for line in self._lines(block)])

    def present(self, view: Shown) -> None:
        self.show(*blocks_for(view))

    def send_to_clipboard(self, text: str) -> None:
        """By OSC 52."""
        if self.console.is_terminal:
            self.console.file.write(f"\x1b]52;c;{base64.b64encode(text.encode()).decode()}\a")
            self.console.file.flush()

    def replay(self, newest_first: Iterable[Entry]) -> None:
        entries = list(islice((e for e in newest_first if not isinstance(e, Prefix)), _ENTRIES_REDRAWN + 1))
        if len(entries) > _ENTRIES_REDRAWN:
            self.present(Said("Earlier messages are left out here; /session export has them all."))
        feed = Feed([], lambda block: None)
        for entry in reversed(entries):
            feed.take(entry)
        self.show(*feed.blocks)

    @contextmanager
    def working(self) -> Iterator[None]:
        self._feed = Feed([], lambda block: None)
        self._printed = 0
        self._doing = "Working"
        self._began = time.monotonic()
        self._drawn = self._began
        try:
            yield
        finally:
            self._stop()
            self.show(*self._feed.blocks[self._printed :])

    def on_event(self, event: Event | None) -> None:
        """None only lets time pass."""
        if event:
            self._feed.take(event)
            self._doing = activity_after(event)
            self._retry_at = time.monotonic() + event.seconds if isinstance(event, Retrying) else 0
            self._stale = True
        if isinstance(event, Discarded) and self._printed and self._feed.blocks[self._printed - 1].void:
            self._feed.add(RemarkBlock("The reply above is withdrawn."))
        if time.monotonic() - self._drawn > (_FRAME_SECONDS if self._stale else 1):
            self.draw()

    def make_way(self) -> None:
        """For a question. The open part comes back with the next event."""
        self.draw()
        self._stop()

    def _stop(self) -> None:
        self._live.stop()
        self._live = Live(console=self.console, auto_refresh=False, transient=True)

    def draw(self) -> None:
        blocks = self._feed.blocks
        finished = []
        while self._printed < len(blocks) and not self._feed.is_open(blocks[self._printed]):
            finished += self._lines(blocks[self._printed])
            self._printed += 1
        if self.console.is_terminal:
            doing = f"{self._doing} {time.monotonic() - self._began:.0f} s"
            if (wait := self._retry_at - time.monotonic()) > 0:
                doing = f"Retrying in {duration(wait)}"
            status = RemarkBlock(f"{doing} · Esc interrupts")
            lines = [line for block in (*blocks[self._printed :], status) for line in self._lines(block)]
            self._live.update(SegmentLines(lines[-max(self.console.height - 2, 1) :], new_lines=True))
            self._live.start()
            self._live.refresh()
        self._print(finished)
        self._stale = False
        self._drawn = time.monotonic()

    def _print(self, lines: list[Line]) -> None:
        if lines:
            self.console.print(SegmentLines(lines, new_lines=True), end="")

    def _lines(self, block: Block) -> list[Line]:
        expanded = block.toggled or (isinstance(block, ThinkingBlock) and self._shows_thinking())
        drawn = lines_of(block, self.console, LOOK, self.console.width, expanded)
        lines = list(dropwhile(lambda line: not line, map(_trimmed, drawn)))
        while lines and not lines[-1]:
            lines.pop()
        return [Line(), *lines] if block.spaced and lines else list(lines)


def _trimmed(line: Line) -> Line:
    """Without the padding, which would be copied with the text and would wrap in a narrower window."""
    while line and not line[-1].text.strip():
        line.pop()
    return [*line[:-1], line[-1]._replace(text=line[-1].text.rstrip())] if line else line
