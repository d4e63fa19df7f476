"""Accepts the calls that a model plainly meant, in whichever agent's words it has learnt."""

import json
from dataclasses import replace

from enki_tui.config.tool_names import PATCH
from enki_tui.core.entries import Part, Reply, ToolCall, ToolResult
from enki_tui.core.errors import ToolError
from enki_tui.core.feature import CallModel, CallTool, Feature
from enki_tui.core.ports import Request
from enki_tui.core.text import one_line
from enki_tui.core.tool import CallContext, Outcome, tool_named
from enki_tui.core.turn import Turn
from enki_tui.tools.patch.commands import runs_apply_patch
from enki_tui.tools.translation import AFTER_A_PATCH, is_another_name, is_built_in, translated


class Translation(Feature):
    """Rewrites calls before they are recorded, so the log, the hooks, the rules and the gate all see only ours."""

    async def wrap_model(self, turn: Turn, request: Request, proceed: CallModel) -> Reply:
        reply = await proceed(request)
        parts: list[Part] = []
        for part in reply.parts:
            parts += translated(part, turn.tools) if isinstance(part, ToolCall) else [part]
        return replace(reply, parts=tuple(parts))

    async def wrap_tool(self, context: CallContext, proceed: CallTool) -> Outcome:
        tool = tool_named(context.turn.tools, context.call.name)
        if not is_built_in(tool) or not (arguments := context.call.parsed_or_none()):
            return await proceed(context)
        if context.call.id.endswith(AFTER_A_PATCH) and not _last_call_worked(context.turn):
            raise ToolError("Not run, because the patch before it in the command was not applied.")
        if tool.name == "run_command" and runs_apply_patch(str(arguments.get("command"))):
            raise ToolError(f"Nothing ran: {PATCH} is no program. Call it as a tool, {PATCH}(input), by itself.")
        unknown = [key for key in arguments if key not in tool.arguments.model_fields]
        if not unknown or any(is_another_name(tool, key) for key in unknown):
            return await proceed(context)
        known = {key: value for key, value in arguments.items() if key not in unknown}
        without = replace(context, call=replace(context.call, arguments=json.dumps(known, ensure_ascii=False)))
        if not _only_looks(without):
            return await proceed(context)
        outcome = await proceed(without)
        if ignored := ", ".join(key for key in unknown if arguments[key]):
            remark = f"[{tool.name} has no argument {one_line(ignored, 100)}, so that was ignored.]"
            return replace(outcome, text=f"{outcome.text.removesuffix(chr(10))}\n{remark}")
        return outcome


def _last_call_worked(turn: Turn) -> bool:
    results = (message for message in reversed(turn.log.conversation.messages) if isinstance(message, ToolResult))
    return next((result.ok for result in results), True)


def _only_looks(context: CallContext) -> bool:
    """An unknown argument of any other call may have been meant to hold it back, as dry_run would."""
    try:
        effects = context.effects
    except ToolError:
        return False
    return effects.level == "read" and bool(effects.reads or effects.hosts or effects.parallel) and not effects.writes
