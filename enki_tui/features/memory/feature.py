"""The memory tool. Once switched on, it also learns from sessions, and offers what fits a message."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from enki_tui.core.entries import Notice, UserMessage
from enki_tui.core.errors import ConfigError, EnkiballError, failure_of
from enki_tui.core.events import Alert, Emit
from enki_tui.core.feature import Feature, RunTurn
from enki_tui.core.ports import Log
from enki_tui.core.relevance import fused
from enki_tui.core.side_requests import Rambling
from enki_tui.core.text import counted, inside_notice
from enki_tui.core.time_limits import in_time, time_limit
from enki_tui.core.tool import Tool
from enki_tui.core.turn import Turn
from enki_tui.features.memory import offers
from enki_tui.features.memory.tool import MOST_FOUND, MemoryTool
from enki_tui.providers.embeddings import Embedder

if TYPE_CHECKING:
    from enki_tui.features.memory.learning import Ask
    from enki_tui.features.memory.store import Memory, MemoryStore

_MOST_OFFERED = 5
_SEARCH_SECONDS = 120
_OFFER_SECONDS = 5
_CLOSING_SECONDS = 60


@dataclass(eq=False)
class Remembering(Feature):
    open_store: Callable[[], "MemoryStore"]  # Most runs never need SQLite.
    embedder: Callable[[], Embedder | None]
    switch: Callable[[], bool | None]  # The setting `memory.enabled`.
    learns: Callable[[], bool]
    in_background: bool  # Or else as the session closes.
    ask: "Ask"
    emit: Emit
    window: Callable[[], int]  # Of the model that `ask` uses.
    _learning: asyncio.Task[None] | None = field(default=None, init=False)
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
                async with time_limit(seconds):
                    similar = await by_meaning(self.store, embedder, query, MOST_FOUND)
        except (EnkiballError, TimeoutError) as error:
            emit(
                Alert(f"The memories were searched by keyword alone. {str(error) or 'The embedder is not ready yet.'}")
            )
        return fused(await asyncio.to_thread(self.store.matching, query, MOST_FOUND), similar)[:MOST_FOUND]

    async def admit(self, turn: Turn, message: UserMessage) -> None:
        if not (self.switch() and message.text.strip()):
            return
        conversation = turn.log.conversation
        try:
            fitting = (await self.find(message.text, turn.emit, _OFFER_SECONDS))[:_MOST_OFFERED]
            if not any(isinstance(each, UserMessage) for each in conversation.messages):
                # How the user likes things done bears on any message.
                everywhere = [each for each in await asyncio.to_thread(self.store.all) if each.is_for_all_projects]
                fitting += everywhere[-_MOST_OFFERED:]
        except ConfigError:  # The saved notes have said what is wrong.
            return
        told = offers.told_in(conversation)
        unseen = (memory for memory in dict.fromkeys(fitting) if not offers.is_among(memory, told))
        if new := offers.within(unseen, turn.model.window // offers.SHARE_OF_WINDOW):
            turn.record(Notice(inside_notice("\n\n".join(offers.sections(new, 0)))))
            turn.emit(Alert(offers.for_the_user(new, 0)))
        return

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
