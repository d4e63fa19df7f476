"""Which tools an agent has now. Toolsets are off until named, so that the default request stays small."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from enki_tui.agent.basic_tools import basic_tools
from enki_tui.agent.chains import turn_chain
from enki_tui.agent.features import Features
from enki_tui.agent.setup import Setup
from enki_tui.core.errors import ConfigError
from enki_tui.core.tool import Tool
from enki_tui.plugins.context import PluginContext
from enki_tui.plugins.loading import name_is_taken
from enki_tui.plugins.plugin import MakeTool, MakeTools, Plugin
from enki_tui.sandbox.sandbox import Sandbox

BUILT_IN = (
    *("read_file", "read_image", "list_dir", "grep", "write_file", "edit", "run_command"),
    *("plan", "recall", "skill", "agent", "task", "memory", "ask_user"),
)
# The built-ins of 0.1.4. A program's tool may replace a later one, as the program may have had the name first.
RESERVED = ("read_file", "read_image", "write_file", "edit", "run_command", "skill")

_SKILL_ADMIN = "skill-admin"  # The one toolset that belongs to a feature, and to no plug-in.
_PluginTool = tuple[Plugin, Tool[Any]]


class Toolbox:
    """Call it for the tools of the next turn, by name."""

    def __init__(self, setup: Setup, sandbox: Sandbox, features: Features) -> None:
        self.switched: dict[str, bool] = {}  # The toolsets that the user has switched, for this run.
        self._setup = setup
        self._sandbox = sandbox
        self._features = features
        self._basic = basic_tools(sandbox)
        self._made: dict[MakeTools, list[Tool[Any]]] = {}
        self._made_from = setup.settings
        self._always_on: list[tuple[Plugin, MakeTools]] = [
            (plugin, partial(_only, make)) for plugin in setup.plugins for make in plugin.tools
        ]
        self.toolsets: dict[str, tuple[Plugin, MakeTools]] = {}
        for plugin in setup.plugins:
            for name, make in plugin.toolsets.items():
                if name in self.toolsets or name == _SKILL_ADMIN:
                    setup.warn(name_is_taken(plugin, "toolset", name))
                else:
                    self.toolsets[name] = (plugin, make)

        if unknown := [name for name in setup.options.tools or () if name not in BUILT_IN]:
            raise ConfigError(f"There is no built-in tool {unknown[0]!r}. They are: {', '.join(BUILT_IN)}.")
        for name in setup.options.toolsets:
            self.switch(name, on=True)
        setup.warn(*(self._unknown(name) for name in setup.settings.toolsets if name not in self.toolset_names))

    @property
    def toolset_names(self) -> list[str]:
        return [*self.toolsets, _SKILL_ADMIN]

    def switch(self, name: str, *, on: bool) -> None:
        if name not in self.toolset_names:
            raise ConfigError(self._unknown(name))
        self.switched[name] = on

    def is_on(self, name: str) -> bool:
        return self.switched.get(name, name in self._setup.settings.toolsets)

    def _unknown(self, name: str) -> str:
        return f"There is no toolset {name!r}. Available: {', '.join(self.toolset_names)}."

    def off_among(self, tool_names: set[str]) -> list[str]:
        """The toolsets that are off, and would give some of those tools."""
        missing = {name for name in tool_names - self().keys() if not name.startswith("mcp__")}
        off = (name for name in self.toolset_names if missing and not self.is_on(name))
        return [name for name in off if any(tool.name in missing for tool in self._tools_of(name))]

    def _tools_of(self, toolset: str) -> Sequence[Tool[Any]]:
        if toolset == _SKILL_ADMIN:
            from enki_tui.features.skills.admin import admin_tools

            return admin_tools(self._features.skills.shelves)
        return self._cached(*self.toolsets[toolset])

    def _cached(self, plugin: Plugin, make: MakeTools) -> list[Tool[Any]]:
        if self._made_from is not self._setup.settings:
            self._made = {}
            self._made_from = self._setup.settings
        if make not in self._made:
            self._made[make] = self._features.plugins.make_tools(plugin, make, self._sandbox)
        return self._made[make]

    def _of_plugins(self, make_tools: Callable[[Plugin, MakeTools], list[Tool[Any]]]) -> Iterator[_PluginTool]:
        switched_on = (toolset for name, toolset in self.toolsets.items() if self.is_on(name))
        for plugin, make in (*switched_on, *self._always_on):
            yield from ((plugin, tool) for tool in make_tools(plugin, make))

    def bound_to(self, sandbox: Sandbox) -> dict[str, Tool[Any]]:
        """The tools that belong to no feature, made again for other permissions."""
        tools = {tool.name: tool for tool in basic_tools(sandbox)}
        for _, tool in self._of_plugins(partial(self._features.plugins.make_tools, sandbox=sandbox)):
            if tool.name not in BUILT_IN:
                tools.setdefault(tool.name, tool)
        return tools

    def __call__(self) -> dict[str, Tool[Any]]:
        features = self._features
        kept = self._setup.options.tools
        built_in = (feature for feature in turn_chain(features) if not features.is_custom(feature))
        tools = {
            tool.name: tool
            for tool in (*self._basic, *(tool for feature in built_in for tool in feature.tools()))
            if kept is None or tool.name in kept or tool.name not in BUILT_IN
        }
        of_features = (
            (plugin, tool)
            for plugin, feature in features.of_plugins
            for tool in features.plugins.tools_of(plugin, feature)
        )
        for plugin, tool in (*self._of_plugins(self._cached), *of_features):
            if tool.name in tools or tool.name in BUILT_IN:
                self._setup.warn(name_is_taken(plugin, "tool", tool.name))
            else:
                tools[tool.name] = tool
        if self.is_on(_SKILL_ADMIN):
            tools |= {tool.name: tool for tool in self._tools_of(_SKILL_ADMIN)}
        for feature in features.of_program:
            for tool in feature.tools():
                self._add_programs_tool(tools, tool, f"The feature {type(feature).__name__}")
        return tools

    def _add_programs_tool(self, tools: dict[str, Tool[Any]], tool: Tool[Any], owner: str) -> None:
        if tool.name in tools and tool.name in RESERVED:
            self._setup.warn(
                f"{owner} has a tool {tool.name}, which is left out: the built-in of that name stays. "
                "Rename it, or leave the built-in out of Enkiball(tools=…)."
            )
            return
        if tool.name in tools:
            self._setup.warn(f"{owner} has a tool {tool.name}, which replaces the earlier tool of that name.")
        tools[tool.name] = tool


def _only(make: MakeTool, context: PluginContext) -> list[Tool[Any]]:
    return [make(context)]
