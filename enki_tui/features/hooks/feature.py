"""What each event's hooks are told, and what their verdicts do."""

import asyncio
import json
from dataclasses import replace
from typing import Any

from enki_tui.config.hook_settings import Hook, matcher_pattern
from enki_tui.core.entries import Notice, Reply, UserMessage
from enki_tui.core.errors import EnkiballError, Failure, Halt
from enki_tui.core.events import Alert
from enki_tui.core.feature import CallTool, Feature, RunTurn
from enki_tui.core.ports import Log
from enki_tui.core.text import inside_notice
from enki_tui.core.tool import CallContext, Outcome
from enki_tui.core.tool_names import ALIASES
from enki_tui.core.turn import Turn
from enki_tui.features.hooks.runner import HookRunner, Verdict

_MOST_RESTARTS = 8
# What a hook that was written for another agent calls our arguments.
_THEIR_ARGUMENTS = {"path": "file_path", "old_text": "old_string", "new_text": "new_string"}


async def _heard(runner: HookRunner, hook: Hook, turn: Turn, details: dict[str, Any]) -> Verdict:
    verdict = await runner.run(hook, turn.log, details)
    for warning in verdict.warnings:
        turn.emit(Alert(warning))
    return verdict


def _halt_of(verdict: Verdict) -> Halt | None:
    return Halt("error", Failure("hook", f"A hook ended the turn: {verdict.blocked}")) if verdict.halts else None


class ToolHooks(Feature):
    """Outside the gate, which therefore judges the arguments that a hook has changed."""

    def __init__(self, runner: HookRunner) -> None:
        self._runner = runner

    async def wrap_tool(self, context: CallContext, proceed: CallTool) -> Outcome:
        names = [context.call.name, *(theirs for theirs, ours in ALIASES.items() if ours == context.call.name)]
        told: list[str] = []
        for hook in self._runner.hooks("PreToolUse", names):
            verdict = await _heard(self._runner, hook, context.turn, _about(context, hook))
            if verdict.blocked:
                reason = f"A hook blocked this call: {verdict.blocked}"
                return Outcome(
                    f"Refused: {reason}", "denied", {"summary": "refused", "reason": reason}, halt=_halt_of(verdict)
                )
            context = _changed_by(verdict, context, hook)
            told += [verdict.context, "A hook changed this call's arguments." * (verdict.new_input is not None)]
        outcome = await proceed(context)
        for hook in self._runner.hooks("PostToolUse", names) if context.trace.started else ():
            verdict = await _heard(
                self._runner, hook, context.turn, _about(context, hook) | {"tool_response": outcome.text}
            )
            told += [verdict.context, f"A hook objects: {verdict.blocked}" if verdict.blocked else ""]
            outcome = replace(outcome, halt=outcome.halt or _halt_of(verdict))
        notice = inside_notice("\n".join(filter(None, told)))
        return replace(outcome, text=f"{outcome.text}\n\n<sys-notice>{notice}</sys-notice>") if notice else outcome


def _is_theirs(hook: Hook, tool: str) -> bool:
    return not matcher_pattern(hook.matcher).fullmatch(tool)


def _about(context: CallContext, hook: Hook) -> dict[str, Any]:
    arguments = context.call.parsed()
    if _is_theirs(hook, context.call.name):
        arguments |= {theirs: arguments[ours] for ours, theirs in _THEIR_ARGUMENTS.items() if ours in arguments}
        if "path" in arguments and (resolved := (*context.effects.reads, *context.effects.writes)):
            arguments["file_path"] = str(resolved[0])
    return {"tool_name": context.call.name, "tool_input": arguments, "tool_use_id": context.call.id}


