"""The HTTP connection to a provider. It uses aiohttp, whose requests take a third of the CPU time of httpx2's."""

import asyncio
import contextlib
import os
import ssl
import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Mapping
from typing import Any

import aiohttp
from yarl import URL

from enki_tui.config.certificates import trusted_certificates
from enki_tui.core.errors import ConfigError
from enki_tui.core.time_limits import time_limit
from enki_tui.providers.errors import connection_failed, provider_error
from enki_tui.providers.response_body import failing_with_its_connection, reading_ahead
from enki_tui.providers.route import Route
from enki_tui.providers.sse import END_OF_STREAM, EventReader, json_object
from enki_tui.providers.wire_log import Exchange

_CLOSING_SECONDS = 0.5
_KEPT_OPEN_SECONDS = 60
_LONGEST_HEADER = 100_000
_FAILURES = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError, UnicodeError)
_AWS_STREAM = "application/vnd.amazon.eventstream"
_LAST_EVENTS = ("message_stop", "response.completed", "response.incomplete")


class Connection:
    """A pool of connections to one provider. It follows no redirects, since they would carry the API key."""

    def __init__(self, route: Route, ssl_context: ssl.SSLContext | bool) -> None:
        self.route = route
        self._failures: tuple[type[Exception], ...] = _FAILURES
        options: dict[str, Any] = {"ssl": ssl_context, "limit": 0, "keepalive_timeout": _KEPT_OPEN_SECONDS}
        proxy = route.proxy
        if proxy and not proxy.lower().startswith(("http://", "https://")):
            connector = self._through_socks(proxy, options)
            proxy = None
        else:
            connector = aiohttp.TCPConnector(**options)
        self._http = aiohttp.ClientSession(
            connector=connector,
            proxy=proxy,
            # Load balancers set cookies. `unsafe` accepts them from an IP address too.
            cookie_jar=aiohttp.CookieJar(unsafe=True, quote_cookie=False),
            # ProviderModel sets the read timeouts, since they depend on whether the first token has arrived.
            timeout=aiohttp.ClientTimeout(sock_connect=route.connect_seconds),
            max_line_size=_LONGEST_HEADER,
            max_field_size=_LONGEST_HEADER,
        )
        weakref.finalize(self, _close_later, self._http, asyncio.get_running_loop(), os.getpid())

    def _through_socks(self, proxy: str, options: dict[str, Any]) -> aiohttp.TCPConnector:
        import aiohttp_socks as socks

        self._failures += (socks.ProxyError, socks.ProxyConnectionError, socks.ProxyTimeoutError, EOFError)
        try:
            return socks.ProxyConnector.from_url(proxy.replace("socks5h:", "socks5:"), rdns=True, **options)
        except ValueError as error:
            raise ConfigError(f"The proxy that the environment names cannot be used: {error}") from None

    async def close(self) -> None:
        await self._http.close()

    async def get(self, url: str, credentials: Mapping[str, str] | None = None) -> dict[str, Any]:
        headers = {**(credentials or {}), **self.route.headers}
        with self._as_provider_errors():
            async with self._http.get(_as_written(url), headers=headers, allow_redirects=False) as response:
                with failing_with_its_connection(response):
                    return json_object(await _read_body(response, Exchange()))

    async def post(
        self, url: str, body: bytes, exchange: Exchange, credentials: Mapping[str, str] | None = None
    ) -> AsyncGenerator[dict[str, Any]]:
        headers = {**(credentials or {}), **self.route.headers, "content-type": "application/json"}
        async with contextlib.AsyncExitStack() as stack:
            stack.enter_context(self._as_provider_errors())
            sending = self._http.post(_as_written(url), data=body, headers=headers, allow_redirects=False)
            response = await stack.enter_async_context(sending)
            stack.enter_context(failing_with_its_connection(response))
            exchange.write(f"HTTP {response.status}")
            content_type = response.headers.get("content-type", "").lower()
            if response.status < 300 and ("text/event-stream" in content_type or _AWS_STREAM in content_type):
                chunk = await response.content.readany()
            else:
                text = await _read_body(response, exchange)
                # Some gateways send a stream with the wrong content type.
                if not text.lstrip().startswith(("data:", "event:", ":")):
                    yield json_object(text)
                    yield END_OF_STREAM
                    return
                chunk = text.encode()
            events_in = _reader_for(content_type)
            next_chunk = await stack.enter_async_context(reading_ahead(response))
            while chunk:
                for event in _parsed(events_in(chunk), exchange):
                    yield event
                    if event is END_OF_STREAM or event.get("type") in _LAST_EVENTS:
                        await self._read_to_the_end(response, next_chunk)
                        return
                chunk = await next_chunk()

    async def _read_to_the_end(
        self, response: aiohttp.ClientResponse, next_chunk: Callable[[], Awaitable[bytes]]
    ) -> None:
        """Drain the response so that its connection can be reused, but give up if the server keeps it open."""
        if not response.content.is_eof():
            with contextlib.suppress(*self._failures):
                async with time_limit(_CLOSING_SECONDS):
                    while await next_chunk():
                        pass

    @contextlib.contextmanager
    def _as_provider_errors(self) -> Iterator[None]:
        try:
            yield
        except self._failures as error:
            raise connection_failed(self.route.host, _reason(error)) from None


