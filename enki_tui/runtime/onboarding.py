"""Getting to a first working model."""

import asyncio
import re
from typing import Any
from urllib.parse import urlsplit

from enki_tui.agent.setup import Setup
from enki_tui.config.addresses import is_loopback, valid_address
from enki_tui.config.endpoints import Endpoint
from enki_tui.config.presets import PRESETS, Preset
from enki_tui.config.settings import ProviderSettings
from enki_tui.core.entries import ToolSpec, UserMessage
from enki_tui.core.errors import ConfigError, EnkiballError
from enki_tui.core.ports import Request
from enki_tui.core.time_limits import in_time
from enki_tui.providers.discovery import chat_models, replacement_for_default
from enki_tui.providers.model import ProviderModel, Tuning
from enki_tui.runtime.configuration import Configuration

_PROBE_SECONDS = 3
_TRIAL_TOKENS = 16
# A model that cannot call tools must fail here, not at the user's first task.
_TRIAL_TOOL = ToolSpec("read_file", "Read a file.", {"type": "object", "properties": {"path": {"type": "string"}}})


async def adopt_running_server(config: Configuration) -> bool:
    """Use a model server that answers on its usual loopback port, for this run."""
    setup = config.setup
    presets = [preset for preset in PRESETS.values() if not preset.hosted]
    for preset, model in zip(presets, await asyncio.gather(*(_probe(setup, p) for p in presets)), strict=True):
        if model:
            setup.use_for_this_run(preset.name, ProviderSettings(), model)
            setup.warn(f"Found {preset.title} on this machine, with {model}. /login keeps it, or sets up another.")
            return True
    return False


async def _probe(setup: Setup, preset: Preset) -> str:
    try:
        _, writer = await in_time(asyncio.open_connection("127.0.0.1", preset.port), _PROBE_SECONDS)
        writer.close()
        return await _first_chat_model(setup.endpoints.endpoint(preset.name, "?", ProviderSettings()))
    except (OSError, EnkiballError):
        return ""


async def _first_chat_model(endpoint: Endpoint) -> str:
    model = ProviderModel(endpoint)
    try:
        names = await chat_models(endpoint, model.transport)
    finally:
        await model.close()
    if names:
        return names[0]
    raise ConfigError("The server has no model yet. Load or pull one there, or type its name.")


def provider_from(choice: str, key: str, address: str) -> tuple[str, dict[str, str]]:
    """Its name and its settings, from what a person has typed. `choice` may name a preset."""
    preset = PRESETS.get(choice)
    if not key and preset and preset.hosted and not is_loopback(valid_address(address) or ""):
        raise ConfigError("Paste your API key first.")
    provider = {"base_url": address} | ({"api_key": key} if key else {})
    return choice if preset else _name_for_server(address), provider | (
        {"api": choice} if choice == "anthropic" else {}
    )


def usual_address(config: Configuration, choice: str) -> str:
    in_force = config.settings.providers.get(choice)
    preset = PRESETS.get(choice)
    return (in_force.base_url if in_force else "") or (preset.base_url if preset else "")


def _name_for_server(address: str) -> str:
    url = valid_address(address)
    return re.sub(r"[^\w.]+", "-", urlsplit(url).netloc.rpartition("@")[2]).strip("-") if url else "server"


async def try_and_save(config: Configuration, name: str, provider: dict[str, Any], model: str) -> None:
    """Make one real request, and only if it is answered save the provider and select its model."""
    setup = config.setup
    settings = ProviderSettings.model_validate(provider)
    model = model or await _first_chat_model(setup.endpoints.endpoint(name, "?", settings))
    setup.save_provider(name, provider, await _model_that_answers(setup, name, model, settings))


async def _model_that_answers(setup: Setup, name: str, model: str, settings: ProviderSettings) -> str:
    trial = ProviderModel(setup.endpoints.endpoint(name, model, settings), Tuning({"max_tokens": _TRIAL_TOKENS}))
    request = Request(trial, "Answer in one word.", (_TRIAL_TOOL,), [UserMessage("Say OK.")], None)
    try:
        await trial.complete(request, lambda _: None)
    except EnkiballError as error:
        other = await replacement_for_default(trial.endpoint, trial.transport) if error.kind == "not_found" else None
        if other is None:
            raise
    else:
        return model
    finally:
        await trial.close()
    setup.warn(f"{name}/{model} is no longer served, so {other} is tried.")
    return await _model_that_answers(setup, name, other, settings)
