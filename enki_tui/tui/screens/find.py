"""The line in which the user searches the transcript. It takes the prompt's place while it is open."""

from functools import partial

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal
from textual.widgets import Static

from enki_tui.core.events import activity_after
from enki_tui.core.waiting import said_if_slow
from enki_tui.tui.widgets import KeyHints, Transcript
from enki_tui.tui.widgets.field import Field
from enki_tui.tui.widgets.working import start


class FindBar(Horizontal):
    """Takes the prompt's place while the user searches the transcript."""

    DEFAULT_CSS = """
    FindBar {
        height: 1;
        padding: 0 1;
        background: $surface;

        & KeyHints { width: auto; margin-left: 2; }
        & Static { width: auto; color: $text-muted; }
        & #sign { padding-right: 1; color: $primary; text-style: bold; }
        & Input, & Input:focus { width: 1fr; background-tint: transparent; }
    }
    """
    BINDINGS = [Binding("up", "step(True)"), Binding("down,shift+enter", "step(False)")]

    def __init__(self, transcript: Transcript) -> None:
        super().__init__()
        self._transcript = transcript
        self._has_match = False
        self._input = Field(compact=True)
        self._outcome = Static(id="outcome")

    def compose(self) -> ComposeResult:
        yield from (Static("Find", id="sign"), self._input, self._outcome)
        yield KeyHints(("↑", "older"), ("↓", "newer"), ("Esc", "close"))

    def on_mount(self) -> None:
        self._input.focus()

    def on_unmount(self) -> None:
        self._transcript.highlight = ""

    def on_input_changed(self) -> None:
        start(self, partial(self._step, True, afresh=True))

    def on_input_submitted(self) -> None:
        self.action_step(True)

    def action_step(self, older: bool) -> None:
        start(self, partial(self._step, older, afresh=False))

    async def _step(self, older: bool, *, afresh: bool) -> None:
        if afresh or self._transcript.highlight != self._input.value:
            self._transcript.highlight = ""  # From the end again.
            self._has_match = False
            self._transcript.highlight = self._input.value
        with said_if_slow(lambda event: self._outcome.update(activity_after(event)), "Searching…"):
            found = await self._transcript.find(older=older) or not self._input.value
        self._has_match |= found
        missing = f"No {'older' if older else 'newer'} match" if self._has_match else "No match"
        self._outcome.update("" if found else missing)
