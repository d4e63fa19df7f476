"""Notes what a recheck must know to run a turn's calls as they ran."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from enki_tui.core.conversation import Conversation
from enki_tui.core.entries import Note
from enki_tui.core.feature import CallTool, Feature
from enki_tui.core.tool import CallContext, Outcome
from enki_tui.tools.typed import TypedTool

CONDITIONS = "conditions"


@dataclass
class Conditions(Feature):
    spill_bytes: Callable[[], int]

    async def wrap_tool(self, context: CallContext, proceed: CallTool) -> Outcome:
        turn, name = context.turn, context.call.name
        old = note.data if (note := turn.log.conversation.notes.get(CONDITIONS)) else {}
        is_foreign = name in turn.tools and not isinstance(turn.tools[name], TypedTool) and not name.startswith("mcp__")
        custom = sorted({*old.get("custom", ())} - {name} | ({name} if is_foreign else set()))
        if (new := {"window": turn.model.window, "spill_bytes": self.spill_bytes(), "custom": custom}) != old:
            turn.log.append(Note(CONDITIONS, new))
        return await proceed(context)

    async def survivors(self, conversation: Conversation) -> Sequence[Note]:
        return [note] if (note := conversation.notes.get(CONDITIONS)) else []
