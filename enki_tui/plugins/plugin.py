"""What a plug-in registers."""

from __future__ import annotations

import inspect
import os
import re
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from enki_tui.config.addresses import valid_address
from enki_tui.config.presets import Preset
from enki_tui.core.text import counted

if TYPE_CHECKING:
    from enki_tui.core.feature import Feature
    from enki_tui.core.tool import Tool
    from enki_tui.plugins.context import PluginContext

Factory = TypeVar("Factory")
MakeTool = Callable[["PluginContext"], "Tool[Any]"]
MakeTools = Callable[["PluginContext"], "Iterable[Tool[Any]]"]
MakeFeature = Callable[["PluginContext"], "Feature"]
RunCommand = Callable[["PluginContext", str], Awaitable[str | None]]


@dataclass(frozen=True)
class PluginCommand:
    """A slash command, as `Plugin.add_command` records it."""

    name: str
    run: RunCommand
    summary: str
    usage: str
    sends: bool


@dataclass
class Plugin:
    """The argument of a plug-in's entry point, which is called each time a session's settings are first read.

    Tools and features are given as functions, such as their classes, that take a `PluginContext`. Each session calls
    them for itself, and only when it needs their result.
    """

    name: str
    tools: list[MakeTool] = field(default_factory=list)
    toolsets: dict[str, MakeTools] = field(default_factory=dict)
    features: list[MakeFeature] = field(default_factory=list)
    commands: list[PluginCommand] = field(default_factory=list)
    presets: list[Preset] = field(default_factory=list)
    themes: list[Path] = field(default_factory=list)

    def add_tool(self, make: MakeTool) -> None:
        """A tool that is always on. Its schema goes with every request, so put a rarely needed one in a toolset."""
        self.tools.append(_function(make, "add_tool"))

    def add_toolset(self, name: str, make: MakeTools) -> None:
        """Tools that are off until `--toolset`, `/tools` or the setting `toolsets` names them."""
        self.toolsets[_name(name, "toolset")] = _function(make, "add_toolset")

    def add_feature(self, make: MakeFeature) -> None:
        """It stands just outside the permission gate, which therefore judges any call that it changes."""
        self.features.append(_function(make, "add_feature"))

    def add_command(self, name: str, run: RunCommand, summary: str, *, usage: str = "", sends: bool = False) -> None:
        """`await run(context, text)` gets all that follows the name. Its result is shown, or with `sends` sent."""
        if not inspect.iscoroutinefunction(run):
            raise TypeError("add_command takes an async function.")
        self.commands.append(PluginCommand(_name(name.removeprefix("/"), "command"), run, summary, usage, sends))

    def add_preset(self, preset: Preset) -> None:
        """A provider for `/login`, which is also set up by its key's environment variable alone."""
        if not re.fullmatch("[a-z]+", preset.name):
            raise ValueError(f"A preset's name has only the letters a to z, unlike {preset.name!r}.")
        if valid_address(preset.base_url) is None:
            raise ValueError(f"The preset {preset.name} has no valid base_url.")
        self.presets.append(preset)

    def add_theme(self, path: str | os.PathLike[str]) -> None:
        """A TOML file like a user's own theme. The file's name is the theme's."""
        self.themes.append(Path(path))

    def describe(self) -> str:
        """What it adds, in a few words."""
        parts = [counted(len(self.tools), "tool")] if self.tools else []
        if self.features:
            parts.append(counted(len(self.features), "feature"))
        parts += (f"toolset {name}" for name in self.toolsets)
        parts += (f"/{command.name}" for command in self.commands)
        parts += (f"provider {preset.name}" for preset in self.presets)
        parts += (f"theme {path.stem}" for path in self.themes)
        return ", ".join(parts) or "nothing"


def _name(name: str, kind: str) -> str:
    if not re.fullmatch("[a-z][a-z0-9_-]*", name):
        raise ValueError(f"{name!r} cannot be a {kind}'s name: use a to z, and after the first also digits, - and _.")
    return name


def _function(make: Factory, method: str) -> Factory:
    if not callable(make):
        raise TypeError(f"{method} takes a function or class that is called with a PluginContext, not {make!r}.")
    return make
