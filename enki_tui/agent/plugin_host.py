"""Makes the plug-ins' tools and features for one session. Whatever fails there is left out, with a warning."""

import contextlib
import inspect
import re
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from enki_tui.agent.models import Models
from enki_tui.agent.setup import Setup
from enki_tui.core.feature import Feature
from enki_tui.core.tool import Tool
from enki_tui.plugins.context import PluginContext
from enki_tui.plugins.loading import describe_error
from enki_tui.plugins.plugin import MakeTools, Plugin
from enki_tui.sandbox.sandbox import Sandbox

# Within a subagent's task: its session's host, and its own sandbox.
_RUNNING_IN: ContextVar[tuple["PluginHost", Sandbox] | None] = ContextVar("sandbox", default=None)


class PluginHost:
    """Holds each plug-in's context for a session."""

    def __init__(self, setup: Setup, sandbox: Sandbox, models: Models) -> None:
        self.failures: dict[str, str] = {}  # The latest of each plug-in, by its name.
        self._setup = setup
        self._sandbox = sandbox
        policy = sandbox.permissions.paths
        self._contexts = {
            plugin.name: PluginContext(plugin.name, setup, self._current_sandbox, models.open, policy)
            for plugin in setup.plugins
        }

    def _current_sandbox(self) -> Sandbox:
        """What is shared with the subagents must not lend them the main agent's permissions."""
        host, sandbox = _RUNNING_IN.get() or (self, self._sandbox)
        return sandbox if host is self else self._sandbox

    @contextlib.contextmanager
    def running_in(self, sandbox: Sandbox) -> Iterator[None]:
        """Meanwhile, every context of this session gives this task that sandbox."""
        token = _RUNNING_IN.set((self, sandbox))
        try:
            yield
        finally:
            _RUNNING_IN.reset(token)

    def context_of(self, plugin: Plugin) -> PluginContext:
        return self._contexts[plugin.name]

    def make_tools(self, plugin: Plugin, make: MakeTools, sandbox: Sandbox) -> list[Tool[Any]]:
        context = self.context_of(plugin)
        if sandbox is not self._sandbox:
            context = replace(context, _sandbox=lambda: sandbox)
        with self.failure_as_warning(plugin, "A tool"), self.running_in(sandbox):
            return _checked(make(context))
        return []

    def tools_of(self, plugin: Plugin, feature: Feature) -> list[Tool[Any]]:
        with self.failure_as_warning(plugin, "A tool"):
            return _checked(feature.tools())
        return []

    def make_features(self) -> list[tuple[Plugin, Feature]]:
        made = []
        for plugin in self._setup.plugins:
            for make in plugin.features:
                with self.failure_as_warning(plugin, "A feature"):
                    made.append((plugin, _checked_feature(make, self.context_of(plugin))))
        return made

    @contextlib.contextmanager
    def failure_as_warning(self, plugin: Plugin, what: str) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            self.failures[plugin.name] = f"{what} of the plug-in {plugin.name} is left out. {describe_error(error)}"
            self._setup.warn(self.failures[plugin.name])


def _checked(tools: Iterable[Tool[Any]]) -> list[Tool[Any]]:
    """A provider would reject every request for one bad name."""
    checked = list(tools)
    for tool in checked:
        if not isinstance(tool, Tool):
            raise TypeError(f"{tool!r} is no Tool.")
        if tool.spec.name != tool.name or not re.fullmatch(r"(?!mcp__)[A-Za-z0-9_-]{1,64}", tool.name):
            raise ValueError(f"{tool.spec.name!r} cannot be a tool's name.")
    return checked


def _checked_feature(make: Callable[[PluginContext], Feature], context: PluginContext) -> Feature:
    feature = make(context)
    if not isinstance(feature, Feature):
        raise TypeError(f"{feature!r} is no Feature.")
    for name, method in inspect.getmembers(Feature, inspect.isfunction):
        must_be_async = inspect.iscoroutinefunction(method)
        if inspect.iscoroutinefunction(getattr(feature, name)) != must_be_async:
            raise TypeError(f"{type(feature).__name__}.{name} must {'be' if must_be_async else 'not be'} async.")
        if name.startswith("wrap_") and "proceed" not in inspect.signature(getattr(feature, name)).parameters:
            raise TypeError(f"The last parameter of {type(feature).__name__}.{name} must be named proceed.")
    return feature
