"""A stored session as steps that a person can go through. Nothing is run."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from enki_tui.core.citations import UNFOUNDED
from enki_tui.core.entries import Entry, History, Note, Reply, ToolCall, ToolResult, TurnEnd, UserMessage
from enki_tui.core.events import CHECK, USER_COMMAND
from enki_tui.core.goals import GOAL_SUMMARY, summary_in
from enki_tui.core.text import plain
from enki_tui.core.timeline import local_time, on_the_line, turns_of, what_happened
from enki_tui.sessions.family import children_of
from enki_tui.sessions.record import Record


@dataclass
class Step:
    """A message of the user's, or a reply with the results of its calls."""

    opening: UserMessage | Reply
    seconds: float  # Since the start of its turn.
    rest: list[Entry] = field(default_factory=list)

    @property
    def calls(self) -> list[tuple[ToolCall, ToolResult]]:
        results = {entry.call_id: entry for entry in self.rest if isinstance(entry, ToolResult)}
        calls = self.opening.calls if isinstance(self.opening, Reply) else []
        return [(call, results[call.id]) for call in calls if call.id in results]


def seconds_between(earlier: str, later: str) -> float:
    try:
        return max((datetime.fromisoformat(later) - datetime.fromisoformat(earlier)).total_seconds(), 0)
    except (ValueError, TypeError):
        return 0


def steps_of(entries: Iterable[Entry]) -> list[Step]:
    steps: list[Step] = []
    for entry in entries:
        if isinstance(entry, UserMessage | Reply):
            steps.append(Step(entry, seconds_between(steps[0].opening.time, entry.time) if steps else 0))
        elif steps:
            steps[-1].rest.append(entry)
    return steps


def experiments_of(record: Record) -> list[list[Step]]:
    """The steps of each of the session's turns, in the order in which /history numbers them."""
    return [steps_of(turn.entries) for turn in turns_of([entry for entry, _ in record.forwards()])]


def whole_line(record: Record) -> list[Entry]:
    """The entries of the current branch, including those before a /clear but not those that were reverted."""
    return list(on_the_line(record.backwards(), across_resets=True))[::-1]


def text_of(record: Record, entry: Entry) -> str:
    with record.content(entry) as content:
        return content.read().decode(errors="replace")


def evidence(record: Record, number: int) -> ToolResult | None:
    """The tool result with this id, unless its call was denied or never ran. Reads the log, so it blocks."""
    entry = record.entry(number)
    return entry if isinstance(entry, ToolResult) and entry.id == number and entry.status in ("ok", "failed") else None


def call_of(record: Record, result: ToolResult) -> ToolCall:
    replies = (entry for entry in record.backwards(record.end_of(result.id)) if isinstance(entry, Reply))
    calls = (call for call in next(replies, Reply((), "")).calls if call.id == result.call_id)
    return next(calls, ToolCall(result.call_id, result.name, "{}"))


def replayed(record: Record) -> Iterator[str]:
    for log in (record, *map(Record, children_of(record.path))):
        yield f"=== {'Session' if log is record else 'Subagent'} {log.id} ==="
        yield from map(plain, _describe_entries(log, whole_line(log)))


def _describe_entries(record: Record, entries: Sequence[Entry]) -> Iterator[str]:
    calls: dict[str, ToolCall] = {}
    for entry in entries:
        match entry:
            case UserMessage():
                yield f"\n--- User, {local_time(entry.time)} ---\n{text_of(record, entry)}"
            case Reply():
                calls = {call.id: call for call in entry.calls}
                if text := entry.text.strip():
                    yield f"\n--- {entry.model} ---\n{text}"
            case ToolResult():
                arguments = calls[entry.call_id].arguments if entry.call_id in calls else ""
                took = f", {entry.seconds:g} s" if entry.seconds is not None else ""
                yield f"\n--- [E{entry.id}] {entry.name} {arguments}: {entry.status}{took} ---"
                yield text_of(record, entry)
            case Note() if entry.owner == GOAL_SUMMARY:
                yield f"\n--- Goal ---\n{summary_in(entry.data)}"
            case Note() if entry.owner in (USER_COMMAND, CHECK):
                if "command" in entry.data:
                    yield f"\n--- {entry.data.get('label', 'User ran')} ---\n{entry.data['command']}"
                else:
                    yield str(entry.data.get("text"))
            case Note() if entry.owner == UNFOUNDED:
                yield f"\n--- {entry.data.get('text')} ---"
            case History():
                yield f"\n--- {what_happened(entry)} ---"
            case TurnEnd() if entry.stop != "done":
                yield f"\n--- The turn ended: {entry.error.message if entry.error else entry.stop} ---"
