"""One connection to a server, from its handshake to its end. Requests and answers are plain data."""

import asyncio
import contextlib
import contextvars
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import mcp_types as types
from mcp import Client
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import BaseModel, ValidationError

from enki_tui import __version__
from enki_tui.core.forms import Asker, Form, FormAnswer
from enki_tui.core.text import well_formed
from enki_tui.core.time_limits import time_limit
from enki_tui.mcp.client.failures import CURRENT_LOG, explained
from enki_tui.mcp.client.leniency import lenient
from enki_tui.mcp.client.remote import Remote
from enki_tui.mcp.client.stdio import Child
from enki_tui.mcp.client.streams import watched
from enki_tui.mcp.log import ServerLog
from enki_tui.mcp.offer import Json, Offer, ServerError
from enki_tui.mcp.settings import ServerSettings, Transport

Progress = Callable[[str], None]
_MOST_PAGES = 1_000
_LONGEST_CALL_SECONDS = 24 * 3600  # Progress and questions extend a call's timeout, but not beyond this.
_SECONDS_BETWEEN_LISTINGS = 0.1
_CHANGES = (
    types.ToolListChangedNotification,
    types.PromptListChangedNotification,
    types.ResourceListChangedNotification,
)


@dataclass(eq=False)
class _Request:
    """A request in progress. The server's questions go to whoever made the request."""

    deadline: asyncio.Timeout
    context: contextvars.Context = field(default_factory=contextvars.copy_context)
    questions: set[asyncio.Task[FormAnswer]] = field(default_factory=set)


