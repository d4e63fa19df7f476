"""Makes any history acceptable to a provider, at request time. The log is never rewritten."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from enki_tui.core.entries import Message, Notice, Reply, ToolCall, ToolResult


def repaired(messages: Sequence[Message]) -> Iterator[Message]:
    """Give every call exactly one result and JSON arguments, and remove empty replies and results without a call.

    No request is made while a call is unanswered, so repairing only the messages added since the last request gives
    the same as repairing them all.
    """
    calls: list[ToolCall] = []
    results: list[ToolResult] = []
    for message in messages:
        if isinstance(message, ToolResult):
            results.append(message)
            continue
        yield from _paired(calls, results)
        calls = []
        results = []
        if not isinstance(message, Reply):
            yield message
            continue
        calls = message.calls
        if calls or message.text.strip():
            parts = tuple(_replayable(part) if isinstance(part, ToolCall) else part for part in message.parts)
            yield message if parts == message.parts else replace(message, parts=parts)
    yield from _paired(calls, results)


def _paired(calls: Sequence[ToolCall], results: Sequence[ToolResult]) -> Iterator[Message]:
    """One result for each call, in the order of the calls, since some servers pair the two by position."""
    unclaimed = {result.call_id: result for result in results}
    for call in calls:
        result = unclaimed.pop(call.id, None)
        yield result or ToolResult(call.id, call.name, "[This result was lost.]", "interrupted")
    for unmatched in unclaimed.values():
        yield Notice(f"The result of an earlier {unmatched.name} call:\n{unmatched.text}")


def _replayable(call: ToolCall) -> ToolCall:
    name = re.sub(r"[^A-Za-z0-9_-]", "_", call.name)[:64] or "unnamed"
    parsed = call.parsed_or_none()
    arguments = call.arguments if parsed else "{}"
    # The log keeps the released spelling, for hooks and JSON output. The model is offered the right one.
    if parsed and name == "run_command" and "privilleged" in parsed:
        respelt = {"privileged" if key == "privilleged" else key: value for key, value in parsed.items()}
        arguments = json.dumps(respelt, ensure_ascii=False)
    return call if (name, arguments) == (call.name, call.arguments) else replace(call, name=name, arguments=arguments)
