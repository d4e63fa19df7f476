"""Brings the end of each background task to the model exactly once, whenever its next turn is."""

import contextlib

from enki_tui.core.entries import Note, Notice
from enki_tui.core.errors import EnkiballError
from enki_tui.core.events import TASK, Event
from enki_tui.core.turn import Turn

_LEFT_OVER = "unreported_tasks"


class Reports:
    def __init__(self) -> None:
        self.waiting: dict[str, Notice] = {}  # By the task's id, until the model has them.
        self._turn: Turn | None = None

    def add(self, task_id: str, report: Notice) -> None:
        self.waiting[task_id] = report
        if self._turn:
            self._turn.inbox.put(report)

    def withdraw(self, task_id: str) -> None:
        if (report := self.waiting.pop(task_id, None)) and self._turn:
            self._turn.inbox.withdraw(report)

    def hand_to(self, turn: Turn) -> None:
        self._turn = turn
        if (left := turn.log.conversation.notes.get(_LEFT_OVER)) and left.data:
            self.waiting = {task_id: Notice(str(text)) for task_id, text in left.data.items()} | self.waiting
            turn.record(Note(_LEFT_OVER, {}))
        for report in self.waiting.values():  # A front end may have emptied the inbox.
            turn.inbox.withdraw(report)
            turn.inbox.put(report)

    def observe(self, event: Event) -> None:
        if isinstance(event, Notice):
            self.waiting = {task_id: report for task_id, report in self.waiting.items() if report.text != event.text}

    def put_by(self) -> None:
        """For whoever resumes the session, whose model would otherwise think that its servers still run."""
        if self._turn and (texts := {task_id: report.text for task_id, report in self.waiting.items()}):
            with contextlib.suppress(EnkiballError):
                self._turn.log.append(Note(_LEFT_OVER, texts))
        for task_id in list(self.waiting):
            self.withdraw(task_id)


def is_worth_a_turn(event: Event) -> bool:
    """Whether a task has ended by itself, with a report that waits for the model."""
    data = event.data if isinstance(event, Note) and event.owner.startswith(TASK) else {}
    return bool(data.get("background")) and data.get("state") in ("done", "failed")
