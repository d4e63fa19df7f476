"""The answer to /btw, in a panel over the chat. Closing it ends the work, and the answer is gone."""

from textual import on
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical
from textual.geometry import Size

from enki_tui.agent.agent import Agent
from enki_tui.tui import desktop
from enki_tui.tui.screens.picker import Panel
from enki_tui.tui.widgets import Transcript
from enki_tui.tui.worker import Heard, Run, TurnOver, TurnWorker


class BtwScreen(Panel[None]):
    BINDINGS = [Binding("up", "scroll(-1)"), Binding("down", "scroll(1)")]
    BINDINGS += [Binding("pageup", "scroll(-10)"), Binding("pagedown", "scroll(10)")]

    def __init__(self, ask: Run, agent: Agent) -> None:
        super().__init__()
        self._agent = agent
        self._transcript, self._panel = Transcript(), Vertical(id="dialog")
        self._worker = TurnWorker(ask, self)

    def compose(self) -> ComposeResult:
        self._panel.border_title, self._panel.border_subtitle = "By the way", "Working · Esc closes"
        with self._panel:
            yield self._transcript

    def on_mount(self) -> None:
        self._worker.start()
        self.watch(self._transcript, "virtual_size", self._grow)

    def _grow(self, content: Size) -> None:
        self._transcript.styles.height = min(content.height + 2, max(self.app.size.height * 2 // 3, 3))

    async def on_unmount(self) -> None:
        await self._worker.stop()

    @on(Heard)
    def _heard(self, message: Heard) -> None:
        for event in message.events:
            self._transcript.show(event)

    @on(TurnOver)
    def _over(self) -> None:
        self._panel.border_subtitle = "Not part of the conversation · Esc closes"

    @on(Transcript.Selected)
    async def _selected(self, message: Transcript.Selected) -> None:
        self._panel.border_subtitle = await desktop.copy(self.app, self._agent.rights.paths, message.text)

    def action_scroll(self, lines: int) -> None:
        self._transcript.scroll_lines(lines)
