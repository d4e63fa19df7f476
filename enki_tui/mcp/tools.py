"""A server's tools and resources as Tools."""

import asyncio
from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING

from enki_tui.core.entries import ToolSpec
from enki_tui.core.errors import ToolError
from enki_tui.core.sizes import BYTES_A_TOKEN
from enki_tui.core.text import head, to_json, well_formed
from enki_tui.core.tool import CallContext, Effects, Outcome, Tool
from enki_tui.mcp.names import argument_name, tool_name
from enki_tui.mcp.offer import Json, ServerError
from enki_tui.mcp.results import Content, described
from enki_tui.mcp.schemas import portable_schema
from enki_tui.mcp.server import Server

if TYPE_CHECKING:
    from enki_tui.mcp.client.connection import Connection

_LONGEST_DESCRIPTION = 4_000
_RESOURCES = "resources"


class ServerTool(Tool[Json]):
    """One tool of an MCP server, as the model sees and calls it."""

    def __init__(self, server: Server, given: Json, *, marked: bool = False) -> None:
        self.server = server
        self._given = given
        self.own_name: str = given["name"]
        self.name = tool_name(server.name, self.own_name, marked=marked)
        self.only_reads = bool(given.get("annotations", {}).get("readOnlyHint"))

    @cached_property
    def _schema(self) -> Json:
        return portable_schema(self._given["inputSchema"])

    @cached_property
    def spec(self) -> ToolSpec:
        schema = dict(self._schema)
        schema["properties"] = {argument_name(name): item for name, item in schema["properties"].items()}
        if "required" in schema:
            schema["required"] = [argument_name(name) for name in schema["required"]]
        description = head(self._given.get("description") or self.own_name, _LONGEST_DESCRIPTION)
        return ToolSpec(self.name, description, schema)

    @cached_property
    def tokens(self) -> int:
        return len(to_json(self.spec)) // BYTES_A_TOKEN

    def parse(self, arguments: Json) -> Json:
        own_names = {argument_name(name): name for name in self._schema["properties"]}
        return {own_names.get(name, name): value for name, value in arguments.items()}

    def effects(self, args: Json) -> Effects:
        return Effects("read" if self.only_reads else "external")

    async def result(self, args: Json, progress: Callable[[str], None] = lambda text: None) -> Json:
        """The raw result, as the server sent it. Raises ServerError."""
        return await self.server.ask(lambda connection: connection.call_tool(self.own_name, args, progress))

    async def run(self, args: Json, context: CallContext) -> Outcome:
        try:
            result = await self.result(args, context.progress)
        except ServerError as error:
            raise ToolError(str(error)) from None
        content = await asyncio.to_thread(Content.of_call, result)
        images = [await asyncio.to_thread(image.stored_in, context.turn.log.blobs) for image in content.images]
        return Outcome(
            content.text or "[No output.]", "failed" if result.get("isError") else "ok", images=tuple(images)
        )


class Resources(ServerTool):
    """Lists and reads a server's resources. Each server gets its own, so that the server's rules and hooks apply."""

    def __init__(self, server: Server, *, marked: bool) -> None:
        about = f"Read a resource of the MCP server {server.name}. With no uri, list its resources and URI templates."
        given = {
            "name": _RESOURCES,
            "description": well_formed(about),
            "inputSchema": {"properties": {"uri": {"type": "string"}}},
            "annotations": {"readOnlyHint": True},
        }
        super().__init__(server, given, marked=marked)

    async def result(self, args: Json, progress: Callable[[str], None] = lambda text: None) -> Json:
        return await self.server.ask(partial(_read, str(args["uri"])) if args.get("uri") else _list)


async def _read(uri: str, connection: "Connection") -> Json:
    contents = (await connection.read_resource(uri))["contents"]
    return {"content": [{"type": "resource", "resource": item} for item in contents]}


async def _list(connection: "Connection") -> Json:
    resources = (await connection.list_resources())["resources"]
    return {"content": [{"type": "text", "text": "\n".join(map(described, resources))}]}


def tools_of(server: Server) -> list[ServerTool]:
    """The server's tools, sorted by name: a server may change its order, but our requests must stay the same."""
    if not (server.offer and server.settings):
        return []
    given = {tool["name"]: tool for tool in server.offer.tools}
    tools = [ServerTool(server, given[name]) for name in sorted(given)]
    if server.offer.has_resources:
        tools.append(Resources(server, marked=_RESOURCES in given))
    return [tool for tool in tools if server.settings.offers(tool.own_name)]
