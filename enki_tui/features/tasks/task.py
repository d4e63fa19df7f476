"""One background command or subagent."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from enki_tui.core.entries import UserMessage
from enki_tui.core.errors import ConfigError, Halt
from enki_tui.core.events import Emit, Event
from enki_tui.core.inbox import Inbox
from enki_tui.core.text import one_line, well_formed
from enki_tui.core.tool import MAX_RESULT_BYTES, CallContext, Outcome

State = Literal["queued", "running", "done", "failed", "stopped"]
_STORED = ("id", "kind", "title", "name", "terms", "state", "background", "summary", "seconds", "blob")
_MOST_UNREAD = 1_000_000
_PAUSE_SECONDS = 0.3
_SILENCE_SECONDS = 3
_INBOX_SECONDS = 0.2
_PARENT_SECONDS = 30
_PASSED_ON = (
    "The user has just told this to the agent that gave you your task. Follow it where it limits or changes your "
    "task, and leave any new work to that agent:"
)
PROMPT_SECONDS = 10  # How long to wait for a prompt, unless the model says.


@dataclass(eq=False)
class Task:
    """The state and output of a command or a subagent, while it runs and afterwards."""

    id: str
    kind: Literal["command", "agent"]
    title: str
    name: str = ""
    terms: dict[str, Any] = field(default_factory=dict)  # The options that a subagent is resumed with.
    state: State = "queued"
    background: bool = False
    summary: str = ""  # What it is doing, and then how it ended.
    seconds: float | None = 0  # None if its end was never recorded.
    blob: str | None = None  # Its whole output, once it has ended.

    output: str = field(default="", repr=False)  # The latest output, while it runs.
    unread: str = field(default="", repr=False)  # The end of the output that the model has not been shown.
    unread_dropped: int = field(default=0, repr=False)  # The characters before that.
    outlasted_turn: int = 0  # The id of the last turn_end at which it was still running.
    is_given_up: bool = field(default=False, repr=False)  # It runs on, but is no longer the session's.
    was_read: bool = field(default=False, repr=False)
    last_output_at: float = field(default=0, repr=False)
    call: CallContext | None = field(default=None, repr=False)  # The one that started a command.
    report: str = field(default="", repr=False)  # A subagent's last reply.
    halt: Halt | None = field(default=None, repr=False)  # What ended a subagent early.
    outcome: Outcome | None = field(default=None, repr=False)
    began: float = field(default_factory=time.monotonic, repr=False)
    running: asyncio.Task[None] | None = field(default=None, repr=False)
    inbox: Inbox = field(default_factory=Inbox, repr=False)
    steered_by: Inbox | None = field(default=None, repr=False)  # That of the running turn, if it has waited for this.
    said_to_parent: list[str] = field(default_factory=list, repr=False)  # By the user, since then.
    watchers: list[Emit] = field(default_factory=list, repr=False)  # Each receives a subagent's events.
    streaming: Callable[[], Sequence[Event]] = field(default=tuple, repr=False)  # Returns the reply so far.

    @classmethod
    def restored(cls, data: dict[str, Any]) -> "Task":
        return cls(**{key: data[key] for key in _STORED if key in data})

    @property
    def stored(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in _STORED}

    @property
    def is_live(self) -> bool:
        return self.state in ("queued", "running")

    @property
    def label(self) -> str:
        return f"{self.id} ({self.name})" if self.name else self.id

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.began if self.is_live else self.seconds or 0

    @property
    def standing(self) -> str:
        duration = f"{self.elapsed:.0f} s" if self.is_live or self.seconds is not None else ""
        return ", ".join(filter(None, (self.state, duration, one_line(self.summary, 100))))

    @property
    def description(self) -> str:
        role = self.terms.get("role")
        return f"{role} · {self.standing}" if role and role != self.name else self.standing

    def steer(self, text: str) -> None:
        """A message from the user."""
        if not (self.kind == "agent" and self.is_live):
            raise ConfigError(f"{self.label} is no subagent at work. Ask the model to resume one that has ended.")
        self.inbox.put(UserMessage(well_formed(f"From the user, who is watching: {text}")))

    async def fetch_messages(self) -> bool:
        """Put into its inbox what the user has said to its parent, and return whether that was all.

        This is done only before a change, since an answer to the message would otherwise replace a finished report.
        """
        # A hook may refuse a message, so the parent must take it first. But the parent may wait for this one's slot.
        end = time.monotonic() + _PARENT_SECONDS
        while self.steered_by and self.steered_by.from_user():
            if time.monotonic() > end:
                return False
            await asyncio.sleep(_INBOX_SECONDS)
        for text in self.said_to_parent:
            self.inbox.put(UserMessage(f"{_PASSED_ON}\n{text}"))
        self.said_to_parent.clear()
        return True

    @property
    def heading(self) -> str:
        return f"Background task {self.label}, {one_line(self.title, 100)!r}: {self.standing}."

    @property
    def line(self) -> str:
        return f"{self.label}, {self.kind}: {self.standing}: {one_line(self.title, 30 if self.was_read else 100)}"

    @property
    def display(self) -> dict[str, Any]:
        return {"summary": f"{self.id} {self.state}", "task": self.id, "kind": self.kind}

    def add_output(self, text: str) -> None:
        self.output = (self.output + text)[-MAX_RESULT_BYTES:]
        self.unread_dropped += max(len(self.unread) + len(text) - _MOST_UNREAD, 0)
        self.unread = (self.unread + text)[-_MOST_UNREAD:]
        self.last_output_at = time.monotonic()

    @property
    def has_terminal(self) -> bool:
        return bool(self.call and self.call.effects.terminal)

    async def wait_for_prompt(self, seconds: float, *, or_silence: bool, inbox: Inbox | None = None) -> None:
        """Wait until it ends or seems to want input: its new output has paused in the middle of a line."""
        began = time.monotonic()
        while self.is_live and (now := time.monotonic()) < began + seconds:
            if inbox and inbox.from_user():
                return
            quiet = now - max(self.last_output_at, began)
            if self.unread and not self.unread.endswith("\n") and quiet > _PAUSE_SECONDS:
                return
            if or_silence and quiet > _SILENCE_SECONDS:
                return
            await self.wait(_PAUSE_SECONDS / 5)

    async def wait(self, seconds: float | None = None) -> None:
        if self.running and seconds != 0:
            await asyncio.wait([self.running], timeout=seconds)

    async def wait_unless_steered(self, inbox: Inbox, seconds: float = math.inf) -> None:
        """A message from the user ends the wait. Any thread may put one, so the inbox is polled."""
        end = time.monotonic() + seconds
        while self.running and not self.running.done() and not inbox.from_user() and time.monotonic() < end:
            await self.wait(min(end - time.monotonic(), _INBOX_SECONDS))

    def cancel(self) -> None:
        running = self.running
        if running is None:
            return

        def cancel_once() -> None:
            if not running.cancelling():  # A second cancellation would interrupt its clean-up.
                running.cancel()

        # Deferred, because a task that is cancelled before its first step would never record its end.
        running.get_loop().call_soon(cancel_once)

    async def stop(self) -> None:
        self.cancel()
        await self.wait()


Work = Callable[[Task], Awaitable[Outcome]]
