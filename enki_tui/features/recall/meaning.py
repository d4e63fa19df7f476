"""Embeds what was said and what failed, so that recall finds it in other words too."""

import sqlite3
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from enki_tui.config.secrets import scrubbed
from enki_tui.core.relevance import unit_vector
from enki_tui.core.time_limits import time_limit
from enki_tui.providers.embeddings import Embedder
from enki_tui.sessions.index import Index
from enki_tui.sessions.passages import ids_of, transaction
from enki_tui.sessions.ranking import Meaning
from enki_tui.tools.disk import in_thread

_BATCH = 32
_CHARACTERS = 1_000  # About what a small model reads of a text.
_QUERY_SECONDS = 5
_WAITING = f"""
SELECT id, kind, text
FROM vectors JOIN passages ON id = passage WHERE passage BETWEEN ? AND ? AND embedder IS NOT ? LIMIT {_BATCH}
"""


@dataclass(frozen=True)
class Embeddings:
    index: Index
    embedder: Embedder
    secrets: Callable[[], Sequence[str]]

    async def of_query(self, query: str) -> Meaning:
        async with time_limit(_QUERY_SECONDS):
            vectors = await self.embedder.embed([scrubbed(query, self.secrets())])
        return Meaning(self.embedder.name, unit_vector(vectors[0]))

    async def catch_up(self, log: Path) -> None:
        while await self._embed_some(log):
            pass

    async def _embed_some(self, log: Path) -> bool:
        """Returns whether there may be more."""
        name = self.embedder.name
        secrets = self.secrets()

        def waiting(db: sqlite3.Connection, sessions: Mapping[int, str]) -> dict[int, str]:
            rows = (row for number in sessions for row in db.execute(_WAITING, (*ids_of(number), name)))
            # Keys are taken out first, since half of one would not be recognised.
            cleaned = ((key, kind, scrubbed(text, secrets)) for key, kind, text in rows)
            return {key: text[-_CHARACTERS:] if kind == "result" else text[:_CHARACTERS] for key, kind, text in cleaned}

        def store(db: sqlite3.Connection, sessions: Mapping[int, str]) -> None:
            with transaction(db):
                db.executemany("UPDATE vectors SET embedder = ?, vector = ? WHERE passage = ?", rows)

        texts = await in_thread(lambda stop: self.index.search([log], waiting, stop))
        if not texts or self.index.is_temporary:
            return False
        vectors = await self.embedder.embed([text.strip() or "empty" for text in texts.values()])
        rows = [(name, unit_vector(vector).tobytes(), key) for key, vector in zip(texts, vectors, strict=True)]
        await in_thread(lambda stop: self.index.search([], store, stop))
        return len(texts) == _BATCH and not self.index.is_temporary
