"""One entry of `mcp.servers`, in Enkiball's own format or that of Claude Code, Cursor or Codex."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BeforeValidator, Field, ValidationError, model_validator

from enki_tui.config.sections import Seconds, Section
from enki_tui.core.errors import ConfigError

Transport = Literal["jsonl", "content-length", "sse", "streamable-http"]
_TRANSPORTS: dict[str, Transport] = {
    "stdio": "jsonl",
    "jsonl": "jsonl",
    "contentlength": "content-length",
    "sse": "sse",
    "http": "streamable-http",
    "streamablehttp": "streamable-http",
}
_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}")
_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASS", re.IGNORECASE)
_IGNORED_KEYS = {"description", "env_vars", "required", "autoApprove", "alwaysAllow", "disabled"}


def _as_text(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool) else value


def _as_words(value: Any) -> Any:
    return value.split() if isinstance(value, str) else value


def _aliased(*names: str, default: Any = None) -> Any:
    return Field(default=default, validation_alias=AliasChoices(*names))


Text = Annotated[str, BeforeValidator(_as_text)]


class IdentityProvider(Section):
    """An organisation's single sign-on, whose ID token is exchanged for access to the server."""

    token_url: str
    client_id: str
    client_secret: str = ""
    id_token: str


class OAuthSettings(Section):
    """How to get an OAuth token for a remote server."""

    client_id: str = _aliased("client_id", "clientId", "CLIENT_ID", default="")
    client_secret: str = _aliased("client_secret", "clientSecret", "CLIENT_SECRET", default="")
    scopes: Annotated[list[str] | None, BeforeValidator(_as_words)] = _aliased("scopes", "scope")
    callback_port: int = _aliased("callback_port", "callbackPort", default=0)
    client_metadata_url: str = ""
    issuer: str = ""
    grant: Literal["authorization_code", "client_credentials"] = "authorization_code"
    private_key: str = ""
    algorithm: str = "RS256"
    identity_provider: IdentityProvider | None = None


class ServerSettings(Section):
    """How to start or reach one server, and which of its tools to offer."""

    enabled: bool = True
    type: str = ""
    transport: str = ""
    protocol: Literal["auto", "legacy"] = "auto"
    command: str = ""
    args: list[Text] = []
    cwd: str = ""
    environment: dict[str, Text] = {}
    env: dict[str, Text] = {}
    url: str = _aliased("url", "serverUrl", "httpUrl", default="")
    headers: dict[str, Text] = _aliased("headers", "http_headers", default={})
    env_http_headers: dict[str, str] = {}
    bearer_token_env_var: str = ""
    oauth: OAuthSettings | None = _aliased("oauth", "auth")
    startup_timeout: Seconds = _aliased("startup_timeout", "startup_timeout_sec", default=30)
    timeout: Seconds = _aliased("timeout", "tool_timeout_sec", default=300)
    enabled_tools: list[str] | None = _aliased("enabled_tools", "includeTools")
    disabled_tools: list[str] = _aliased("disabled_tools", "disabledTools", "excludeTools", default=[])

    @model_validator(mode="before")
    @classmethod
    def _from_other_formats(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        words = data.get("command")
        if isinstance(words, list) and words and isinstance(data.get("args", []), list):
            data = data | {"command": words[0], "args": [*words[1:], *data.get("args", [])]}
        return data | {"enabled": False} if data.get("disabled") in (True, "true") else data

    @model_validator(mode="after")
    def _can_be_reached(self) -> "ServerSettings":
        if not (self.command or self.url):
            raise ValueError("it needs a command or a url")
        for name in filter(None, (self.type, self.transport)):
            if _letters_only(name) not in (*_TRANSPORTS, "local", "remote"):
                raise ValueError(f"{name!r} must be one of jsonl, content-length, sse and streamable-http")
        return self

    @property
    def transports(self) -> tuple[Transport, ...]:
        """The transports to try, in order. For a bare URL both remote ones are tried: agents differ on the default."""
        named = [_TRANSPORTS.get(_letters_only(name)) for name in (self.type, self.transport)]
        for remote in ("streamable-http", "sse"):
            if self.url and remote in named:
                return (remote,)
        if self.command:
            return ("content-length" if "content-length" in named else "jsonl",)
        is_sse = self.url.partition("?")[0].rstrip("/").endswith("/sse")
        return ("sse", "streamable-http") if is_sse else ("streamable-http", "sse")

    @property
    def is_remote(self) -> bool:
        return self.transports[0] in ("sse", "streamable-http")

    def offers(self, tool: str) -> bool:
        return tool not in self.disabled_tools and (self.enabled_tools is None or tool in self.enabled_tools)

    def strange_keys(self) -> Iterator[str]:
        return (".".join(map(str, key)) for key, _ in self.unknown_keys() if key[0] not in _IGNORED_KEYS)

    def expanded(self, variables: Mapping[str, str]) -> tuple["ServerSettings", list[str]]:
        """The settings with their variables expanded, and the expanded values that are secrets."""
        secrets: list[str] = []

        def value_of(match: re.Match[str]) -> str:
            name, default = match.groups()
            if default is None and name not in variables:
                raise ConfigError(f"It needs the environment variable {name}, which is not set.")
            value = variables.get(name) or default or ""
            if _SECRET_NAME.search(name):
                secrets.append(value)
            return value

        def filled(value: Any) -> Any:
            if isinstance(value, Section):
                return value.model_copy(update={key: filled(getattr(value, key)) for key in type(value).model_fields})
            if isinstance(value, dict):
                return {key: filled(item) for key, item in value.items()}
            if isinstance(value, list):
                return [filled(item) for item in value]
            return _VARIABLE.sub(value_of, value) if isinstance(value, str) else value

        headers = {header: f"${{{name}}}" for header, name in self.env_http_headers.items() if variables.get(name)}
        if self.bearer_token_env_var:
            headers["Authorization"] = f"Bearer ${{{self.bearer_token_env_var}}}"
        return filled(self.model_copy(update={"headers": self.headers | headers})), secrets


def parsed(entry: Any) -> ServerSettings:
    try:
        return ServerSettings.model_validate(entry)
    except ValidationError as error:
        detail = error.errors()[0]
        what = "it must be an object" if detail["type"] == "model_type" else detail["msg"].removeprefix("Value error, ")
        where = f"{'.'.join(map(str, detail['loc']))}: " if detail["loc"] else ""
        raise ConfigError(f"Its settings are wrong: {where}{what}.") from None


def _letters_only(name: str) -> str:
    return re.sub("[^a-z]", "", name.lower())
