"""A message or an answer from the user holds back the calls of the running step that would change something."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from itertools import takewhile

from enki_tui.core.entries import Reply, ToolResult
from enki_tui.core.errors import ToolError
from enki_tui.core.feature import CallTool, Feature
from enki_tui.core.tool import CallContext, Outcome

_HELD = "[Not run: the user has just sent a message. Read it, and make this call again if it still fits.]"
_HELD_BY_ANSWER = "[Not run: you made this call before you had the user's answer. Make it again if it still fits.]"
_HELD_FOR_THE_PARENT = (
    "[Not run: the user has sent a message that may change your task, and it cannot reach you yet. "
    "Change nothing more, and report now what is done and what is left.]"
)


@dataclass
class Steering(Feature):
    # For a subagent: brings it what the user has said to its parent. False if that is not possible yet.
    fetch_messages: Callable[[], Awaitable[bool]] | None = None

    async def wrap_tool(self, context: CallContext, proceed: CallTool) -> Outcome:
        if self.fetch_messages and _may_change_something(context) and not await self.fetch_messages():
            return Outcome(_HELD_FOR_THE_PARENT, "interrupted", {"summary": "held back by your message"})
        if context.turn.inbox.from_user() and _may_change_something(context):
            return Outcome(_HELD, "interrupted", {"summary": "held back by your message"})
        if _follows_an_answer(context) and _may_change_something(context):
            return Outcome(_HELD_BY_ANSWER, "interrupted", {"summary": "held back by your answer"})
        return await proceed(context)


def _follows_an_answer(context: CallContext) -> bool:
    if context.calls_in_step == 1:
        return False
    newest_first = reversed(context.turn.log.conversation.messages)
    of_the_step = takewhile(lambda message: not isinstance(message, Reply), newest_first)
    return any(isinstance(each, ToolResult) and each.name == "ask_user" and each.ok for each in of_the_step)


def _may_change_something(context: CallContext) -> bool:
    try:
        effects = context.effects
    except ToolError:  # It fails further in.
        return False
    # Starting or resuming a subagent only reads by its effects, since each of its own calls is judged.
    starts_work = context.call.name == "agent" or (context.call.name == "task" and effects.parallel is False)
    return effects.level != "read" or bool(effects.writes or effects.managed_writes) or starts_work
