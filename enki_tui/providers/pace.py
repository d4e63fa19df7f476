"""Lets the chunks of a long reply gather. Waking for each one would cost as much as drawing them all."""

import asyncio
from time import monotonic

NAP_SECONDS = 0.04
_FIRST_SECONDS = 0.5  # A short reply is never held up.
_WAITED_SECONDS = 0.002  # A chunk that comes sooner after the last was there already.


class Pace:
    def __init__(self) -> None:
        self._began = self._last = 0.0

    async def keep(self) -> None:
        """Call it when a chunk has come."""
        now = monotonic()
        self._began = self._began or now
        if now - self._began > _FIRST_SECONDS and now - self._last > _WAITED_SECONDS:
            await asyncio.sleep(NAP_SECONDS)

    def done(self) -> None:
        """The time spent on a chunk is no wait, or a slow listener would be slowed further."""
        self._last = monotonic()
