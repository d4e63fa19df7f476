"""Chooses the provider and model, and turns their settings into an address to call."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from enki_tui.config.addresses import is_loopback, is_nearby, valid_address
from enki_tui.config.environment import model_from_environment, model_with_environment
from enki_tui.config.presets import PRESETS, Api, Preset, preset_for, preset_named
from enki_tui.config.settings import ModelSettings, ProviderSettings, Settings, State
from enki_tui.core.errors import ConfigError

VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_PLACEHOLDER_KEY = re.compile(r"sk-x+|sk-\.+|your-[\w-]*key", re.IGNORECASE)


class NoUsableModel(ConfigError):
    """Nothing is set up yet, as opposed to a wrong name or a broken file."""

    def __init__(self, reason: str, advice: str = "") -> None:
        super().__init__(f"{reason}. {advice}".strip())
        self.reason = reason


@dataclass(frozen=True)
class Endpoint:
    """One model at one provider, with everything that is needed to call it."""

    provider: str
    model: str
    base_url: str
    api: Api
    preset: Preset | None
    api_key: str = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    provider_settings: ProviderSettings = field(repr=False)
    model_settings: ModelSettings

    @property
    def name(self) -> str:
        return f"{self.provider}/{self.model}"

    @property
    def host(self) -> str:
        return urlsplit(self.base_url).hostname or ""

    @property
    def self_hosted(self) -> bool:
        return is_nearby(self.base_url) or bool(self.preset and not self.preset.hosted)


@dataclass(frozen=True)
class Endpoints:
    """The configured providers. Resolves a model's name to an `Endpoint`."""

    settings: Settings  # With the environment's providers in it.
    variables: Mapping[str, str]

    def choose(self, state: State, wanted: str | None = None) -> Endpoint:
        """`wanted` is [PROVIDER/]NAME or a role. Without it: MODEL_PROVIDER, the remembered model, the first usable."""
        providers = self.settings.providers
        named = self.variables.get("MODEL_PROVIDER", "").strip()
        if named and not wanted:
            name = self.provider_called(named)
            return self.endpoint(name, self._usual_model(name, state))
        if state.unlisted_model and state.unlisted_model == state.active_model and not wanted:
            self._add_local_preset(state.active_provider)
        order = sorted(providers, key=lambda name: (name != named.lower(), name != state.active_provider))
        wanted = self.settings.roles.model_dump().get(wanted or "") or wanted
        if wanted:
            listing = [name for name in order if wanted in providers[name].models]
            prefix, _, rest = wanted.partition("/")
            if rest and not listing:
                self._add_local_preset(prefix)
            # A model's own name may hold a slash, so a provider that lists it whole comes before the prefix's.
            if prefix in providers and rest and (rest in providers[prefix].models or not listing):
                return self.endpoint(prefix, rest)
            order = listing or order
        problems = []
        for name in order:
            try:
                return self.endpoint(name, wanted or self._usual_model(name, state))
            except ConfigError as error:
                problems.append(str(error))
        raise NoUsableModel("No model is set up" + (f" ({'; '.join(problems)})" if problems else ""))

    def _add_local_preset(self, name: str) -> None:
        """Add the provider if `name` is the preset of a local server, which needs no entry in enki.json."""
        if name in PRESETS and not PRESETS[name].hosted:
            self.settings.providers.setdefault(name, ProviderSettings())

    def provider_called(self, name: str) -> str:
        providers = self.settings.providers
        for candidate in (name, *(known for known in providers if known.lower() == name.lower())):
            if candidate in providers:
                return candidate
        preset = preset_named(name)
        advice = (
            f"Set {preset.key_variables[0]}."
            if preset and preset.hosted
            else f"Known: {', '.join(providers) or 'none'}."
        )
        raise ConfigError(f"There is no provider {name!r}. {advice}")

    def first_model(self, name: str) -> str:
        provider = self.settings.providers[name]
        preset = preset_named(name)
        if configured := model_from_environment(name, self.variables) or next(iter(provider.models), ""):
            return configured
        if provider.local:
            return local_model_name(provider.local)
        return preset.model if preset else ""

    def _usual_model(self, name: str, state: State) -> str:
        remembered = state.active_model if name == state.active_provider else ""
        return model_from_environment(name, self.variables) or remembered or self.first_model(name)

    def endpoint(self, name: str, model: str, provider: ProviderSettings | None = None) -> Endpoint:
        provider = provider or self.settings.providers[name]
        key = f"providers.{name}"
        if not model:
            raise ConfigError(f"{key}.models lists no model")
        url = self.address(name, provider)
        if url is None:
            raise ConfigError(f"{key}.base_url must be an address such as http://127.0.0.1:11434/v1")
        preset = PRESETS["llamacpp"] if provider.local else preset_for(name, url)
        api = provider.api or (preset.api if preset and preset.serves(url) else "chat")
        api_key = self.header_value(provider.api_key or "", f"{key}.api_key")
        headers = {h: self.header_value(value, f"{key}.headers.{h}") for h, value in provider.headers.items()}
        for header in headers:
            if not _HEADER_NAME.fullmatch(header):
                raise ConfigError(f"{key}.headers has {header!r}, which is not a valid header name")
        needs_key = provider.api_key is not None or (preset and preset.hosted)
        if needs_key and not (headers or is_loopback(url)) and (not api_key or _PLACEHOLDER_KEY.fullmatch(api_key)):
            raise ConfigError(f"{key}.api_key is {'a placeholder' if api_key else 'empty'}")
        settings = model_with_environment(provider.models.get(model) or ModelSettings(), self.variables)
        return Endpoint(name, model, url, api, preset, api_key, headers, provider, settings)

    def address(self, name: str, provider: ProviderSettings) -> str | None:
        # The built-in server's real address is known only once it runs.
        named = PRESETS["llamacpp"] if provider.local else preset_named(name)
        given = self.expanded(provider.base_url, f"providers.{name}.base_url")
        return valid_address(given or (named.base_url if named else ""))

    def expanded(self, value: str, key: str) -> str:
        def expand(match: re.Match[str]) -> str:
            variable, default = match.groups()
            if default is None and variable not in self.variables:
                raise ConfigError(f"{key} needs the environment variable {variable}, which is not set")
            return self.variables.get(variable) or default or ""

        return VARIABLE.sub(expand, value).strip()

    def header_value(self, value: str, key: str) -> str:
        return checked_header_value(self.expanded(value, key), key)


def checked_header_value(value: str, key: str) -> str:
    if not (value.isascii() and value.isprintable()):
        raise ConfigError(f"{key} holds a line break or a character that is not ASCII")
    return value


def local_model_name(source: str) -> str:
    return source.rstrip("/").rpartition("/")[2].removesuffix(".gguf") or "model"