def _close_later(http: aiohttp.ClientSession, loop: asyncio.AbstractEventLoop, process: int) -> None:
    """Close the session of an agent that was never closed. aiohttp would warn, and close it from the wrong thread."""
    if not http.closed and loop.is_running() and process == os.getpid():
        asyncio.run_coroutine_threadsafe(http.close(), loop)


def ssl_context_for(route: Route) -> ssl.SSLContext | bool:
    """Load the certificates to trust (blocking), unless the route has no TLS."""
    uses_tls = any(url.startswith("https:") for url in (route.base_url, route.proxy or ""))
    return trusted_certificates() if uses_tls else True


def _as_written(url: str) -> URL:
    """Parse the URL without normalising its percent escapes, which would invalidate a signed URL."""
    return URL(url, encoded="%" in url and url.isascii() and " " not in url)


def _reason(error: Exception) -> str:
    """Describe the failure without aiohttp's own message, which may quote a header or a URL that holds the key."""
    through = "the proxy: " if isinstance(error, aiohttp.ClientProxyConnectionError) else ""
    match error:
        case TimeoutError():
            return "it timed out"
        case aiohttp.ClientHttpProxyError():
            return f"the proxy answered {error.status} {error.message}"
        case aiohttp.InvalidURL() | UnicodeError():
            return "its address, or the proxy's, is not valid"
        case aiohttp.ClientResponseError():
            return "the answer is not valid HTTP"
        case aiohttp.ClientPayloadError():
            return "the reply broke off"
        case aiohttp.ClientSSLError() | aiohttp.ClientConnectorDNSError():
            return through + str(error.os_error)
        case aiohttp.ClientOSError() if (error.errno or 0) > 0 and not isinstance(error.__cause__, ssl.SSLError):
            return through + os.strerror(error.errno or 0)
        case aiohttp.ClientConnectorError():
            return through + str(error.os_error)
        case aiohttp.ClientConnectionError():
            return "the connection was lost"
    return str(error) or type(error).__name__


async def _read_body(response: aiohttp.ClientResponse, exchange: Exchange) -> str:
    text = (await response.read()).decode("utf-8-sig", "replace")
    exchange.write(text)
    if response.status >= 300:
        raise provider_error(response.status, text, response.headers)
    return text


def _reader_for(content_type: str) -> Callable[[bytes], Iterator[tuple[str, str]]]:
    if _AWS_STREAM not in content_type:
        return EventReader().feed
    try:
        from enki_tui.providers.aws_events import AwsEventReader
    except ImportError:
        raise ConfigError("The server streams as Bedrock does, which needs the extra enki-tui[bedrock].") from None
    return AwsEventReader().feed


def _parsed(events: Iterator[tuple[str, str]], exchange: Exchange) -> Iterator[dict[str, Any]]:
    for name, data in events:
        exchange.write(data)
        if name == "error":
            raise provider_error(None, data)
        if data := data.strip():
            yield END_OF_STREAM if data == "[DONE]" else json_object(data)
