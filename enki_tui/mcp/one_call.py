"""Calls one tool of a remote server that is not among the user's configured servers."""

import asyncio
import importlib
from pathlib import Path

from enki_tui.core.forms import Form, FormAnswer
from enki_tui.mcp.log import ServerLog
from enki_tui.mcp.offer import Json, Offer, ServerError
from enki_tui.mcp.results import Content
from enki_tui.mcp.settings import ServerSettings


async def call_once(url: str, tool: str, arguments: Json, seconds: float) -> str:
    """Connect, call the tool, disconnect, and return the result's text. Raises ServerError."""
    await asyncio.to_thread(importlib.import_module, "enki_tui.mcp.client.connection")
    from enki_tui.mcp.client.connection import Connection

    async def decline(form: Form) -> FormAnswer:
        return "decline"

    settings = ServerSettings(url=url, startup_timeout=seconds, timeout=seconds)
    nowhere = Path("/nonexistent")
    connection = Connection("", settings, "streamable-http", ServerLog(), decline, workspace=nowhere, tokens=nowhere)
    offered: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def on_offer(_: Offer) -> None:
        if not offered.done():
            offered.set_result(None)

    serving = asyncio.create_task(connection.serve("legacy", on_offer))
    try:
        await asyncio.wait([serving, offered], return_when=asyncio.FIRST_COMPLETED)
        if serving.done():
            serving.result()
        result = await connection.call_tool(tool, arguments, lambda text: None)
    finally:
        serving.cancel()
        await asyncio.gather(serving, return_exceptions=True)
    text = Content.of_call(result).text
    if result.get("isError"):
        raise ServerError(text)
    return text
