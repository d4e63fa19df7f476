"""Gives every call an id that is unique in the request and acceptable to the provider, the same one every time."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from enki_tui.core.entries import Message, Reply, ToolCall, ToolResult


@dataclass(frozen=True)
class IdRule:
    """The form that a provider requires of tool call ids, as a regular expression."""

    pattern: str

    def allows(self, call_id: str) -> bool:
        return bool(re.fullmatch(self.pattern, call_id, re.ASCII))


ANY_ID = IdRule(r".+")


class CallIds:
    """Replaces the tool call ids in a history that are duplicates or that the provider would reject."""

    def __init__(self, model: str, own_rule: IdRule, foreign_rule: IdRule) -> None:
        self._model = model
        self._own_rule = own_rule
        self._foreign_rule = foreign_rule
        self._used: set[str] = set()

    def renamed(self, messages: Iterable[Message]) -> Iterator[Message]:
        ids: dict[str, str] = {}
        for message in messages:
            if isinstance(message, Reply):
                rule = self._own_rule if message.model == self._model else self._foreign_rule
                ids = {call.id: self._claim(call.id, rule) for call in message.calls}
                if any(old != new for old, new in ids.items()):
                    parts = (replace(p, id=ids[p.id]) if isinstance(p, ToolCall) else p for p in message.parts)
                    message = replace(message, parts=tuple(parts))
            elif isinstance(message, ToolResult) and ids[message.call_id] != message.call_id:
                message = replace(message, call_id=ids[message.call_id])
            yield message

    def _claim(self, call_id: str, rule: IdRule) -> str:
        while call_id in self._used or not rule.allows(call_id):
            # Nine letters and digits suit every provider.
            call_id = hashlib.sha256(f"{len(self._used)} {call_id}".encode(errors="replace")).hexdigest()[:9]
        self._used.add(call_id)
        return call_id
