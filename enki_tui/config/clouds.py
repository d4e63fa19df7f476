"""Where a model is at Azure, Bedrock or Vertex: the address, the region and the project."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from enki_tui.config.presets import CloudName, Preset
from enki_tui.config.settings import ProviderSettings
from enki_tui.core.errors import ConfigError

_REGION_VARIABLES = {"bedrock": ("AWS_REGION", "AWS_DEFAULT_REGION"), "vertex": ("CLOUD_ML_REGION",)}
_PROJECT_VARIABLES = ("ANTHROPIC_VERTEX_PROJECT_ID", "GOOGLE_CLOUD_PROJECT")
_VERTEX_HOSTS = {
    "global": "aiplatform.googleapis.com",
    "us": "aiplatform.us.rep.googleapis.com",
    "eu": "aiplatform.eu.rep.googleapis.com",
}


@dataclass(frozen=True)
class Cloud:
    """What a request to a cloud needs beside its address."""

    name: CloudName
    region: str = ""
    project: str = ""
    profile: str = ""
    has_own_form: bool = False  # Messages in Bedrock's or Vertex's form, with the model in the address.
    signs_in: bool = False  # The vendor's library finds the credentials, as there is no key.
    workspace: Path | None = None  # The library must run no program from there.


def cloud_address(name: str, preset: Preset, provider: ProviderSettings, variables: Mapping[str, str]) -> str:
    """For a provider without a base_url."""
    if preset.cloud == "azure":
        raise ConfigError(f"providers.{name} needs a base_url such as https://RESOURCE.openai.azure.com")
    region = _region(name, preset, provider, variables, "")
    if preset.cloud == "bedrock":
        return f"https://bedrock-runtime.{region}.amazonaws.com"
    return f"https://{_VERTEX_HOSTS.get(region, f'{region}-aiplatform.googleapis.com')}"


def with_azure_path(url: str) -> str:
    """The portal shows a resource's bare address, and its API is below that."""
    parts = urlsplit(url)
    is_bare = parts.path.rstrip("/") in ("", "/v1", "/openai") and not parts.query
    return parts._replace(path="/openai/v1").geturl() if is_bare else url


def lacks_a_place(preset: Preset, provider: ProviderSettings, variables: Mapping[str, str]) -> bool:
    """Whether the region or the project is missing, without which there is no signing in."""
    if preset.cloud == "bedrock":
        return not (provider.region or _first(variables, _REGION_VARIABLES["bedrock"]))
    return preset.cloud == "vertex" and not (provider.project or _first(variables, _PROJECT_VARIABLES))


def cloud_of(
    name: str, preset: Preset, provider: ProviderSettings, variables: Mapping[str, str], url: str, *, signs_in: bool
) -> Cloud:
    assert preset.cloud
    if preset.cloud == "azure":
        return Cloud("azure", signs_in=signs_in)
    # Both also have endpoints in the usual protocols, which their paths give away.
    has_own_form = provider.api is None and not re.search("/(openai|openapi|anthropic)", urlsplit(url).path)
    if preset.cloud == "bedrock":
        region = _region(name, preset, provider, variables, url) if signs_in else ""
        return Cloud("bedrock", region, "", _first(variables, ("AWS_PROFILE",)), has_own_form, signs_in)
    project = provider.project or _first(variables, _PROJECT_VARIABLES)
    if has_own_form and not project and (signs_in or preset.serves(url)):
        raise ConfigError(f"providers.{name} needs a project, or the variable {_PROJECT_VARIABLES[0]}")
    region = _region(name, preset, provider, variables, url)
    return Cloud("vertex", region, project, "", has_own_form and bool(project), signs_in)


def _region(name: str, preset: Preset, provider: ProviderSettings, variables: Mapping[str, str], url: str) -> str:
    """A region in the address comes first, since a request that names another is refused there."""
    names = _REGION_VARIABLES[preset.cloud or ""]
    host = re.fullmatch(preset.host_pattern, urlsplit(url).hostname or "")
    in_address = next(filter(None, host.groups()), "global") if host else ""
    region = in_address or provider.region or _first(variables, names) or ("global" if preset.cloud == "vertex" else "")
    if not re.fullmatch("[a-z0-9-]+", region):
        raise ConfigError(f"providers.{name} needs a valid region, or the variable {names[0]}")
    return region


def _first(variables: Mapping[str, str], names: tuple[str, ...]) -> str:
    return next(filter(None, (variables.get(name, "").strip() for name in names)), "")
