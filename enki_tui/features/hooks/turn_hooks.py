"""Runs the hooks of a session and its turns: SessionStart, UserPromptSubmit, Stop, and the like."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any

from enki_tui.core.entries import History, Notice, Reply, UserMessage
from enki_tui.core.errors import EnkiballError, Halt
from enki_tui.core.events import Alert, Event
from enki_tui.core.feature import Feature, RunTurn
from enki_tui.core.ports import Log
from enki_tui.core.text import inside_notice, one_line
from enki_tui.core.turn import Turn
from enki_tui.features.hooks.runner import HookRunner, run_in_turn
from enki_tui.features.hooks.verdict import Verdict

_MOST_RESTARTS = 8
_TOPIC = "hooks"


class TurnHooks(Feature):
    """Runs the hooks that are not tied to a tool call, and applies their verdicts."""

    def __init__(self, runner: HookRunner, warn: Callable[[str], None]) -> None:
        """`warn` shows warnings that come up outside a turn."""
        self.runner = runner
        self._warn = warn
        self._starting: asyncio.Task[list[Verdict]] | None = None
        self._notifying: set[asyncio.Task[None]] = set()
        self.has_halted = False  # A Stop hook has answered "continue": false.
        self._has_started = False
        self._was_summarised = False
        self._start_context = ""  # The output of the SessionStart hooks.

    def beside(self) -> None:
        """Disabled in subagents and side turns: these hooks are about the main conversation."""

    def enter(self, log: Log) -> None:
        self._log = log
        self._start_context = ""
        self._was_summarised = False

    def warm_up(self) -> None:
        if not self._has_started:
            self._has_started = True
            self._start("resume" if self._log.conversation.messages else "startup")

    def _start(self, source: str) -> None:
        self._starting = asyncio.create_task(self._run_all("SessionStart", [source], {"source": source}))

    def notify(self, kind: str, title: str, message: str) -> None:
        """Start the Notification hooks. Nothing waits for them but the session's end."""

        async def run() -> None:
            details = {"notification_type": kind, "title": title, "message": message}
            for verdict in await self._run_all("Notification", [kind], details):
                _report_warnings(verdict, self._warn)

        if self.runner.hooks("Notification", [kind]):
            self._notifying.add(task := asyncio.create_task(run()))
            task.add_done_callback(self._notifying.discard)

    async def leave(self) -> None:
        if self._notifying:
            await asyncio.wait(self._notifying)
        starting = self._starting
        had_started = self._has_started
        self._starting = None
        self._has_started = False
        if starting and starting.cancel():
            await asyncio.wait([starting])
        if had_started:
            for verdict in await self._run_all("SessionEnd", None, {"reason": "other"}):
                _report_warnings(verdict, self._warn)
        for verdict in self.runner.take_late_verdicts():
            _report_warnings(verdict, self._warn)

    async def _run_all(self, event: str, names: list[str] | None, details: dict[str, Any]) -> list[Verdict]:
        return [await self.runner.run(hook, self._log, details) for hook in self.runner.hooks(event, names)]

    def observe(self, event: Event) -> None:
        if isinstance(event, History) and event.reason == "summary":
            self._was_summarised = True

    async def facts(self, turn: Turn) -> Mapping[str, str]:
        for verdict in self.runner.take_late_verdicts():
            _report_warnings(verdict, lambda text: turn.emit(Alert(text)))
            if verdict.context:
                turn.record(Notice(inside_notice(verdict.context)))
        if self._was_summarised and not self._starting:
            self._was_summarised = False
            self._start("compact")
        if self._starting:
            verdicts = await asyncio.shield(self._starting)  # After an interrupt, the next turn waits for them.
            self._starting = None
            for verdict in verdicts:
                _report_warnings(verdict, lambda text: turn.emit(Alert(text)))
            self._start_context = (
                "\n\n".join(verdict.context for verdict in verdicts if verdict.context) or self._start_context
            )
        return {_TOPIC: inside_notice(self._start_context)} if self._start_context else {}

    async def wrap_turn(self, turn: Turn, proceed: RunTurn) -> None:
        for restarts in range(_MOST_RESTARTS + 1):
            await proceed()
            objections = await self._objections_to_stopping(turn, restarts > 0)
            if not objections:
                return
            if restarts < _MOST_RESTARTS:
                turn.emit(Alert(f"A Stop hook sends the model back: {one_line(objections, 200)}"))
                turn.inbox.put(Notice(inside_notice(f"A hook says that you are not done: {objections}")))
        turn.emit(Alert(f"A Stop hook still objects after {_MOST_RESTARTS} more tries: {objections}"))
        raise Halt("unmet")

    async def _objections_to_stopping(self, turn: Turn, is_retry: bool) -> str:
        self.has_halted = False
        last = turn.log.conversation.messages[-1]
        objections: list[str] = []
        details = {"stop_hook_active": is_retry, "last_assistant_message": last.text if isinstance(last, Reply) else ""}
        for hook in self.runner.hooks("Stop"):
            verdict = await run_in_turn(self.runner, hook, turn, details)
            if verdict.halts:
                self.has_halted = True
                return ""
            if verdict.blocked:
                objections.append(verdict.blocked)
        return "\n".join(objections)

    async def admit(self, turn: Turn, message: UserMessage) -> None:
        contexts = []
        for hook in self.runner.hooks("UserPromptSubmit"):
            verdict = await run_in_turn(self.runner, hook, turn, {"prompt": message.text})
            if verdict.blocked:
                raise EnkiballError("hook", f"A hook blocked this message: {verdict.blocked}")
            contexts.append(verdict.context)
        for context in filter(None, contexts):
            turn.record(Notice(inside_notice(context)))

    async def before_compaction(self, turn: Turn, *, by_user: bool) -> None:
        trigger = "manual" if by_user else "auto"
        for hook in self.runner.hooks("PreCompact", [trigger]):
            verdict = await run_in_turn(self.runner, hook, turn, {"trigger": trigger})
            if verdict.blocked:
                if by_user:
                    raise EnkiballError("hook", f"A hook blocked the compaction: {verdict.blocked}")
                turn.emit(Alert(f"A hook objects to the compaction, but the turn needs the room: {verdict.blocked}"))


def _report_warnings(verdict: Verdict, warn: Callable[[str], None]) -> None:
    """A session's start and end cannot be blocked, so an objection is one more warning."""
    for text in filter(None, (*verdict.warnings, verdict.blocked)):
        warn(text)
