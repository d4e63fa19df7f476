"""A server at an address: streamable HTTP, or the older SSE."""

import contextlib
from collections.abc import AsyncIterator
from pathlib import Path

import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from enki_tui import __version__
from enki_tui.config.addresses import valid_address
from enki_tui.config.certificates import httpx_options
from enki_tui.mcp.client.oauth import authorizer
from enki_tui.mcp.client.streams import LARGEST_MESSAGE, Streams
from enki_tui.mcp.offer import Unreachable
from enki_tui.mcp.settings import ServerSettings, Transport

_CONNECT_SECONDS = 30


class Remote:
    """Opens the message streams to an MCP server over HTTP."""

    def __init__(self, settings: ServerSettings, transport: Transport, tokens: Path) -> None:
        self._settings = settings
        self._transport = transport
        self._tokens = tokens
        self.http_error = ""  # The last request's status, if that was an error. The SDK does not pass it on.
        self.ending = ""  # Always empty: only a `Child` can say how it ended.

    @contextlib.asynccontextmanager
    async def streams(self) -> AsyncIterator[Streams]:
        url = self._settings.url
        client = await self._client()
        if self._transport == "sse":
            async with sse_client(
                url,
                httpx_client_factory=lambda headers=None, timeout=None, auth=None: client,
                max_sse_event_size=LARGEST_MESSAGE,
            ) as streams:
                yield streams
        else:
            async with (
                client,
                streamable_http_client(url, http_client=client, max_sse_event_size=LARGEST_MESSAGE) as streams,
            ):
                yield streams

    async def _client(self) -> httpx2.AsyncClient:
        settings = self._settings
        headers = httpx2.Headers({"User-Agent": f"enkiball/{__version__}"})
        if not valid_address(settings.url):
            raise Unreachable("Its url must start with http:// or https://, and name a host.")
        for name, value in settings.headers.items():
            if not ((name + value.strip()).isascii() and (name + value.strip()).isprintable()):
                raise Unreachable(f"Its header {name} holds a line break or a character that is not ASCII.")
            headers[name] = value.strip()
        has_credentials = "Authorization" in headers or httpx2.URL(settings.url).userinfo
        return httpx2.AsyncClient(
            headers=headers,
            auth=None if has_credentials else await authorizer(settings, self._tokens),
            # A stream of events may be silent for hours. Each request has a limit of its own.
            timeout=httpx2.Timeout(_CONNECT_SECONDS, read=None),
            event_hooks={"response": [self._record_status]},
            **httpx_options(settings.url),
        )

    async def _record_status(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            self.http_error = f"HTTP {response.status_code} {response.reason_phrase}" if response.is_error else ""
