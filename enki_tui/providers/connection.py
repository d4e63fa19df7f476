"""HTTP with a provider. It is aiohttp, as a request costs a third of the CPU that it does with httpx2."""

import asyncio
import contextlib
import os
import ssl
from collections.abc import AsyncGenerator, Iterator
from typing import Any

import aiohttp

from enki_tui.core.errors import ConfigError
from enki_tui.providers.errors import connection_failed, provider_error
from enki_tui.providers.route import Route
from enki_tui.providers.sse import END_OF_STREAM, EventReader, json_object
from enki_tui.providers.wire_log import Exchange

_CLOSING_SECONDS = 0.5
_KEPT_OPEN_SECONDS = 60
_LONGEST_HEADER = 100_000
_LAST_EVENTS = ("message_stop", "response.completed", "response.incomplete")


class Connection:
    """Redirects are not followed, as they would carry the key."""

    def __init__(self, route: Route) -> None:
        self.route = route
        self._failures: tuple[type[Exception], ...] = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)
        options: dict[str, Any] = {"ssl": _trusted(), "keepalive_timeout": _KEPT_OPEN_SECONDS}
        proxy = route.proxy
        if proxy and not proxy.lower().startswith(("http://", "https://")):
            connector, proxy = self._through_socks(proxy, options), None
        else:
            connector = aiohttp.TCPConnector(**options)
        self._http = aiohttp.ClientSession(
            connector=connector,
            proxy=proxy,
            # Reading has no limit here: the model's deadlines know whether the first token has come.
            timeout=aiohttp.ClientTimeout(sock_connect=route.connect_seconds),
            max_line_size=_LONGEST_HEADER,
            max_field_size=_LONGEST_HEADER,
        )

    def _through_socks(self, proxy: str, options: dict[str, Any]) -> aiohttp.TCPConnector:
        import aiohttp_socks as socks

        self._failures += (socks.ProxyError, socks.ProxyConnectionError, socks.ProxyTimeoutError, EOFError)
        try:
            return socks.ProxyConnector.from_url(proxy.replace("socks5h:", "socks5:"), rdns=True, **options)
        except ValueError as error:
            raise ConfigError(f"The proxy that the environment names cannot be used: {error}") from None

    async def close(self) -> None:
        await self._http.close()

    async def get(self, url: str) -> dict[str, Any]:
        with self._explained():
            async with self._http.get(url, headers=self.route.headers, allow_redirects=False) as response:
                return json_object(await _whole(response, Exchange()))

    async def post(self, url: str, body: bytes, exchange: Exchange) -> AsyncGenerator[dict[str, Any]]:
        headers = self.route.headers | {"content-type": "application/json"}
        with self._explained():
            async with self._http.post(url, data=body, headers=headers, allow_redirects=False) as response:
                exchange.write(f"HTTP {response.status}")
                if response.status < 300 and "text/event-stream" in response.headers.get("content-type", "").lower():
                    chunk = await response.content.readany()
                elif (text := await _whole(response, exchange)).lstrip().startswith(("data:", "event:", ":")):
                    chunk = text.encode()  # Some gateways label a stream wrongly.
                else:
                    yield json_object(text)
                    yield END_OF_STREAM
                    return
                reader = EventReader()
                while chunk:
                    for event in _parsed(reader.feed(chunk), exchange):
                        yield event
                        if event is END_OF_STREAM or event.get("type") in _LAST_EVENTS:
                            await self._read_to_the_end(response)
                            return
                    chunk = await response.content.readany()

    async def _read_to_the_end(self, response: aiohttp.ClientResponse) -> None:
        """That keeps the connection for the next step, but a server that lingers must not hold us."""
        if not response.content.is_eof():
            with contextlib.suppress(*self._failures):
                async with asyncio.timeout(_CLOSING_SECONDS):
                    while await response.content.readany():
                        pass

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except self._failures as error:
            raise connection_failed(self.route.host, _reason(error)) from None


def _trusted() -> ssl.SSLContext | bool:
    """aiohttp has loaded OpenSSL's file of certificates already. A Python that was built elsewhere may have none."""
    if ssl.get_default_verify_paths().cafile:
        return True
    import truststore

    return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def _reason(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "it timed out"
    if isinstance(error, aiohttp.ClientHttpProxyError):  # Its own words would hold the proxy's password.
        return f"the proxy answered {error.status} {error.message}"
    if isinstance(error, aiohttp.InvalidURL):
        return "its address, or the proxy's, is not valid"
    if isinstance(error, aiohttp.ClientResponseError):
        return f"the answer is not HTTP ({error.message})"
    if isinstance(error, aiohttp.ClientPayloadError):
        return "the reply broke off"
    if isinstance(error, aiohttp.ClientConnectorError):
        through = "the proxy: " * isinstance(error, aiohttp.ClientProxyConnectionError)
        # asyncio's own words for all of these are "Connect call failed".
        is_of_system = not isinstance(error, aiohttp.ClientSSLError) and (error.errno or 0) > 0
        return through + (os.strerror(error.errno or 0) if is_of_system else str(error.os_error))
    return str(error) or type(error).__name__


async def _whole(response: aiohttp.ClientResponse, exchange: Exchange) -> str:
    text = await response.text(errors="replace")
    exchange.write(text)
    if response.status >= 300:
        raise provider_error(response.status, text, response.headers)
    return text


def _parsed(events: Iterator[tuple[str, str]], exchange: Exchange) -> Iterator[dict[str, Any]]:
    for name, data in events:
        exchange.write(data)
        if name == "error":
            raise provider_error(None, data)
        if data := data.strip():
            yield END_OF_STREAM if data == "[DONE]" else json_object(data)