def _changed_by(verdict: Verdict, context: CallContext, hook: Hook) -> CallContext:
    if (arguments := verdict.new_input) is not None:
        if _is_theirs(hook, context.call.name):
            renamed = {ours: arguments[theirs] for ours, theirs in _THEIR_ARGUMENTS.items() if theirs in arguments}
            arguments = {
                key: value for key, value in arguments.items() if key not in _THEIR_ARGUMENTS.values()
            } | renamed
        # An earlier hook's yes was to other arguments.
        call, advice = replace(context.call, arguments=json.dumps(arguments)), context.advice.replace("allow", "")
        context = replace(context, call=call, advice=advice)
    return replace(context, advice=verdict.decision) if verdict.decision and context.advice != "ask" else context


class TurnHooks(Feature):
    def __init__(self, runner: HookRunner) -> None:
        self.runner = runner
        self._starting: asyncio.Task[list[Verdict]] | None = None
        self._has_started = False
        self._opening: list[str] = []  # What the SessionStart hooks gave, until the first message.

    def beside(self) -> None:
        """A question on the side is no part of the session."""

    def enter(self, log: Log) -> None:
        self._log = log

    def warm_up(self) -> None:
        if not self._has_started:
            self._has_started = True
            source = "resume" if self._log.conversation.messages else "startup"
            self._starting = asyncio.create_task(self._run_all("SessionStart", [source], {"source": source}))

    async def leave(self) -> None:
        starting, had_started, self._starting, self._has_started = self._starting, self._has_started, None, False
        if starting and starting.cancel():
            await asyncio.wait([starting])
        if had_started:
            await self._run_all("SessionEnd", None, {"reason": "other"})

    async def _run_all(self, event: str, names: list[str] | None, details: dict[str, Any]) -> list[Verdict]:
        return [await self.runner.run(hook, self._log, details) for hook in self.runner.hooks(event, names)]

    async def wrap_turn(self, turn: Turn, proceed: RunTurn) -> None:
        starting, self._starting = self._starting, None
        for verdict in await starting if starting else ():
            for warning in filter(None, (*verdict.warnings, verdict.blocked)):
                turn.emit(Alert(warning))
            if verdict.context:
                self._opening.append(verdict.context)
        for restarts in range(_MOST_RESTARTS + 1):
            await proceed()
            if not (objections := await self._objections_to_stopping(turn, restarts > 0)):
                return
            if restarts < _MOST_RESTARTS:
                turn.inbox.put(Notice(inside_notice(f"A hook says that you are not done: {objections}")))
        turn.emit(Alert(f"A Stop hook still objects after {_MOST_RESTARTS} more tries: {objections}"))

    async def _objections_to_stopping(self, turn: Turn, again: bool) -> str:
        last, objections = turn.log.conversation.messages[-1], list[str]()
        details = {"stop_hook_active": again, "last_assistant_message": last.text if isinstance(last, Reply) else ""}
        for hook in self.runner.hooks("Stop"):
            if (verdict := await _heard(self.runner, hook, turn, details)).halts:
                return ""
            objections += filter(None, [verdict.blocked])
        return "\n".join(objections)

    async def admit(self, turn: Turn, message: UserMessage) -> None:
        contexts = []
        for hook in self.runner.hooks("UserPromptSubmit"):
            if (verdict := await _heard(self.runner, hook, turn, {"prompt": message.text})).blocked:
                raise EnkiballError("hook", f"A hook blocked this message: {verdict.blocked}")
            contexts.append(verdict.context)
        opening, self._opening = self._opening, []
        for context in filter(None, (*opening, *contexts)):
            turn.record(Notice(inside_notice(context)))

    async def before_compaction(self, turn: Turn, *, by_user: bool) -> None:
        trigger = "manual" if by_user else "auto"
        for hook in self.runner.hooks("PreCompact", [trigger]):
            if blocked := (await _heard(self.runner, hook, turn, {"trigger": trigger})).blocked:
                if by_user:
                    raise EnkiballError("hook", f"A hook blocked the compaction: {blocked}")
                turn.emit(Alert(f"A hook objects to the compaction, but the turn needs the room: {blocked}"))
