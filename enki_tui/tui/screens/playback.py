"""Shows stored entries in a panel: a turn step by step, or the one result that a citation names."""

from collections.abc import Sequence

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical
from textual.content import Content

from enki_tui.core.entries import Entry
from enki_tui.tui.screens.picker import Panel
from enki_tui.tui.widgets import Transcript


class PlaybackScreen(Panel[None]):
    DEFAULT_CSS = "PlaybackScreen #dialog { height: 90%; } PlaybackScreen Transcript { height: 1fr; }"
    BINDINGS = [Binding("right,space,enter", "step(1)", priority=True), Binding("left", "step(-1)", priority=True)]
    BINDINGS += [Binding("up", "scroll(-1)"), Binding("down", "scroll(1)")]
    BINDINGS += [Binding("pageup", "scroll(-10)"), Binding("pagedown", "scroll(10)")]

    def __init__(self, pages: Sequence[tuple[str, Sequence[Entry]]]) -> None:
        """Each has a title."""
        super().__init__()
        self._pages, self._place = pages, 0
        self._transcript, self._panel = Transcript(), Vertical(id="dialog")

    def compose(self) -> ComposeResult:
        self._panel.border_subtitle = "← → steps · " * (len(self._pages) > 1) + "↑ ↓ scrolls · Esc closes"
        with self._panel:
            yield self._transcript

    def on_mount(self) -> None:
        self._transcript.expanded = True
        self.action_step(0)

    def action_step(self, by: int) -> None:
        self._place = min(max(self._place + by, 0), len(self._pages) - 1)
        title, entries = self._pages[self._place]
        self._panel.border_title = Content(title)
        self._transcript.start_over(reversed(entries))
        self.call_after_refresh(self._transcript.scroll_lines, -(10**6))

    def action_scroll(self, lines: int) -> None:
        self._transcript.scroll_lines(lines)
