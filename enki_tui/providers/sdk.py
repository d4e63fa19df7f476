"""Calls OpenAI's other endpoints through its SDK. Chats avoid the SDK, which takes half a second to import."""

from collections.abc import Mapping
from typing import Any

import httpx2
import openai

from enki_tui.core.errors import ConfigError
from enki_tui.providers.connection import ssl_context_for
from enki_tui.providers.errors import connection_failed, provider_error
from enki_tui.providers.route import Route
from enki_tui.providers.sse import json_object


class Sdk:
    """A client of the OpenAI SDK that follows our `Route` and raises our errors."""

    def __init__(self, route: Route, retries: int) -> None:
        """Build the client. This blocks while it loads the certificates."""
        self._route = route
        try:
            http = httpx2.AsyncClient(transport=httpx2.AsyncHTTPTransport(ssl_context_for(route), proxy=route.proxy))
        except (OSError, ValueError, httpx2.InvalidURL) as error:
            raise ConfigError(f"The environment's proxy or certificates cannot be used: {error}") from None
        # The client insists on a key, which a server that needs none ignores.
        self._client = openai.AsyncOpenAI(
            api_key=route.key or "none",
            base_url=route.base_url,
            max_retries=retries,
            timeout=httpx2.Timeout(None, connect=route.connect_seconds),
            http_client=http,
        )
        # The SDK would send these to any server. The route's headers have them only for OpenAI's own.
        self._client.organization = self._client.project = None

    async def close(self) -> None:
        await self._client.close()

    async def post(self, path: str, content: bytes, credentials: Mapping[str, str]) -> dict[str, Any]:
        headers = {**credentials, **self._route.headers, "content-type": "application/json"}
        try:
            response = await self._client.post(
                self._route.url(path), cast_to=httpx2.Response, content=content, options={"headers": headers}
            )
        except openai.APIStatusError as error:
            raise provider_error(error.status_code, error.response.text, error.response.headers) from None
        except openai.APIConnectionError as error:
            raise connection_failed(self._route.host, str(error.__cause__ or "") or str(error)) from None
        return json_object(response.text)
