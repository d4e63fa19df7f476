"""The plan that the user has approved. It is sent as a fact, which survives every compaction."""

from collections.abc import Mapping, Sequence

from enki_tui.core.conversation import Conversation
from enki_tui.core.entries import Note
from enki_tui.core.feature import Feature
from enki_tui.core.text import inside_notice, without_middle
from enki_tui.core.turn import Turn

_OWNER = "approved_plan"


def approved_plan(conversation: Conversation) -> str:
    note = conversation.notes.get(_OWNER)
    return str(note.data.get("text", "")) if note else ""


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
            return {_OWNER: inside_notice(f"{holds}:\n<plan>\n{plan}\n</plan>")}
        return {_OWNER: "The approved plan no longer holds."} if _OWNER in turn.log.conversation.told else {}
