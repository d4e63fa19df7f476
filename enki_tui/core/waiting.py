"""Waiting with a time limit."""

import asyncio
import contextlib
from collections.abc import Awaitable
from typing import TypeVar

Value = TypeVar("Value")


async def in_time(work: Awaitable[Value], seconds: float | None) -> Value:
    """On Python 3.11, `asyncio.wait_for` swallows an interrupt that comes just as the work ends."""
    async with asyncio.timeout(seconds):
        return await work


async def to_the_end(work: Awaitable[Value]) -> Value:
    """For work that must not be left half done. An interrupt that comes meanwhile is dropped."""
    task = asyncio.ensure_future(work)
    while not task.done():
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.wait([task])
    return task.result()
