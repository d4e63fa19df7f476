"""Stops all work once the workspace has been deleted or renamed, so that nothing makes it anew."""

import os
import shlex
from dataclasses import replace
from pathlib import Path

from enki_tui.core.errors import EnkiballError
from enki_tui.core.feature import CallTool, Feature, RunTurn
from enki_tui.core.ports import Log
from enki_tui.core.tool import CallContext, Outcome
from enki_tui.core.turn import Turn


class WorkspaceGuard(Feature):
    def __init__(self, workspace: Path, saved_sessions: Path) -> None:
        self._workspace = workspace
        self._saved_sessions = saved_sessions
        self._log: Log | None = None

    def enter(self, log: Log) -> None:
        self._log = log

    def check(self) -> None:
        if problem := self._problem():
            raise EnkiballError("storage", problem)

    async def prepare(self, turn: Turn) -> None:
        self.check()

    async def wrap_turn(self, turn: Turn, proceed: RunTurn) -> None:
        await proceed()
        self.check()  # The model has had its last word, but a script must not take the work for done.

    async def wrap_tool(self, context: CallContext, proceed: CallTool) -> Outcome:
        if problem := self._problem():
            text = f"Not run. {problem}\nNo tool works until then. Stop, and tell the user."
            return Outcome(text, "failed", {"summary": "the workspace is gone"})
        outcome = await proceed(context)
        if (problem := self._problem()) and problem not in outcome.text:
            return replace(outcome, text=f"{outcome.text}\n[{problem}]")
        return outcome

    def _problem(self) -> str:
        # A link that was left in its place does not help: the path policy holds real paths.
        if os.path.isdir(self._workspace) and os.path.realpath(self._workspace) == str(self._workspace):
            return ""
        way_on = "start Enkiball in its new place."
        if self._log and self._log.path.is_relative_to(self._saved_sessions) and self._log.path.exists():
            way_on = f"quit and run this in its new place: enkiball --resume {shlex.quote(self._log.path.stem)}"
        return f"The workspace {self._workspace} is gone: it was moved, renamed or deleted. Put it back, or {way_on}"
