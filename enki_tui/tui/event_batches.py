"""Turns a session's events into Textual messages."""

import asyncio
from dataclasses import dataclass

from textual.message import Message
from textual.widget import Widget

from enki_tui.core.events import Event, TextDelta, ThinkingDelta, ToolOutput

_Streamed = TextDelta | ThinkingDelta | ToolOutput
_BATCH_SECONDS = 1 / 12
# Text that comes faster than this scrolls by too quickly to read, so fewer frames lose nothing.
_FLOOD_CHARACTERS_A_SECOND = 1_500
_FLOOD_BATCH_SECONDS = 1 / 3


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
        self._seconds = _BATCH_SECONDS

    def add(self, event: Event) -> None:
        self._events.append(event)
        if not isinstance(event, _Streamed):
            self._flush()
        elif self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(self._seconds, self._flush)

    def _flush(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        characters = sum(len(event.text) for event in self._events if isinstance(event, _Streamed))
        is_a_flood = characters > _FLOOD_CHARACTERS_A_SECOND * self._seconds
        self._seconds = _FLOOD_BATCH_SECONDS if is_a_flood else _BATCH_SECONDS
        self._receiver.post_message(EventBatch(self._events))
        self._events = []
