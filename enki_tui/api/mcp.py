"""`Enkiball.mcp`."""

import asyncio
import copy
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from enki_tui.api.driver import Driver, log
from enki_tui.api.operation import call_back
from enki_tui.core.errors import ConfigError, EnkiballError
from enki_tui.core.forms import Form, FormAnswer
from enki_tui.mcp.browser import open_in_browser
from enki_tui.mcp.feature import Mcp
from enki_tui.mcp.names import PREFIX
from enki_tui.mcp.server import Server
from enki_tui.mcp.servers import Report
from enki_tui.mcp.tools import ServerTool

OnElicitation = Callable[[Form], FormAnswer | Awaitable[FormAnswer | None] | None]


class MCPManager:
    """Every call blocks, and may come from any thread. See docs/mcp.md."""

    def __init__(self, driver: Driver) -> None:
        self._driver, self._engine = driver, driver.engine
        self._feature = driver.agent.feature(Mcp)
        self._servers = self._feature.servers

    def status(self) -> dict[str, str]:
        self._wait()
        return {server.name: "RUNNING" if server.state == "running" else "STOPPED" for server in self._servers}

    def start(self, name: str) -> Report:
        return self._change(name, self._servers.start)

    def stop(self, name: str) -> Report:
        return self._change(name, self._servers.stop)

    def restart(self, name: str) -> Report:
        return self._change(name, self._servers.restart)

    def start_enabled(self) -> list[str]:
        return self._change_all(self._servers.start, lambda server: server.enabled)

    def stop_all(self) -> list[str]:
        return self._change_all(self._servers.stop, lambda server: server.is_up)

    def sign_in(self, name: str, open_url: Callable[[str], object] | None = None) -> Report:
        """Waits until the user has been to the address that `open_url` gets. Without one, a browser opens."""

        def usual(url: str) -> None:
            log.warning("Sign in to %s at %s", name, url)
            open_in_browser(url, self._driver.agent.permissions.paths)

        return self._change(
            name, partial(self._servers.sign_in, show=lambda u: call_back(partial(open_url or usual, u)))
        )

    def sign_out(self, name: str) -> Report:
        return self._change(name, self._servers.sign_out)

    def log(self, name: str) -> list[str]:
        return self._engine.call(lambda: list(self._servers.named(name).log.lines))

    def on_elicitation(self, answer: OnElicitation | None) -> None:
        """`answer` gets a server's Form, and returns the fields' values, or "cancel", or None to decline."""

        async def ask(form: Form) -> FormAnswer:
            assert answer
            given: FormAnswer | None = await call_back(partial(answer, form))
            return "decline" if given is None else given

        self._servers.asker = ask if answer else None

    def get_tools(self) -> list[dict[str, Any]]:
        """As OpenAI's function schemas."""
        specs = (tool.spec for tool in self._tools())
        functions = ({"name": s.name, "description": s.description, "parameters": s.parameters} for s in specs)
        return [{"type": "function", "function": copy.deepcopy(function)} for function in functions]

    def call_tool(self, unique_name: str, args: dict[str, Any] | None = None) -> dict[str, Any]:
        """The protocol's result, with `isError` for any failure. No rule or hook judges the program's own call."""
        tools = self._tools()
        by_name = {f"{PREFIX}{t.server.name}__{t.own_name}": t for t in tools} | {tool.name: tool for tool in tools}
        try:
            if (tool := by_name.get(unique_name)) is None:
                raise ConfigError(f"No MCP server that is running has a tool {unique_name!r}.")
            return self._engine.run(lambda: tool.result(tool.parse(args or {})))
        except EnkiballError as error:
            return {"content": [{"type": "text", "text": str(error)}], "isError": True}

    def _tools(self) -> list[ServerTool]:
        self._wait()
        return self._engine.call(lambda: list(self._feature.catalogue().values()))

    def _wait(self) -> None:
        if not self._engine.is_here:
            self._engine.run(self._servers.wait)

    def _switch(self, name: str, *, on: bool, save: bool) -> Report:
        return self._change(name, partial(self._servers.switch, on=on, save=save))

    def _change(self, name: str, change: Callable[[Server], Awaitable[Report]]) -> Report:
        async def work() -> Report:
            return await change(self._servers.named(str(name)))

        try:
            return self._engine.run(work)
        except EnkiballError as error:
            return False, str(error)

    def _change_all(self, change: Callable[[Server], Awaitable[Report]], which: Callable[[Server], bool]) -> list[str]:
        async def work() -> list[Report]:
            return await asyncio.gather(*map(change, filter(which, self._servers)))

        return [said for _, said in self._engine.run(work)]
