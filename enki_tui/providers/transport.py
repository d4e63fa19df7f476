"""Sends prepared bytes to a provider, and yields the JSON that comes back."""

from __future__ import annotations

import asyncio
import json
import os
import ssl
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from enki_tui.config.addresses import is_loopback
from enki_tui.config.endpoints import Endpoint
from enki_tui.core.errors import ConfigError
from enki_tui.providers.errors import ProviderError, provider_error
from enki_tui.providers.local.server import LocalServer
from enki_tui.providers.loose import objects, record
from enki_tui.providers.wire_log import Exchange, WireLog

if TYPE_CHECKING:
    import httpx2

END_OF_STREAM: dict[str, Any] = {"type": "end of stream"}
_MAX_EVENT_BYTES = 64_000_000
_CONNECT_SECONDS = 15
_USER_AGENT = "Enkiball"
_OPENAI_ACCOUNT = {"openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID"}
_CLOSING_SECONDS = 0.5


@dataclass(frozen=True)
class _Connection:
    base_url: str
    headers: dict[str, str]
    http: httpx2.AsyncClient
    key: str

    def url(self, path: str, *, from_root: bool = False) -> str:
        parts = urlsplit(self.base_url)
        root = parts.path.removesuffix("/v1") if from_root else parts.path
        path, _, query = path.partition("?")
        return parts._replace(path=root + path, query="&".join(filter(None, (parts.query, query)))).geturl()


class Transport:
    def __init__(self, endpoint: Endpoint, wire_log: WireLog) -> None:
        self._endpoint = endpoint
        self._wire_log = wire_log
        self._connecting: asyncio.Task[_Connection] | None = None
        source = endpoint.provider_settings.local
        self._local = LocalServer(source, endpoint.model_settings.context_window) if source else None
        self.secrets = [endpoint.api_key, *endpoint.headers.values(), urlsplit(endpoint.base_url).password or ""]

    def warm_up(self) -> asyncio.Task[_Connection]:
        """Start getting ready: the imports take a moment, and a local model has to load."""
        old = self._connecting
        if old is None or (old.done() and (old.cancelled() or old.exception() or (self._local and self._local.died))):
            old = self._connecting = asyncio.create_task(self._connect())
            old.add_done_callback(lambda task: task.cancelled() or task.exception())  # The first request reports it.
        return old

    async def ready(self) -> _Connection:
        return await asyncio.shield(self.warm_up())

    async def close(self) -> None:
        connecting, self._connecting = self._connecting, None
        if connecting:
            connecting.cancel()
            for connection in await asyncio.gather(connecting, return_exceptions=True):
                if isinstance(connection, _Connection):
                    await connection.http.aclose()
        if self._local:
            await self._local.stop()

    async def post(self, path: str, body: bytes) -> AsyncGenerator[dict[str, Any]]:
        """Each event of a stream, or the one object of a whole response; then END_OF_STREAM if the server said so."""
        connection = await self.ready()
        with self._explained(), self._wire_log.exchange(connection.url(path), body, self.secrets) as exchange:
            headers = connection.headers | {"content-type": "application/json"}
            async with connection.http.stream("POST", connection.url(path), content=body, headers=headers) as response:
                exchange.write(f"HTTP {response.status_code}")
                await _raise_for_status(response, exchange)
                async with aclosing(_events(response, exchange)) as events:
                    async for event in events:
                        yield event

    async def ask(self, path: str, body: dict[str, Any]) -> dict[str, Any]:
        """For OpenAI's other endpoints, through its SDK. A chat does without that: it takes half a second to import."""
        connection = await self.ready()
        client = await asyncio.to_thread(_sdk, connection, min(self._endpoint.provider_settings.max_retries, 2))
        import httpx2
        import openai

        with self._explained():
            try:
                options = {"headers": connection.headers, "timeout": None}
                response = await client.post(connection.url(path), cast_to=httpx2.Response, body=body, options=options)
            except openai.APIStatusError as error:
                response = error.response
            except openai.APIConnectionError as error:
                raise httpx2.TransportError(str(error.__cause__ or error)) from None
            await _raise_for_status(response, Exchange())
            return _object(response.text)

    async def get(self, path: str, *, from_root: bool = False) -> dict[str, Any]:
        connection = await self.ready()
        with self._explained():
            response = await connection.http.get(connection.url(path, from_root=from_root), headers=connection.headers)
            await _raise_for_status(response, Exchange())
            return _object(response.text)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        import httpx2

        try:
            yield
        except httpx2.HTTPError as error:
            reason = (
                "it timed out" if isinstance(error, httpx2.TimeoutException) else str(error) or type(error).__name__
            )
            lasting = "certificate" in reason.lower() or "wrong_version" in reason.lower()
            raise ProviderError(
                "network", f"The connection to {self._endpoint.host} failed: {reason}", retryable=not lasting
            ) from None
        except ProviderError as error:
            raise error.without(self.secrets) from None

    async def _connect(self) -> _Connection:
        base_url, key = self._endpoint.base_url, self._endpoint.api_key
        if self._local:
            base_url, key = await self._local.start()
            self.secrets.append(key)
        return await asyncio.to_thread(self._build, base_url, key)

    def _build(self, base_url: str, key: str) -> _Connection:
        import httpx2

        endpoint = self._endpoint
        # Reading has no limit here: the model's deadlines know whether the first token has come.
        timeout = httpx2.Timeout(
            None, connect=min(endpoint.provider_settings.timeout or _CONNECT_SECONDS, _CONNECT_SECONDS)
        )
        try:
            # A proxy cannot reach this machine's loopback. Redirects are not followed, as they would carry the key.
            # Loading the certificates takes 20 ms, and plain HTTP to this machine can have no use for them.
            is_here, is_plain = is_loopback(base_url), base_url.startswith("http:")
            verify = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if is_here and is_plain else True
            http = httpx2.AsyncClient(
                timeout=timeout, trust_env=not is_here, verify=verify, limits=httpx2.Limits(keepalive_expiry=60)
            )
        except (OSError, ValueError, ImportError, httpx2.InvalidURL) as error:
            raise ConfigError(
                f"The proxy or certificate variables of the environment cannot be used: {error}"
            ) from None
        extra = {name.lower(): value for name, value in endpoint.headers.items()}
        if endpoint.api == "anthropic":
            parts = urlsplit(base_url)
            base_url = parts._replace(path=parts.path.removesuffix("/v1") + "/v1").geturl()
            headers = {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})
        else:
            headers = {"authorization": f"Bearer {key}"} if key else {}
        if endpoint.host == "api.openai.com":
            headers |= {
                name: os.environ[variable] for name, variable in _OPENAI_ACCOUNT.items() if os.environ.get(variable)
            }
        return _Connection(base_url, {"user-agent": _USER_AGENT} | headers | extra, http, key)


