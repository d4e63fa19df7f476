"""An Enkiball's settings: its model, its prompt, its folders and when it compacts."""

from pathlib import Path
from typing import Any

from enki_tui.api.arguments import check_text, check_text_or_none
from enki_tui.api.driver import Driver
from enki_tui.config.settings import AutoCompact, Roles
from enki_tui.core.errors import ConfigError
from enki_tui.features.compaction import Compaction
from enki_tui.features.compaction.meter import threshold_of
from enki_tui.mcp.feature import Mcp


class Configured:
    _driver: Driver
    _own_prompt: str | None

    @property
    def config(self) -> dict[str, Any]:
        """A copy of the settings as they were read at the start, with what this instance has switched since."""
        agent = self._driver.agent
        config = agent.setup.settings.model_dump()
        entries = config["mcp"].get("servers")
        for server in agent.feature(Mcp).servers if isinstance(entries, dict) else ():
            if isinstance(entry := entries.get(server.name), dict):
                entry.pop("disabled", None)
                entry["enabled"] = server.enabled
        return config | {"providers": self.providers, "auto_compact": self._auto_compact.model_dump()}

    @property
    def providers(self) -> dict[str, dict[str, Any]]:
        providers = self._driver.agent.setup.settings.providers
        return {name: {"models": {}} | provider.model_dump(exclude_unset=True) for name, provider in providers.items()}

    @property
    def provider(self) -> str:
        return self._driver.agent.model.endpoint.provider

    @property
    def model(self) -> str:
        return self._driver.agent.model.endpoint.model

    @model.setter
    def model(self, model: str) -> None:
        self.switch_model(model)

    def switch_model(self, model: str) -> None:
        """To a model of the present provider, or to a role. The choice is remembered in the state file."""
        check_text(model=model)
        if not model.strip():
            raise ValueError("The model's name is empty.")
        agent = self._driver.agent

        def switch() -> None:
            of_role = agent.models.of_role(model) if model in Roles.model_fields else None
            listed, bare = agent.model.endpoint.provider_settings.models, model.removeprefix(f"{self.provider}/")
            name = bare if bare in listed and model not in listed else model
            agent.switch_model(of_role or agent.models.open(agent.setup.endpoints.endpoint(self.provider, name)))

        self._driver.engine.call(switch)

    def switch_provider(self, name: str) -> bool:
        """To its first model. False if there is no such provider, or it lacks a key or a model."""
        check_text(name=name)
        try:
            self._driver.engine.run(lambda: self._driver.agent.switch_provider(name))
        except ConfigError:
            return False
        return True

    def list_models(self, provider_name: str | None = None, remote: bool = True, timeout: float = 5.0) -> list[str]:
        """The configured ones, and then those that the server names within `timeout` seconds."""
        agent, name = self._driver.agent, provider_name or self.provider
        if name not in agent.setup.settings.providers:
            return []
        return self._driver.engine.run(lambda: agent.models.offered_by(name, timeout if remote else 0))[0]

    @property
    def system_prompt(self) -> str:
        return self._driver.agent.system_prompt

    @system_prompt.setter
    def system_prompt(self, prompt: str) -> None:
        check_text_or_none(system_prompt=prompt)
        self._own_prompt = self._driver.agent.chosen_prompt = prompt

    @property
    def show_thinking(self) -> bool:
        """Whether a front end shows the thinking in full. Callbacks and results always have it."""
        return self._driver.agent.setup.state.show_thinking

    @show_thinking.setter
    def show_thinking(self, shown: bool) -> None:
        self._driver.agent.setup.remember(show_thinking=bool(shown))

    @property
    def _auto_compact(self) -> AutoCompact:
        return self._driver.agent.feature(Compaction).settings

    @property
    def auto_compact_enabled(self) -> bool:
        return self._auto_compact.enabled

    @auto_compact_enabled.setter
    def auto_compact_enabled(self, enabled: bool) -> None:
        self._auto_compact.enabled = bool(enabled)

    @property
    def auto_compact_threshold_ratio(self) -> float:
        return self._auto_compact.threshold_ratio

    @auto_compact_threshold_ratio.setter
    def auto_compact_threshold_ratio(self, ratio: float) -> None:
        if not 0 < ratio <= 1:
            raise ValueError("The ratio must be above 0 and at most 1.")
        self._auto_compact.threshold_ratio = ratio

    @property
    def auto_compact_effective_threshold_tokens(self) -> int:
        return threshold_of(self._driver.agent.model, self._auto_compact)

    @property
    def cwd(self) -> Path:
        return self._driver.agent.permissions.paths.workspace

    @property
    def config_path(self) -> Path:
        return self._driver.agent.setup.app_paths.config

    @property
    def state_path(self) -> Path:
        return self._driver.agent.setup.app_paths.state

    @property
    def dir_permissions(self) -> list[Path]:
        grants = self._driver.agent.permissions.paths.grants.copy()
        return [path for path, writable in grants.items() if writable and path != self.cwd]

    @property
    def ro_permissions(self) -> list[Path]:
        return [path for path, writable in self._driver.agent.permissions.paths.grants.copy().items() if not writable]
