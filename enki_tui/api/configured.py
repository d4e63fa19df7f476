"""An Enkiball's settings: its model, its prompt, its folders and when it compacts."""

from pathlib import Path
from typing import Any

from enki_tui.api.arguments import check_text, check_text_or_none
from enki_tui.api.client import Client
from enki_tui.core.errors import ConfigError
from enki_tui.runtime.controller import Controller
from enki_tui.runtime.history import HistoryActions
from enki_tui.runtime.mcp_servers import McpServers
from enki_tui.runtime.model_choice import ModelChoice


class Configured:
    """The part of `Enkiball` that reads and changes its settings."""

    _client: Client
    _controller: Controller
    _history: HistoryActions
    _models: ModelChoice
    _own_prompt: str | None

    @property
    def config(self) -> dict[str, Any]:
        """A copy of the settings as they were read at the start, with what this instance has switched since."""
        config = self._controller.config.settings.model_dump()
        entries = config["mcp"].get("servers")
        for server in McpServers(self._controller).listed() if isinstance(entries, dict) else ():
            if isinstance(entry := entries.get(server.name), dict):
                entry.pop("disabled", None)
                entry["enabled"] = server.enabled
        return config | {"providers": self.providers, "auto_compact": self._models.auto_compact.model_dump()}

    @property
    def providers(self) -> dict[str, dict[str, Any]]:
        providers = self._controller.config.settings.providers
        return {name: {"models": {}} | provider.model_dump(exclude_unset=True) for name, provider in providers.items()}

    @property
    def provider(self) -> str:
        return self._models.endpoint.provider

    @property
    def model(self) -> str:
        return self._models.endpoint.model

    @model.setter
    def model(self, model: str) -> None:
        self.switch_model(model)

    def switch_model(self, model: str) -> None:
        """To a model of the present provider, or to a role. The choice is remembered in the state file."""
        check_text(model=model)
        if not model.strip():
            raise ValueError("The model's name is empty.")
        self._client.engine.call(lambda: self._models.switch_model(model))

    def switch_provider(self, name: str) -> bool:
        """To its first model. False if there is no such provider, or it lacks a key or a model."""
        check_text(name=name)
        try:
            self._client.engine.run(lambda: self._models.switch_provider(name))
        except ConfigError:
            return False
        return True

    def list_models(self, provider_name: str | None = None, remote: bool = True, timeout: float = 5.0) -> list[str]:
        """The configured ones, and then those that the server names within `timeout` seconds."""
        name = provider_name or self.provider
        if name not in self._controller.config.settings.providers:
            return []
        return self._client.engine.run(lambda: self._models.offered_by(name, timeout if remote else 0))

    @property
    def system_prompt(self) -> str:
        return self._history.system_prompt

    @system_prompt.setter
    def system_prompt(self, prompt: str) -> None:
        check_text_or_none(system_prompt=prompt)
        self._own_prompt = prompt
        self._history.choose_system_prompt(prompt)

    @property
    def show_thinking(self) -> bool:
        """Whether a front end shows the thinking in full. Callbacks and results always have it."""
        return self._controller.config.state.show_thinking

    @show_thinking.setter
    def show_thinking(self, shown: bool) -> None:
        self._controller.config.remember(show_thinking=bool(shown))

    @property
    def auto_compact_enabled(self) -> bool:
        return self._models.auto_compact.enabled

    @auto_compact_enabled.setter
    def auto_compact_enabled(self, enabled: bool) -> None:
        self._models.auto_compact.enabled = bool(enabled)

    @property
    def auto_compact_threshold_ratio(self) -> float:
        return self._models.auto_compact.threshold_ratio

    @auto_compact_threshold_ratio.setter
    def auto_compact_threshold_ratio(self, ratio: float) -> None:
        if not 0 < ratio <= 1:
            raise ValueError("The ratio must be above 0 and at most 1.")
        self._models.auto_compact.threshold_ratio = ratio

    @property
    def auto_compact_effective_threshold_tokens(self) -> int:
        return self._models.compaction_threshold

    @property
    def cwd(self) -> Path:
        return self._controller.session.workspace

    @property
    def config_path(self) -> Path:
        return self._controller.config.app_paths.config

    @property
    def state_path(self) -> Path:
        return self._controller.config.app_paths.state

    @property
    def dir_permissions(self) -> list[Path]:
        grants = self._controller.session.policy.grants.copy()
        return [path for path, writable in grants.items() if writable and path != self.cwd]

    @property
    def ro_permissions(self) -> list[Path]:
        grants = self._controller.session.policy.grants.copy()
        return [path for path, writable in grants.items() if not writable]
