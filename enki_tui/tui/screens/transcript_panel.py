"""A panel over the chat that holds a transcript of its own, and grows with it."""

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical
from textual.geometry import Size

from enki_tui.tui.screens.picker import Panel
from enki_tui.tui.widgets import KeyHints, Transcript


class TranscriptPanel(Panel[None]):
    """The base of the panels for /btw and for playback."""

    BINDINGS = [Binding("up", "scroll(-1)"), Binding("down", "scroll(1)")]
    BINDINGS += [Binding("pageup", "scroll(-10)"), Binding("pagedown", "scroll(10)")]

    def __init__(self) -> None:
        super().__init__()
        self._transcript = Transcript()
        self._keys = KeyHints(("Esc", "close"))
        self._panel = Vertical(id="dialog")

    def compose(self) -> ComposeResult:
        with self._panel:
            yield from (self._transcript, self._keys)

    def on_mount(self) -> None:
        self.watch(self._transcript, "virtual_size", self._grow)

    def tell(self, text: str) -> None:
        self._panel.border_subtitle = text

    def _grow(self, content: Size) -> None:
        self._transcript.styles.height = min(content.height + 2, max(self.app.size.height * 2 // 3, 3))

    def action_scroll(self, lines: int) -> None:
        self._transcript.scroll_lines(lines)
