"""A reply as it streams in, in any protocol."""

import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from enki_tui.core.entries import Part, Reply, Text, Thinking, ToolCall, Usage
from enki_tui.core.events import Discarded, Emit, TextDelta, ThinkingDelta
from enki_tui.core.text import joined, strict_json, to_json
from enki_tui.providers.errors import ProviderError
from enki_tui.providers.think_tags import ThinkTags

Kind = Literal["text", "thinking", "call"]


@dataclass
class PartDraft:
    """One part of a reply (text, thinking or a tool call) while its pieces are still arriving."""

    kind: Kind
    pieces: list[str] = field(default_factory=list)
    opaque: dict[str, Any] = field(default_factory=dict)
    id: str = ""
    name: str = ""

    def _stored_opaque(self) -> dict[str, Any] | None:
        """The provider's data as it will be read back from the log. Invalid JSON is dropped, to save the reply."""
        try:
            return strict_json(to_json(self.opaque).decode()) if self.opaque else None
        except (ValueError, RecursionError):
            return None

    def as_call(self) -> ToolCall:
        return ToolCall(self.id, self.name or "unnamed", joined(self.pieces), self._stored_opaque())

    def finished(self) -> Part | None:
        if self.kind == "call":
            return self.as_call() if self.name or any(self.pieces) else None
        text = joined(self.pieces)
        opaque = self._stored_opaque()
        if self.kind == "text":
            return Text(text, opaque) if text else None
        return Thinking(text, opaque) if text or opaque else None


class Assembler(ABC):
    """Builds a reply from streamed events, with a subclass per protocol. Parts keep the order in which they began."""

    def __init__(self, model: str, emit: Emit) -> None:
        self.answered = False  # The server has sent something in this protocol.
        self.complete = False
        self.finish: Literal["stop", "length", "filtered"] = "stop"
        self.usage: Usage | None = None
        self._model = model
        self._emit = emit
        self._parts: dict[tuple[Kind, Hashable], PartDraft] = {}
        self._tags = ThinkTags()
        self._last_text_key: Hashable = None

    @abstractmethod
    def feed(self, event: dict[str, Any]) -> None:
        """Take one streamed event, or a whole response."""

    def end_of_stream(self) -> None:  # noqa: B027
        """The server has said that no more is coming. Most protocols have a closing event of their own."""

    @property
    def has_tokens(self) -> bool:
        return any(part.name or any(part.pieces) for part in self._parts.values())

    def part(self, kind: Kind, key: Hashable = None) -> PartDraft:
        return self._parts.get((kind, key)) or self._parts.setdefault((kind, key), PartDraft(kind))

    def add_thinking(self, text: str, key: Hashable = None) -> None:
        if text:
            self.part("thinking", key).pieces.append(text)
            self._emit(ThinkingDelta(text))

    def add_text(self, text: str, key: Hashable = None) -> None:
        if text:
            self._last_text_key = key
            self._add_deltas(self._tags.feed(text))

    def _add_deltas(self, deltas: Iterable[TextDelta | ThinkingDelta]) -> None:
        for delta in deltas:
            if isinstance(delta, ThinkingDelta):
                self.add_thinking(delta.text, "in tags")
            else:
                self.part("text", self._last_text_key).pieces.append(delta.text)
                self._emit(delta)

    def reply(self) -> Reply:
        self._add_deltas(self._tags.flush())
        if not self.answered:
            raise ProviderError("network", "The server's response holds no reply")
        if not self.complete:
            raise ProviderError("network", "The reply broke off before its end")
        if self.finish == "filtered":
            raise ProviderError("content_filter", "The provider's content filter stopped the reply")
        self._split_at_lone_tag()
        calls = [part for part in self._parts.values() if part.kind == "call"]
        taken = {""}
        for call in calls:
            if call.id in taken:
                call.id = f"call_{secrets.token_hex(8)}"
            taken.add(call.id)
        cut = calls[-1] if calls and self.finish == "length" and not has_complete_arguments(calls[-1]) else None
        parts = (part.finished() for part in self._parts.values() if part is not cut)
        return Reply(tuple(filter(None, parts)), self._model, self.finish, self.usage)

    def _split_at_lone_tag(self) -> None:
        """A chat template may open <think> itself, so that only the closing tag is in the reply."""
        first = next(iter(self._parts.values()), None)
        if first is None or first.kind != "text" or any(part.kind == "thinking" for part in self._parts.values()):
            return
        thought, *rest = re.split(r"(?m)^</think>$", "".join(first.pieces), maxsplit=1)
        if rest and "<think>" not in thought and "```" not in thought:
            first.pieces = rest
            self._parts = {("thinking", "in tags"): PartDraft("thinking", [thought]), **self._parts}
            self._emit(Discarded())


def has_complete_arguments(call: PartDraft) -> bool:
    """Whether the arguments are complete JSON. Empty ones parse as {}, but may just not have started to arrive."""
    return bool("".join(call.pieces).strip()) and call.as_call().parsed_or_none() is not None
