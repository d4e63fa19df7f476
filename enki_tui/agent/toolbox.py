"""Which tools an agent has now. Toolsets are off until named, so that the default request stays small."""

import contextlib
import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from enki_tui.agent.basic_tools import basic_tools
from enki_tui.agent.chains import turn_chain
from enki_tui.agent.features import Features
from enki_tui.agent.models import Models
from enki_tui.agent.setup import Setup
from enki_tui.core.errors import ConfigError
from enki_tui.core.tool import Tool
from enki_tui.providers.model import ProviderModel
from enki_tui.sandbox.sandbox import Sandbox

if TYPE_CHECKING:
    from enki_tui.tools.k8s.kubectl import Target

BUILT_IN = (
    *("read_file", "read_image", "list_dir", "grep", "write_file", "edit", "run_command"),
    *("plan", "recall", "skill", "agent", "task", "memory"),
)
# The built-ins of 0.1.4. A program's tool may replace a later one, as the program may have had the name first.
RESERVED = ("read_file", "read_image", "write_file", "edit", "run_command", "skill")


@dataclass
class Toolbox:
    setup: Setup
    sandbox: Sandbox
    models: Models
    features: Features
    switched: dict[str, bool] = field(default_factory=dict)  # By the user, for this run.
    clusters: dict[str, "Target"] = field(default_factory=dict)

    def __post_init__(self) -> None:
        options, self._basic = self.setup.options, basic_tools(self.sandbox)
        self._made: dict[str, Sequence[Tool[Any]]] = {}
        self._made_from, self.paths = self.setup.settings, self.sandbox.permissions.paths
        if strangers := [name for name in options.tools or () if name not in BUILT_IN]:
            raise ConfigError(f"There is no built-in tool {strangers[0]!r}. They are: {', '.join(BUILT_IN)}.")
        for name in options.toolsets:
            self.switch(name, on=True)
        self.setup.warn(*(_unknown(name) for name in self.setup.settings.toolsets if name not in TOOLSETS))

    def switch(self, name: str, *, on: bool) -> None:
        if name not in TOOLSETS:
            raise ConfigError(_unknown(name))
        self.switched[name] = on

    def is_on(self, name: str) -> bool:
        return self.switched.get(name, name in self.setup.settings.toolsets)

    def off_among(self, tool_names: set[str]) -> list[str]:
        """The toolsets that are off, and would give some of those tools."""
        missing = {name for name in tool_names - self().keys() if not name.startswith("mcp__")}
        off = (name for name in TOOLSETS if missing and not self.is_on(name))
        return [name for name in off if any(tool.name in missing for tool in TOOLSETS[name](self))]

    def bound_to(self, sandbox: Sandbox) -> dict[str, Tool[Any]]:
        """The tools that are no feature's, for other rights."""
        other = copy.copy(self)
        other.sandbox, other._made = sandbox, {}
        return {tool.name: tool for tool in (*basic_tools(sandbox), *other._of_toolsets())}

    def _of_toolsets(self) -> list[Tool[Any]]:
        if self._made_from is not self.setup.settings:
            self._made, self._made_from = {}, self.setup.settings
        for name in filter(self.is_on, TOOLSETS):
            if name not in self._made:
                self._made[name] = TOOLSETS[name](self)
        return [tool for name in filter(self.is_on, TOOLSETS) for tool in self._made[name]]

    def __call__(self) -> dict[str, Tool[Any]]:
        kept = self.setup.options.tools
        tools: dict[str, Tool[Any]] = {}
        custom = self.features.custom
        built_in = [feature for feature in turn_chain(self.features) if not any(feature is one for one in custom)]
        for tool in (*self._basic, *(tool for feature in built_in for tool in feature.tools()), *self._of_toolsets()):
            if kept is None or tool.name in kept or tool.name not in BUILT_IN:
                tools[tool.name] = tool
        for feature in custom:
            for tool in feature.tools():
                self._add_custom(tools, tool, f"The feature {type(feature).__name__}")
        return tools

    def _add_custom(self, tools: dict[str, Tool[Any]], tool: Tool[Any], owner: str) -> None:
        if tool.name in tools and tool.name in RESERVED:
            self.setup.warn(
                f"{owner} has a tool {tool.name}, which is left out: the built-in of that name stays. "
                "Rename it, or leave the built-in out of Enkiball(tools=…)."
            )
            return
        if tool.name in tools:
            self.setup.warn(f"{owner} has a tool {tool.name}, which replaces the earlier tool of that name.")
        tools[tool.name] = tool


def _unknown(name: str) -> str:
    return f"There is no toolset {name!r}. Available: {', '.join(TOOLSETS)}."


def _skill_admin(box: Toolbox) -> Sequence[Tool[Any]]:
    from enki_tui.features.skills.admin import admin_tools

    return admin_tools(box.features.skills.shelves)


def _web(box: Toolbox) -> Sequence[Tool[Any]]:
    from enki_tui.tools.web.images import GenerateImage
    from enki_tui.tools.web.request import WebRequest
    from enki_tui.tools.web.search import WebSearch

    settings = box.setup.settings.web
    searcher, painter = _at_openai(box, settings.search_model), _at_openai(box, settings.image_model)
    drawing = [GenerateImage(box.sandbox.permissions.paths, painter)] if painter else []
    return [WebRequest(settings.timeout), WebSearch(settings, searcher), *drawing]


def _ops(box: Toolbox) -> Sequence[Tool[Any]]:
    from enki_tui.tools.ops import ops_tools

    return ops_tools(box.sandbox, box.setup.scrub)


def _k8s(box: Toolbox) -> Sequence[Tool[Any]]:
    from enki_tui.tools.k8s import Kubectl, k8s_tools

    # Whatever the session's own commands can write counts, also for a subagent with narrower rights.
    return k8s_tools(Kubectl(box.paths, box.setup.scrub, box.clusters))


def _prometheus(box: Toolbox) -> Sequence[Tool[Any]]:
    from enki_tui.tools.prometheus import Prometheus, prometheus_tools

    return prometheus_tools(Prometheus(box.setup.endpoints))


def _at_openai(box: Toolbox, model: str) -> ProviderModel | None:
    """Without a model's name, the provider's first."""
    endpoints, chosen = box.setup.endpoints, box.setup.settings.web.openai_provider
    for name in [chosen] if chosen else list(endpoints.settings.providers):
        with contextlib.suppress(ConfigError):
            name = endpoints.provider_called(name)
            endpoint = endpoints.endpoint(name, model or endpoints.first_model(name))
            if chosen or name.lower() == "openai" or endpoint.host == "api.openai.com":
                return box.models.open(endpoint)
    return None


TOOLSETS: dict[str, Callable[[Toolbox], Sequence[Tool[Any]]]] = {
    "web": _web,
    "ops": _ops,
    "k8s": _k8s,
    "prometheus": _prometheus,
    "skill-admin": _skill_admin,
}
