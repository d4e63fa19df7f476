"""Finishes a slash command whose text has inline commands or @files. That happens in its turn, so undo covers it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from enki_tui.config.templates import Filled
from enki_tui.core.entries import UserMessage
from enki_tui.core.feature import Feature
from enki_tui.core.text import well_formed
from enki_tui.core.turn import Turn


@dataclass(eq=False)
class LateCommands(Feature):
    """The line is sent as it was typed, and the finished text follows it as a second message."""

    expand: Callable[[Turn, Filled], Awaitable[str]]
    waiting: dict[str, Filled] = field(default_factory=dict)  # By the line, which may be queued twice.

    def beside(self) -> None:
        """Only the user's own messages are commands."""

    async def received(self, turn: Turn, message: UserMessage) -> None:
        # Piped input may follow the line.
        typed = (line for line in self.waiting if f"{message.text.strip()}\n".startswith(f"{line}\n"))
        if line := max(typed, key=len, default=None):
            turn.record(UserMessage(well_formed(await self.expand(turn, self.waiting[line]))))
