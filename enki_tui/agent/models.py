"""The models that one agent has in use, each with its own connection."""

import asyncio
from dataclasses import replace

from enki_tui.agent.setup import Setup
from enki_tui.config.endpoints import Endpoint
from enki_tui.config.environment import model_from_environment
from enki_tui.config.settings import Roles, State
from enki_tui.core.entries import Usage
from enki_tui.core.errors import ConfigError, EnkiballError
from enki_tui.core.time_limits import in_time
from enki_tui.providers import catalogue
from enki_tui.providers.discovery import replacement_for_default, served_models
from enki_tui.providers.model import ProviderModel, Tuning


class Models:
    """Opens the models of one run, by name or by role, and keeps their connections."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._open: dict[str, ProviderModel] = {}
        self._retired: list[ProviderModel] = []
        self._confirmed: set[str] = set()
        self.tuning = Tuning()
        if setup.options.effort:
            self.set_effort(setup.options.effort)

    def set_effort(self, effort: str | None) -> None:
        """None goes back to what the settings say."""
        for key in ("reasoning_effort", "thinking"):
            self.tuning.settings.pop(key, None)
        if effort:
            self.tuning.settings.update(reasoning_effort=effort, thinking=None)

    def open(self, endpoint: Endpoint) -> ProviderModel:
        model = self._open.get(endpoint.name)
        if model is None or model.endpoint != endpoint:
            self._retired += filter(None, [model])
            quirk_caches = self._setup.app_paths.cache / "providers" if self._setup.options.save_session else None
            model = self._open[endpoint.name] = ProviderModel(endpoint, self.tuning, quirk_caches)
        return model

    def named(self, wanted: str, beside: Endpoint) -> ProviderModel:
        """[PROVIDER/]NAME or a role. A name that no provider lists is one of `beside`'s provider."""
        endpoints = self._setup.endpoints
        # The name is the user's own choice, so MODEL_PROVIDER has no say.
        endpoints = replace(endpoints, variables={**endpoints.variables, "MODEL_PROVIDER": ""})
        return self.open(endpoints.choose(State(active_provider=beside.provider), wanted))

    def configured(self) -> list[str]:
        providers = self._setup.settings.providers
        return [f"{name}/{model}" for name, provider in providers.items() for model in provider.models]

    def of_role(self, role: str) -> ProviderModel | None:
        named = getattr(self._setup.settings.roles, role)
        return self.open(self._setup.endpoints.choose(self._setup.state, role)) if named else None

    def preferred(self, wanted: str, beside: Endpoint) -> ProviderModel:
        """For a name in a role's file, which may be meant for another agent: only what is configured."""
        is_role = wanted.lower() in Roles.model_fields
        is_listed = any(wanted in (name, name.partition("/")[2]) for name in self.configured())
        model = self.of_role(wanted.lower()) if is_role else self.named(wanted, beside) if is_listed else None
        if model is None:
            raise ConfigError("it is not configured.")
        return self.within_the_cost_limit(model)

    def within_the_cost_limit(self, model: ProviderModel) -> ProviderModel:
        if self._setup.options.max_cost is not None and self.price(model.name, Usage(1, 0, 1)) is None:
            raise ConfigError(f"--max-cost needs the price of {model.name}.")
        return model

    def spare_for(self, name: str) -> ProviderModel | None:
        model = self._open.get(name)
        wanted = model.endpoint.provider_settings.fallback_model if model else ""
        return self.named(wanted, model.endpoint) if model and wanted else None

    def max_wait(self, name: str) -> float:
        """How long to wait out an outage. A program, or a user who has counted the retries, has to ask for that."""
        model = self._open.get(name)
        if model is None:
            return 0
        provider = model.endpoint.provider_settings
        is_counted = self._setup.options.in_library or "max_retries" in provider.model_fields_set
        return 0 if is_counted and "max_wait" not in provider.model_fields_set else provider.max_wait

    def confirm(self, name: str) -> None:
        """It stays in use, whatever becomes of its entry."""
        self._confirmed.add(name)

    async def successor_of(self, name: str) -> ProviderModel | None:
        """The provider's first model, if state.json names one that has left enki.json and the server lacks it too."""
        state = self._setup.state
        endpoint = self._open[name].endpoint
        remembered = (state.active_provider, state.active_model) == (endpoint.provider, endpoint.model)
        chosen = self._setup.options.model or state.unlisted_model == endpoint.model
        if name in self._confirmed or chosen or not remembered or endpoint.model in endpoint.provider_settings.models:
            return None
        names, problem = await self.offered_by(endpoint.provider)
        self._confirmed.add(name)
        if problem or not names or {endpoint.model, f"{endpoint.model}:latest"} & set(names):
            return None
        return self.open(self._setup.endpoints.endpoint(endpoint.provider, names[0]))

    async def in_place_of_default(self, name: str) -> ProviderModel | None:
        """After the provider has not found this model: another, if this one is only its preset's default."""
        model = self._open[name]
        endpoint = model.endpoint
        endpoints = self._setup.endpoints
        asked_for = (self._setup.options.model, model_from_environment(endpoint.provider, endpoints.variables))
        if {endpoint.model, name} & set(asked_for):
            return None
        other = await replacement_for_default(endpoint, model.transport)
        if other is None:
            return None
        successor = endpoints.endpoint(endpoint.provider, other)
        if other not in successor.provider_settings.models:
            kept = endpoint.model_settings.model_dump(include={"reasoning_effort", "thinking", "max_tokens"})
            successor = replace(successor, model_settings=successor.model_settings.model_copy(update=kept))
        return self.within_the_cost_limit(self.open(successor))

    def price(self, name: str, usage: Usage) -> float | None:
        """Blocking. The model may be one of an earlier run, and no longer configured."""
        provider, _, model = name.partition("/")
        try:
            endpoint = (
                self._open[name].endpoint if name in self._open else self._setup.endpoints.endpoint(provider, model)
            )
        except (KeyError, ConfigError):
            return usage.cost_usd
        return catalogue.cost(endpoint, usage)

    async def offered_by(self, provider: str, seconds: float | None = None) -> tuple[list[str], str]:
        """The provider's configured models and then the server's, with what went wrong in asking it.

        With 0 seconds, the server is not asked.
        """
        endpoints = self._setup.endpoints
        first = endpoints.first_model(provider)
        settings = endpoints.settings.providers[provider]
        configured = [*filter(None, [first]), *settings.models]
        problem = ""
        try:
            if not settings.local and seconds != 0:
                model = self.open(endpoints.endpoint(provider, first or "?"))
                await model.transport.ready()  # Importing its client is not the server's time.
                configured += sorted(await in_time(served_models(model.endpoint, model.transport), seconds))
        except TimeoutError:
            problem = "The server did not list its models in time."
        except EnkiballError as error:
            problem = "" if error.kind == "not_found" else str(error)
        return list(dict.fromkeys(configured)), problem

    async def offered(self) -> dict[str, tuple[list[str], str]]:
        providers = list(self._setup.endpoints.settings.providers)
        return dict(zip(providers, await asyncio.gather(*map(self.offered_by, providers)), strict=True))

    async def aclose(self) -> None:
        await asyncio.gather(*(model.close() for model in (*self._open.values(), *self._retired)))
