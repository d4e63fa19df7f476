"""Turns a session's events into Textual messages."""

import asyncio
from dataclasses import dataclass

from textual.message import Message
from textual.widget import Widget

from enki_tui.core.events import Event, TextDelta, ThinkingDelta, ToolOutput

_BATCH_SECONDS = 1 / 12


@dataclass
class EventBatch(Message):
    """One or more events, in the order in which they came."""

    events: list[Event]


class EventBatcher:
    """Collects streamed text for a moment, so that a fast model does not cause a frame for each token."""

    def __init__(self, receiver: Widget) -> None:
        self._receiver = receiver
        self._events: list[Event] = []
        self._timer: asyncio.TimerHandle | None = None

    def add(self, event: Event) -> None:
        self._events.append(event)
        if not isinstance(event, TextDelta | ThinkingDelta | ToolOutput):
            self._flush()
        elif self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_BATCH_SECONDS, self._flush)

    def _flush(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        self._receiver.post_message(EventBatch(self._events))
        self._events = []
