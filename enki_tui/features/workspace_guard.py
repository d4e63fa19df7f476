"""Stops all work once the workspace has been deleted, renamed or replaced, so that nothing makes it anew."""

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
    """Another folder in the workspace's place stops the work once. Having been told, the user may go on in it."""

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
        """Before something that the user has asked for."""
        if self._reported and self._reported == _identity_of(self._workspace):
            self._accepted = self._reported
        self._stop_if_lost(tells_user=True)

    async def prepare(self, turn: Turn) -> None:
        if turn.log is not self._log:
            return self._stop_if_lost(tells_user=False)
        before = self._accepted
        self.check()
        if self._accepted != before:
            turn.emit(Alert(f"The work goes on in the folder that is now at {self._workspace}."))
        return None

    async def wrap_turn(self, turn: Turn, proceed: RunTurn) -> None:
        await proceed()
        # The model has had its last word, but a script must not take the work for done.
        self._stop_if_lost(tells_user=turn.log is self._log)

    async def wrap_tool(self, context: CallContext, proceed: CallTool) -> Outcome:
        if problem := self._problem():
            text = f"Not run. {problem}\nNo tool works now. Stop, and tell the user."
            return Outcome(text, "failed", {"summary": "the workspace is gone"})
        outcome = await proceed(context)
        if (problem := self._problem()) and problem not in outcome.text:
            return replace(outcome, text=f"{outcome.text}\n[{problem}]")
        return outcome

    def _stop_if_lost(self, *, tells_user: bool) -> None:
        if problem := self._problem():
            if tells_user:
                self._reported = _identity_of(self._workspace)
            raise EnkiballError("storage", problem)

    def _problem(self) -> str:
        present = _identity_of(self._workspace)
        if present and present == self._accepted:
            return ""
        way_on = "start Enkiball in its new place."
        if log := self._saved_log():
            way_on = f"quit and run this in its new place: enkiball --resume {shlex.quote(log.stem)}"
        opening = f"The workspace {self._workspace} is gone: it was moved, renamed or deleted"
        if present is None:
            return f"{opening}. Put it back, or {way_on}"
        self._mark_sessions_if_replaced()
        return f"{opening}, and another folder has its name. Send your message again to go on in that one, or {way_on}"

    def _mark_sessions_if_replaced(self) -> None:
        present = _identity_of(self._workspace)
        if present and present not in (self._accepted, self._marked):
            self._marked = present
            with contextlib.suppress(EnkiballError):  # Then they are adopted only once that folder is deleted.
                mark_replaced(self._saved_sessions / folder_key(self._workspace), self._workspace)

    def _saved_log(self) -> Path | None:
        if self._log and self._log.path.is_relative_to(self._saved_sessions) and self._log.path.exists():
            return self._log.path
        return None


def _identity_of(folder: Path) -> tuple[int, int] | None:
    """None if it is gone. A link that was left in its place does not help: the path policy holds real paths."""
    try:
        status = folder.stat()
    except OSError:
        return None
    if stat.S_ISDIR(status.st_mode) and os.path.realpath(folder) == str(folder):
        return status.st_dev, status.st_ino
    return None
