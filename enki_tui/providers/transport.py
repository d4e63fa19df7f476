"""Sends prepared bytes to a provider, and yields the JSON that comes back."""

from __future__ import annotations

import asyncio
import importlib
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from enki_tui.config.endpoints import Endpoint
from enki_tui.providers.errors import ProviderError
from enki_tui.providers.local.server import LocalServer
from enki_tui.providers.route import Route, route_to
from enki_tui.providers.wire_log import WireLog

if TYPE_CHECKING:
    from enki_tui.providers.connection import Connection
    from enki_tui.providers.sdk import Sdk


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
        self.secrets = [endpoint.api_key, *endpoint.headers.values(), urlsplit(endpoint.base_url).password or ""]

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

    async def post(self, path: str, body: bytes) -> AsyncGenerator[dict[str, Any]]:
        """Each event of a stream, or the one object of a whole response; then END_OF_STREAM if the server said so."""
        connection = await self.ready()
        url = connection.route.url(path)
        with self._redacting_errors(), self._wire_log.exchange(url, body, self.secrets) as exchange:
            async with aclosing(connection.post(url, body, exchange)) as events:
                async for event in events:
                    yield event

    async def get(self, path: str, *, from_root: bool = False) -> dict[str, Any]:
        connection = await self.ready()
        with self._redacting_errors():
            return await connection.get(connection.route.url(path, from_root=from_root))

    async def ask(self, path: str, body: dict[str, Any]) -> dict[str, Any]:
        """Post one request through the OpenAI SDK, for embeddings, images and hosted search."""
        route = (await self.ready()).route
        if self._sdk is None or self._sdk[0] is not route:
            self._sdk = route, await asyncio.to_thread(self._new_sdk, route)
            self._opened.append(self._sdk[1])
        with self._redacting_errors():
            return await self._sdk[1].post(path, body)

    def _new_sdk(self, route: Route) -> Sdk:
        from enki_tui.providers.sdk import Sdk

        return Sdk(route, min(self._endpoint.provider_settings.max_retries, 2))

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
            self.secrets.append(key)
        await asyncio.to_thread(importlib.import_module, "aiohttp")
        from enki_tui.providers.connection import Connection, ssl_context_for

        route = route_to(self._endpoint, base_url, key)
        connection = Connection(route, await asyncio.to_thread(ssl_context_for, route))
        self._opened.append(connection)
        return connection
