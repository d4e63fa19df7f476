"""Where a provider's requests go, through which proxy, and with which headers."""

import base64
import os
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

from enki_tui.config.addresses import is_loopback, proxy_for
from enki_tui.config.endpoints import Endpoint

_USER_AGENT = "Enkiball"
_OPENAI_ACCOUNT = {"openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID"}
_CONNECT_SECONDS = 15


@dataclass(frozen=True)
class Route:
    """How to reach a provider: its address, key, headers and proxy."""

    base_url: str
    key: str
    headers: dict[str, str]
    proxy: str | None
    connect_seconds: float

    @property
    def host(self) -> str:
        return urlsplit(self.base_url).netloc

    def url(self, path: str, *, from_root: bool = False) -> str:
        root, _, shared_query = self.base_url.partition("?")
        if from_root:
            root = root.removesuffix("/v1")
        path, _, query = path.partition("?")
        query = "&".join(filter(None, (shared_query, query)))
        return f"{root}{path}?{query}" if query else root + path


def key_headers(endpoint: Endpoint, key: str) -> dict[str, str]:
    bearer = {"authorization": f"Bearer {key}"}
    cloud = endpoint.cloud
    is_entra_token = cloud and cloud.name == "azure" and key.startswith("eyJ")
    if endpoint.key_is_bearer or is_entra_token or (cloud and (cloud.signs_in or cloud.has_own_form)):
        return bearer
    if endpoint.api != "anthropic":
        return bearer | {"api-key": key} if cloud and cloud.name == "azure" else bearer
    # Some gateways read the one header and some the other, and a command may print either kind of key.
    is_api_key = key.startswith("sk-ant-api") and endpoint.host == "api.anthropic.com"
    sends_both = (endpoint.api_is_guessed or endpoint.key_command) and not is_api_key
    return {"x-api-key": key} | (bearer if sends_both else {})


def route_to(endpoint: Endpoint, base_url: str, key: str) -> Route:
    """The address and key are arguments because those of a local model are known only once it runs."""
    parts = urlsplit(base_url)
    headers = {"user-agent": _USER_AGENT}
    if endpoint.api == "anthropic" and not (endpoint.cloud and endpoint.cloud.has_own_form):
        headers["anthropic-version"] = "2023-06-01"
    if key:
        headers |= key_headers(endpoint, key)
    if endpoint.host == "api.openai.com":
        headers |= {name: value for name, variable in _OPENAI_ACCOUNT.items() if (value := os.environ.get(variable))}
    headers |= {name.lower(): value for name, value in endpoint.headers.items()}
    if parts.username or parts.password:
        pair = unquote(f"{parts.username}:{parts.password or ''}")
        headers["authorization"] = f"Basic {base64.b64encode(pair.encode()).decode()}"
    parts = parts._replace(netloc=parts.netloc.rpartition("@")[2], fragment="")
    # A proxy cannot reach this machine's loopback.
    proxy = None if is_loopback(base_url) else proxy_for(parts.scheme, parts.netloc)
    seconds = min(endpoint.provider_settings.timeout or _CONNECT_SECONDS, _CONNECT_SECONDS)
    return Route(parts.geturl(), key, headers, proxy, seconds)
