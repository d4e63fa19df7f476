"""A log read as the user sees it: one line of turns, without those that were taken back."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from enki_tui.core.entries import Entry, History, Notice, TurnEnd, UserMessage
from enki_tui.core.text import counted


class Stretch(ABC):
    """Entries that follow one another and are not read yet. No call is parted from its result."""

    size: int  # In bytes.

    @abstractmethod
    def may_contain(self, words: Sequence[str]) -> bool:
        """False only if some of the words, in any letter case, is in none of its entries. Far quicker than `read`."""

    @abstractmethod
    def read(self) -> list[Entry]:
        """The oldest first."""


@dataclass
class PastTurn:
    """A turn as the log has it. `end` is None if it is still running, or was cut off."""

    opening: UserMessage
    entries: list[Entry] = field(default_factory=list)  # From the notices that came with the opening, to the next turn.
    end: TurnEnd | None = None


def on_the_line(newest_first: Iterable[Entry], *, across_resets: bool = False) -> Iterator[Entry]:
    """The entries that the present descends from, newest first."""
    resume_at: int | None = None
    for entry in newest_first:
        if resume_at is None or entry.id <= resume_at:
            yield entry
            branches = isinstance(entry, History) and not (across_resets and entry.reason == "reset")
            resume_at = entry.parent if branches else None
            if resume_at == 0:
                return


def turns_of(entries: Sequence[Entry]) -> list[PastTurn]:
    """The turns on the line of a log's entries. A message that steered a turn belongs to it."""
    turns: list[PastTurn] = []
    context: list[Entry] = []
    for entry in reversed(list(on_the_line(reversed(entries)))):
        between_turns = not turns or turns[-1].end
        if between_turns and isinstance(entry, Notice) and not entry.topic:
            context.append(entry)
            continue
        if between_turns and isinstance(entry, UserMessage):
            turns.append(PastTurn(entry))
        if turns:
            turns[-1].entries += (*context, entry)
            if isinstance(entry, TurnEnd):
                turns[-1].end = turns[-1].end or entry
        context = []
    return turns


def what_happened(history: History) -> str:
    """For the user, with the tokens before and after if they are known."""
    if "after" not in history.data:
        return describe_change(history)
    return f"{describe_change(history)}: {_number(history, 'before'):,} → {_number(history, 'after'):,} tokens"


def describe_change(history: History) -> str:
    count = _number(history, "messages")
    messages = counted(count, "message")
    return {
        "hide": f"Hid the bulk of {counted(count, 'old message')}",
        "shorten": f"Shortened {messages} that did not fit",
        "summary": f"Summarised {messages}{' without a model' if history.data.get('without_model') else ''}",
        "pure": f"Dropped the text of {messages}",
        "reset": "Cleared the conversation",
        "fork": "Starts from its parent's conversation",
        "revert": f"Took back {counted(_number(history, 'turns'), 'turn')}",
        "redo": "Brought back what was taken back",
    }.get(history.reason, "Replaced the history")


def _number(history: History, key: str) -> int:
    value = history.data.get(key)
    return value if isinstance(value, int) else 0


def local_time(stamp: str) -> str:
    try:
        return f"{datetime.fromisoformat(stamp).astimezone():%Y-%m-%d %H:%M}"
    except (ValueError, OverflowError):
        return ""
