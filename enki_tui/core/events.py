"""What a front end hears: every entry as it is recorded, and the passing events below."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from enki_tui.core.entries import Entry


@dataclass(frozen=True, slots=True)
class TextDelta:
    text: str
    type: Literal["text_delta"] = "text_delta"


@dataclass(frozen=True, slots=True)
class ThinkingDelta:
    text: str
    type: Literal["thinking_delta"] = "thinking_delta"


@dataclass(frozen=True, slots=True)
class ToolStarted:
    call_id: str
    name: str
    argument: str
    type: Literal["tool_started"] = "tool_started"


@dataclass(frozen=True, slots=True)
class ToolOutput:
    call_id: str
    text: str
    type: Literal["tool_output"] = "tool_output"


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
    attempt: int
    max_retries: int
    seconds: float
    kind: str
    message: str
    type: Literal["retry"] = "retry"


@dataclass(frozen=True, slots=True)
class Summarising:
    """The model is writing a summary. A history entry follows, unless the work is interrupted."""

    type: Literal["summarising"] = "summarising"


@dataclass(frozen=True, slots=True)
class SubagentThought:
    """The thinking of one step of a subagent. Its other events stay in its own log."""

    task: str
    text: str
    type: Literal["subagent_thought"] = "subagent_thought"


_Passing = TextDelta | ThinkingDelta | Discarded | Retrying | Summarising | ToolStarted | ToolOutput | SubagentThought
Event = Entry | _Passing | Alert
Emit = Callable[[Event], None]
USER_COMMAND = "user_command"  # Owns two notes: the command that the user ran, and then its outcome.
TASK = "task."  # With a task's id, it owns the notes of its start and its end.

STOP_EXPLANATIONS = {
    "interrupted": "Interrupted.",
    "length": "The reply reached the model's output limit.",
    "max_steps": "The turn reached its step limit (--max-steps).",
    "max_cost": "The run reached its cost limit (--max-cost).",
    "timeout": "The turn reached its time limit (--timeout).",
    "loop": "The turn was ended because the model kept repeating the same calls.",
}
