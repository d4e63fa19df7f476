"""Stops all work once the workspace has been deleted, renamed or replaced, so that nothing recreates it."""

import contextlib
import os
import shlex
import stat
from dataclasses import replace
from pathlib import Path

from enki_tui.core.errors import EnkiballError
from enki_tui.core.events import Alert
from enki_tui.core.feature import CallTool, Feature, RunTurn
from enki_tui.core.ports import Log
from enki_tui.core.tool import CallContext, Outcome
from enki_tui.core.turn import Turn
from enki_tui.sessions.departure import mark_replaced
from enki_tui.sessions.repository import folder_key


class WorkspaceGuard(Feature):
    """If another folder replaces the workspace, work stops once. After that warning, the user may continue in it."""

    def __init__(self, workspace: Path, saved_sessions: Path) -> None:
        self._workspace = workspace
        self._saved_sessions = saved_sessions
        self._log: Log | None = None
        self._accepted = _identity_of(workspace)
        self._reported = self._marked = self._accepted

    def enter(self, log: Log) -> None:
        self._log = log

    async def leave(self) -> None:
        self._mark_sessions_if_replaced()

    def check(self) -> None:
        """Raise if the workspace is gone. Called before a user's action, which accepts a replacement once reported."""
        if self._reported and self._reported == _identity_of(self._workspace):
            self._accepted = self._reported
        self._stop_if_lost(reports_to_user=True)

    async def prepare(self, turn: Turn) -> None:
        if turn.log is not self._log:
            return self._stop_if_lost(reports_to_user=False)
        before = self._accepted
        self.check()
        if self._accepted != before:
            turn.emit(Alert(f"The work goes on in the folder that is now at {self._workspace}."))
        return None

    async def wrap_turn(self, turn: Turn, proceed: RunTurn) -> None:
        await proceed()
        # Fail even though the model has finished, so that a script does not assume the work succeeded.
        self._stop_if_lost(reports_to_user=turn.log is self._log)

    async def wrap_tool(self, context: CallContext, proceed: CallTool) -> Outcome:
        if problem := self._problem():
            text = f"Not run. {problem}\nNo tool works now. Stop, and tell the user."
            return Outcome(text, "failed", {"summary": "the workspace is gone"})
        outcome = await proceed(context)
        if (problem := self._problem()) and problem not in outcome.text:
            return replace(outcome, text=f"{outcome.text}\n[{problem}]")
        return outcome

    def _stop_if_lost(self, *, reports_to_user: bool) -> None:
        if problem := self._problem():
            if reports_to_user:
                self._reported = _identity_of(self._workspace)
            raise EnkiballError("storage", problem)

    def _problem(self) -> str:
        present = _identity_of(self._workspace)
        if present and present == self._accepted:
            return ""
        next_step = "start Enkiball in its new place."
        if log := self._saved_log():
            next_step = f"quit and run this in its new place: enkiball --resume {shlex.quote(log.stem)}"
        opening = f"The workspace {self._workspace} is gone: it was moved, renamed or deleted"
        if present is None:
            return f"{opening}. Put it back, or {next_step}"
        self._mark_sessions_if_replaced()
        return (
            f"{opening}, and another folder has its name. Send your message again to go on in that one, or {next_step}"
        )

    def _mark_sessions_if_replaced(self) -> None:
        present = _identity_of(self._workspace)
        if present and present not in (self._accepted, self._marked):
            self._marked = present
            # If this fails, the sessions can be adopted only after the replacing folder is deleted.
            with contextlib.suppress(EnkiballError):
                mark_replaced(self._saved_sessions / folder_key(self._workspace), self._workspace)

    def _saved_log(self) -> Path | None:
        if self._log and self._log.path.is_relative_to(self._saved_sessions) and self._log.path.exists():
            return self._log.path
        return None


def _identity_of(folder: Path) -> tuple[int, int] | None:
    """The folder's device and inode, or None if it is gone. A symlink counts as gone: the policy holds real paths."""
    try:
        status = folder.stat()
    except OSError:
        return None
    if stat.S_ISDIR(status.st_mode) and os.path.realpath(folder) == str(folder):
        return status.st_dev, status.st_ino
    return None
