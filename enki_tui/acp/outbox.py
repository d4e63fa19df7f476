"""Sends a session's updates to the editor, in their order."""

import asyncio
import contextlib
from collections import deque
from typing import Any

from acp import schema
from acp.agent.connection import AgentSideConnection

_CHUNKS = (schema.AgentMessageChunk, schema.AgentThoughtChunk)


class Outbox:
    """Events come from code that cannot wait. While the editor is slow to read, text is gathered into one update."""

    def __init__(self, connection: AgentSideConnection, session_id: str) -> None:
        self._connection = connection
        self._session_id = session_id
        self._waiting: deque[Any] = deque()
        self._sending: asyncio.Task[None] | None = None

    def put(self, update: Any) -> None:
        last: Any = self._waiting[-1] if self._waiting else None
        if type(update) in _CHUNKS and type(last) is type(update) and last.message_id == update.message_id:
            last.content.text += update.content.text
        elif _is_only_output(update) and _is_only_output(last) and last.tool_call_id == update.tool_call_id:
            self._waiting[-1] = update
        else:
            self._waiting.append(update)
        if self._sending is None or self._sending.done():
            self._sending = asyncio.create_task(self._send())

    async def flush(self) -> None:
        """A request or a response must not overtake the updates before it."""
        while self._sending and not self._sending.done():
            await asyncio.wait([self._sending])

    async def _send(self) -> None:
        while self._waiting:
            update = self._waiting.popleft()
            with contextlib.suppress(ConnectionError):  # The editor has gone, which ends the process.
                await self._connection.session_update(self._session_id, update)


def _is_only_output(update: Any) -> bool:
    return isinstance(update, schema.ToolCallProgress) and not (update.status or update.locations or update.kind)
