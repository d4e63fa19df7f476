"""Settings from environment variables and from the config folder's .env. They override enki.json."""

import io
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from enki_tui.config.addresses import is_loopback, valid_address
from enki_tui.config.clouds import with_azure_path
from enki_tui.config.files import Warn
from enki_tui.config.presets import BEARER_VARIABLE, PRESETS, Preset, preset_named
from enki_tui.config.sections import Section
from enki_tui.config.settings import ModelSettings, ProviderSettings, Settings
from enki_tui.config.text_files import read_text
from enki_tui.core.errors import ConfigError

AnySection = TypeVar("AnySection", bound=Section)
_FOR_EVERY_PROVIDER = {
    "MODEL_MAX_RETRIES": "max_retries",
    "MODEL_TIMEOUT_MS": "timeout",
    "MODEL_STREAM_IDLE_TIMEOUT_MS": "idle_timeout",
}
_FOR_EVERY_MODEL = {
    "MODEL_REASONING_EFFORT": "reasoning_effort",
    "MODEL_REASONING_SUMMARY": "reasoning_summary",
    "MODEL_MAX_OUTPUT_TOKENS": "max_tokens",
    "MODEL_CONTEXT_WINDOW_TOKENS": "context_window",
}


def variables_in(path: Path, text: str, warn: Warn) -> dict[str, str]:
    if not text:
        return {}
    from dotenv.parser import parse_stream

    variables = {}
    for binding in parse_stream(io.StringIO(text)):
        if binding.error or (binding.key and binding.value is None):
            blank_lines = binding.original.string.partition(binding.original.string.strip())[0].count("\n")
            warn(f"{path}, line {binding.original.line + blank_lines}: this is not NAME=value, and is ignored")
        elif binding.key and binding.value:
            variables[binding.key] = binding.value
    return variables


def load_variables(dotenv: Path, warn: Warn, of_project: Mapping[str, str] | None = None) -> dict[str, str]:
    """The .env files' variables, overridden by the process's. They are never exported, so no command inherits them."""
    from_file = variables_in(dotenv, read_text(dotenv) if os.path.isfile(dotenv) else "", warn) | dict(of_project or {})
    return from_file | {name: value for name, value in os.environ.items() if value.strip() or name not in from_file}


def with_environment(settings: Settings, variables: Mapping[str, str]) -> Settings:
    providers = dict(settings.providers)
    for preset in (preset for preset in PRESETS.values() if preset.hosted):
        name = next((name for name in providers if preset_named(name) is preset), preset.name)
        if provider := _provider_from(preset, providers.get(name), variables):
            providers[name] = provider
    # A token alone is often meant for Claude Code's gateway, so any other provider comes first.
    is_token_alone = _first_set(("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"), variables) is None
    if is_token_alone and "anthropic" in providers.keys() - settings.providers.keys():
        providers["anthropic"] = providers.pop("anthropic")
    providers = {name: _overridden(provider, _FOR_EVERY_PROVIDER, variables) for name, provider in providers.items()}
    return settings.model_copy(update={"providers": providers})


def model_with_environment(settings: ModelSettings, variables: Mapping[str, str]) -> ModelSettings:
    return _overridden(settings, _FOR_EVERY_MODEL, variables)


def model_from_environment(provider: str, variables: Mapping[str, str]) -> str:
    preset = preset_named(provider)
    return variables.get(f"{preset.name.upper()}_MODEL", "").strip() if preset and preset.hosted else ""


def _provider_from(
    preset: Preset, configured: ProviderSettings | None, variables: Mapping[str, str]
) -> ProviderSettings | None:
    prefix = preset.name.upper()
    keys = {f"{prefix}_FALLBACK_MODEL": "fallback_model"}
    if preset.name == "openai":
        keys["OPENAI_ENDPOINT"] = "api"
    key_variable = _first_set(preset.key_variables, variables)
    url_variable = _first_set((f"{prefix}_BASE_URL", *preset.url_variables), variables)
    if configured is None:
        is_chosen = preset.cloud and preset_named(variables.get("MODEL_PROVIDER", "")) is preset
        if not (key_variable or url_variable or is_chosen):
            return None
        configured = ProviderSettings(api="anthropic" if preset.api == "anthropic" and not preset.cloud else None)
    # A company has many resources, and the vendor's variables may be meant for another one.
    if url_variable and not (preset.cloud and configured.base_url):
        keys[url_variable] = "base_url"
    has_base_url = url_variable in keys
    if has_base_url and BEARER_VARIABLE in preset.key_variables:
        key_variable = _first_set((BEARER_VARIABLE,), variables) or key_variable  # As Claude Code does at a gateway.
    if has_base_url and key_variable:  # The command's key is meant for the configured address.
        configured = configured.model_copy(update={"api_key_command": ""})
    if key_variable and (has_base_url or not _keeps_own_key(configured, preset, key_variable)):
        keys[key_variable] = "api_key"
    provider = _overridden(configured, keys, variables)
    if has_base_url and preset.cloud == "azure" and (url := valid_address(provider.base_url)):
        provider = provider.model_copy(update={"base_url": with_azure_path(url)})
    if preset.name == "anthropic" and (version := variables.get("ANTHROPIC_VERSION", "").strip()):
        provider = provider.model_copy(update={"headers": provider.headers | {"anthropic-version": version}})
    return provider


def _first_set(names: Iterable[str], variables: Mapping[str, str]) -> str | None:
    return next((name for name in names if variables.get(name, "").strip()), None)


def _keeps_own_key(provider: ProviderSettings, preset: Preset, key_variable: str) -> bool:
    """Above all a third party's gateway under the vendor's name, which must not be sent the vendor's key."""
    if preset.cloud or key_variable == BEARER_VARIABLE:  # These variables may well be meant for another address.
        return bool(provider.api_key)
    url = valid_address(provider.base_url)
    return bool(provider.api_key and provider.base_url and not (url and (preset.serves(url) or is_loopback(url))))


def _overridden(section: AnySection, keys: Mapping[str, str], variables: Mapping[str, str]) -> AnySection:
    for variable, key in keys.items():
        value: Any = variables.get(variable, "").strip()
        if not value:
            continue
        try:
            value = float(value) / 1000 if variable.endswith("_MS") else value
            given = {name: getattr(section, name) for name in section.model_fields_set}
            section = type(section).model_validate(given | {key: value})
        except ValueError as error:
            reason = error.errors()[0]["msg"] if isinstance(error, ValidationError) else "Input should be a number"
            raise ConfigError(f"The environment variable {variable}: {reason}") from None
    return section
