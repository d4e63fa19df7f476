"""What the transports share."""

import contextlib
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager
from typing import Any

import anyio
from mcp.shared.message import SessionMessage

Streams = tuple[Any, Any]  # From the server, and to it.
LARGEST_MESSAGE = 64_000_000


@contextlib.asynccontextmanager
async def watched(transport: AbstractAsyncContextManager[Streams], ended: Callable[[], None]) -> AsyncIterator[Streams]:
    """Call `ended` as soon as the connection is lost. The SDK would report that only by failing the next request."""
    passed_on, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()

    async def relay(source: Any) -> None:
        with passed_on, contextlib.suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            async for item in source:
                await passed_on.send(item)
            ended()

    with passed_on, incoming:
        async with transport as (source, outgoing), anyio.create_task_group() as group:
            group.start_soon(relay, source)
            yield incoming, outgoing
            group.cancel_scope.cancel()
