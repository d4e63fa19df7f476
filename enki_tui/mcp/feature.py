"""Offers the servers' tools to the loop."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from enki_tui.core.argument_values import fitted, written_arguments
from enki_tui.core.events import Alert
from enki_tui.core.feature import CallTool, Feature
from enki_tui.core.text import counted, head, inside_notice, one_line
from enki_tui.core.tool import CallContext, Outcome, Tool
from enki_tui.core.turn import Turn
from enki_tui.mcp.finding import CALL, FIND, Call, Find
from enki_tui.mcp.offer import Offer
from enki_tui.mcp.server import Server
from enki_tui.mcp.servers import Servers
from enki_tui.mcp.tools import ServerTool, tools_of

_SHARE_OF_THE_WINDOW = 10
_MOST_TOOLS = 100  # OpenAI takes 128 in all.
_LONGEST_INSTRUCTIONS = 4_000
_NAMES_SHOWN = 400  # In characters, for each server.
_TOPIC = "mcp"


class Mcp(Feature):
    """Offers the servers' tools, or where they are too many, one tool to find them and one to call them."""

    def __init__(self, servers: Servers) -> None:
        self.servers = servers
        self.window = 0  # That of the latest turn's model.
        self._made: dict[Server, tuple[Offer | None, list[ServerTool]]] = {}
        self._call = Call(self.catalogue)

    def tools_of(self, server: Server) -> list[ServerTool]:
        if server not in self._made or self._made[server][0] is not server.offer:
            current = {other: made for other, made in self._made.items() if other in self.servers}
            self._made = current | {server: (server.offer, tools_of(server))}
        return self._made[server][1]

    def catalogue(self) -> dict[str, ServerTool]:
        return {tool.name: tool for server in self.servers for tool in self.tools_of(server)}

    def crowds(self, window: int) -> bool:
        tools = self.catalogue().values()
        return len(tools) > _MOST_TOOLS or sum(tool.tokens for tool in tools) > window / _SHARE_OF_THE_WINDOW

    def tools(self) -> Sequence[Tool[Any]]:
        if self.window and self.crowds(self.window):
            return [Find(self.catalogue), self._call]
        return list(self.catalogue().values())

    def warm_up(self) -> None:
        self.servers.warm_up()

    async def rest(self) -> None:
        await self.servers.rest()

    def refresh(self) -> Sequence[str]:
        self.servers.warm_up()
        return self.servers.take_warnings()

    async def prepare(self, turn: Turn) -> None:
        await self.servers.wait()
        if self.catalogue():
            await turn.model.context.settle()
        self.window = turn.model.window
        self._report_changes(turn)

    def _report_changes(self, turn: Turn) -> None:
        for text in self.servers.take_warnings():
            turn.emit(Alert(text))

    async def facts(self, turn: Turn) -> Mapping[str, str]:
        self._report_changes(turn)
        offers = [(server, server.offer) for server in self.servers if server.offer]
        room = min(_LONGEST_INSTRUCTIONS, turn.model.window // 8 // max(len(offers), 1))
        parts = []
        for server, offer in offers:
            if FIND in turn.tools and (tools := self.tools_of(server)):
                names = one_line(", ".join(tool.own_name for tool in tools), min(_NAMES_SHOWN, room + 1))
                parts.append(f"The MCP server {server.name} has {counted(len(tools), 'tool')}, for {FIND}: {names}")
            if offer.instructions.strip():
                parts.append(f"The MCP server {server.name} says of itself:\n{head(offer.instructions.strip(), room)}")
        if not parts and _TOPIC in turn.log.conversation.told:
            parts.append("What was said of MCP servers no longer holds.")
        return {_TOPIC: inside_notice("\n\n".join(parts))} if parts else {}

    async def wrap_tool(self, context: CallContext, proceed: CallTool) -> Outcome:
        call = context.call
        turn = context.turn
        if CALL in turn.tools:
            if call.name == CALL:
                tool, arguments = self._call.parse(call.parsed())
                call = replace(call, name=tool.name, arguments=json.dumps(arguments, ensure_ascii=False))
            # A model may also call by its name a tool that it has found.
            if real := self.catalogue().get(call.name):
                turn = replace(turn, tools={**turn.tools, real.name: real})
        if isinstance(called := turn.tools.get(call.name), ServerTool):
            # Done here, and not as the tool parses them, so that hooks and rules see what the server gets.
            if written := written_arguments(call.arguments):
                arguments = fitted(written, called.spec.parameters)
                call = replace(call, arguments=json.dumps(arguments, ensure_ascii=False))
            context = replace(context, call=call, turn=turn)
        return await proceed(context)
