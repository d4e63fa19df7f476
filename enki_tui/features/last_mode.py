"""Keeps the mode in the log, so that a session does not lose plan or ask mode by being resumed."""

from collections.abc import Mapping

from enki_tui.config.settings import Mode
from enki_tui.core.entries import Note
from enki_tui.core.feature import Feature
from enki_tui.core.history import OF_THE_SESSION
from enki_tui.core.ports import Log
from enki_tui.core.turn import Turn
from enki_tui.sandbox.permissions import Permissions

_OWNER = f"{OF_THE_SESSION}mode"
_BY_STRICTNESS: tuple[Mode, ...] = ("auto", "ask", "plan")


class LastMode(Feature):
    """A log can only make the mode stricter."""

    def __init__(self, permissions: Permissions, *, is_interactive: bool) -> None:
        self._permissions = permissions
        self._is_interactive = is_interactive
        self._open_log: Log | None = None  # From a turn until the session is left, after which another may have it.

    def beside(self) -> None:
        """The mode is the session's."""

    def restore(self, log: Log) -> list[str]:
        """For a resumed session. Returns what the user should know."""
        last = _stored_in(log)
        mode = self._permissions.mode
        if _BY_STRICTNESS.index(last) <= _BY_STRICTNESS.index(mode):
            return []
        if not self._is_interactive:  # A script plans in one run, and carries the plan out in the next.
            return [f"This session was last in {last} mode, and this run is in {mode} mode. --mode {last} keeps it."]
        self._permissions.mode = last
        return [f"This session is still in {last} mode. /mode {mode} ends that."]

    async def facts(self, turn: Turn) -> Mapping[str, str]:
        self._open_log = turn.log
        self._store_in(turn.log)
        return {}

    async def leave(self) -> None:
        log = self._open_log
        self._open_log = None
        if log and self._is_interactive:  # The user may have switched since the last request.
            self._store_in(log)

    def _store_in(self, log: Log) -> None:
        if _stored_in(log) != self._permissions.mode:
            log.append(Note(_OWNER, {"mode": self._permissions.mode}))


def _stored_in(log: Log) -> Mode:
    note = log.conversation.notes.get(_OWNER)
    return next((mode for mode in _BY_STRICTNESS if note and note.data.get("mode") == mode), "auto")
