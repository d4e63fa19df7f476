"""Finds memories by their words, and with an embedder by their meaning too."""

import asyncio
import math
from array import array
from collections import Counter
from collections.abc import Sequence
from operator import mul

from enki_tui.features.memory.store import Memory, MemoryStore
from enki_tui.providers.embeddings import Embedder

_LEAST_SIMILARITY = 0.25  # With all-MiniLM-L6-v2, unrelated sentences stay below it.
_BATCH = 64
_QUERY_CHARACTERS = 2_000
_FUSION = 60  # The usual constant of reciprocal rank fusion.


async def by_meaning(store: MemoryStore, embedder: Embedder, query: str, limit: int) -> list[Memory]:
    memories = await asyncio.to_thread(store.all)
    if not memories:
        return []
    vectors = await asyncio.to_thread(store.vectors, embedder.name)
    missing = [memory for memory in memories if memory.id not in vectors]
    for start in range(0, len(missing), _BATCH):
        batch = missing[start : start + _BATCH]
        made = await embedder.embed([memory.text for memory in batch])
        new = {memory.id: _unit(vector) for memory, vector in zip(batch, made, strict=True)}
        await asyncio.to_thread(store.set_vectors, embedder.name, new)
        vectors |= new
    query_vector = _unit((await embedder.embed([query[:_QUERY_CHARACTERS]]))[0])
    similarity = await asyncio.to_thread(lambda: {m: sum(map(mul, query_vector, vectors[m.id])) for m in memories})
    ordered = sorted(memories, key=similarity.__getitem__, reverse=True)
    return [memory for memory in ordered[:limit] if similarity[memory] >= _LEAST_SIMILARITY]


def fused(*rankings: Sequence[Memory]) -> list[Memory]:
    """Merge rankings by reciprocal rank fusion."""
    scores: Counter[Memory] = Counter()
    for ranking in rankings:
        scores.update({memory: 10**6 // (_FUSION + rank) for rank, memory in enumerate(ranking)})
    return [memory for memory, _ in scores.most_common()]


def _unit(vector: Sequence[float]) -> "array[float]":
    length = math.hypot(*vector) or 1
    return array("f", (value / length for value in vector))
