"""What a caller has read of a turn so far, and its events in the short form that callbacks get."""

import math
import time
from typing import Any, Literal, TypedDict

from enki_tui.api.results import ChatResult, LiveSnapshot, RetryEvent
from enki_tui.core.entries import Note, Reply, ToolCall, TurnEnd
from enki_tui.core.events import Discarded, Event, Retrying, TextDelta, ThinkingDelta, ToolStarted
from enki_tui.core.final_text import FinalText
from enki_tui.core.goals import GOAL_SUMMARY, GoalSummary, summary_in
from enki_tui.core.text import joined


class StreamEvent(TypedDict):
    """An item of `astream_events`."""

    type: Literal["token", "thinking", "tool", "retry", "done"]
    data: Any


def describe_call(call: ToolCall) -> str:
    return f"{call.name}({call.arguments})"


class Progress:
    """The part of a turn that its caller has read. One thread adds to it, and any may look."""

    def __init__(self) -> None:
        self.end: TurnEnd | None = None
        self._began = self._updated = time.time()
        self._deltas: list[TextDelta | ThinkingDelta] = []
        self._recorded = 0  # Of the deltas.
        self._tools: list[str] = []
        self._calls: dict[str, ToolCall] = {}
        self._final = FinalText()
        self._goal: GoalSummary | None = None

    def take(self, event: Event) -> StreamEvent | None:
        self._updated = time.time()
        match event:
            case TextDelta() | ThinkingDelta():
                self._deltas.append(event)
                return {"type": "token" if isinstance(event, TextDelta) else "thinking", "data": event.text}
            case Discarded():
                del self._deltas[self._recorded :]
            case Reply():
                self._recorded = len(self._deltas)
                self._calls = {call.id: call for call in event.calls}
                self._final.add(event)
            case ToolStarted() if call := self._calls.get(event.call_id):
                self._tools.append(describe_call(call))
                return {"type": "tool", "data": self._tools[-1]}
            case Retrying():
                delay = math.ceil(event.seconds)
                when = time.time() + event.seconds
                return {
                    "type": "retry",
                    "data": RetryEvent(event.attempt, event.max_retries, delay, when, event.message),
                }
            case Note() if event.owner == GOAL_SUMMARY:
                self._goal = summary_in(event.data)
            case TurnEnd():
                self.end = event
        return None

    def _text(self, kind: type[TextDelta | ThinkingDelta]) -> str:
        return joined([delta.text for delta in self._deltas.copy() if isinstance(delta, kind)])

    def snapshot(self, *, in_progress: bool) -> LiveSnapshot:
        elapsed = (time.time() if in_progress else self._updated) - self._began
        text = self._text(TextDelta)
        thinking = self._text(ThinkingDelta)
        return LiveSnapshot(text, thinking, self._tools.copy(), in_progress, self._began, self._updated, elapsed)

    def result(self) -> ChatResult:
        stop = self.end.stop if self.end else "interrupted"
        calls = [{"raw": tool} for tool in self._tools]
        text = self._text(TextDelta)
        thinking = self._text(ThinkingDelta)
        return ChatResult(
            text, calls, thinking, stop == "interrupted", stop=stop, final_text=self._final.text, goal=self._goal
        )
