"""One turn's state, as the loop, the tools and the features share it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from enki_tui.core.entries import Part, Reply, Text, Thinking
from enki_tui.core.events import Alert, Discarded, Emit, Event, TextDelta, ThinkingDelta
from enki_tui.core.feature import Feature
from enki_tui.core.inbox import Inbox
from enki_tui.core.ports import AnyEntry, Log, Model, Request
from enki_tui.core.text import joined
from enki_tui.core.tool import Tool


@dataclass
class Turn:
    """Passed to a feature's methods. `record` appends an entry to the log, and `emit` only publishes an event."""

    log: Log
    model: Model
    tools: Mapping[str, Tool[Any]]
    features: Sequence[Feature]
    inbox: Inbox
    listener: Emit
    steps: int = 0
    name: str = ""  # Of the subagent whose turn it is.
    _unrecorded: list[TextDelta | ThinkingDelta] = field(default_factory=list)
    _failed_observers: set[str] = field(default_factory=set)
    _overriding: dict[str, list[Feature]] = field(default_factory=dict, init=False)

    def features_with(self, method: str) -> Sequence[Feature]:
        """Most features leave most methods alone, and a step is quicker for not passing through those."""
        if method not in self._overriding:
            unchanged = getattr(Feature, method)
            own = (f for f in self.features if getattr(getattr(f, method), "__func__", None) is not unchanged)
            self._overriding[method] = list(own)
        return self._overriding[method]

    def request(self) -> Request:
        """The next request, as the conversation now stands."""
        conversation = self.log.conversation
        tools = conversation.prefix.tools if conversation.prefix else ()
        return Request(self.model, conversation.system, tools, conversation.messages, self.log.blobs)

    def record(self, entry: AnyEntry, parent: int | None = None) -> AnyEntry:
        stamped = self.log.append(entry, parent)
        self.emit(stamped)
        return stamped

    def emit(self, event: Event) -> None:
        if isinstance(event, TextDelta | ThinkingDelta):
            self._unrecorded.append(event)
        elif isinstance(event, Reply | Discarded):
            self._unrecorded.clear()
        self.listener(event)
        for feature in self.features_with("observe"):
            try:
                feature.observe(event)
            except Exception as error:
                name = type(feature).__name__
                if name not in self._failed_observers:
                    self._failed_observers.add(name)
                    self.listener(Alert(f"The feature {name} failed on an event: {error!r}"))

    def discard_partial_reply(self) -> None:
        if self._unrecorded:
            self.emit(Discarded())

    def shorten_partial_reply(self, deltas: int) -> None:
        """Leave out the last so many, which nobody has read."""
        del self._unrecorded[max(len(self._unrecorded) - deltas, 0) :]

    def unrecorded(self) -> Sequence[TextDelta | ThinkingDelta]:
        return tuple(self._unrecorded)

    def partial_reply(self) -> Reply | None:
        """What has streamed in since the last recorded reply."""
        thinking = joined(delta.text for delta in self._unrecorded if isinstance(delta, ThinkingDelta))
        text = joined(delta.text for delta in self._unrecorded if isinstance(delta, TextDelta))
        parts: tuple[Part, ...] = tuple(part for part in (Thinking(thinking), Text(text)) if part.text)
        return Reply(parts, self.model.name, finish="cut") if parts else None
