"""The methods that an editor calls."""

import asyncio
import contextlib
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from acp import PROTOCOL_VERSION, RequestError, schema
from acp.agent.connection import AgentSideConnection
from acp.connection import StreamDirection, StreamEvent

from enki_tui import __version__
from enki_tui.acp.thread import Thread
from enki_tui.config.app_paths import AppPaths
from enki_tui.config.endpoints import NoUsableModel
from enki_tui.config.options import Options
from enki_tui.core.errors import ConfigError, EnkiballError, Failure, failure_of
from enki_tui.core.text import one_line, well_formed
from enki_tui.runtime.configuration import Configuration
from enki_tui.runtime.controller import Controller
from enki_tui.runtime.manager import SessionManager
from enki_tui.runtime.onboarding import adopt_running_server
from enki_tui.runtime.stored_sessions import sessions_of

_LOGIN = "login"
_SESSIONS_A_PAGE = 100
_ERROR_CODES = {"auth": -32000, "config": -32602}
_INTERNAL_ERROR = -32603
# The protocol has no word for our other limits or an unmet goal. Those must not look like a finished turn.
_STOP_REASONS: dict[str, Any] = {"done": "end_turn", "interrupted": "cancelled", "length": "max_tokens"}


class Server:
    """The SDK finds these methods by their names, and passes them keywords that it may add to."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._capabilities = schema.ClientCapabilities()
        self._threads: SessionManager[Thread] = SessionManager(lambda each: each.controller, Thread.leave, closes=True)
        self._unannounced: dict[str, Thread] = {}
        self._opening: set[asyncio.Task[None]] = set()

    def connected(self, connection: AgentSideConnection) -> Any:
        self._connection = connection
        return self

    def on_frame(self, event: StreamEvent) -> None:
        """An editor drops the updates of a session whose id it has not been told yet."""
        result = event.message.get("result") if event.direction == StreamDirection.OUTGOING else None
        if isinstance(result, dict) and (thread := self._unannounced.pop(result.get("sessionId", ""), None)):
            self._opening.add(task := asyncio.create_task(thread.open()))
            task.add_done_callback(self._opening.discard)

    async def close(self) -> None:
        await self._threads.close()

    async def initialize(
        self, client_capabilities: schema.ClientCapabilities | None = None, **_: Any
    ) -> schema.InitializeResponse:
        self._capabilities = client_capabilities or schema.ClientCapabilities()
        return schema.InitializeResponse(
            protocol_version=PROTOCOL_VERSION,
            agent_info=schema.Implementation(name="enkiball", title="Enkiball", version=__version__),
            auth_methods=[self._sign_in_method()],
            agent_capabilities=schema.AgentCapabilities(
                load_session=True,
                prompt_capabilities=schema.PromptCapabilities(image=True, embedded_context=True),
                mcp_capabilities=schema.McpCapabilities(http=True, sse=True),
                session_capabilities=schema.SessionCapabilities(
                    list=schema.SessionListCapabilities(),
                    resume=schema.SessionResumeCapabilities(),
                    close=schema.SessionCloseCapabilities(),
                    additional_directories=schema.SessionAdditionalDirectoriesCapabilities(),
                ),
            ),
        )

    def _sign_in_method(self) -> Any:
        """The protocol allows a terminal method only if the editor has said that it can open one."""
        name = "Set up a model"
        capabilities = self._capabilities
        if capabilities.auth and capabilities.auth.terminal:
            return schema.TerminalAuthMethod(type="terminal", id=_LOGIN, name=name, args=["--login"])
        description = "Run `enkiball --login` in a terminal first."
        meta = None
        if (capabilities.field_meta or {}).get("terminal-auth"):  # Zed's way, from before the protocol had one.
            arguments = ["-P", "-m", "enki_tui", *sys.argv[1:], "--login"]
            meta = {"terminal-auth": {"command": sys.executable, "args": arguments, "label": name}}
        return schema.AuthMethodAgent(id=_LOGIN, name=name, description=description, field_meta=meta)

    async def authenticate(self, **_: Any) -> schema.AuthenticateResponse:
        with _as_request_errors():
            await self._configuration(self._options)
        return schema.AuthenticateResponse()

    async def new_session(self, **request: Any) -> schema.NewSessionResponse:
        with _as_request_errors():
            config = await self._configuration(self._options_for(**request))
            session_id = await self._threads.add(partial(self._new_thread, config, asyncio.get_running_loop()))
        thread = self._unannounced[session_id] = self._thread(session_id)
        return schema.NewSessionResponse(session_id=session_id, **_menus_of(thread))

    async def load_session(self, **request: Any) -> schema.LoadSessionResponse:
        return schema.LoadSessionResponse(**_menus_of(await self._reopen(request, replay=True)))

    async def resume_session(self, **request: Any) -> schema.ResumeSessionResponse:
        return schema.ResumeSessionResponse(**_menus_of(await self._reopen(request, replay=False)))

    async def close_session(self, session_id: str, **_: Any) -> schema.CloseSessionResponse:
        await self._threads.release(session_id)
        return schema.CloseSessionResponse()

    async def list_sessions(
        self, cwd: str | None = None, cursor: str | None = None, **_: Any
    ) -> schema.ListSessionsResponse:
        with _as_request_errors():
            if cursor and not (cursor.isdecimal() and len(cursor) < 10):
                raise ConfigError("That cursor is not one of ours.")
            root = AppPaths.find(self._options.config).sessions
            listed = await asyncio.to_thread(sessions_of, root, Path(os.path.realpath(_folder(cwd))) if cwd else None)
        start = int(cursor or 0)
        end = start + _SESSIONS_A_PAGE
        sessions = [
            schema.SessionInfo(
                session_id=well_formed(item.id),
                cwd=cwd or well_formed(item.cwd),
                title=one_line(item.title, 100),
                updated_at=item.updated or None,
            )
            for item in listed[start:end]
        ]
        return schema.ListSessionsResponse(sessions=sessions, next_cursor=str(end) if listed[end:] else None)

    async def prompt(self, session_id: str, prompt: Sequence[Any], **_: Any) -> schema.PromptResponse:
        with _as_request_errors():
            end = await self._thread(session_id).prompt(prompt)
        if end.error:
            raise _request_error(end.error)
        return schema.PromptResponse(stop_reason=_STOP_REASONS.get(end.stop, "max_turn_requests"))

    async def cancel(self, session_id: str, **_: Any) -> None:
        if thread := self._threads.find(session_id):
            thread.cancel()

    async def set_session_mode(self, session_id: str, mode_id: str, **_: Any) -> schema.SetSessionModeResponse:
        await self.set_config_option(session_id, "mode", mode_id)
        return schema.SetSessionModeResponse()

    async def set_config_option(
        self, session_id: str, config_id: str, value: str | bool, **_: Any
    ) -> schema.SetSessionConfigOptionResponse:
        thread = self._thread(session_id)
        with _as_request_errors():
            await thread.choose(config_id, value)
        return schema.SetSessionConfigOptionResponse(config_options=thread.sidebar.choices.options)

    def _thread(self, session_id: str) -> Thread:
        if thread := self._threads.find(session_id):
            return thread
        raise RequestError(-32002, f"The session {one_line(session_id, 80)} is not open. Load or resume it first.")

    async def _reopen(self, request: dict[str, Any], *, replay: bool) -> Thread:
        session_id = request["session_id"]
        with _as_request_errors():
            config = await self._configuration(replace(self._options_for(**request), resume=session_id))
            thread = self._threads.find(session_id)
            chosen = thread.sidebar.choices.current if thread else {}
            if thread and thread.must_be_rebuilt_for(config.options):
                await self._threads.release(session_id)
            thread = await self._threads.get(session_id, partial(self._new_thread, config, asyncio.get_running_loop()))
            await thread.restore(chosen)
            await thread.open(replay=replay)
        return thread

    def _new_thread(self, config: Configuration, loop: asyncio.AbstractEventLoop) -> Thread:
        return Thread(Controller(config, loop), self._connection, self._capabilities)

    async def _configuration(self, options: Options) -> Configuration:
        config = await asyncio.to_thread(Configuration, options)
        try:
            config.endpoint()
        except NoUsableModel as error:
            if not await adopt_running_server(config):
                raise EnkiballError("auth", f"{error.reason}. Run `enkiball --login` in a terminal.") from None
        return config

    def _options_for(
        self,
        cwd: str,
        mcp_servers: Sequence[Any] | None = None,
        additional_directories: Sequence[str] | None = None,
        **_: Any,
    ) -> Options:
        return replace(
            self._options,
            cwd=_folder(cwd),
            dir_permissions=[*self._options.dir_permissions, *(str(_folder(d)) for d in additional_directories or ())],
            mcp_servers={server.name: _server_settings(server) for server in mcp_servers or ()},
        )


def _folder(name: str) -> Path:
    if not os.path.isabs(name) or "\0" in name:
        raise ConfigError(f"{name[:200]!r} is not an absolute path.")
    return Path(name)


def _server_settings(server: Any) -> dict[str, Any]:
    if isinstance(server, schema.McpServerStdio):
        return {"command": server.command, "args": server.args, "env": {each.name: each.value for each in server.env}}
    if isinstance(server, schema.HttpMcpServer | schema.SseMcpServer):
        return {"type": server.type, "url": server.url, "headers": {each.name: each.value for each in server.headers}}
    raise ConfigError(f"The MCP server {server.name} must use stdio, HTTP or SSE.")


def _menus_of(thread: Thread) -> dict[str, Any]:
    return {"modes": thread.sidebar.choices.modes, "config_options": thread.sidebar.choices.options}


def _request_error(failure: Failure) -> RequestError:
    code = _ERROR_CODES.get(failure.kind, _INTERNAL_ERROR)
    return RequestError(code, well_formed(failure.message), {"kind": failure.kind})


@contextlib.contextmanager
def _as_request_errors() -> Iterator[None]:
    """An editor shows the message, where the SDK would put only "Internal error"."""
    try:
        yield
    except RequestError:
        raise
    except Exception as error:
        raise _request_error(failure_of(error)) from None
