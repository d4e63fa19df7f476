"""Sends prepared bytes to a provider, and yields the JSON that comes back."""

from __future__ import annotations

import asyncio
import importlib
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, aclosing, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import urlsplit

from enki_tui.config.endpoints import Endpoint
from enki_tui.config.secrets import FETCHED_KEYS
from enki_tui.core.time_limits import in_time
from enki_tui.providers.errors import ProviderError
from enki_tui.providers.local.server import LocalServer
from enki_tui.providers.route import Route, route_to
from enki_tui.providers.wire_log import WireLog

if TYPE_CHECKING:
    from enki_tui.providers.connection import Connection
    from enki_tui.providers.credentials import Credentials
    from enki_tui.providers.sdk import Sdk

Answer = TypeVar("Answer")
Headers = dict[str, str]
_PROBE_SECONDS = 5


class Transport:
    """Carries one endpoint's requests. It connects on first use, and starts the local model if there is one."""

    def __init__(self, endpoint: Endpoint, wire_log: WireLog) -> None:
        self._endpoint = endpoint
        self._wire_log = wire_log
        self._connecting: asyncio.Task[Connection] | None = None
        self._opened: list[Connection | Sdk] = []
        self._sdk: tuple[Route, Sdk] | None = None
        source = endpoint.provider_settings.local
        self._local = LocalServer(source, endpoint.model_settings.context_window) if source else None
        self._credentials: Credentials | None = None
        self._secrets = [endpoint.api_key, *endpoint.headers.values(), urlsplit(endpoint.base_url).password or ""]

    @property
    def secrets(self) -> list[str]:
        return [*self._secrets, *FETCHED_KEYS]

    def warm_up(self) -> asyncio.Task[Connection]:
        """Start getting ready: the imports take a moment, and a local model has to load."""
        task = self._connecting
        if task is None or self._has_failed(task):
            task = self._connecting = asyncio.create_task(self._connect())
            # Retrieve any exception so that asyncio does not log it. The first request reports it.
            task.add_done_callback(lambda done: done.cancelled() or done.exception())
        return task

    def _has_failed(self, connecting: asyncio.Task[Connection]) -> bool:
        if not connecting.done():
            return False
        return bool(connecting.cancelled() or connecting.exception() or (self._local and self._local.died))

    async def ready(self) -> Connection:
        return await asyncio.shield(self.warm_up())

    async def close(self) -> None:
        connecting = self._connecting
        self._connecting = None
        self._sdk = None
        if connecting and connecting.cancel():
            await asyncio.wait([connecting])
        while self._opened:
            await self._opened.pop().close()
        if self._local:
            await self._local.stop()

    async def post(self, path: str, body: bytes, *, from_root: bool = False) -> AsyncGenerator[dict[str, Any]]:
        """Each event of a stream, or the one object of a whole response; then END_OF_STREAM if the server said so."""
        connection = await self.ready()
        url = connection.route.url(path, from_root=from_root)

        async def start(credentials: Headers) -> tuple[dict[str, Any] | None, AsyncGenerator[dict[str, Any]]]:
            exchange = stack.enter_context(self._wire_log.exchange(url, body, self.secrets))
            events = await stack.enter_async_context(aclosing(connection.post(url, body, exchange, credentials)))
            return await anext(events, None), events

        with self._redacting_errors():
            async with AsyncExitStack() as stack:
                first, rest = await self._authorised("POST", url, body, start)
                if first is not None:
                    yield first
                async for event in rest:
                    yield event

    async def get(self, path: str, *, from_root: bool = False) -> dict[str, Any]:
        connection = await self.ready()
        url = connection.route.url(path, from_root=from_root)
        with self._redacting_errors():
            return await self._authorised("GET", url, b"", partial(connection.get, url))

    async def with_sdk(self, call: Callable[[Sdk], Awaitable[Answer]]) -> Answer:
        """Make one request through the OpenAI SDK, for embeddings, images or hosted search."""
        route = (await self.ready()).route
        if self._sdk is None or self._sdk[0] is not route:
            self._sdk = route, await asyncio.to_thread(self._new_sdk, route)
            self._opened.append(self._sdk[1])
        sdk = self._sdk[1]
        with self._redacting_errors():  # It asks for the credentials itself. This renews those that are refused.
            return await self._authorised("POST", route.base_url, b"", lambda _: call(sdk))

    async def _authorised(
        self, method: str, url: str, body: bytes, send: Callable[[Headers], Awaitable[Answer]]
    ) -> Answer:
        """Send with the fetched credentials, if there are any, and once more with new ones if those are refused."""
        credentials = self._credentials
        if credentials is None:
            return await send({})
        headers = await credentials.current_headers(method, url, body)
        try:
            return await send(headers)
        except ProviderError as error:
            # AWS answers an expired token with 403.
            if not (error.status == 401 or (error.status == 403 and "expired" in error.provider_text.lower())):
                raise _with_advice(error, credentials) from None
        credentials.forget(headers)
        headers = await credentials.current_headers(method, url, body)
        try:
            return await send(headers)
        except ProviderError as error:
            raise _with_advice(error, credentials) from None

    def _new_sdk(self, route: Route) -> Sdk:
        from enki_tui.providers.sdk import Sdk

        return Sdk(route, min(self._endpoint.provider_settings.max_retries, 2), self._credentials)

    @contextmanager
    def _redacting_errors(self) -> Iterator[None]:
        try:
            yield
        except ProviderError as error:
            raise error.without(self.secrets) from None

    async def _connect(self) -> Connection:
        base_url = self._endpoint.base_url
        key = self._endpoint.api_key
        if self._local:
            base_url, key = await self._local.start()
            self._secrets.append(key)
        await asyncio.to_thread(importlib.import_module, "aiohttp")
        route = route_to(self._endpoint, base_url, key)
        self._credentials = self._credentials or await _credentials_for(self._endpoint)
        if self._credentials:  # Fetch them now, so that this does not count as the server's time.
            await self._credentials.headers("GET", route.base_url, b"")
        connection = await self._open(route)
        preset = self._endpoint.preset
        if preset and preset.twin_url and not self._endpoint.provider_settings.base_url:
            return await self._site_of_key(connection, route_to(self._endpoint, preset.twin_url, key))
        return connection

    async def _site_of_key(self, usual: Connection, twin: Route) -> Connection:
        """Only the key is tried at the second site, so no conversation goes where it has no account."""
        if await self._status_of_listing(usual) not in (401, None):  # None: it cannot be reached from here.
            return usual
        other = await self._open(twin)
        return other if await self._status_of_listing(other) == 200 else usual

    async def _open(self, route: Route) -> Connection:
        from enki_tui.providers.connection import Connection, ssl_context_for

        connection = Connection(route, await asyncio.to_thread(ssl_context_for, route))
        self._opened.append(connection)
        return connection

    async def _status_of_listing(self, connection: Connection) -> int | None:
        url = connection.route.url("/models")
        try:
            await in_time(self._authorised("GET", url, b"", partial(connection.get, url)), _PROBE_SECONDS)
        except TimeoutError:
            return None
        except ProviderError as error:
            return error.status
        return 200


async def _credentials_for(endpoint: Endpoint) -> Credentials | None:
    if not (endpoint.key_command or endpoint.cloud):
        return None
    from enki_tui.providers.credentials import credentials_for

    return await credentials_for(endpoint)


def _with_advice(error: ProviderError, credentials: Credentials) -> ProviderError:
    if error.kind == "auth":
        error.args = (f"{error.what_happened}. {credentials.advice}",)
    return error
