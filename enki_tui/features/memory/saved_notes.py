"""Gives the model the notes that were saved on purpose, whenever its conversation lacks one."""

import asyncio
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from enki_tui.core.conversation import Conversation
from enki_tui.core.entries import Notice, UserMessage
from enki_tui.core.errors import ConfigError
from enki_tui.core.events import Alert
from enki_tui.core.feature import Feature
from enki_tui.core.text import counted, inside_notice
from enki_tui.core.turn import Turn
from enki_tui.features.memory import offers

if TYPE_CHECKING:
    from enki_tui.features.memory.store import Memory, MemoryStore

_ROOM_BYTES = (2_100, 12_000)


@dataclass(eq=False)
class SavedNotes(Feature):
    """Subagents and side questions get them too."""

    store: Callable[[], "MemoryStore"]
    path: Path  # Most runs have no such file, and so never need SQLite.
    is_on: Callable[[], bool]
    announces: Callable[[], bool]  # A script's stderr is not the place for what happens in every run.
    _room: int = field(default=_ROOM_BYTES[1], init=False)

    async def admit(self, turn: Turn, message: UserMessage) -> None:
        if not (self.is_on() and os.path.exists(self.path)):
            return
        conversation = turn.log.conversation
        room = min(max(turn.model.window // offers.SHARE_OF_WINDOW, _ROOM_BYTES[0]), _ROOM_BYTES[1])
        tell: Callable[[str], None] = (lambda text: None) if turn.name else lambda text: turn.emit(Alert(text))
        if not turn.name:
            self._room = room
        try:
            fitting, left_out = await self._within(room)
            held_back = [] if conversation.messages else await asyncio.to_thread(self.store().unapproved)
        except ConfigError as error:
            tell(str(error))
            return
        told = offers.told_in(conversation)
        new = [memory for memory in fitting if not offers.is_among(memory, told)]
        if new or (left_out and offers.about_the_rest(left_out) not in told):
            turn.record(Notice(inside_notice("\n\n".join(offers.sections(new, left_out)))))
            if left_out or self.announces():
                tell(offers.for_the_user(new, left_out))
        if held_back:
            ids = ", ".join(f"#{memory.id}" for memory in held_back[:10])
            tell(
                f"A model saved {counted(len(held_back), 'note')} for all projects without your approval ({ids}). "
                "/memory shows them, and /memory approve ID lets one reach every session."
            )

    async def reminders(self, conversation: Conversation) -> Sequence[str]:
        if not (self.is_on() and os.path.exists(self.path)):
            return []
        try:
            return offers.sections(*await self._within(self._room))
        except ConfigError:  # The next message's offer says what is wrong.
            return []

    async def _within(self, room: int) -> tuple[list["Memory"], int]:
        """Those that fit, and how many do not."""
        saved = offers.by_priority(await asyncio.to_thread(self.store().saved))
        fitting = offers.within(saved, room)
        return fitting, len(saved) - len(fitting)
