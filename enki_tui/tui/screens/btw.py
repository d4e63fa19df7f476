"""The answer to /btw."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from textual import on

from enki_tui.core.entries import TurnEnd
from enki_tui.core.errors import failure_of
from enki_tui.core.events import Emit
from enki_tui.tui.event_batches import EventBatch, EventBatcher
from enki_tui.tui.screens.transcript_panel import TranscriptPanel
from enki_tui.tui.widgets.working import start


class BtwScreen(TranscriptPanel):
    """A panel over the chat. Closing it ends the work, and the answer is gone."""

    def __init__(self, ask: Callable[[Emit], Awaitable[TurnEnd]]) -> None:
        super().__init__()
        self._ask = ask

    def on_mount(self) -> None:
        self._panel.border_title = "By the way"
        self.tell("Working")
        start(self, self._answer)

    async def _answer(self) -> None:
        batcher = EventBatcher(self)
        try:
            with contextlib.suppress(asyncio.CancelledError):  # Esc in one of its approval dialogs.
                await self._ask(batcher.add)
        except Exception as error:
            batcher.add(TurnEnd("error", failure_of(error)))
        self.tell("Not part of the conversation")

    @on(EventBatch)
    def _show_events(self, batch: EventBatch) -> None:
        for event in batch.events:
            self._transcript.show(event)
