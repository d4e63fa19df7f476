"""Drops the text that a provider's content filter refuses. No provider says which, so the newest goes first."""

from dataclasses import replace

from enki_tui.core.conversation import Conversation
from enki_tui.core.entries import History, Message, Notice, Reply, ToolCall, ToolResult, TurnEnd, UserMessage
from enki_tui.core.history import replace_history
from enki_tui.core.turn import Turn
from enki_tui.features.compaction.cuts import is_fact, is_summary
from enki_tui.features.compaction.feature import reminders
from enki_tui.features.compaction.kept_messages import is_reply_end
from enki_tui.features.compaction.summary import Summary

_DROPPED = "[Dropped: the provider's content filter refused a request with this in it. Do not fetch it again.]"
# A frozen format marker: `_accepted` finds this notice in stored logs by its text.
_ALL_DROPPED = (
    "The provider's content filter refused this conversation, so all but the user's messages above was dropped. "
    "Look at the workspace to see how far the work has come."
)


async def purge(turn: Turn, *, everything: bool) -> tuple[History, list[UserMessage]] | None:
    """Returns the new history and the user's messages that were dropped from it, or None if nothing was dropped."""
    conversation = turn.log.conversation
    messages = conversation.messages
    accepted = _accepted(messages)
    unsent = [message for message in messages[accepted:] if isinstance(message, UserMessage)]
    kept = [*messages[:accepted], *filter(None, map(_emptied, messages[accepted:]))]
    last_end = next((entry for entry in reversed(conversation.entries) if isinstance(entry, TurnEnd)), None)
    if not (everything or (last_end and last_end.error)):
        return None
    if kept != messages and not (everything or _was_just_purged(conversation)):
        changed = [message for message in messages[accepted:] if _emptied(message) != message]
        data = {"messages": len(changed), "all": False}
        return await replace_history(turn, [*conversation.preamble, *kept], "pure", data), unsent
    user_messages = [message for message in messages[:accepted] if isinstance(message, UserMessage)]
    if not (unsent or any(isinstance(message, Reply) or is_summary(message) for message in messages)):
        return None
    notice = Notice("\n\n".join([_ALL_DROPPED, *await reminders(turn)]))
    data = {"messages": len(messages) - len(user_messages), "all": True}
    kept = [*conversation.told.values(), *user_messages, notice]
    return await replace_history(turn, kept, "pure", data, [Summary().note]), unsent


def _accepted(messages: list[Message]) -> int:
    """How many messages the provider accepted: the last answered request, and its reply unless that made calls."""
    for index in reversed(range(len(messages))):
        message = messages[index]
        if isinstance(message, Reply) and message.finish != "cut":
            return index if message.calls else index + 1
        if (
            is_summary(message)
            or is_reply_end(message)
            or (isinstance(message, Notice) and message.text.startswith(_ALL_DROPPED))
        ):
            return index + 1
    return 0


def _emptied(message: Message) -> Message | None:
    if isinstance(message, ToolResult):
        return replace(message, text=_DROPPED, images=(), display={})
    if isinstance(message, Reply) and message.calls:
        calls = tuple(ToolCall(call.id, call.name, "{}") for call in message.calls)
        return replace(message, parts=calls, usage=None)
    return message if is_fact(message) else None


def _was_just_purged(conversation: Conversation) -> bool:
    origin = conversation.origin
    answered = (m for m in conversation.messages if isinstance(m, Reply) and m.finish != "cut")
    return origin is not None and origin.reason == "pure" and not any(reply.id > origin.id for reply in answered)
