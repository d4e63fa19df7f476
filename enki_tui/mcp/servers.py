"""An agent's servers, kept in step with its settings."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from typing import Any, Protocol

from enki_tui.config.app_paths import AppPaths
from enki_tui.config.endpoints import Endpoints
from enki_tui.config.files import load_settings, save_setting
from enki_tui.config.project import Project
from enki_tui.core.errors import ConfigError, EnkiballError
from enki_tui.core.forms import Form, FormAnswer
from enki_tui.core.ports import User
from enki_tui.core.text import counted
from enki_tui.core.time_limits import time_limit
from enki_tui.mcp.server import Server, Shared

START_SECONDS = 10  # How long a request waits for the servers.
_RELISTING_SECONDS = 2
Report = tuple[bool, str]  # Whether it worked, and a sentence for the user.


class Run(Protocol):
    @property
    def headless(self) -> bool: ...

    @property
    def mcp_servers(self) -> Mapping[str, Any]: ...


class Configuration(Protocol):
    app_paths: AppPaths
    project: Project

    @property
    def options(self) -> Run: ...

    @property
    def endpoints(self) -> Endpoints: ...


class Servers:
    """But for making and reading it, use it on the event loop."""

    def __init__(self, configuration: Configuration, user: User | None, *, auto_start: bool = True) -> None:
        self._configuration = configuration
        self._auto_start = auto_start
        self._shared = Shared(
            lambda: configuration.project,
            lambda: configuration.endpoints.variables,
            configuration.app_paths.folder / "mcp-auth",
            self._ask,
        )
        self._user = user
        self._servers: dict[str, Server] = {}
        self._retired: set[asyncio.Task[None]] = set()
        self._section: Any = None
        self.follow_settings()

    def __iter__(self) -> Iterator[Server]:
        return iter(self._servers.values())

    def named(self, name: str) -> Server:
        """Or by its place in the list, from 1."""
        self.follow_settings()
        places = {str(place): server for place, server in enumerate(self, 1)}
        if server := ({server.name.lower(): server for server in self} | places | self._servers).get(name):
            return server
        raise ConfigError(f"There is no MCP server {name!r}. There are: {', '.join(self._servers) or 'none'}.")

    def take_warnings(self) -> list[str]:
        texts = list(dict.fromkeys(warning.text for warning in self._shared.warnings))
        self._shared.warnings.clear()
        return texts

    async def _ask(self, form: Form) -> FormAnswer:
        if self._user and self._user.can_fill_in:
            return await self._user.fill_in(form)
        self._shared.warn(f"The MCP server {form.server} asked a question, which nobody is here to answer.")
        return "decline"

    def follow_settings(self) -> None:
        """A server whose entry has not changed is left as it is."""
        section = self._configuration.endpoints.settings.mcp
        project = self._configuration.project
        if section is self._section:
            return
        if section != self._section:
            for key in section.keys() - {"servers"}:
                self._shared.warn(f"mcp.{key} is unknown and has no effect. Servers go in mcp.servers.")
        if not isinstance(entries := section.get("servers") or {}, dict):
            self._shared.warn('mcp.servers must look like {"NAME": {"command": …}}.')
            entries = {}
        self._section = section
        old = dict(self._servers)
        of_this_run = self._configuration.options.mcp_servers
        of_project = project.servers.keys() - of_this_run.keys() if project.is_trusted else set()
        self._servers = {
            name: self._server_for(name, entry, name in of_project)
            for name, entry in {**entries, **of_this_run}.items()
        }
        for server in (server for server in old.values() if server not in self._servers.values()):
            server.halt()
            self._retired.add(task := asyncio.create_task(server.stop()))
            task.add_done_callback(self._retired.discard)

    def _server_for(self, name: str, entry: Any, of_project: bool) -> Server:
        old = self._servers.get(name)
        new = Server(name, entry, self._shared, of_project=of_project)
        new.is_wanted = new.enabled and self._auto_start
        if old and old.of_project == of_project and _but_for_the_switch(old.entry) == _but_for_the_switch(entry):
            if old.entry != entry and old.enabled != new.enabled:
                old.enabled = new.enabled
                old.is_wanted = new.is_wanted
                if not new.enabled:
                    old.halt()
            old.entry = entry
            return old
        if old and old.state == "running" and not new.settings and old.of_project == of_project:
            self._shared.warn(f"The MCP server {name} goes on as it was. {new.problem}", state_of=name)
            return old
        for key in new.settings.strange_keys() if new.settings else ():
            self._shared.warn(f"mcp.servers.{name}.{key} is unknown and has no effect.")
        return new

    def warm_up(self) -> None:
        self.follow_settings()
        for server in self:
            if server.is_wanted and server.state == "stopped":
                server.start()

    async def wait(self) -> None:
        """For those that are starting, but only once for each start: a slow one must not hold up every turn."""
        if self._configuration.options.headless:
            await self._all_started()
        starting = [server for server in self if server.state == "starting" and not server.was_awaited]
        with contextlib.suppress(TimeoutError):
            async with time_limit(START_SECONDS):
                for server in starting:
                    await server.started()
        for server in (server for server in starting if server.state == "starting"):
            server.was_awaited = True
            text = f"The MCP server {server.name} is still starting. Its tools come with a later turn."
            self._shared.warn(text, state_of=server.name)
        with contextlib.suppress(TimeoutError):
            async with time_limit(_RELISTING_SECONDS):
                for server in list(self):
                    await server.listed()

    async def _all_started(self) -> None:
        """Where no later turn comes. Each gives up at its own startup_timeout."""
        for server in list(self):
            await server.started()

    async def rest(self) -> None:
        await asyncio.gather(*(server.stop() for server in self), *self._retired)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """For a look at them, with no turn."""
        try:
            self.warm_up()
            await self._all_started()
            await self.wait()
            yield
        finally:
            await self.rest()

    async def start(self, server: Server) -> Report:
        server.start()
        await server.started()
        # The report says how the start went, so a warning would repeat it.
        self._shared.warnings = [warning for warning in self._shared.warnings if warning.state_of != server.name]
        if server.state == "running" and server.offer:
            return True, f"{server.name} is running, with {counted(len(server.offer.tools), 'tool')}."
        return False, f"{server.name} did not start. {server.problem}".strip()

    async def stop(self, server: Server) -> Report:
        was_running = server.is_up
        server.is_wanted = False
        await server.stop()
        return was_running, f"{server.name} {'is stopped' if was_running else 'was not running'}."

    async def restart(self, server: Server) -> Report:
        server.halt()
        return await self.start(server)

    async def switch(self, server: Server, *, on: bool, save: bool) -> Report:
        remark = self._save_switch(server, on) if save else ""
        server.enabled = on
        if on:
            worked, said = await self.start(server)
            return worked, said + remark
        await self.stop(server)
        return True, f"{server.name} is disabled.{remark}"

    def _save_switch(self, server: Server, on: bool) -> str:
        """In the user's file as it is now, where the variables are not expanded."""
        path = self._configuration.app_paths.config
        if server.of_project:
            return " That holds until you quit, as it is the project's server."
        if server.name in self._configuration.options.mcp_servers:
            return " That is not saved, as the server belongs to this session alone."
        try:
            section = load_settings(path, lambda _: None, create=False).mcp
            entries = section.get("servers")
            if not (isinstance(entries, dict) and isinstance(entry := entries.get(server.name), dict)):
                return f" That is not saved, as {path} has no such entry."
            entry.pop("disabled", None)
            entry["enabled"] = on
            save_setting(path, "mcp", section)
        except EnkiballError as error:
            return f" That is not saved: {error}"
        return ""

    async def sign_in(self, server: Server, show: Callable[[str], Awaitable[object]]) -> Report:
        try:
            await server.sign_in(show)
        except EnkiballError as error:
            return False, f"The sign-in to {server.name} failed. {server.log.cleaned(str(error))}"
        return await self.restart(server)

    async def sign_out(self, server: Server) -> Report:
        await server.sign_out()
        server.is_wanted = False
        return True, f"Signed out of {server.name}."


def _but_for_the_switch(entry: Any) -> Any:
    if not isinstance(entry, dict):
        return entry
    return {key: value for key, value in entry.items() if key not in ("enabled", "disabled")}
