"""Offers the `recall` tool, and keeps its index up to date in the background."""

import asyncio
import math
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from enki_tui.core.entries import History, ToolResult
from enki_tui.core.errors import EnkiballError
from enki_tui.core.events import Alert, Emit, Event
from enki_tui.core.feature import Feature, RunTurn
from enki_tui.core.ports import Log
from enki_tui.core.tool import Tool
from enki_tui.core.turn import Turn
from enki_tui.features.recall.tool import RecallTool
from enki_tui.providers.embeddings import Embedder
from enki_tui.sessions.repository import SessionRepository
from enki_tui.tools.disk import in_thread

if TYPE_CHECKING:
    from enki_tui.features.recall.meaning import Embeddings
    from enki_tui.sessions.index import Index
    from enki_tui.sessions.ranking import Meaning

_INDEXING_DELAY_SECONDS = 2
_REST_SECONDS = 120  # After the embedder has failed, no search waits for it for this long.


class Recall(Feature):
    """Provides the `recall` tool. Indexes in the background once content leaves the context, to keep searches fast."""

    def __init__(
        self,
        repository: SessionRepository,
        index: Callable[[], "Index"],
        embedder: Callable[[], Embedder | None],
        secrets: Callable[[], Sequence[str]],
        emit: Emit,
        *,
        after_turns: bool,
    ) -> None:
        self._tool = RecallTool(repository, index, self._meaning_of)
        self._index = index
        self._embedder = embedder
        self._secrets = secrets
        self._emit = emit
        self._failed_at = -math.inf
        self._after_turns = after_turns
        self._indexing: asyncio.Task[None] | None = None
        self._index_is_stale = False

    def tools(self) -> Sequence[Tool[Any]]:
        return [self._tool]

    def beside(self) -> None:
        """Disabled in side turns: they are not logged, so there is nothing to index."""

    def enter(self, log: Log) -> None:
        self._log = log
        self._is_embedding_wanted = False  # Until something has left the context, it would be paid for in vain.

    async def leave(self) -> None:
        if self._indexing and self._indexing.cancel():
            await asyncio.wait([self._indexing])

    async def wrap_turn(self, turn: Turn, proceed: RunTurn) -> None:
        if turn.log.conversation.origin:
            self._is_embedding_wanted = True
            self._index_soon()
        try:
            await proceed()
        finally:
            if self._after_turns:
                self._index_soon()

    def observe(self, event: Event) -> None:
        if isinstance(event, History):
            self._is_embedding_wanted = True
        if isinstance(event, History) or (isinstance(event, ToolResult) and event.blob):
            self._index_soon()

    def _index_soon(self) -> None:
        self._index_is_stale = True
        if self._indexing is None or self._indexing.done():
            self._indexing = asyncio.create_task(self._index_until_current())

    async def _index_until_current(self) -> None:
        while self._index_is_stale:
            await asyncio.sleep(_INDEXING_DELAY_SECONDS)
            self._index_is_stale = False
            await in_thread(lambda stop: self._index().catch_up(self._log.path, stop))
            try:
                if self._is_embedding_wanted and (embeddings := self._embeddings()):
                    await embeddings.catch_up(self._log.path)
            except EnkiballError as error:
                self._warn(str(error))

    async def _meaning_of(self, query: str, all_sessions: bool) -> "Meaning | None":
        if not (all_sessions or self._is_embedding_wanted) or time.monotonic() < self._failed_at + _REST_SECONDS:
            return None
        try:
            embeddings = self._embeddings()
            return await embeddings.of_query(query) if embeddings else None
        except (EnkiballError, TimeoutError) as error:
            self._warn(str(error) or "The embedder is not ready yet.")
            return None

    def _embeddings(self) -> "Embeddings | None":
        from enki_tui.features.recall.meaning import Embeddings

        embedder = self._embedder()
        return Embeddings(self._index(), embedder, self._secrets) if embedder else None

    def _warn(self, problem: str) -> None:
        if self._failed_at == -math.inf:
            self._emit(Alert(f"Recall goes by keyword alone while its embedder fails. {problem}"))
        self._failed_at = time.monotonic()
