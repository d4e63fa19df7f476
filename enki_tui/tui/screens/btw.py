"""The answer to /btw, in a panel over the chat. Closing it ends the work, and the answer is gone."""

from textual import on

from enki_tui.tui.screens.transcript_panel import TranscriptPanel
from enki_tui.tui.worker import Heard, Run, TurnOver, TurnWorker


class BtwScreen(TranscriptPanel):
    def __init__(self, ask: Run) -> None:
        super().__init__()
        self._worker = TurnWorker(ask, self)

    def on_mount(self) -> None:
        self._panel.border_title, self._panel.border_subtitle = "By the way", "Working · Esc closes"
        self._worker.start()

    async def on_unmount(self) -> None:
        await self._worker.stop()

    @on(Heard)
    def _heard(self, message: Heard) -> None:
        for event in message.events:
            self._transcript.show(event)

    @on(TurnOver)
    def _over(self) -> None:
        self.tell("Not part of the conversation · Esc closes")
