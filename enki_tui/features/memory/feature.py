"""Offers the saved notes. Once switched on, it also learns from sessions, and offers what fits a message."""

import asyncio
import contextlib
import os
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from enki_tui.core.conversation import Conversation
from enki_tui.core.entries import Note, Notice, UserMessage
from enki_tui.core.errors import ConfigError, EnkiballError, failure_of
from enki_tui.core.events import Alert, Emit
from enki_tui.core.feature import Feature, RunTurn
from enki_tui.core.ports import Log
from enki_tui.core.relevance import fused
from enki_tui.core.side_requests import Rambling
from enki_tui.core.text import counted, inside_notice, one_line
from enki_tui.core.tool import Tool
from enki_tui.core.turn import Turn
from enki_tui.core.waiting import in_time
from enki_tui.features.memory import offers
from enki_tui.features.memory.tool import MOST_FOUND, MemoryTool
from enki_tui.providers.embeddings import Embedder

if TYPE_CHECKING:
    from enki_tui.features.memory.learning import Ask
    from enki_tui.features.memory.store import Memory, MemoryStore

_OFFERED = "memory"
_SEEN = "memory.saved"
_MOST_OFFERED = 5
_SHARE_OF_WINDOW = 8  # In bytes for each token, so about a thirtieth.
_MOST_SAVED_BYTES = 12_000
_LEAST_SAVED_BYTES = 2_100  # The longest note fits.
_SEARCH_SECONDS = 120
_OFFER_SECONDS = 5
_CLOSING_SECONDS = 60


