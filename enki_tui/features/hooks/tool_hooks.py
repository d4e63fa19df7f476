"""The hooks before and after a tool call: which of them run, and what their verdicts do."""

import json
import os
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from enki_tui.config.hook_settings import TOOL_EVENTS, Hook
from enki_tui.config.tool_names import ALIASES, NAMES_OF_SOME_CALLS, their_names
from enki_tui.core.errors import Failure, Halt, ToolError
from enki_tui.core.feature import CallTool, Feature
from enki_tui.core.text import inside_notice
from enki_tui.core.tool import CallContext, Effects, Outcome
from enki_tui.features.hooks.payloads import CallForHook, names_of
from enki_tui.features.hooks.runner import HookRunner, run_in_turn
from enki_tui.features.hooks.verdict import Verdict
from enki_tui.sandbox.policy import PathPolicy, within


@dataclass
class ToolHooks(Feature):
    """Runs the PreToolUse and PostToolUse hooks. The gate then checks any arguments that a hook has changed."""

    runner: HookRunner
    policy: PathPolicy
    # A hook runs if its `if` rule may match the call. Its approval counts only if the rule surely matches all of it.
    may_fit: Callable[[str, CallContext, PathPolicy], bool]
    surely_fits: Callable[[Sequence[str], CallContext, PathPolicy], bool]
    copy_of: Path | None = None  # In a subagent's worktree: the workspace that it is a copy of.

    async def wrap_tool(self, context: CallContext, proceed: CallTool) -> Outcome:
        notes: list[str] = []
        for hook in self.runner.hooks("PreToolUse"):
            if not (call := self._call_for(hook, context)):
                continue
            verdict = await self._verdict_before(call, context)
            if verdict.blocked:
                return Outcome.refusal(f"A hook blocked this call: {verdict.blocked}", _halt_of(verdict))
            approves = verdict.decision == "allow" and self._may_approve(hook, context)
            if verdict.new_input is not None:
                context = _with_arguments(call.arguments_from(verdict.new_input), context)
                notes.append("A hook changed this call's arguments.")
            if verdict.decision == "ask" and context.advice != "ask":
                reason = f"A hook wants you to look at it. {verdict.reason}".strip()
                context = replace(context, advice="ask", advice_reason=reason)
            elif approves and context.advice != "ask":
                context = replace(context, advice="allow", advice_reason=verdict.reason)
            notes.append(verdict.context)
        outcome = await proceed(context)
        after_hooks = self.runner.hooks("PostToolUse") if context.trace.started else []
        for hook in after_hooks:
            if not (call := self._call_for(hook, context)):
                continue
            details = self._details(call, context) | {"tool_response": call.tool_response(outcome)}
            verdict = await run_in_turn(self.runner, hook, context.turn, details)
            notes.append(verdict.context)
            if verdict.blocked:
                notes.append(f"A hook objects: {verdict.blocked}")
            outcome = replace(outcome, halt=outcome.halt or _halt_of(verdict))
        notice = inside_notice("\n".join(filter(None, notes)))
        return replace(outcome, text=f"{outcome.text}\n\n<sys-notice>{notice}</sys-notice>") if notice else outcome

    async def _verdict_before(self, call: CallForHook, context: CallContext) -> Verdict:
        """Run a PreToolUse hook. A guard also runs for the file's other paths, where it can only block or ask."""
        verdict = await run_in_turn(self.runner, call.hook, context.turn, self._details(call, context))
        if verdict.blocked or not call.hook.is_guard:
            return verdict
        for path in self._other_paths(call):
            details = self._details(replace(call, other_path=path), context)
            if self.copy_of and within(path, self.copy_of):
                details["cwd"] = str(self.copy_of)
            other = await run_in_turn(self.runner, call.hook, context.turn, details)
            if other.blocked:
                return other
            if other.decision == "ask":
                verdict = replace(verdict, decision="ask", reason=other.reason)
        return verdict

    def _other_paths(self, call: CallForHook) -> list[Path]:
        """The file's path before symlinks were followed and, in a worktree, its path in the original workspace."""
        workspace = self.policy.workspace
        real_path = call.path
        if not (call.claude_name and real_path) or self.policy.is_scratch(real_path):
            return []
        paths = [real_path]
        if isinstance(name := call.arguments.get("path"), str):
            paths.append(Path(os.path.normpath(workspace / os.path.expanduser(name))))
        if self.copy_of:
            paths += [self.copy_of / path.relative_to(workspace) for path in paths if within(path, workspace)]
        return list(dict.fromkeys(paths))[1:]

    def _details(self, call: CallForHook, context: CallContext) -> dict[str, Any]:
        details = {"tool_name": call.name, "tool_input": call.tool_input, "tool_use_id": context.call.id}
        return details | {"cwd": str(self.policy.workspace)}

    def _call_for(self, hook: Hook, context: CallContext) -> CallForHook | None:
        """The call as this hook sees it, or None if the hook does not apply to it."""
        tool = context.call.name
        try:
            effects = self.policy.resolve_effects(context.effects)
            fits = all(self.may_fit(rule, context, self.policy) for rule in hook.conditions)
        except ToolError:  # The arguments are invalid, but a hook may still repair them.
            effects = Effects()
            fits = True
        if fits and any(map(hook.matches, (*names_of(tool, effects), *_other_names(effects)))):
            return CallForHook(hook, tool, context.call.parsed(), effects)
        return None

    def _may_approve(self, hook: Hook, context: CallContext) -> bool:
        return hook.may_allow and all(self.surely_fits([rule], context, self.policy) for rule in hook.conditions)


def without_a_tool(hooks: Iterable[Hook], tools: Collection[str]) -> list[Hook]:
    """The tool hooks whose matcher fits no tool.

    Hooks for MCP tools are not reported, since those tools may appear later. Nor are hooks in Claude Code's settings
    that name a tool which is only switched off here.
    """
    names = [name for tool in tools for name in (tool, *their_names(tool))]
    names += (name for name, tool in NAMES_OF_SOME_CALLS.items() if tool in tools)
    unmatched = []
    for hook in hooks:
        if hook.event in TOOL_EVENTS and "mcp" not in hook.matcher:
            known = [*names, *ALIASES] if hook.of_claude else names
            if not any(map(hook.matches, known)):
                unmatched.append(hook)
    return unmatched


def _other_names(effects: Effects) -> list[str]:
    return [name for tool in effects.also_called for name in (tool, *their_names(tool))]


def _halt_of(verdict: Verdict) -> Halt | None:
    return Halt("error", Failure("hook", f"A hook ended the turn: {verdict.blocked}")) if verdict.halts else None


def _with_arguments(arguments: dict[str, Any], context: CallContext) -> CallContext:
    # Drop an earlier hook's approval: it was given for other arguments.
    advice = "ask" if context.advice == "ask" else ""
    return replace(context, call=replace(context.call, arguments=json.dumps(arguments)), advice=advice)
