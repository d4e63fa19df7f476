"""Shows stored entries in a panel: a turn step by step, or the one result that a citation names."""

from collections.abc import Sequence

from textual.binding import Binding
from textual.content import Content

from enki_tui.core.entries import Entry
from enki_tui.tui.screens.transcript_panel import TranscriptPanel


class PlaybackScreen(TranscriptPanel):
    """Shows stored entries, a page at a time."""

    BINDINGS = [Binding("right,space,enter", "step(1)", priority=True), Binding("left", "step(-1)", priority=True)]

    def __init__(self, pages: Sequence[tuple[str, Sequence[Entry]]]) -> None:
        """Each has a title."""
        super().__init__()
        self._pages = pages
        self._place = 0

    def on_mount(self) -> None:
        steps = (("←", "earlier"), ("→", "later")) if len(self._pages) > 1 else ()
        self._keys.hints = (*steps, ("PgDn", "scroll"), ("Esc", "close"))
        self._transcript.expanded = True
        self.action_step(0)

    def action_step(self, by: int) -> None:
        self._place = min(max(self._place + by, 0), len(self._pages) - 1)
        title, entries = self._pages[self._place]
        self._panel.border_title = Content(title)
        self._transcript.start_over(reversed(entries))
        self.call_after_refresh(self._transcript.scroll_lines, -(10**6))
