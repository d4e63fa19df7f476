"""What a front end receives: every entry as it is recorded, and the events below, which are not stored."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from enki_tui.core.approvals import Question
from enki_tui.core.entries import Entry
from enki_tui.core.forms import Form
from enki_tui.core.text import duration

ToolKind = Literal["read", "search", "edit", "execute", "fetch", "other"]


@dataclass(frozen=True, slots=True)
class TextDelta:
    """A piece of the model's reply, as it streams in."""

    text: str
    type: Literal["text_delta"] = "text_delta"


@dataclass(frozen=True, slots=True)
class ThinkingDelta:
    """A piece of the model's thinking, as it streams in."""

    text: str
    type: Literal["thinking_delta"] = "thinking_delta"


@dataclass(frozen=True, slots=True)
class ToolStarted:
    """A tool call begins, before hooks and the gate have seen it. A `ToolResult` with its id always follows."""

    call_id: str
    name: str
    argument: str  # The one that says most about the call.
    type: Literal["tool_started"] = "tool_started"
    arguments: dict[str, Any] = field(default_factory=dict, compare=False, kw_only=True)
    kind: ToolKind = field(default="other", compare=False, kw_only=True)
    paths: list[str] = field(default_factory=list, compare=False, kw_only=True)  # What it reads or writes.


@dataclass(frozen=True, slots=True)
class ToolOutput:
    """Live output of a running call."""

    call_id: str
    text: str
    type: Literal["tool_output"] = "tool_output"


@dataclass(frozen=True, slots=True)
class FileEdited:
    """A file tool has written a file. The texts run from the first changed line to the last, with some context."""

    call_id: str
    path: str
    old_text: str
    new_text: str
    line: int  # Where both texts start, counted from 1.
    created: bool = False
    type: Literal["file_edited"] = "file_edited"


@dataclass(frozen=True, slots=True)
class Alert:
    """Something that the user should know and the model need not."""

    text: str
    type: Literal["warning"] = "warning"


@dataclass(frozen=True, slots=True)
class Discarded:
    """The text and thinking streamed since the last reply are void: another attempt follows, or they were a call."""

    type: Literal["discarded"] = "discarded"


@dataclass(frozen=True, slots=True)
class Retrying:
    """A request has failed, and is sent again in `seconds`."""

    attempt: int
    max_retries: int
    seconds: float
    kind: str
    message: str
    type: Literal["retry"] = "retry"
    # While an outage is waited out, the seconds that are left for that. Then there is no `max_retries`, and it is 0.
    seconds_left: float | None = field(default=None, kw_only=True)

    @property
    def count(self) -> str:
        if self.seconds_left is None:
            return f"{self.attempt} of {self.max_retries}"
        return f"{self.attempt} (for up to {duration(self.seconds_left)} more)"


@dataclass(frozen=True, slots=True)
class Summarising:
    """The model is writing a summary. A history entry follows, unless the work is interrupted."""

    type: Literal["summarising"] = "summarising"


@dataclass(frozen=True, slots=True)
class SlowWork:
    """Work of Enkiball's own has taken a second, and goes on. With no text, it has ended."""

    text: str
    type: Literal["slow_work"] = "slow_work"


@dataclass(frozen=True, slots=True)
class SubagentThought:
    """The thinking of one step of a subagent. Its other events stay in its own log."""

    task: str
    text: str
    type: Literal["subagent_thought"] = "subagent_thought"


@dataclass(frozen=True, slots=True)
class RequestClosed:
    """A `Question` or a `Form` has been answered, or its call has been interrupted."""

    session_id: str
    request_id: str
    type: Literal["request_closed"] = "request_closed"


@dataclass(frozen=True, slots=True)
class Idle:
    """An attached session has no further turn to run. Messages that an error or an interrupt left are still queued."""

    seconds: float  # Since it began to work.
    interrupted: bool
    type: Literal["idle"] = "idle"


_OfTheModel = TextDelta | ThinkingDelta | Discarded | Retrying | Summarising | SubagentThought
_OfATool = ToolStarted | ToolOutput | FileEdited
_OfARequest = Question | Form | RequestClosed
Event = Entry | _OfTheModel | _OfATool | _OfARequest | Alert | SlowWork | Idle
Emit = Callable[[Event], None]

USER_COMMAND = "user_command"  # Owns two notes: the command that the user ran, and then its outcome.
CHECK = "check"  # The same for a command that Enkiball runs for the user: a goal's check, a set-up, or an inline one.
TASK = "task."  # With a task's id, it owns the notes of its start and its end.


def activity_after(latest: Event) -> str:
    """What a front end should say is going on."""
    if isinstance(latest, SlowWork) and latest.text:
        return latest.text
    return "Summarising" if isinstance(latest, Summarising) else "Working"


STOP_EXPLANATIONS = {
    "interrupted": "Interrupted.",
    "length": "The reply reached the model's output limit.",
    "max_steps": "The turn reached its step limit (--max-steps).",
    "max_cost": "The run reached its cost limit (--max-cost).",
    "timeout": "The turn reached its time limit (--timeout).",
    "loop": "The turn was ended because the model kept repeating the same calls.",
    "unmet": "The turn ended with its work unfinished.",
}
