"""The keys of enki.json and state.json."""

import copy
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, AliasChoices, BeforeValidator, Field, field_validator

from enki_tui.config.hook_settings import HookGroup
from enki_tui.config.presets import Api
from enki_tui.config.sections import Seconds, Section

_any_case = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
Mode = Literal["auto", "plan", "ask"]
Risk = Literal["strict", "auto", "danger"]
BackendName = Literal["auto", "bubblewrap", "landlock", "seatbelt"]
SearchEngine = Literal["openai", "exa", "searxng"]

# Version 0.1.4 wrote this into every new enki.json, so it is nobody's choice.
_STOCK_PROMPT = "You are Enkiball, a practical assistant for long-context tasks."


def _inside_the_workspace(pattern: str) -> str:
    if not pattern.strip("./ ") or pattern.startswith("~") or ".." in pattern.split("/") or not pattern.isprintable():
        raise ValueError("it must name files inside the workspace")
    return pattern.strip().strip("/")


class Price(Section):
    """US dollars for a million tokens."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cached: float | None = Field(
        default=None, ge=0, validation_alias=AliasChoices("cached", "cached_input", "cache_read")
    )
    cache_write: float | None = Field(default=None, ge=0)


class ModelSettings(Section):
    context_window: int | None = Field(default=None, gt=0)
    max_tokens: int | None = Field(default=None, gt=0)
    temperature: float | None = None
    top_p: float | None = None
    thinking: bool | None = None
    reasoning_effort: Annotated[str | None, _any_case] = None
    reasoning_summary: Annotated[str | None, _any_case] = None
    stream: bool = True
    vision: bool = True
    price: Price | None = None
    extra_body: dict[str, Any] = {}


class ProviderSettings(Section):
    api_key: str | None = None
    api_key_command: str = ""  # A shell command that prints the key. It comes before api_key.
    base_url: str = ""
    region: str = ""
    project: str = ""
    headers: dict[str, str] = {}
    api: Annotated[Api | None, _any_case] = None
    local: str = ""  # A GGUF file or hub name for the built-in server, in place of an address.
    max_retries: int = Field(default=5, ge=0)
    max_wait: float = Field(default=3_600, ge=0)  # How long an outage is waited out, in seconds.
    timeout: Seconds | None = None
    idle_timeout: Seconds = 300
    fallback_model: str = ""
    models: dict[str, ModelSettings] = {}


class Roles(Section):
    instruct: str = ""
    reasoning: str = ""
    fast: str = ""
    embedding: str = ""


class SandboxSettings(Section):
    backend: Annotated[BackendName, _any_case] = "auto"
    hide: list[Annotated[str, Field(pattern=r"^[^\x00]*\S[^\x00]*$")]] = []
    network: Annotated[Literal["none", "host"], _any_case] = "none"
    env: list[str] = []
    dir_permissions: list[str] = []
    ro_permissions: list[str] = []


class PermissionSettings(Section):
    allow: list[str] = []
    ask: list[str] = []
    deny: list[str] = []


class AutoCompact(Section):
    enabled: bool = True
    threshold_ratio: float = Field(default=0.7, gt=0, le=1)
    price_tiers: bool = True


class LimitSettings(Section):
    agents: int = Field(default=10, ge=1)
    requests: int = Field(default=10, ge=1)
    tools: int = Field(default=10, ge=1)
    spill_bytes: int = Field(default=100_000, ge=500, le=100_000)
    agent_steps: int = Field(default=100, ge=1)
    agent_seconds: Seconds = 1_800


class MemorySettings(Section):
    enabled: bool | None = None  # Unset: the notes that were saved on purpose are offered, and nothing is learnt.
    headless: bool = False
    local_embedder: bool = False


class WebSettings(Section):
    search: Annotated[SearchEngine | None, _any_case] = None
    searxng_url: str = ""
    exa_url: str = ""
    openai_provider: str = ""
    search_model: str = ""
    image_model: str = "gpt-image-2.6-flare"
    timeout: Seconds = 30


class PrometheusSettings(Section):
    url: str = ""
    token: str = Field(default="", validation_alias=AliasChoices("token", "bearer_token"))
    alertmanager_url: str = ""
    alertmanager_token: str = ""
    timeout: Seconds = 60


class OtelSettings(Section):
    endpoint: str = ""
    headers: dict[str, str] = {}


class PluginSettings(Section):
    disabled: list[str] = []
    allow_in_workspace: list[str] = []
    settings: dict[str, dict[str, Any]] = {}  # Each plug-in's own, by its name.


class WorktreeSettings(Section):
    include: list[Annotated[str, AfterValidator(_inside_the_workspace)]] = []
    setup: str = ""


class Settings(Section):
    system_prompt: str = ""
    providers: dict[str, ProviderSettings] = {}
    roles: Roles = Field(default_factory=Roles)
    mode: Annotated[Mode, _any_case] = "auto"
    risk: Annotated[Risk, _any_case] = "auto"
    permissions: PermissionSettings = Field(default_factory=PermissionSettings)
    sandbox: SandboxSettings = Field(default_factory=SandboxSettings)
    hooks: dict[str, list[HookGroup]] = {}
    claude_settings: bool = False
    toolsets: list[str] = []
    skill_dirs: list[str] = []
    enabled_skills: list[str] | None = None
    enabled_agents: list[str] | None = None
    limits: LimitSettings = Field(default_factory=LimitSettings)
    memory: MemorySettings = Field(default_factory=MemorySettings)
    web: WebSettings = Field(default_factory=WebSettings)
    prometheus: PrometheusSettings = Field(default_factory=PrometheusSettings)
    otel: OtelSettings = Field(default_factory=OtelSettings)
    plugins: PluginSettings = Field(default_factory=PluginSettings)
    worktree: WorktreeSettings = Field(default_factory=WorktreeSettings)
    method: bool = False
    audit: bool = True
    max_steps: int | None = Field(default=None, ge=0)
    theme: Annotated[str, _any_case] = "dark"
    keys: dict[str, str] = {}
    status_line: str = ""  # A command. Only the user's own settings can name one.
    bell: bool = True
    desktop_notices: bool = True
    on_hangup: Annotated[Literal["detach", "stop"], _any_case] = "detach"
    auto_compact: AutoCompact = Field(default_factory=AutoCompact)
    checkpoints: bool = True
    titles: bool | None = None  # Unset: in interactive use only.
    mcp: dict[str, Any] = {}  # Each server is checked by itself, so that a wrong one costs only its own tools.

    @field_validator("status_line", mode="before")
    @classmethod
    def _command_of(cls, value: Any) -> Any:
        """Claude Code writes {"type": "command", "command": …}."""
        return value.get("command", value) if isinstance(value, dict) else value

    def of_plugin(self, name: str) -> dict[str, Any]:
        """A copy. Two of the built-in plug-ins have their settings at the top level."""
        if name in ("web", "prometheus"):
            return dict(getattr(self, name).model_dump(exclude_unset=True))
        return copy.deepcopy(next((own for key, own in self.plugins.settings.items() if key.lower() == name), {}))

    @property
    def own_system_prompt(self) -> str | None:
        return None if self.system_prompt.strip() in ("", _STOCK_PROMPT) else self.system_prompt


class State(Section):
    active_provider: str = ""
    active_model: str = ""
    unlisted_model: str = ""  # The active model, if it was chosen although enki.json does not list it.
    show_thinking: bool = False
    accepted_sandboxes: list[str] = []  # The weaker back ends that the user has agreed to.
