"""`Enkiball.mcp`."""

import asyncio
import copy
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any

from enki_tui.api.client import Client
from enki_tui.api.log import log
from enki_tui.api.operation import call_back
from enki_tui.core.errors import EnkiballError
from enki_tui.core.forms import Form, FormAnswer
from enki_tui.runtime.mcp_servers import Action, McpServers, Report, ServerStatus

OnElicitation = Callable[[Form], FormAnswer | Awaitable[FormAnswer | None] | None]


class MCPManager:
    """`Enkiball.mcp`: its MCP servers. Every call blocks, and may come from any thread. See docs/mcp.md."""

    def __init__(self, driver: Client) -> None:
        """Only `Enkiball` makes one. The parameter keeps its released name."""
        self._engine = driver.engine
        self._requests = driver.controller.requests
        self._servers = McpServers(driver.controller)
        self._remove_handler: Callable[[], None] | None = None

    def status(self) -> dict[str, str]:
        self._wait()
        return {server.name: "RUNNING" if server.state == "running" else "STOPPED" for server in self._servers.listed()}

    def start(self, name: str) -> Report:
        return self._change("start", name)

    def stop(self, name: str) -> Report:
        return self._change("stop", name)

    def restart(self, name: str) -> Report:
        return self._change("restart", name)

    def enable(self, name: str, save: bool = False) -> Report:
        """With `save`, also for later runs."""
        return self._change("enable", name, save=save)

    def disable(self, name: str, save: bool = False) -> Report:
        return self._change("disable", name, save=save)

    def start_enabled(self) -> list[str]:
        return self._change_all("start", lambda server: server.enabled)

    def stop_all(self) -> list[str]:
        return self._change_all("stop", lambda server: server.is_up)

    def sign_in(self, name: str, open_url: Callable[[str], object] | None = None) -> Report:
        """Waits until the user has been to the address that `open_url` gets. Without one, a browser opens."""

        def open_browser(url: str) -> None:
            log.warning("Sign in to %s at %s", name, url)
            self._servers.open_in_browser(url)

        async def show(url: str) -> None:
            await call_back(partial(open_url or open_browser, url))

        return self._report_of(lambda: self._servers.sign_in(str(name), show))

    def sign_out(self, name: str) -> Report:
        return self._change("logout", name)

    def log(self, name: str) -> list[str]:
        return self._engine.call(lambda: self._servers.log(name))

    def on_elicitation(self, answer: OnElicitation | None) -> None:
        """`answer` gets a server's Form, and returns the fields' values, or "cancel", or None to decline."""
        if self._remove_handler:
            self._remove_handler()
        self._remove_handler = self._requests.add_handler(Form, partial(_filled_in, answer)) if answer else None

    def get_tools(self) -> list[dict[str, Any]]:
        """As OpenAI's function schemas."""
        self._wait()
        specs = self._engine.call(self._servers.specs)
        functions = ({"name": s.name, "description": s.description, "parameters": s.parameters} for s in specs)
        return [{"type": "function", "function": copy.deepcopy(function)} for function in functions]

    def call_tool(self, unique_name: str, args: dict[str, Any] | None = None) -> dict[str, Any]:
        """The protocol's result, with `isError` for any failure. No rule or hook judges the program's own call."""
        self._wait()
        try:
            return self._engine.run(lambda: self._servers.call_tool(unique_name, args or {}))
        except EnkiballError as error:
            return {"content": [{"type": "text", "text": str(error)}], "isError": True}

    def _wait(self) -> None:
        if not self._engine.is_here:
            self._engine.run(self._servers.wait_for_start)

    def _change(self, action: Action, name: str, *, save: bool = False) -> Report:
        return self._report_of(lambda: self._servers.change(action, str(name), save=save))

    def _report_of(self, work: Callable[[], Coroutine[Any, Any, Report]]) -> Report:
        try:
            return self._engine.run(work)
        except EnkiballError as error:
            return False, str(error)

    def _change_all(self, action: Action, is_wanted: Callable[[ServerStatus], bool]) -> list[str]:
        async def work() -> list[Report]:
            wanted = filter(is_wanted, self._servers.listed())
            return await asyncio.gather(*(self._servers.change(action, server.name) for server in wanted))

        return [message for _, message in self._engine.run(work)]


async def _filled_in(answer: OnElicitation, form: Form) -> FormAnswer:
    given: FormAnswer | None = await call_back(partial(answer, form))
    return "decline" if given is None else given
