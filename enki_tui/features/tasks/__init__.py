"""Work that goes on beside the turn: background commands, subagents, and ways to use several."""

from enki_tui.features.tasks.board import Tasks
from enki_tui.features.tasks.delegation import Assignment, Delegation
from enki_tui.features.tasks.task import Task

__all__ = ["Assignment", "Delegation", "Task", "Tasks"]
