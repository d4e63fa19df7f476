"""The data that the library hands out."""

from dataclasses import asdict, dataclass, field
from typing import Any

from enki_tui.core.goals import GoalSummary


@dataclass
class ChatResult:
    """What a turn returns when it has ended, also after an interrupt."""

    content: str = ""  # All the text that the turn streamed, over all its steps.
    tool_calls: list[dict[str, Any]] = field(default_factory=list)
    thinking: str = ""
    interrupted: bool = False
    stop: str = field(default="done", compare=False, kw_only=True)  # Or "interrupted", or the limit that was reached.
    final_text: str = field(default="", compare=False, kw_only=True)  # The last reply alone.
    structured: Any = field(default=None, compare=False, kw_only=True)
    goal: GoalSummary | None = field(default=None, compare=False, kw_only=True)  # If the turn had one.


@dataclass
class LiveSnapshot:
    """The running or the last turn so far, as `Enkiball.capture` returns it."""

    content: str = ""
    thinking: str = ""
    tool_events: list[str] = field(default_factory=list)
    in_progress: bool = False
    started_at: float | None = None
    updated_at: float | None = None
    elapsed: float = 0.0


@dataclass
class RetryEvent:
    """Passed to `on_retry` when a request has failed and will be sent again."""

    attempt: int
    max_retries: int
    delay_seconds: int
    next_retry_at: float
    error: str


@dataclass
class TokenUsage:
    """The tokens that an `Enkiball` has used since it was made, or since `reset_token_usage`."""

    prompt_tokens: int = 0
    completion_tokens: int = 0
    total_tokens: int = 0

    def add(self, prompt: int, completion: int) -> None:
        self.prompt_tokens += prompt
        self.completion_tokens += completion
        self.total_tokens += prompt + completion

    def to_dict(self) -> dict[str, int]:
        return asdict(self)
