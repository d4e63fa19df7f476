"""Records the settings that a turn's tool calls ran under, so that a recheck can run them the same way."""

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
    """Logs the window size, the spill limit and the custom tools in use whenever they change."""

    spill_bytes: Callable[[], int]
    step_budget: Callable[[int, int], int]  # For a window and that limit.

    async def wrap_tool(self, context: CallContext, proceed: CallTool) -> Outcome:
        turn = context.turn
        name = context.call.name
        note = turn.log.conversation.notes.get(CONDITIONS)
        old = note.data if note else {}
        custom_tools = set(old.get("custom", ()))
        if name in turn.tools and not isinstance(turn.tools[name], TypedTool) and not name.startswith("mcp__"):
            custom_tools.add(name)
        else:
            custom_tools.discard(name)
        new = {"window": turn.model.window, "spill_bytes": self.spill_bytes(), "custom": sorted(custom_tools)}
        new["budget"] = self.step_budget(turn.model.window, self.spill_bytes())
        if new != old:
            turn.log.append(Note(CONDITIONS, new))
        return await proceed(context)

    async def survivors(self, conversation: Conversation) -> Sequence[Note]:
        return [note] if (note := conversation.notes.get(CONDITIONS)) else []