def _sdk(connection: _Connection, retries: int) -> Any:
    import openai

    # The client insists on a key, which a server that needs none ignores.
    client = openai.AsyncOpenAI(
        api_key=connection.key or "none", base_url=connection.base_url, max_retries=retries, http_client=connection.http
    )
    client.organization = client.project = None  # They are among the headers, where they are meant.
    return client


async def _raise_for_status(response: httpx2.Response, exchange: Exchange) -> None:
    if not response.is_success:
        await response.aread()
        exchange.write(response.text)
        raise provider_error(response.status_code, response.text, response.headers)


async def _events(response: httpx2.Response, exchange: Exchange) -> AsyncGenerator[dict[str, Any]]:
    import httpx2

    if "text/event-stream" not in response.headers.get("content-type", "").lower():
        await response.aread()
        exchange.write(response.text)
        # Some gateways label a stream wrongly.
        streamed = response.text.lstrip().startswith(("data:", "event:", ":"))
        if not streamed:
            yield _object(response.text)
            yield END_OF_STREAM
            return
        response.headers["content-type"] = "text/event-stream"
    stream = aiter(httpx2.EventSource(response, _MAX_EVENT_BYTES))
    async for event in stream:
        exchange.write(event.data)
        if event.event == "error":
            raise provider_error(None, event.data)
        if event.data.strip() == "[DONE]":
            yield END_OF_STREAM
            break
        if event.data.strip():
            yield (parsed := _object(event.data))
            if parsed.get("type") in ("message_stop", "response.completed", "response.incomplete"):
                break
    try:
        # Reading to the end keeps the connection for the next step, but a server that lingers must not hold us.
        async with asyncio.timeout(_CLOSING_SECONDS):
            async for _ in stream:
                pass
    except (TimeoutError, httpx2.HTTPError):
        return


def _object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        is_page = text.lstrip().startswith("<")
        raise ProviderError(
            "network", f"The server sent something that is not JSON: {text[:200]!r}", retryable=not is_page
        ) from None
    return next(iter(objects(value)), record(value))
