"""Separates a leading <think>…</think> span from streamed text, wherever the chunks happen to break."""

from collections.abc import Iterator
from typing import Literal

from enki_tui.core.events import TextDelta, ThinkingDelta

_OPEN = "<think>"
_CLOSE = "</think>"


class ThinkTags:
    """An incremental parser that splits streamed text into thinking and the answer."""

    def __init__(self) -> None:
        self._state: Literal["start", "thinking", "text"] = "start"
        self._held = ""

    def feed(self, chunk: str) -> Iterator[TextDelta | ThinkingDelta]:
        text = self._held + chunk
        self._held = ""
        if self._state == "start":
            opening = text.lstrip()
            if opening.startswith(_OPEN):
                self._state = "thinking"
                text = opening.removeprefix(_OPEN)
            elif _OPEN.startswith(opening):
                self._held = text
                return
            else:
                self._state = "text"
        if self._state == "thinking":
            thought, closed, text = text.partition(_CLOSE)
            if closed:
                self._state = "text"
            elif (start := thought.rfind("<")) >= 0 and _CLOSE.startswith(thought[start:]):
                thought, self._held = thought[:start], thought[start:]
            if thought:
                yield ThinkingDelta(thought)
        if text:
            yield TextDelta(text)

    def flush(self) -> Iterator[TextDelta | ThinkingDelta]:
        if held := self._held:
            self._held = ""
            yield ThinkingDelta(held) if self._state == "thinking" else TextDelta(held)
