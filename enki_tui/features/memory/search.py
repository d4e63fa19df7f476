"""Finds memories by their meaning."""

import asyncio

from enki_tui.core.relevance import most_similar, unit_vector
from enki_tui.features.memory.store import Memory, MemoryStore
from enki_tui.providers.embeddings import Embedder

_BATCH = 64
_QUERY_CHARACTERS = 2_000


async def by_meaning(store: MemoryStore, embedder: Embedder, query: str, limit: int) -> list[Memory]:
    memories = await asyncio.to_thread(store.all)
    if not memories:
        return []
    vectors = await asyncio.to_thread(store.vectors, embedder.name)
    missing = [memory for memory in memories if memory.id not in vectors]
    for start in range(0, len(missing), _BATCH):
        batch = missing[start : start + _BATCH]
        made = await embedder.embed([memory.text for memory in batch])
        new = {memory.id: unit_vector(vector) for memory, vector in zip(batch, made, strict=True)}
        await asyncio.to_thread(store.set_vectors, embedder.name, new)
        vectors |= new
    query_vector = unit_vector((await embedder.embed([query[:_QUERY_CHARACTERS]]))[0])
    pairs = [(memory, vectors[memory.id]) for memory in memories]
    return await asyncio.to_thread(most_similar, query_vector, pairs, limit)
