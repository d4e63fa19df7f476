"""Reads the body of a response whose connection may break, where aiohttp alone would lose data or wait for ever."""

import asyncio
import contextlib
from collections.abc import Iterator

import aiohttp


async def next_chunk(response: aiohttp.ClientResponse) -> bytes:
    """Empty at the end. What arrived before a break comes first, as it may well be the whole reply."""
    content = response.content
    return (content._read_nowait(-1) if content.exception() else b"") or await content.readany()


@contextlib.contextmanager
def failing_with_its_connection(response: aiohttp.ClientResponse) -> Iterator[None]:
    """After a corrupt chunk, aiohttp closes the connection and does not tell the reader."""
    protocol, content = response.connection.protocol if response.connection else None, response.content

    def fail(_: object = None) -> None:
        if not (content.is_eof() or content.exception()):
            content.set_exception(aiohttp.ClientPayloadError())

    if protocol is not None and (closed := protocol.closed):
        closed.remove_done_callback(_take_note)  # One is enough for all the requests of a connection.
        closed.add_done_callback(_take_note)
        closed.add_done_callback(fail)
        try:
            yield
        finally:
            closed.remove_done_callback(fail)
    else:
        fail()
        yield


def _take_note(closed: asyncio.Future[None]) -> None:
    """Or asyncio would log the reset of an idle connection."""
    if not closed.cancelled():
        closed.exception()
