"""One configured server: its state, and the task that keeps its connection."""

from __future__ import annotations

import asyncio
import contextvars
import importlib
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from enki_tui.config.project import Project
from enki_tui.core.errors import ConfigError, EnkiballError, failure_of
from enki_tui.core.forms import Asker
from enki_tui.mcp.log import ServerLog
from enki_tui.mcp.offer import Json, Offer, ServerError, SessionLost, SignInNeeded, Unreachable
from enki_tui.mcp.settings import ServerSettings, parsed

if TYPE_CHECKING:
    from enki_tui.mcp.client.connection import Connection

State = Literal["stopped", "starting", "running", "failed", "needs sign-in"]
_CLOSING_SECONDS = 3


@dataclass(frozen=True)
class ServerWarning:
    text: str
    state_of: str | None  # The server whose state it reports, so that a new start makes it obsolete.


@dataclass
class Shared:
    """What all of an agent's servers have around them."""

    project: Callable[[], Project]
    variables: Callable[[], Mapping[str, str]]
    tokens: Path
    ask: Asker
    warnings: list[ServerWarning] = field(default_factory=list)  # Those that the user has not seen yet.

    def warn(self, text: str, *, state_of: str | None = None) -> None:
        self.warnings.append(ServerWarning(text, state_of))


class Server:
    def __init__(self, name: str, entry: Any, shared: Shared, *, of_project: bool) -> None:
        self.name = name
        self.entry = entry
        self.of_project = of_project
        self._shared = shared
        self.log = ServerLog()
        self.state: State = "stopped"
        self.problem = ""
        self.offer: Offer | None = None  # Outlasts a failure: the prefix stays, and a call can try again.
        self.settings: ServerSettings | None = None
        try:
            self.settings = parsed(entry)
        except ConfigError as error:
            self.problem = str(error)
        is_off = isinstance(entry, dict) and (entry.get("enabled") is False or entry.get("disabled") is True)
        self.enabled = self.settings.enabled if self.settings else not is_off
        self.is_wanted = False  # It starts again after a rest.
        self.was_awaited = False  # A turn has already waited for this start.
        self.sign_in_url = ""
        self._challenge: Any = None
        self._connection: Connection | None = None
        self._task: asyncio.Task[None] | None = None
        self._ending: set[asyncio.Task[None]] = set()
        self._settled = asyncio.Event()

    @property
    def is_up(self) -> bool:
        return self.state in ("starting", "running")

    @property
    def target(self) -> str:
        """Its command or address, with the variables not expanded."""
        if not (settings := self.settings):
            return ""
        return settings.url if settings.is_remote else " ".join((settings.command, *settings.args))

    def start(self) -> None:
        """In the background, unless it is running."""
        self.is_wanted = True
        if not self.is_up:
            self.state = "starting"
            self.problem = ""
            self.was_awaited = False
            self._settled.clear()
            # In a context of its own, or it would keep that of the turn which happened to start it.
            self._task = asyncio.create_task(self._run(), context=contextvars.Context())

    async def started(self) -> None:
        """Waits for the start to succeed or fail."""
        while self.state == "starting":
            await self._settled.wait()

    async def listed(self) -> None:
        if self._connection and self.state == "running":
            await self._connection.is_listed.wait()

    def halt(self) -> None:
        """`stop`, without the wait."""
        task = self._task
        self._task = None
        self._connection = None
        self.offer = None
        self.state = "stopped"
        if self.settings is not None:  # An error in its settings stays on show.
            self.problem = ""
        self._settled.set()
        if task and task.cancel():
            self.log.write("Stopped.")
            self._ending.add(task)
            task.add_done_callback(self._ending.discard)
            asyncio.get_running_loop().call_later(_CLOSING_SECONDS, task.cancel)  # A goodbye may get no answer.

    async def stop(self) -> None:
        self.halt()
        await self._ended()

    async def _ended(self) -> None:
        if self._ending:
            await asyncio.wait(self._ending)

    async def _run(self) -> None:
        try:
            await self._ended()
            await self._connect(await self._ready_settings())
        except Exception as error:
            if self._task is asyncio.current_task():
                self._failed(error)

    async def _check_trust(self) -> None:
        if self.of_project and (changed := await asyncio.to_thread(self._shared.project().changed_scripts)):
            raise ConfigError(f"{changed[0]} has changed since you trusted the project. /trust shows it.")

    async def _ready_settings(self) -> ServerSettings:
        workspace = str(self._shared.project().workspace)
        places = dict.fromkeys(("workspaceFolder", "CLAUDE_PROJECT_DIR", "ENKIBALL_PROJECT_DIR", "PWD"), workspace)
        variables = {**self._shared.variables(), **places, "userHome": str(Path.home())}
        settings, secrets = parsed(self.entry).expanded(variables)
        self.log.hide(secrets)
        await asyncio.to_thread(importlib.import_module, "enki_tui.mcp.client.connection")
        return settings

    async def _connect(self, settings: ServerSettings) -> None:
        from enki_tui.mcp.client.connection import Connection

        shared = self._shared
        failures = dict[str, ServerError]()
        task = self._task

        def offered(offer: Offer) -> None:
            if self._task is task:
                if self.state == "starting":
                    self.log.write(f"Connected: {offer.about}")
                self.state = "running"
                self.offer = offer
                self._settled.set()

        for transport in settings.transports:
            # Asking for the newest protocol makes some old servers quit.
            for mode in ("legacy",) if transport == "sse" or settings.protocol == "legacy" else ("auto", "legacy"):
                await self._check_trust()
                self._connection = Connection(
                    self.name,
                    settings,
                    transport,
                    self.log,
                    shared.ask,
                    workspace=shared.project().workspace,
                    tokens=shared.tokens,
                )
                try:
                    await self._connection.serve(mode, offered)
                except ServerError as error:
                    if self._task is not task or self.state == "running" or isinstance(error, Unreachable):
                        raise
                    self.log.write(f"With {transport} ({mode}): {error}")
                    failures[transport] = error
        raise failures[settings.transports[0]]

    def _failed(self, error: Exception) -> None:
        was_running = self.state == "running"
        self._connection = None
        self.state = "needs sign-in" if isinstance(error, SignInNeeded) else "failed"
        self.problem = self._describe(error)
        self.log.write(self.problem)
        what_happened = "stopped" if was_running else "did not start"
        self._shared.warn(f"The MCP server {self.name} {what_happened}. {self.problem}", state_of=self.name)
        self._settled.set()

    def _describe(self, error: Exception) -> str:
        if isinstance(error, SignInNeeded):
            self._challenge = error.challenge
            return f"{error} Use /mcp login {self.name}"
        return self.log.cleaned(failure_of(error).message)

    async def ask(self, request: Callable[[Connection], Awaitable[Json]]) -> Json:
        """A server that has crashed is started again first. Raises ServerError."""
        try:
            connection = await self._open_connection()
            try:
                return await request(connection)
            except SessionLost:
                if self._connection is connection:  # Or another call has seen to it.
                    offer = self.offer
                    self.halt()
                    self.offer = offer
                    self.start()
                return await request(await self._open_connection())
        except EnkiballError as error:
            raise ServerError(f"MCP server {self.name}: {self._describe(error)}") from None

    async def _open_connection(self) -> Connection:
        if self.state == "running" and self._task and not (self._connection and self._connection.is_open):
            await asyncio.wait([self._task])
        if self.state == "failed":
            self.start()
        await self.started()
        if self._connection is None:
            raise ServerError(self.problem or "It is stopped.")
        return self._connection

    async def sign_in(self, show: Callable[[str], Awaitable[object]]) -> None:
        """`show` gets the address that the user is to open."""

        async def shown(url: str) -> None:
            self.sign_in_url = url
            await show(url)

        settings = await self._remote_settings()
        from enki_tui.mcp.client.oauth import sign_in

        try:
            await sign_in(settings, self._shared.tokens, self._challenge, shown)
        finally:
            self.sign_in_url = ""
        self._challenge = None

    async def sign_out(self) -> None:
        settings = await self._remote_settings()
        from enki_tui.mcp.client.oauth import sign_out

        await self.stop()
        await sign_out(settings, self._shared.tokens)

    async def _remote_settings(self) -> ServerSettings:
        if not parsed(self.entry).is_remote:
            raise ConfigError(f"{self.name} is a local program, which has no sign-in.")
        return await self._ready_settings()
