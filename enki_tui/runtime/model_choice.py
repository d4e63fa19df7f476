"""Which model a session uses, and when it compacts."""

from enki_tui.config.endpoints import Endpoint
from enki_tui.config.settings import AutoCompact, Roles
from enki_tui.features.compaction.meter import threshold_of
from enki_tui.runtime.controller import Controller


class ModelChoice:
    """A switch takes effect at the session's next turn."""

    def __init__(self, controller: Controller) -> None:
        self._agent = controller.agent

    @property
    def endpoint(self) -> Endpoint:
        return self._agent.model.endpoint

    @property
    def effort(self) -> str | None:
        """None unless this run has set one."""
        return self._agent.models.tuning.settings.get("reasoning_effort")

    def configured(self) -> list[str]:
        """As PROVIDER/MODEL."""
        return self._agent.models.configured()

    async def offered(self) -> dict[str, tuple[list[str], str]]:
        """Each provider's models, with what went wrong in asking its server."""
        return await self._agent.models.offered()

    async def offered_by(self, provider: str, seconds: float) -> list[str]:
        """With 0 seconds, the server is not asked."""
        names, _ = await self._agent.models.offered_by(provider, seconds)
        return names

    def switch_model(self, name: str) -> None:
        """To a role, or to a model of the present provider."""
        agent = self._agent
        if name in Roles.model_fields and (of_role := agent.models.of_role(name)):
            agent.switch_model(of_role)
            return
        provider = self.endpoint.provider
        listed = self.endpoint.provider_settings.models
        without_provider = name.removeprefix(f"{provider}/")
        if without_provider in listed and name not in listed:
            name = without_provider
        agent.switch_model(agent.models.open(agent.setup.endpoints.endpoint(provider, name)))

    async def switch_provider(self, name: str) -> None:
        await self._agent.switch_provider(name)

    def use_new_login(self) -> str:
        """Switch to the provider that has just been saved. Returns a message for the user."""
        agent = self._agent
        agent.model = agent.models.open(agent.setup.endpoint())
        return f"Now using {agent.model.name}; saved in {agent.setup.app_paths.config}."

    @property
    def auto_compact(self) -> AutoCompact:
        """The session's own copy, which may be changed."""
        return self._agent.features.compaction.settings

    @property
    def compaction_threshold(self) -> int:
        return threshold_of(self._agent.model, self.auto_compact)
