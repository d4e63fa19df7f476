"""Waiting with a time limit."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

Value = TypeVar("Value")


async def in_time(work: Awaitable[Value], seconds: float | None) -> Value:
    """On Python 3.11, `asyncio.wait_for` swallows an interrupt that comes just as the work ends."""
    async with asyncio.timeout(seconds):
        return await work
