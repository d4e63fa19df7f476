"""A session's background commands and subagents, and the patterns that put several agents on one message."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from enki_tui.core.entries import Entry
from enki_tui.core.events import Emit
from enki_tui.core.subscribers import Unsubscribe
from enki_tui.core.text import well_formed
from enki_tui.core.timeline import on_the_line
from enki_tui.features.tasks import Delegation
from enki_tui.features.tasks.patterns import Handoff, Pattern, Replication, Team
from enki_tui.features.tasks.replicas import Consensus
from enki_tui.runtime.controller import Controller
from enki_tui.sessions.family import child_log
from enki_tui.sessions.record import Record

__all__ = ["AnyPattern", "Consensus", "Delegation", "Handoff", "Replication", "TaskActions", "TaskStatus", "Team"]

AnyPattern = TypeVar("AnyPattern", bound=Pattern)


@dataclass(frozen=True, slots=True)
class TaskStatus:
    """A snapshot of a background command or a subagent, for display."""

    id: str
    label: str
    title: str
    kind: str  # "command" or "agent".
    state: str
    is_live: bool
    description: str  # Its state, its duration and what it is doing.
    recent_output: str


class TaskActions:
    """Lists, follows and stops a session's tasks."""

    def __init__(self, controller: Controller) -> None:
        self._agent = controller.agent
        self._tasks = controller.agent.features.tasks

    def listed(self, kind: str | None = None) -> list[TaskStatus]:
        """The oldest first."""
        return [
            TaskStatus(
                task.id, task.label, task.title, task.kind, task.state, task.is_live, task.description, task.output
            )
            for task in self._tasks.all.values()
            if kind in (None, task.kind)
        ]

    def output(self, task_id: str, most_bytes: int) -> str:
        """The end of it. It may read from disk."""
        return self._tasks.output_of(self._tasks.all[task_id], most_bytes)

    def transcript(self, task_id: str) -> Iterator[Entry]:
        """A subagent's entries up to now, the newest first."""
        log = Record(child_log(self._agent.session.path, task_id))
        return on_the_line(log.backwards(log.path.stat().st_size if log.path.exists() else 0))

    def subscribe(self, task_id: str, listener: Emit) -> Unsubscribe:
        """To a subagent's events that `transcript` lacks, starting with the reply that it is writing."""
        task = self._tasks.all[task_id]
        for event in task.streaming():
            listener(event)
        task.watchers.append(listener)
        return lambda: task.watchers.remove(listener)

    def leave_commands_running(self) -> list[asyncio.Task[None]]:
        """Take the live commands out of the session, so that they outlast it. Cancelling one kills it."""
        return [task.running for task in self._tasks.leave_commands_running() if task.running]

    def send(self, task_id: str, text: str) -> None:
        """Raises ConfigError."""
        self._tasks.all[task_id].steer(text)

    async def stop(self, task_id: str) -> None:
        await self._tasks.all[task_id].stop()

    @contextlib.contextmanager
    def pattern_for(self, message: str, make: Callable[[Delegation], AnyPattern]) -> Iterator[AnyPattern]:
        """The turn that gets this message meanwhile follows the pattern."""
        pattern = make(self._agent.features.delegation)
        cancel = self._agent.features.patterns.plan(well_formed(message), pattern)
        try:
            yield pattern
        finally:
            cancel()
