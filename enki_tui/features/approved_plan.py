"""The plan that the user has approved. It is sent as a fact, which survives every compaction."""

import re
from collections.abc import Mapping, Sequence
from itertools import takewhile

from enki_tui.core.conversation import Conversation
from enki_tui.core.entries import Note, Notice, Reply, UserMessage
from enki_tui.core.feature import Feature
from enki_tui.core.text import inside_notice, without_middle
from enki_tui.core.turn import Turn

_OWNER = "approved_plan"
_SHARE_OF_WORDS_IN_A_REVISION = 2 / 3
_USER_SAID = "The user then said:"
_IN_PARTS = ". It came in parts: a later one overrides an earlier, and what the user turned down there is NOT approved"


def approved_plan(conversation: Conversation) -> str:
    note = conversation.notes.get(_OWNER)
    return str(note.data.get("text", "")) if note else ""


def proposed_plan(conversation: Conversation) -> str:
    """The exchange since the mode last changed, from the first reply on, without the drafts that were revised."""
    messages = conversation.messages
    last = messages[-1] if messages else None
    if not (isinstance(last, Reply) and last.finish == "stop" and not last.calls and last.text.strip()):
        return ""
    since = list(takewhile(lambda each: not (isinstance(each, Notice) and each.topic == "rights"), reversed(messages)))
    said: list[tuple[bool, str]] = []  # Each with whether it is the model's.
    was_cut = False
    for message in reversed(since):
        if isinstance(message, UserMessage):
            said.append((False, f"{_USER_SAID} {message.text}"))
        elif isinstance(message, Reply):
            if not message.calls:
                said.append((True, (said.pop()[1] if was_cut and said[-1][0] else "") + message.text))
            was_cut = message.finish == "length" and not message.calls
    kept: list[str] = []
    longest = 0  # The place of the longest reply among them.
    for is_reply, text in said:
        if is_reply and kept and _revises(text, kept[longest]):
            del kept[longest:]
        elif is_reply and kept and len(text) > len(kept[longest]):
            longest = len(kept)
        if is_reply or kept:
            kept.append(text)
    return "\n\n".join(text.strip() for text in kept)


def _revises(reply: str, draft: str) -> bool:
    """Length cannot tell: the answer to a question about the plan may be as long as the plan."""
    new_words, old_words = (set(re.findall(r"\w+", text.lower())) for text in (reply, draft))
    return len(new_words & old_words) >= len(old_words) * _SHARE_OF_WORDS_IN_A_REVISION


def approve_plan(turn: Turn, text: str) -> None:
    """An empty text drops it."""
    turn.record(Note(_OWNER, {"text": text}))


class ApprovedPlan(Feature):
    def beside(self) -> None:
        """A subagent gets its part in its prompt."""

    async def survivors(self, conversation: Conversation) -> Sequence[Note]:
        return [note] if (note := conversation.notes.get(_OWNER)) else []

    async def facts(self, turn: Turn) -> Mapping[str, str]:
        if text := approved_plan(turn.log.conversation):
            plan = without_middle(text, turn.model.window)  # A quarter of the window, at four bytes a token.
            holds = "The user approved this plan. It holds until it is carried out, or they say otherwise"
            if _USER_SAID in text:
                holds += _IN_PARTS
            return {_OWNER: inside_notice(f"{holds}:\n<plan>\n{plan}\n</plan>")}
        return {_OWNER: "The approved plan no longer holds."} if _OWNER in turn.log.conversation.told else {}
