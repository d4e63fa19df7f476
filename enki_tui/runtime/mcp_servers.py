"""A session's MCP servers: how they stand, and what can be done to them."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Literal

from enki_tui.agent.agent import Agent
from enki_tui.core.entries import ToolSpec
from enki_tui.core.errors import ConfigError
from enki_tui.core.text import counted
from enki_tui.mcp.browser import open_in_browser
from enki_tui.mcp.names import PREFIX
from enki_tui.mcp.server import Server
from enki_tui.mcp.servers import Report
from enki_tui.runtime.controller import Controller

__all__ = ["Action", "McpServers", "Report", "ServerStatus", "ToolStatus"]

Action = Literal["start", "stop", "restart", "enable", "disable", "logout"]


@dataclass(frozen=True, slots=True)
class ToolStatus:
    """One tool of a server, for display."""

    name: str  # As the server calls it.
    spec: ToolSpec
    tokens: int
    only_reads: bool


@dataclass(frozen=True, slots=True)
class ServerStatus:
    """A snapshot of one server, for display."""

    name: str
    state: str
    summary: str  # Its state, its tools and their cost, in a few words.
    enabled: bool
    is_up: bool
    is_remote: bool
    target: str  # Its command or address.
    about: str  # What it says of itself, once it has started.
    prompts: int
    error: str
    sign_in_url: str  # While a sign-in waits for the user.


class McpServers:
    """A server is given by its name, or by its place in the list from 1."""

    def __init__(self, session: Controller | Agent) -> None:
        self._agent = session.agent if isinstance(session, Controller) else session
        self._feature = self._agent.features.mcp
        self._servers = self._feature.servers

    def listed(self) -> list[ServerStatus]:
        return [self._status(server) for server in self._servers]

    def status(self, name: str) -> ServerStatus:
        return self._status(self._servers.named(name))

    def _status(self, server: Server) -> ServerStatus:
        offer = server.offer
        parts: list[str] = ["disabled" if server.state == "stopped" and not server.enabled else server.state]
        if offer:
            tools = self._feature.tools_of(server)
            parts += [counted(len(tools), "tool"), counted(sum(tool.tokens for tool in tools), "token")]
        if server.of_project:
            parts.append("project")
        return ServerStatus(
            name=server.name,
            state=server.state,
            summary=" · ".join(parts),
            enabled=server.enabled,
            is_up=server.is_up,
            is_remote=bool(server.settings and server.settings.is_remote),
            target=server.target,
            about=offer.about if offer else "",
            prompts=len(offer.prompts) if offer else 0,
            error=server.problem,
            sign_in_url=server.sign_in_url,
        )

    def tools(self, name: str) -> list[ToolStatus]:
        tools = self._feature.tools_of(self._servers.named(name))
        return [ToolStatus(tool.own_name, tool.spec, tool.tokens, tool.only_reads) for tool in tools]

    def specs(self) -> list[ToolSpec]:
        """Of all servers' tools."""
        return [tool.spec for tool in self._feature.catalogue().values()]

    def log(self, name: str) -> list[str]:
        return list(self._servers.named(name).log.lines)

    def describe_cost(self) -> str:
        window = self._agent.model.window
        tokens = sum(tool.tokens for tool in self._feature.catalogue().values())
        if self._feature.crowds(window):
            return f"Too much for each request ({tokens:,} tokens), so the model searches the tools."
        return f"The tools take about {tokens:,} of {window:,} tokens in each request." if tokens else ""

    def how_to_add_one(self) -> str:
        example = '"mcp": {"servers": {"NAME": {"command": "npx", "args": ["-y", "PACKAGE"]}}}'
        return f"There is no MCP server. Add one to {self._agent.setup.app_paths.config}:\n{example}"

    def start_in_background(self) -> None:
        self._servers.warm_up()

    async def wait_for_start(self, name: str | None = None) -> None:
        """For one server until it has started or failed, or for all as long as a turn would."""
        await (self._servers.wait() if name is None else self._servers.named(name).started())

    async def change(self, action: Action, name: str, *, save: bool = False) -> Report:
        """With `save`, enabling or disabling also holds for later runs."""
        servers = self._servers
        server = servers.named(name)
        if action in ("enable", "disable"):
            return await servers.switch(server, on=action == "enable", save=save)
        changes = {"start": servers.start, "stop": servers.stop, "restart": servers.restart, "logout": servers.sign_out}
        return await changes[action](server)

    async def sign_in(self, name: str, show: Callable[[str], Awaitable[object]]) -> Report:
        """`show` gets the address that the user is to open."""
        return await self._servers.sign_in(self._servers.named(name), show)

    def open_in_browser(self, url: str) -> None:
        open_in_browser(url, self._agent.permissions.paths)

    async def call_tool(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        """The protocol's result. No rule or hook judges this call."""
        catalogue = self._feature.catalogue()
        by_own_name = {f"{PREFIX}{tool.server.name}__{tool.own_name}": tool for tool in catalogue.values()}
        tool = catalogue.get(name) or by_own_name.get(name)
        if tool is None:
            raise ConfigError(f"No MCP server that is running has a tool {name!r}.")
        return await tool.result(tool.parse(arguments))
