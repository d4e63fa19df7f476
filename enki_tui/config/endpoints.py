"""Chooses the provider and model, and turns their settings into an address to call."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import urlsplit

from enki_tui.config.addresses import is_loopback, is_nearby, valid_address
from enki_tui.config.clouds import Cloud, cloud_address, cloud_of, lacks_a_place, with_azure_path
from enki_tui.config.environment import model_from_environment, model_with_environment
from enki_tui.config.presets import BEARER_VARIABLE, PRESETS, Api, Preset, preset_for, preset_named
from enki_tui.config.settings import ModelSettings, ProviderSettings, Settings, State
from enki_tui.core.errors import ConfigError

VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_KEY_HEADERS = {"authorization", "api-key", "x-api-key"}
_PLACEHOLDER_KEY = re.compile(r"sk-x+|sk-\.+|your-[\w-]*key", re.IGNORECASE)


class NoUsableModel(ConfigError):
    """Nothing is set up yet, as opposed to a wrong name or a broken file."""

    def __init__(self, reason: str, advice: str = "") -> None:
        super().__init__(f"{reason}. {advice}".strip())
        self.reason = reason


@dataclass(frozen=True)
class KeyCommand:
    """A provider's api_key_command, with where it runs."""

    setting: str  # Its key in enki.json, for messages.
    line: str = field(repr=False)
    folder: Path
    workspace: Path | None
    scripts: Mapping[str, str]  # For a project's: the trusted hash of each file in `folder` that it names.
    is_projects: bool = False
    is_trusted: bool = True


@dataclass
class Origins:
    """Which of the providers' settings are a project's, and so get less of what is the user's."""

    config_folder: Path = Path("/")
    workspace: Path | None = None
    key_scripts: dict[str, dict[str, str]] = field(default_factory=dict)  # By provider, if its command is a project's.
    project_addresses: set[str] = field(default_factory=set)  # The providers whose address a project has chosen.
    lapsed_commands: set[str] = field(default_factory=set)  # The providers kept from a project that has lost its trust.

    def key_command(self, name: str, line: str) -> KeyCommand:
        is_trusted = name not in self.lapsed_commands
        is_projects = name in self.key_scripts or not is_trusted
        folder = self.workspace if self.workspace and is_projects else self.config_folder
        scripts = self.key_scripts.get(name, {})
        setting = f"providers.{name}.api_key_command"
        return KeyCommand(setting, line, folder, self.workspace, scripts, is_projects, is_trusted)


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
    key_command: KeyCommand | None = None
    key_is_bearer: bool = False  # Also for Messages, which has a header of its own for a key.
    cloud: Cloud | None = None

    @property
    def name(self) -> str:
        return f"{self.provider}/{self.model}"

    @property
    def host(self) -> str:
        return urlsplit(self.base_url).hostname or ""

    @property
    def api_is_guessed(self) -> bool:
        """Messages, only because the provider has such a name. A gateway may turn out to speak Chat alone."""
        is_vendors = bool(self.preset and self.preset.serves(self.base_url))
        return self.api == "anthropic" and self.provider_settings.api is None and not is_vendors

    @property
    def self_hosted(self) -> bool:
        return is_nearby(self.base_url) or bool(self.preset and not self.preset.hosted)


@dataclass(frozen=True)
class Endpoints:
    """The configured providers. Resolves a model's name to an `Endpoint`."""

    settings: Settings  # With the environment's providers in it.
    variables: Mapping[str, str]
    origins: Origins = field(default_factory=Origins)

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
            if preset and preset.key_variables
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
        command = self.origins.key_command(name, line) if (line := provider.api_key_command.strip()) else None
        api_key = "" if command else self.header_value(provider.api_key or "", f"{key}.api_key")
        headers = {h: self.header_value(value, f"{key}.headers.{h}") for h, value in provider.headers.items()}
        for header in headers:
            if not _HEADER_NAME.fullmatch(header):
                raise ConfigError(f"{key}.headers has {header!r}, which is not a valid header name")
        cloud = self._cloud(name, preset, provider, url)
        is_fetched = command or (cloud and cloud.signs_in)
        is_clouds_gateway = cloud and preset and not preset.serves(url)
        is_hosted = preset and preset.hosted and not is_clouds_gateway
        needs_key = not is_fetched and (provider.api_key is not None or is_hosted)
        if needs_key and not (headers or is_loopback(url)) and (not api_key or _PLACEHOLDER_KEY.fullmatch(api_key)):
            raise ConfigError(f"{key}.api_key is {'a placeholder' if api_key else 'empty'}")
        settings = model_with_environment(provider.models.get(model) or ModelSettings(), self.variables)
        api = provider.api or _usual_api(preset, cloud, url)
        is_bearer = bool(api_key) and api_key == self.variables.get(BEARER_VARIABLE, "").strip()
        return Endpoint(name, model, url, api, preset, api_key, headers, provider, settings, command, is_bearer, cloud)

    def _cloud(self, name: str, preset: Preset | None, provider: ProviderSettings, url: str) -> Cloud | None:
        if not (preset and preset.cloud):
            return None
        has_key_header = _KEY_HEADERS & {header.lower() for header in provider.headers}
        signs_in = provider.api_key is None and not (provider.api_key_command.strip() or has_key_header)
        # A gateway may only bear the cloud's name, and sign in there by itself.
        if not preset.serves(url) and (provider.headers or lacks_a_place(preset, provider, self.variables)):
            signs_in = False
        if signs_in and name in self.origins.project_addresses and not (preset.serves(url) and url.startswith("https")):
            raise ConfigError(f"providers.{name} has the project's address, so it does not get your cloud credentials")
        cloud = cloud_of(name, preset, provider, self.variables, url, signs_in=signs_in)
        return replace(cloud, workspace=self.origins.workspace)

    def address(self, name: str, provider: ProviderSettings) -> str | None:
        # The built-in server's real address is known only once it runs.
        named = PRESETS["llamacpp"] if provider.local else preset_named(name)
        given = self.expanded(provider.base_url, f"providers.{name}.base_url")
        if named and not given:
            given = cloud_address(name, named, provider, self.variables) if named.cloud else named.base_url
        url = valid_address(given)
        return with_azure_path(url) if url and PRESETS["azure"].serves(url) else url

    def expanded(self, value: str, key: str) -> str:
        def expand(match: re.Match[str]) -> str:
            variable, default = match.groups()
            if default is None and variable not in self.variables:
                raise ConfigError(f"{key} needs the environment variable {variable}, which is not set")
            return self.variables.get(variable) or default or ""

        return VARIABLE.sub(expand, value).strip()

    def header_value(self, value: str, key: str) -> str:
        return checked_header_value(self.expanded(value, key), key)


def _usual_api(preset: Preset | None, cloud: Cloud | None, url: str) -> Api:
    if cloud and cloud.name != "azure":
        return "anthropic" if cloud.has_own_form or "/anthropic" in urlsplit(url).path else "chat"
    return preset.api if preset and (preset.serves(url) or preset.api == "anthropic") else "chat"


def checked_header_value(value: str, key: str) -> str:
    if not (value.isascii() and value.isprintable()):
        raise ConfigError(f"{key} holds a line break or a character that is not ASCII")
    return value


def local_model_name(source: str) -> str:
    return source.rstrip("/").rpartition("/")[2].removesuffix(".gguf") or "model"
