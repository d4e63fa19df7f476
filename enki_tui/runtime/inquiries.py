"""What can be found out without starting a session."""

import contextlib
from typing import Any

from enki_tui.agent.build import parts_without_a_session
from enki_tui.agent.models import Models
from enki_tui.core.tool import Tool
from enki_tui.runtime.configuration import Configuration


async def available_tools(config: Configuration, *, start_servers: bool) -> list[Tool[Any]]:
    with parts_without_a_session(config.setup) as parts:
        servers = parts.features.mcp.servers
        async with servers.running() if start_servers else contextlib.nullcontext():
            config.warn(*servers.take_warnings())
            return list(parts.toolbox().values())


async def available_models(config: Configuration) -> dict[str, tuple[list[str], str]]:
    """Each provider's models, with what went wrong in asking its server."""
    async with contextlib.aclosing(Models(config.setup)) as models:
        return await models.offered()
