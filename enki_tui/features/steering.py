"""A message from the user holds back the calls of the running step that would change something."""

from enki_tui.core.errors import ToolError
from enki_tui.core.feature import CallTool, Feature
from enki_tui.core.tool import CallContext, Outcome

_HELD = "[Not run: the user has just sent a message. Read it, and make this call again if it still fits.]"


class Steering(Feature):
    async def wrap_tool(self, context: CallContext, proceed: CallTool) -> Outcome:
        if context.turn.inbox.from_user() and _may_change_something(context):
            return Outcome(_HELD, "interrupted", {"summary": "held back by your message"})
        return await proceed(context)


def _may_change_something(context: CallContext) -> bool:
    try:
        effects = context.effects
    except ToolError:  # It fails further in.
        return False
    # Starting or resuming a subagent only reads by its effects, since each of its own calls is judged.
    starts_work = context.call.name == "agent" or (context.call.name == "task" and effects.parallel is False)
    return effects.level != "read" or bool(effects.writes or effects.managed_writes) or starts_work