@dataclass(eq=False)
class Remembering(Feature):
    open_store: Callable[[], "MemoryStore"]  # Most runs never need SQLite.
    embedder: Callable[[], Embedder | None]
    switch: Callable[[], bool | None]  # The setting `memory.enabled`.
    path: Path
    learns: Callable[[], bool]
    in_background: bool  # Or else as the session closes.
    ask: "Ask"
    emit: Emit
    window: Callable[[], int]  # Of the model that `ask` uses.
    _learning: asyncio.Task[None] | None = field(default=None, init=False)
    _room: int = field(default=_LEAST_SAVED_BYTES, init=False)
    _written: Path | None = field(default=None, init=False)

    @cached_property
    def store(self) -> "MemoryStore":
        return self.open_store()

    @cached_property
    def _tool(self) -> "MemoryTool":
        return MemoryTool(self)

    def tools(self) -> Sequence[Tool[Any]]:
        return [self._tool]

    def beside(self) -> None:
        """Only the user's own conversation is learnt from."""

    async def find(self, query: str, emit: Emit, seconds: float = _SEARCH_SECONDS) -> list["Memory"]:
        from enki_tui.features.memory.search import by_meaning

        similar: list[Memory] = []
        try:
            if embedder := self.embedder():
                async with asyncio.timeout(seconds):
                    similar = await by_meaning(self.store, embedder, query, MOST_FOUND)
        except (EnkiballError, TimeoutError) as error:
            emit(
                Alert(f"The memories were searched by keyword alone. {str(error) or 'The embedder is not ready yet.'}")
            )
        return fused(await asyncio.to_thread(self.store.matching, query, MOST_FOUND), similar)[:MOST_FOUND]

    async def admit(self, turn: Turn, message: UserMessage) -> None:
        self._room = min(max(turn.model.window // _SHARE_OF_WINDOW, _LEAST_SAVED_BYTES), _MOST_SAVED_BYTES)
        try:
            saved, left_out = await self._saved()
            seen = _recorded(turn.log.conversation, _SEEN)
            new = [memory for memory in saved if _version(memory) not in seen]
            fitting = await self._fitting(turn, message, saved) if self.switch() and message.text.strip() else []
        except ConfigError as error:
            return turn.emit(Alert(str(error)))
        self.note_as_seen(turn, new)
        if fitting:
            offered = [*_recorded(turn.log.conversation, _OFFERED), *(memory.id for memory in fitting)]
            turn.record(Note(_OFFERED, {"offered": offered}))
        if shown := [*new, *fitting]:
            left_out = [memory for memory in left_out if new and memory not in fitting]
            turn.record(Notice(inside_notice("\n\n".join(offers.sections(shown, len(left_out))))))
            listed = one_line("; ".join(f"#{memory.id} {one_line(memory.text, 40)}" for memory in shown), 200)
            rest = f" ({len(left_out)} more did not fit)" if left_out else ""
            count = counted(len(shown), "memory", "memories")
            turn.emit(Alert(f"The model is reminded of {count} (/memory): {listed}{rest}"))
        return None

    def note_as_seen(self, turn: Turn, saved: Sequence["Memory"]) -> None:
        if saved:
            turn.record(Note(_SEEN, {"offered": [*_recorded(turn.log.conversation, _SEEN), *map(_version, saved)]}))

    async def survivors(self, conversation: Conversation) -> Sequence[Note]:
        return [note] if (note := conversation.notes.get(_SEEN)) else []

    async def reminders(self, conversation: Conversation) -> Sequence[str]:
        try:
            saved, left_out = await self._saved()
        except ConfigError:  # The next message's offer says what is wrong.
            return []
        return offers.sections(saved, len(left_out))

    async def _saved(self) -> tuple[list["Memory"], list["Memory"]]:
        """The notes that were saved on purpose: those that fit, and the rest."""
        if self.switch() is False or not os.path.exists(self.path):
            return [], []
        saved = offers.by_priority(await asyncio.to_thread(self.store.saved))
        fitting = offers.within(saved, self._room)
        ids = {memory.id for memory in fitting}
        return fitting, [memory for memory in saved if memory.id not in ids]

    async def _fitting(self, turn: Turn, message: UserMessage, saved: Sequence["Memory"]) -> list["Memory"]:
        known = {*_recorded(turn.log.conversation, _OFFERED), *(memory.id for memory in saved)}
        fitting = (await self.find(message.text, turn.emit, _OFFER_SECONDS))[:_MOST_OFFERED]
        if _OFFERED not in turn.log.conversation.notes:  # How the user likes things done bears on any message.
            everywhere = [memory for memory in await asyncio.to_thread(self.store.all) if memory.is_for_all_projects]
            fitting += everywhere[-_MOST_OFFERED:]
        new = (memory for memory in dict.fromkeys(fitting) if memory.id not in known)
        return offers.within(new, turn.model.window // _SHARE_OF_WINDOW)

    async def wrap_turn(self, turn: Turn, proceed: RunTurn) -> None:
        def latest() -> int:  # What a compaction carried over has its old id.
            conversation = turn.log.conversation
            return max((entry.id for entry in (conversation.origin, *conversation.entries[-1:]) if entry), default=0)

        before = latest()
        was_on = self.learns()
        await proceed()
        if was_on and self.learns():
            self._written = turn.log.path
            with contextlib.suppress(ConfigError):  # The next message's offer says what is wrong.
                await asyncio.to_thread(self.store.note_turn, turn.log.path, before, latest())

    def enter(self, log: Log) -> None:
        was_at_work = self._learning is not None
        self._learning = None
        if was_at_work:
            self.warm_up()

    def warm_up(self) -> None:
        if self._learning is None and self.in_background and self.learns():
            self._learning = asyncio.create_task(self._learn(None))

    async def leave(self) -> None:
        if self._learning and self._learning.cancel():
            await asyncio.wait([self._learning])
        written = self._written
        self._written = None
        if written and not self.in_background:
            with contextlib.suppress(TimeoutError):
                await in_time(self._learn(written), _CLOSING_SECONDS)

    async def _learn(self, also: Path | None) -> None:
        from enki_tui.features.memory.learning import Learner

        learner = Learner(
            self.store, self.ask, lambda text: self.find(text, lambda _: None), min(self.window(), 60_000)
        )
        try:
            if gained := await learner.learn(also):
                self.emit(Alert(f"Learnt {counted(gained, 'thing')} from finished sessions. /memory shows what."))
        except (EnkiballError, Rambling) as error:
            self.emit(Alert(f"Nothing was learnt from finished sessions this time. {error}".strip()))
        except Exception as error:  # A user's feature wraps these requests too.
            self.emit(Alert(f"Nothing was learnt from finished sessions this time. {failure_of(error).message}"))


def _recorded(conversation: Conversation, owner: str) -> list[Any]:
    note = conversation.notes.get(owner)
    return list(note.data.get("offered", ())) if note else []


def _version(memory: "Memory") -> str:
    """Differs once the note is edited, so that it is offered again."""
    return f"{memory.id}:{zlib.crc32(memory.text.encode()):x}"
