"""The toolsets that ship with Enkiball, as plug-ins. Each is imported only when it is switched on."""

import contextlib
from typing import Any

from enki_tui.config.settings import WebSettings
from enki_tui.core.errors import ConfigError
from enki_tui.core.tool import Tool
from enki_tui.plugins.context import PluginContext
from enki_tui.plugins.loading import Register
from enki_tui.providers.model import ProviderModel


def _web(context: PluginContext) -> list[Tool[Any]]:
    from enki_tui.tools.web.images import GenerateImage
    from enki_tui.tools.web.request import WebRequest
    from enki_tui.tools.web.search import WebSearch

    settings = WebSettings.model_validate(context.settings)
    search_model = _model_at_openai(context, settings.openai_provider, settings.search_model)
    tools: list[Tool[Any]] = [WebRequest(settings.timeout), WebSearch(settings, search_model)]
    if image_model := _model_at_openai(context, settings.openai_provider, settings.image_model):
        tools.append(GenerateImage(context.sandbox.permissions.paths, image_model))
    return tools


def _model_at_openai(context: PluginContext, provider: str, model: str) -> ProviderModel | None:
    """Without a provider's name, the first that is OpenAI's. Without a model's, that provider's first."""
    endpoints = context.endpoints
    for candidate in [provider] if provider else list(endpoints.settings.providers):
        with contextlib.suppress(ConfigError):
            name = endpoints.provider_called(candidate)
            endpoint = endpoints.endpoint(name, model or endpoints.first_model(name))
            if provider or name.lower() == "openai" or endpoint.host == "api.openai.com":
                return context.open_model(endpoint)
    return None


def _ops(context: PluginContext) -> list[Tool[Any]]:
    from enki_tui.tools.ops import ops_tools

    return ops_tools(context.sandbox, context.scrub)


def _k8s(context: PluginContext) -> list[Tool[Any]]:
    from enki_tui.tools.k8s import Kubectl, k8s_tools

    # kubectl must come from no folder that the main agent can write, even if a subagent cannot.
    return k8s_tools(Kubectl(context.session_policy, context.scrub, context.state.setdefault("targets", {})))


def _prometheus(context: PluginContext) -> list[Tool[Any]]:
    from enki_tui.tools.prometheus import Prometheus, prometheus_tools

    return prometheus_tools(Prometheus(context))


BUILT_IN_PLUGINS: dict[str, Register] = {
    "web": lambda plugin: plugin.add_toolset("web", _web),
    "ops": lambda plugin: plugin.add_toolset("ops", _ops),
    "k8s": lambda plugin: plugin.add_toolset("k8s", _k8s),
    "prometheus": lambda plugin: plugin.add_toolset("prometheus", _prometheus),
}
