"""Tells the model where and when it is working."""

import contextlib
import platform
from collections.abc import Mapping
from datetime import datetime, timedelta

from enki_tui.core.entries import Notice
from enki_tui.core.errors import EnkiballError
from enki_tui.core.feature import Feature
from enki_tui.core.text import counted, head, one_line, plain
from enki_tui.core.turn import Turn
from enki_tui.sandbox.git.repositories import branch_of
from enki_tui.sandbox.sandbox import Sandbox

_GIT_STATUS = (
    "git -c core.fsmonitor=false --no-optional-locks status --porcelain --branch -- . 2>/dev/null | head -n 1002"
)
_GIT_SECONDS = 2
_CHANGES_SHOWN = 5
_TIME_HOLDS_BETWEEN_TURNS = timedelta(minutes=5)
_TIME_HOLDS_IN_A_TURN = timedelta(hours=1)
_TIME_FORMAT = "It is %Y-%m-%d %H:%M %z"


class EnvironmentContext(Feature):
    """Supplies the workspace, the platform, the time and the project's git state as facts."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._workspace = sandbox.permissions.paths.workspace

    async def facts(self, turn: Turn) -> Mapping[str, str]:
        location = plain(f"Workspace: {self._workspace} on {platform.system()} {platform.machine()}.")
        told = turn.log.conversation.told
        facts = {"place": location, "date": _time_of_day(told.get("date"), at_start=turn.steps == 0)}
        # The project's state is sent once per workspace: after that the model can check it with its tools.
        has_changed = "place" in told and told["place"].text != location
        if has_changed or "project" not in told or "place" not in told:
            facts["project"] = await self._git_state()
            if (self._workspace / ".venv/pyvenv.cfg").exists():
                facts["project"] += " It has a Python virtualenv in .venv, not on PATH."
            if has_changed:
                facts["project"] += " Earlier messages had another workspace, so their paths may no longer hold."
        return facts

    async def _git_state(self) -> str:
        top = self._sandbox.repository.top
        if top is None:
            return "It is not a git repository."
        status = await self._status()
        if not status:
            branch = plain(branch_of(top))
            return f"It is a git repository{f', on branch {branch}' if branch else ''}."
        branch_line, *changes = status
        state = f"Git at the start: {one_line(branch_line.removeprefix('## '), 100)}; "
        if changes:
            number = "over 1,000 changes" if len(changes) > 1_000 else counted(len(changes), "change")
            state += f"{number} ({head(', '.join(change.strip() for change in changes[:_CHANGES_SHOWN]), 160)})."
        else:
            state += "clean."
        if top != self._workspace:
            state += " Without needs git, the rest of this repository is hidden and looks deleted: give git a path."
        return state

    async def _status(self) -> list[str]:
        """Run `git status`, but only in the sandbox, because a repository's settings can make it run a program."""
        if not (
            self._sandbox.permissions.sandboxed and (await self._sandbox.probe()).backend and self._sandbox.is_accepted
        ):
            return []
        output = bytearray()
        with contextlib.suppress(EnkiballError):
            await self._sandbox.run(
                _GIT_STATUS, output.extend, cwd=self._workspace, timeout=_GIT_SECONDS, read_only=True
            )
        return plain(output.decode(errors="replace")).splitlines() if output.startswith(b"## ") else []


def _time_of_day(last: Notice | None, *, at_start: bool) -> str:
    """The text that the model has, for as long as that is near enough: each new one is another message."""
    now = datetime.now().astimezone()
    with contextlib.suppress(ValueError):
        then = datetime.strptime(last.text.partition(" (")[0] if last else "", _TIME_FORMAT)
        is_recent = abs(now - then) < (_TIME_HOLDS_BETWEEN_TURNS if at_start else _TIME_HOLDS_IN_A_TURN)
        if last and is_recent and (then.date(), then.utcoffset()) == (now.date(), now.utcoffset()):
            return last.text
    return now.strftime(f"{_TIME_FORMAT} (%Z, %a).")
