"""Batches the chunks of a long reply by sleeping briefly. Waking for each would cost as much as drawing them all."""

import asyncio
from time import monotonic

SLEEP_SECONDS = 0.04
_FIRST_SECONDS = 0.5  # A reply that is shorter than this is never delayed.
_WAITED_SECONDS = 0.002  # A chunk that follows the previous one sooner than this was already buffered.


class Throttle:
    """Limits how often the reader of one streamed reply wakes up."""

    def __init__(self) -> None:
        self._began = self._last = 0.0

    async def before_chunk(self) -> None:
        """Sleep if this chunk had to be waited for, so that more accumulate."""
        now = monotonic()
        self._began = self._began or now
        if now - self._began > _FIRST_SECONDS and now - self._last > _WAITED_SECONDS:
            await asyncio.sleep(SLEEP_SECONDS)

    def after_chunk(self) -> None:
        """Time spent handling a chunk must not count as waiting, or a slow listener would be slowed further."""
        self._last = monotonic()
