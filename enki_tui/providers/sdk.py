"""Calls OpenAI's other endpoints through its SDK. Chats avoid the SDK, which takes half a second to import."""

import base64
import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl

import httpx2
import openai

from enki_tui.core.entries import Usage
from enki_tui.core.errors import ConfigError
from enki_tui.providers.connection import ssl_context_for
from enki_tui.providers.errors import ProviderError, connection_failed, provider_error
from enki_tui.providers.loose import tokens
from enki_tui.providers.route import Route

if TYPE_CHECKING:
    from enki_tui.providers.credentials import Credentials


@dataclass(frozen=True)
class Picture:
    content: bytes
    usage: Usage


@dataclass(frozen=True)
class WebAnswer:
    texts: list[str]
    sources: list[tuple[str, str]]  # Each with its title and its URL.
    usage: Usage


class Sdk:
    """A client of the OpenAI SDK that follows our `Route` and raises our errors."""

    def __init__(self, route: Route, retries: int, credentials: "Credentials | None") -> None:
        """Build the client. This blocks while it loads the certificates."""
        self._route = route
        self._credentials = credentials
        try:
            transport = httpx2.AsyncHTTPTransport(ssl_context_for(route), proxy=route.proxy)
            http = httpx2.AsyncClient(transport=transport, event_hooks={"request": [self._add_headers]})
        except (OSError, ValueError, httpx2.InvalidURL) as error:
            raise ConfigError(f"The environment's proxy or certificates cannot be used: {error}") from None
        root, _, query = route.base_url.partition("?")
        # The client insists on a key, which a server that needs none ignores.
        self._client = openai.AsyncOpenAI(
            api_key=route.key or "none",
            base_url=root,
            default_query=dict(parse_qsl(query)),
            max_retries=retries,
            timeout=httpx2.Timeout(None, connect=route.connect_seconds),
            http_client=http,
        )
        # The SDK would send these to any server. The route's headers have them only for OpenAI's own.
        self._client.organization = self._client.project = None

    async def close(self) -> None:
        await self._client.close()

    async def embed(self, model: str, texts: Sequence[str]) -> list[list[float]]:
        with self._as_provider_errors(f"{model} gave no embeddings"):
            answer = await self._client.embeddings.create(model=model, input=list(texts), encoding_format="float")
            vectors = [
                list(map(float, item.embedding)) for item in sorted(answer.data, key=lambda item: item.index or 0)
            ]
            if len(vectors) != len(texts) or not all(vectors):
                raise ValueError
            return vectors

    async def draw(self, model: str, prompt: str) -> Picture:
        with self._as_provider_errors(f"{model} answered with no image"):
            answer = await self._client.images.generate(model=model, prompt=prompt, output_format="png")
            return Picture(base64.b64decode((answer.data or [])[0].b64_json or ""), _usage_of(answer.usage))

    async def search(self, model: str, question: str) -> WebAnswer:
        with self._as_provider_errors(f"{model} gave no answer"):
            answer = await self._client.responses.create(
                model=model, input=question, tools=[{"type": "web_search"}], tool_choice="required", store=False
            )
            messages = (item for item in answer.output if item.type == "message")
            parts = [part for message in messages for part in message.content if part.type == "output_text"]
            notes = (note for part in parts for note in part.annotations or ())
            sources = [(note.title or "", note.url) for note in notes if note.type == "url_citation"]
            return WebAnswer([part.text for part in parts], sources, _usage_of(answer.usage))

    async def _add_headers(self, request: httpx2.Request) -> None:
        """Only now is the body known, which a cloud's signature covers."""
        if self._credentials:
            request.headers.update(await self._credentials.headers(request.method, str(request.url), request.content))
        request.headers.update(self._route.headers)

    @contextlib.contextmanager
    def _as_provider_errors(self, if_malformed: str) -> Iterator[None]:
        try:
            yield
        except openai.APIStatusError as error:
            raise provider_error(error.status_code, error.response.text, error.response.headers) from None
        except openai.APIConnectionError as error:
            raise connection_failed(self._route.host, str(error.__cause__ or "") or str(error)) from None
        except (AttributeError, LookupError, TypeError, ValueError):  # The SDK does not check what it is sent.
            raise ProviderError("bad_request", if_malformed) from None


def _usage_of(usage: Any) -> Usage:
    return Usage(tokens(usage.input_tokens), 0, tokens(usage.output_tokens)) if usage else Usage()
