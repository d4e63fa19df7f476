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
_LONGEST_CALL_SECONDS = 24 * 3600  # Progress and questions put off a call's own limit, but not this one.
_SECONDS_BETWEEN_LISTINGS = 0.1
_CHANGES = (
    types.ToolListChangedNotification,
    types.PromptListChangedNotification,
    types.ResourceListChangedNotification,
)


@dataclass(eq=False)
class _Request:
    """One that is under way. The server's questions are put to whoever made it."""

    deadline: asyncio.Timeout
    context: contextvars.Context = field(default_factory=contextvars.copy_context)
    questions: set[asyncio.Task[FormAnswer]] = field(default_factory=set)


class Connection:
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
        self._name, self._settings, self._transport, self._log, self._ask = name, settings, transport, log, ask
        self._peer = Remote(settings, transport, tokens) if settings.is_remote else Child(settings, workspace, log)
        self._requests: list[_Request] = []
        self._stirred = asyncio.Event()
        self.is_open = True  # Until it is lost, which may happen while the first lists are fetched.
        self.is_listed = asyncio.Event()  # No change that the server has announced is still to be fetched.

    async def serve(self, mode: str, offered: Callable[[Offer], None]) -> None:
        """Runs until it is cancelled, or raises ServerError. `offered` hears of the start and of each change."""
        CURRENT_LOG.set(self._log)
        seconds = self._settings.startup_timeout
        self._client = Client(
            watched(self._peer.streams(), self._lost),
            mode=mode,
            read_timeout_seconds=seconds,
            client_info=types.Implementation(name="enkiball", version=__version__),
            message_handler=self._hear,
            elicitation_callback=self._elicit,
            middleware=[lenient],
            validate_tool_results=False,  # The call has had its effect by then, and the model can read any shape.
        )
        try:
            async with asyncio.timeout(seconds) as deadline, self._client, asyncio.TaskGroup() as group:
                if self._client.protocol_version in MODERN_PROTOCOL_VERSIONS:
                    group.create_task(self._subscribe())
                offer = await self._offer()
                deadline.reschedule(None)
                try:
                    await self._follow(offer, offered)
                finally:
                    self._lost()
        except TimeoutError:
            raise ServerError(f"It did not start within {seconds:g} s (startup_timeout).") from None
        except Exception as error:
            raise self._explained(error) from None

    async def _follow(self, offer: Offer, offered: Callable[[Offer], None]) -> None:
        while self.is_open:
            offered(offer)
            if not self._stirred.is_set():
                self.is_listed.set()
            await self._stirred.wait()
            if self.is_open:
                await asyncio.sleep(_SECONDS_BETWEEN_LISTINGS)
                self._stirred.clear()
                try:
                    offer = await self._offer()
                except (MCPError, ValidationError) as error:
                    self._log.write(f"Its new lists cannot be had. {self._explained(error)}")
        raise ConnectionClosedError(types.CONNECTION_CLOSED, "Connection closed")

    def _lost(self) -> None:
        self.is_open = False
        self._stirred.set()
        self.is_listed.set()

    def _changed(self) -> None:
        self.is_listed.clear()
        self._stirred.set()

    def _explained(self, error: BaseException) -> ServerError:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, ConnectionClosedError):
            return ServerError(self._peer.ending or "The connection was lost.")
        return explained(error, self._peer.refusal if isinstance(self._peer, Remote) else "")

    async def _subscribe(self) -> None:
        """Since 2026, a server tells of changes only when asked to."""
        with contextlib.suppress(Exception):
            wanted = self._client.listen(
                tools_list_changed=True, prompts_list_changed=True, resources_list_changed=True
            )
            async with wanted as changes:
                async for _ in changes:
                    self._changed()

    async def _hear(self, message: object) -> None:
        if isinstance(message, _CHANGES):
            self._changed()
        elif isinstance(message, types.LoggingMessageNotification):
            self._log.write(f"{message.params.level}: {message.params.data}")

    async def _offer(self) -> Offer:
        client, has = self._client, self._client.server_capabilities
        # Some have tools without saying so.
        tools = await (self._all if has.tools else self._if_any)(client.list_tools, "tools")
        prompts = await self._if_any(client.list_prompts, "prompts") if has.prompts else []
        has_resources = bool(has.resources and await self.resources(pages=1))
        itself = f"{client.server_info.name} {client.server_info.version}" if client.server_info else ""
        about = " · ".join(filter(None, (itself.strip(), self._transport, f"MCP {client.protocol_version}")))
        return Offer(about, well_formed(client.instructions or ""), tools, prompts, has_resources)

    async def _all(self, fetch: Callable[..., Awaitable[Any]], key: str, pages: int = _MOST_PAGES) -> list[Json]:
        items: list[Json] = []
        cursors: list[str | None] = [None]
        while len(cursors) <= pages:
            page = await fetch(cursor=cursors[-1])
            items += map(_as_data, getattr(page, key))
            if not page.next_cursor or page.next_cursor in cursors:
                break
            cursors.append(page.next_cursor)
        return items

    async def _if_any(self, fetch: Callable[..., Awaitable[Any]], key: str, pages: int = _MOST_PAGES) -> list[Json]:
        """A broken list of one kind must not cost the others."""
        try:
            async with asyncio.timeout(self._settings.startup_timeout / 6):
                return await self._all(fetch, key, pages)
        except ConnectionClosedError:
            raise
        except (MCPError, ValidationError, TimeoutError) as error:
            if not (isinstance(error, MCPError) and error.code == types.METHOD_NOT_FOUND):
                self._log.write(f"Its {key} cannot be listed. {self._explained(error)}")
            return []

    async def resources(self, pages: int = _MOST_PAGES) -> list[Json]:
        """With the templates."""
        fixed = await self._if_any(self._client.list_resources, "resources", pages)
        return fixed + await self._if_any(self._client.list_resource_templates, "resource_templates", pages)

    async def list_resources(self) -> Json:
        return {"resources": await self._request(lambda _: self.resources())}

    async def read_resource(self, uri: str) -> Json:
        return _as_data(await self._request(lambda _: self._client.read_resource(uri)))

    async def get_prompt(self, name: str, arguments: dict[str, str]) -> Json:
        return _as_data(await self._request(lambda _: self._client.get_prompt(name, arguments)))

    async def call_tool(self, name: str, arguments: Json, tell: Progress) -> Json:
        def call(request: _Request) -> Awaitable[types.CallToolResult]:
            async def heard(progress: float, total: float | None, message: str | None) -> None:
                self._put_off(request)
                tell(well_formed(f"{progress:g}{f'/{total:g}' if total else ''} {message or ''}".strip()) + "\n")

            return self._client.call_tool(name, arguments, _LONGEST_CALL_SECONDS, heard)

        return _as_data(await self._request(call))

    async def _request(self, send: Callable[[_Request], Awaitable[Any]]) -> Any:
        """Cancelling it tells the server to stop."""
        request, outer_log = _Request(asyncio.timeout(self._settings.timeout)), CURRENT_LOG.set(self._log)
        try:
            async with request.deadline:
                self._requests.append(request)
                try:
                    return await send(request)
                finally:
                    self._requests.remove(request)
        except TimeoutError:
            raise ServerError(
                f"It was silent for {self._settings.timeout:g} s (timeout), so it was told to stop."
            ) from None
        except Exception as error:
            raise self._explained(error) from None
        finally:
            CURRENT_LOG.reset(outer_log)
            for question in request.questions:
                question.cancel()

    def _put_off(self, request: _Request) -> None:
        if request in self._requests and not request.deadline.expired():
            is_waiting = any(other.questions for other in self._requests)
            then = asyncio.get_running_loop().time() + self._settings.timeout
            request.deadline.reschedule(None if is_waiting else then)

    async def _elicit(self, context: object, params: types.ElicitRequestParams) -> types.ElicitResult:
        if not self._requests:
            return types.ElicitResult(action="decline")
        request, asked = self._requests[-1], _as_data(params)
        form = Form.of(self._name, asked["message"], asked.get("requestedSchema", {}), asked.get("url", ""))
        request.questions.add(question := asyncio.create_task(self._answer_to(form), context=request.context.copy()))
        try:
            for each in self._requests:
                self._put_off(each)
            await asyncio.wait([question])
        finally:
            question.cancel()
            request.questions.remove(question)
            for each in self._requests:
                self._put_off(each)
        if isinstance(answer := "cancel" if question.cancelled() else question.result(), dict):
            return types.ElicitResult(action="accept", content=None if form.url else form.defaults | answer)
        return types.ElicitResult(action="cancel" if answer == "cancel" else "decline")

    async def _answer_to(self, form: Form) -> FormAnswer:
        return await self._ask(form)


def _as_data(model: BaseModel) -> Json:
    return model.model_dump(by_alias=True, exclude_unset=True)
