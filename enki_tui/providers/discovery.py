"""Asks a server for its models and for a model's context window."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from enki_tui.config.endpoints import Endpoint
from enki_tui.core.errors import EnkiballError
from enki_tui.core.time_limits import time_limit
from enki_tui.providers.errors import ProviderError
from enki_tui.providers.loose import count, objects, record, string
from enki_tui.providers.transport import Transport

_LISTING_SECONDS = 5
_WINDOW_SECONDS = 3
_NOT_FOR_CHAT = re.compile(
    r"embed|bge-|minilm|\be5-|gte-|rerank|whisper|tts|dall-e|moderation|image|audio|realtime|transcribe|guard|ocr",
    re.IGNORECASE,
)
_DEAR_KINDS = {"pro", "opus"}
_DATE = re.compile(r"20\d\d-?\d\d-?\d\d|\d{4}$")
# The window as it is being served, never a trained maximum such as n_ctx_train.
_WINDOW_FIELDS = (
    "max_model_len",
    "n_ctx",
    "loaded_context_length",
    "context_length",
    "context_window",
    "max_input_tokens",
)


@dataclass(frozen=True)
class ServedWindow:
    """The context window that a server reports, and whether it truncates longer prompts without an error."""

    tokens: int
    cuts_silently: bool = False


async def served_models(endpoint: Endpoint, transport: Transport) -> list[str]:
    await transport.ready()
    try:
        async with time_limit(_LISTING_SECONDS):
            entries = await _model_entries(endpoint, transport)
    except TimeoutError:
        raise ProviderError("network", f"{endpoint.host} did not list its models in {_LISTING_SECONDS} s") from None
    return [name for entry in entries if (name := _name(entry))]


async def chat_models(endpoint: Endpoint, transport: Transport) -> list[str]:
    return [name for name in await served_models(endpoint, transport) if not _NOT_FOR_CHAT.search(name)]


async def replacement_for_default(endpoint: Endpoint, transport: Transport) -> str | None:
    """A model that the server lists, if the endpoint's is or was its preset's default and is listed no more."""
    preset = endpoint.preset
    # Azure lists all that could be deployed, not what is.
    if preset is None or preset.cloud or endpoint.model not in (preset.model, *preset.former_models):
        return None
    try:
        names = await chat_models(endpoint, transport)
    except EnkiballError:
        return None
    if not names or endpoint.model in names:
        return None
    return preset.model if preset.model in names else _most_like(preset.model, names)


def _most_like(wanted: str, names: Sequence[str]) -> str:
    """The newest of the same family, whose price is likely to be much the same."""

    def likeness(name: str) -> tuple[bool, float, list[int]]:
        ours, theirs = (set(re.findall("[a-z]+", each.lower())) for each in (wanted, name))
        is_dearer = bool((theirs - ours) & _DEAR_KINDS)
        version = [int(number) for number in re.findall(r"\d{1,9}", _DATE.sub("", name))]
        return not is_dearer, len(ours & theirs) / len(ours | theirs), version

    return max(names, key=likeness)


async def _model_entries(endpoint: Endpoint, transport: Transport) -> list[dict[str, Any]]:
    if endpoint.cloud and endpoint.cloud.has_own_form:
        raise ProviderError("not_found", f"{endpoint.host} lists no models")
    is_messages = endpoint.api == "anthropic"
    listing = await transport.get("/v1/models?limit=1000" if is_messages else "/models", from_root=is_messages)
    return objects(listing.get("data"))


def _name(entry: dict[str, Any]) -> str:
    return string(entry.get("id")).removeprefix("models/")  # Gemini lists names with a prefix that requests omit.


async def served_window(endpoint: Endpoint, transport: Transport) -> ServedWindow | None:
    sources = [_from_listing]
    if endpoint.self_hosted:
        sources += (_from_ollama, _from_llama_cpp, _from_lm_studio)
    with contextlib.suppress(TimeoutError):
        async with time_limit(_WINDOW_SECONDS):
            for ask in sources:
                with contextlib.suppress(EnkiballError):
                    if (tokens := await ask(endpoint, transport)) > 0:
                        return ServedWindow(tokens, cuts_silently=ask is _from_ollama)
    return None


async def _from_listing(endpoint: Endpoint, transport: Transport) -> int:
    entries = await _model_entries(endpoint, transport)
    # llama.cpp answers to any name with the one model that it has.
    mine = (e for e in entries if _name(e) == endpoint.model or (len(entries) == 1 and e.get("owned_by") == "llamacpp"))
    entry = next(mine, {})
    # From LM Studio, max_context_length is only a ceiling.
    names = _WINDOW_FIELDS if endpoint.self_hosted else (*_WINDOW_FIELDS, "max_context_length")
    fields = record(entry.get("meta")) | entry
    sizes = (count(fields.get(name)) for name in names)
    return next(filter(None, sizes), 0)


async def _from_ollama(endpoint: Endpoint, transport: Transport) -> int:
    loaded = objects((await transport.get("/api/ps", from_root=True)).get("models"))
    names = (endpoint.model, f"{endpoint.model}:latest")
    return next(
        (count(m.get("context_length")) for m in loaded if m.get("name") in names or m.get("model") in names), 0
    )


async def _from_llama_cpp(endpoint: Endpoint, transport: Transport) -> int:
    properties = await transport.get(f"/props?model={quote(endpoint.model, errors='replace')}", from_root=True)
    return count(record(properties.get("default_generation_settings")).get("n_ctx"))


async def _from_lm_studio(endpoint: Endpoint, transport: Transport) -> int:
    def windows(listing: dict[str, Any]) -> Iterator[int]:
        for model in objects(listing.get("models") or listing.get("data")):
            for instance in objects(model.get("loaded_instances")):
                if endpoint.model in (model.get("key"), model.get("id"), instance.get("id")):
                    yield count(record(instance.get("config")).get("context_length"))

    return next(windows(await transport.get("/api/v1/models", from_root=True)), 0)
