"""Where a conversation may be cut, and how its messages are made smaller. Pure functions."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

from enki_tui.core.entries import Message, Notice, Part, Reply, Thinking, ToolCall, ToolResult, UserMessage
from enki_tui.core.history import SUMMARY_OPENING
from enki_tui.core.sizes import BYTES_A_TOKEN, fair_share, image_tokens, message_tokens, total_tokens
from enki_tui.core.text import byte_size, ends, without_middle

AnyMessage = TypeVar("AnyMessage", bound=Message)
_SHORTEST_CUT_BYTES = 300
_ROOM_FOR_MARK = 150
# A frozen format marker: shortened messages in stored logs are recognised by this text.
_CUT = "[… the middle is left out for lack of room"


def is_summary(message: Message) -> bool:
    return isinstance(message, Notice) and message.text.startswith(SUMMARY_OPENING)


def first_unseen(messages: Sequence[Message]) -> int:
    """Index of the first message that the model has yet to see, or of the call that this message answers."""
    for index in reversed(range(len(messages))):
        message = messages[index]
        if isinstance(message, Reply) or is_summary(message):
            return index if isinstance(message, Reply) and message.calls else index + 1
    return 0


def tail_start(messages: Sequence[Message], tokens: int) -> int:
    """Index of the first message of the longest tail within `tokens`. Unseen messages are always included."""
    start = first_unseen(messages)
    tokens -= total_tokens(messages[start:])
    for index in reversed(range(start)):
        tokens -= message_tokens(messages[index])
        if tokens < 0 or is_summary(messages[index]):
            break
        if not isinstance(messages[index], ToolResult):  # A result cannot be sent without its call.
            start = index
    return start


def newest(lines: Sequence[str], size: int) -> Sequence[str]:
    """As many of the last lines as fit in `size` bytes."""
    for index in reversed(range(len(lines))):
        size -= byte_size(lines[index]) + 1
        if size < 0:
            return lines[index + 1 :]
    return lines


def is_fact(message: Message) -> bool:
    return isinstance(message, Notice) and bool(message.topic)


def was_shortened(message: Message) -> bool:
    return _CUT in message.text


def fitted(messages: Sequence[AnyMessage], tokens: int) -> list[AnyMessage]:
    """Fit the messages into about `tokens` by cutting the middle out of the largest. Facts and pins stay whole."""
    cap = fair_share((message_tokens(message) for message in messages if not is_fact(message)), tokens)
    return [
        message if is_fact(message) or message_tokens(message) <= cap else _shortened(message, cap)
        for message in messages
    ]


def _shortened(message: Any, tokens: int) -> Any:
    size = max(tokens * BYTES_A_TOKEN, _SHORTEST_CUT_BYTES)
    if isinstance(message, Reply):
        # Some models require the signed thinking of their last call, so it is dropped only if it is itself too long.
        parts = [part for part in message.parts if not isinstance(part, Thinking) or byte_size(part.text) < size // 2]
        return replace(message, parts=tuple(_shortened_part(part, size // len(parts)) for part in parts))
    if isinstance(message, UserMessage | ToolResult) and message.images:
        count = min(tokens * 3 // 4 // max(map(image_tokens, message.images)), len(message.images))
        size -= sum(map(image_tokens, message.images[:count])) * BYTES_A_TOKEN
        if count < len(message.images):
            mark = f'\n[Images left out for lack of room; recall(id="{message.id}") shows them.]'
            message = replace(message, images=message.images[:count], text=message.text + mark)
    if byte_size(message.text) <= max(size, _SHORTEST_CUT_BYTES):
        return message
    start, end = ends(message.text, max(size, _SHORTEST_CUT_BYTES) - _ROOM_FOR_MARK)
    recall_hint = f'; recall(id="{message.id}", offset={byte_size(start)}) shows it' if message.id else ""
    return replace(message, text=f"{start}\n{_CUT}{recall_hint} …]\n{end}")


def _shortened_part(part: Part, size: int) -> Part:
    size = max(size, _SHORTEST_CUT_BYTES)
    if not isinstance(part, ToolCall):
        return part if isinstance(part, Thinking) else replace(part, text=without_middle(part.text, size))
    if byte_size(part.arguments) <= size:
        return part
    values = {
        key: (value, json.dumps(value, ensure_ascii=False)) for key, value in (part.parsed_or_none() or {}).items()
    }
    cap = fair_share((byte_size(text) for _, text in values.values()), size)
    kept = {
        key: value if byte_size(text) <= cap else without_middle(value if isinstance(value, str) else text, cap)
        for key, (value, text) in values.items()
    }
    return replace(part, arguments=json.dumps(kept, ensure_ascii=False))
