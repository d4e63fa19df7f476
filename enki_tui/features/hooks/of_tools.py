"""The hooks before and after a tool call: what they are told, and what their verdicts do."""

import json
import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

from enki_tui.config.hook_settings import Hook, matcher_pattern
from enki_tui.core.errors import Failure, Halt
from enki_tui.core.feature import CallTool, Feature
from enki_tui.core.text import inside_notice
from enki_tui.core.tool import CallContext, Outcome
from enki_tui.core.tool_names import ALIASES
from enki_tui.features.hooks.runner import HookRunner, Verdict, heard

_THEIR_NAMES = {ours: theirs for theirs, ours in ALIASES.items()}
_THEIR_ARGUMENTS = {"path": "file_path", "old_text": "old_string", "new_text": "new_string"}


class ToolHooks(Feature):
    """Outside the gate, which therefore judges the arguments that a hook has changed."""

    def __init__(self, runner: HookRunner) -> None:
        self._runner = runner

    async def wrap_tool(self, context: CallContext, proceed: CallTool) -> Outcome:
        names = _names_of(context.call.name)
        told: list[str] = []
        for hook in self._runner.hooks("PreToolUse", names):
            verdict = await heard(self._runner, hook, context.turn, _about(context, hook))
            if verdict.blocked:
                reason = f"A hook blocked this call: {verdict.blocked}"
                return Outcome.refusal(reason, _halt_of(verdict))
            if verdict.new_input is not None:
                context = _with_arguments(verdict.new_input, context, hook)
                told.append("A hook changed this call's arguments.")
            if verdict.decision and context.advice != "ask":
                context = replace(context, advice=verdict.decision, advice_reason=verdict.reason)
            told.append(verdict.context)
        outcome = await proceed(context)
        for hook in self._runner.hooks("PostToolUse", names) if context.trace.started else ():
            details = _about(context, hook) | {"tool_response": outcome.text}
            verdict = await heard(self._runner, hook, context.turn, details)
            told += [verdict.context, f"A hook objects: {verdict.blocked}" if verdict.blocked else ""]
            outcome = replace(outcome, halt=outcome.halt or _halt_of(verdict))
        notice = inside_notice("\n".join(filter(None, told)))
        return replace(outcome, text=f"{outcome.text}\n\n<sys-notice>{notice}</sys-notice>") if notice else outcome


def without_a_tool(hooks: Iterable[Hook], tools: Collection[str]) -> list[Hook]:
    """An MCP server's tools may be yet to come."""
    names = [name for tool in tools for name in _names_of(tool)]
    of_tools = (hook for hook in hooks if hook.event.endswith("ToolUse") and "mcp" not in hook.matcher)
    return [hook for hook in of_tools if not any(map(matcher_pattern(hook.matcher).fullmatch, names))]


def _names_of(tool: str) -> list[str]:
    return [tool, _THEIR_NAMES.get(tool, tool)]


def _halt_of(verdict: Verdict) -> Halt | None:
    return Halt("error", Failure("hook", f"A hook ended the turn: {verdict.blocked}")) if verdict.halts else None


def _is_theirs(hook: Hook, tool: str) -> bool:
    """Whether the matcher calls the tool as another agent does. Its script then expects that agent's names too."""
    ours, theirs = _names_of(tool)
    loose = matcher_pattern(hook.matcher)
    exact = re.compile(loose.pattern)  # Only their letter case tells Edit from edit.
    return not loose.fullmatch(ours) or bool(exact.fullmatch(theirs) and not exact.fullmatch(ours))


def _about(context: CallContext, hook: Hook) -> dict[str, Any]:
    name, arguments = context.call.name, context.call.parsed()
    if _is_theirs(hook, name):
        name = _THEIR_NAMES[name]
        arguments |= {theirs: arguments[ours] for ours, theirs in _THEIR_ARGUMENTS.items() if ours in arguments}
        if "path" in arguments and (resolved := (*context.effects.reads, *context.effects.writes)):
            arguments["file_path"] = str(resolved[0])
    return {"tool_name": name, "tool_input": arguments, "tool_use_id": context.call.id}


def _with_arguments(arguments: dict[str, Any], context: CallContext, hook: Hook) -> CallContext:
    if _is_theirs(hook, context.call.name):
        # It was given some under two names, and may give both back: the one that it changed counts.
        given, arguments = _about(context, hook)["tool_input"], dict(arguments)
        for ours, theirs in _THEIR_ARGUMENTS.items():
            if theirs in arguments and ((value := arguments.pop(theirs)) != given.get(theirs) or ours not in arguments):
                arguments[ours] = value
    # An earlier hook's yes was to other arguments.
    advice = "ask" if context.advice == "ask" else ""
    return replace(context, call=replace(context.call, arguments=json.dumps(arguments)), advice=advice)