class Connection:
    """A client session with one MCP server: keeps its lists current, and sends it requests."""

    def __init__(
        self,
        name: str,
        settings: ServerSettings,
        transport: Transport,
        log: ServerLog,
        ask: Asker,
        *,
        workspace: Path,
        tokens: Path,
    ) -> None:
        self._name = name
        self._settings = settings
        self._transport = transport
        self._log = log
        self._ask = ask
        self._peer = Remote(settings, transport, tokens) if settings.is_remote else Child(settings, workspace, log)
        self._requests: list[_Request] = []
        self._changed_or_lost = asyncio.Event()
        self.is_open = True  # Until it is lost, which may happen while the first lists are fetched.
        self.is_listed = asyncio.Event()  # Set while every change that the server announced has been fetched.

    async def serve(self, mode: str, on_offer: Callable[[Offer], None]) -> None:
        """Run until cancelled, or raise ServerError. `on_offer` is called at the start and after each change."""
        CURRENT_LOG.set(self._log)
        seconds = self._settings.startup_timeout
        self._client = Client(
            watched(self._peer.streams(), self._on_lost),
            mode=mode,
            read_timeout_seconds=seconds,
            client_info=types.Implementation(name="enkiball", version=__version__),
            message_handler=self._on_message,
            elicitation_callback=self._elicit,
            middleware=[lenient],
            validate_tool_results=False,  # The call has had its effect by then, and the model can read any shape.
        )
        try:
            async with time_limit(seconds) as deadline, self._client, asyncio.TaskGroup() as group:
                if self._client.protocol_version in MODERN_PROTOCOL_VERSIONS:
                    group.create_task(self._subscribe())
                offer = await self._fetch_offer()
                deadline.reschedule(None)
                try:
                    await self._follow(offer, on_offer)
                finally:
                    self._on_lost()
        except TimeoutError:
            raise ServerError(f"It did not start within {seconds:g} s (startup_timeout).") from None
        except Exception as error:
            raise self._explained(error) from None

    async def _follow(self, offer: Offer, on_offer: Callable[[Offer], None]) -> None:
        while self.is_open:
            on_offer(offer)
            if not self._changed_or_lost.is_set():
                self.is_listed.set()
            await self._changed_or_lost.wait()
            if self.is_open:
                await asyncio.sleep(_SECONDS_BETWEEN_LISTINGS)
                self._changed_or_lost.clear()
                try:
                    offer = await self._fetch_offer()
                except (MCPError, ValidationError) as error:
                    self._log.write(f"Its updated lists cannot be fetched. {self._explained(error)}")
        raise ConnectionClosedError(types.CONNECTION_CLOSED, "Connection closed")

    def _on_lost(self) -> None:
        self.is_open = False
        self._changed_or_lost.set()
        self.is_listed.set()

    def _on_changed(self) -> None:
        self.is_listed.clear()
        self._changed_or_lost.set()

    def _explained(self, error: BaseException) -> ServerError:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, ConnectionClosedError):
            return ServerError(self._peer.ending or "The connection was lost.")
        return explained(error, self._peer.http_error if isinstance(self._peer, Remote) else "")

    async def _subscribe(self) -> None:
        """Since the 2026 protocol, a server sends change notifications only after a subscription."""
        with contextlib.suppress(Exception):
            wanted = self._client.listen(
                tools_list_changed=True, prompts_list_changed=True, resources_list_changed=True
            )
            async with wanted as changes:
                async for _ in changes:
                    self._on_changed()

    async def _on_message(self, message: object) -> None:
        if isinstance(message, _CHANGES):
            self._on_changed()
        elif isinstance(message, types.LoggingMessageNotification):
            self._log.write(f"{message.params.level}: {message.params.data}")

    async def _fetch_offer(self) -> Offer:
        client = self._client
        capabilities = self._client.server_capabilities
        if capabilities.tools:
            tools = await self._list_all(client.list_tools, "tools")
        else:  # Some servers have tools without declaring the capability.
            tools = await self._list_or_empty(client.list_tools, "tools")
        prompts = await self._list_or_empty(client.list_prompts, "prompts") if capabilities.prompts else []
        has_resources = bool(capabilities.resources and await self.resources(pages=1))
        server_info = f"{client.server_info.name} {client.server_info.version}" if client.server_info else ""
        about = " · ".join(filter(None, (server_info.strip(), self._transport, f"MCP {client.protocol_version}")))
        return Offer(about, well_formed(client.instructions or ""), tools, prompts, has_resources)

    async def _list_all(self, fetch: Callable[..., Awaitable[Any]], key: str, pages: int = _MOST_PAGES) -> list[Json]:
        items: list[Json] = []
        cursors: list[str | None] = [None]
        while len(cursors) <= pages:
            page = await fetch(cursor=cursors[-1])
            items += map(_as_data, getattr(page, key))
            if not page.next_cursor or page.next_cursor in cursors:
                break
            cursors.append(page.next_cursor)
        return items

    async def _list_or_empty(
        self, fetch: Callable[..., Awaitable[Any]], key: str, pages: int = _MOST_PAGES
    ) -> list[Json]:
        """Like `_list_all`, but a failure gives an empty list, so that one broken list does not lose the others."""
        try:
            async with time_limit(self._settings.startup_timeout / 6):
                return await self._list_all(fetch, key, pages)
        except ConnectionClosedError:
            raise
        except (MCPError, ValidationError, TimeoutError) as error:
            if not (isinstance(error, MCPError) and error.code == types.METHOD_NOT_FOUND):
                self._log.write(f"Its {key} cannot be listed. {self._explained(error)}")
            return []

    async def resources(self, pages: int = _MOST_PAGES) -> list[Json]:
        """The server's resources and resource templates."""
        fixed = await self._list_or_empty(self._client.list_resources, "resources", pages)
        return fixed + await self._list_or_empty(self._client.list_resource_templates, "resource_templates", pages)

    async def list_resources(self) -> Json:
        return {"resources": await self._request(lambda _: self.resources())}

    async def read_resource(self, uri: str) -> Json:
        return _as_data(await self._request(lambda _: self._client.read_resource(uri)))

    async def get_prompt(self, name: str, arguments: dict[str, str]) -> Json:
        return _as_data(await self._request(lambda _: self._client.get_prompt(name, arguments)))

    async def call_tool(self, name: str, arguments: Json, report_progress: Progress) -> Json:
        def call(request: _Request) -> Awaitable[types.CallToolResult]:
            async def on_progress(progress: float, total: float | None, message: str | None) -> None:
                self._extend_deadline(request)
                amount = f"{progress:g}/{total:g}" if total else f"{progress:g}"
                report_progress(well_formed(f"{amount} {message or ''}".strip()) + "\n")

            return self._client.call_tool(name, arguments, _LONGEST_CALL_SECONDS, on_progress)

        return _as_data(await self._request(call))

    async def _request(self, send: Callable[[_Request], Awaitable[Any]]) -> Any:
        """Send a request with a timeout. Cancelling this also cancels the request on the server."""
        outer_log = CURRENT_LOG.set(self._log)
        try:
            async with time_limit(self._settings.timeout) as deadline:
                request = _Request(deadline)
                self._requests.append(request)
                try:
                    return await send(request)
                finally:
                    self._requests.remove(request)
                    for question in request.questions:
                        question.cancel()
        except TimeoutError:
            raise ServerError(
                f"It was silent for {self._settings.timeout:g} s (timeout), so the request was cancelled."
            ) from None
        except Exception as error:
            raise self._explained(error) from None
        finally:
            CURRENT_LOG.reset(outer_log)

    def _extend_deadline(self, request: _Request) -> None:
        """Restart the request's timeout, or suspend it while the user is being asked a question."""
        if request in self._requests and not request.deadline.expired():
            is_waiting = any(other.questions for other in self._requests)
            then = asyncio.get_running_loop().time() + self._settings.timeout
            request.deadline.reschedule(None if is_waiting else then)

    async def _elicit(self, context: object, params: types.ElicitRequestParams) -> types.ElicitResult:
        if not self._requests:
            return types.ElicitResult(action="decline")
        request = self._requests[-1]
        asked = _as_data(params)
        form = Form.of(self._name, asked["message"], asked.get("requestedSchema", {}), asked.get("url", ""))
        question = asyncio.create_task(self._answer_to(form), context=request.context.copy())
        request.questions.add(question)
        try:
            for each in self._requests:
                self._extend_deadline(each)
            await asyncio.wait([question])
        finally:
            question.cancel()
            request.questions.remove(question)
            for each in self._requests:
                self._extend_deadline(each)
        answer = "cancel" if question.cancelled() else question.result()
        if isinstance(answer, dict):
            return types.ElicitResult(action="accept", content=None if form.url else form.defaults | answer)
        return types.ElicitResult(action="cancel" if answer == "cancel" else "decline")

    async def _answer_to(self, form: Form) -> FormAnswer:
        return await self._ask(form)


def _as_data(model: BaseModel) -> Json:
    return model.model_dump(by_alias=True, exclude_unset=True)
