"""Finds the installed plug-ins, and runs their entry points."""

import contextlib
import importlib.util
import inspect
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

from enki_tui.config.presets import PRESETS
from enki_tui.config.settings import PluginSettings
from enki_tui.core.text import one_line
from enki_tui.plugins.plugin import Plugin

GROUP = "enkiball"
Register = Callable[[Plugin], object]
_BUILT_IN_PRESETS = frozenset(PRESETS)


@dataclass(frozen=True)
class Installed:
    """An entry point, and what became of it."""

    name: str
    source: str  # Its distribution's name and version. Empty for one that ships with Enkiball.
    plugin: Plugin | None = None  # None if it is disabled, or has failed.
    error: str = ""


@dataclass
class Plugins:
    """All plug-ins of one run, those that ship first."""

    installed: list[Installed] = field(default_factory=list)

    def __iter__(self) -> Iterator[Plugin]:
        return (one.plugin for one in self.installed if one.plugin)

    def add_presets(self, warn: Callable[[str], None]) -> bool:
        """They hold for the whole process. Returns whether there was a new one."""
        added = False
        for plugin in self:
            for preset in plugin.presets:
                if preset.name not in PRESETS:
                    PRESETS[preset.name] = preset
                    added = True
                elif preset.name in _BUILT_IN_PRESETS or PRESETS[preset.name] != preset:
                    warn(name_is_taken(plugin, "provider", preset.name))
        return added


def name_is_taken(plugin: Plugin, kind: str, name: str) -> str:
    return f"The {kind} {name} of the plug-in {plugin.name} is left out: that name is taken."


def describe_error(error: BaseException) -> str:
    return one_line(f"{type(error).__name__}: {error}", 300)


def load_plugins(
    built_in: Mapping[str, Register],
    settings: PluginSettings,
    model_can_write: Callable[[Path], bool],
    warn: Callable[[str], None],
    *,
    with_installed: bool,
) -> Plugins:
    disabled = {name.strip().lower() for name in settings.disabled}
    allowed = {name.strip().lower() for name in settings.allow_in_workspace}
    found = {name: Installed(name, "", None if name in disabled else _run(name, run)) for name, run in built_in.items()}
    for entry_point in _entry_points() if with_installed else ():
        name = entry_point.name.lower()
        source = f"{entry_point.dist.name} {entry_point.dist.version}" if entry_point.dist else "unknown"
        if name in found:
            if found[name].source.partition(" ")[0] != source.partition(" ")[0]:  # Or else it is installed twice.
                warn(f"The plug-in {name} of {source} is left out: that name is taken.")
        elif name in disabled:
            found[name] = Installed(name, source)
        else:
            found[name] = _load(entry_point, source, None if name in allowed else model_can_write)
            if found[name].error:
                warn(f"The plug-in {name} ({source}) is left out. {found[name].error}")
    for name in sorted(built_in.keys() & {name.lower() for name in settings.settings}):
        warn(f"plugins.settings.{name} has no effect: a built-in toolset's settings are at the top level.")
    if with_installed:
        for key, names in (("disabled", disabled), ("settings", {name.lower() for name in settings.settings})):
            for name in sorted(names - found.keys()):
                warn(f"plugins.{key} names {name!r}, and no such plug-in is installed.")
    return Plugins(list(found.values()))


def _entry_points() -> Iterator[metadata.EntryPoint]:
    """`metadata.entry_points` would parse the metadata of every installed package, at each start."""
    for folder in sys.path:
        names: list[str] = []
        with contextlib.suppress(OSError):
            names = sorted(name for name in os.listdir(folder or ".") if name.endswith((".dist-info", ".egg-info")))
        for name in names:
            path = Path(folder, name)
            # A damaged file gives a TypeError or a ValueError.
            with contextlib.suppress(OSError, TypeError, ValueError):
                if GROUP.encode() in (path / "entry_points.txt").read_bytes():
                    yield from metadata.Distribution.at(path).entry_points.select(group=GROUP)


def _load(entry_point: metadata.EntryPoint, source: str, is_forbidden: Callable[[Path], bool] | None) -> Installed:
    name = entry_point.name.lower()
    try:
        # Where Enkiball's own code is writable, as in a project's virtual environment, the check would protect nothing.
        if is_forbidden and not is_forbidden(Path(__file__)):
            for path in filter(is_forbidden, _files_of(entry_point)):
                reason = f"The model's commands can change {path}, and it would run outside the sandbox."
                return Installed(name, source, error=f"{reason} To allow that, list it in plugins.allow_in_workspace.")
        return Installed(name, source, _run(name, entry_point.load()))
    except (Exception, SystemExit) as error:
        return Installed(name, source, error=describe_error(error))


def _files_of(entry_point: metadata.EntryPoint) -> Iterator[Path]:
    """Where its metadata and its code are, found without importing anything."""
    if entry_point.dist:
        yield Path(str(entry_point.dist.locate_file("")))
    if spec := importlib.util.find_spec(entry_point.module.partition(".")[0]):
        yield from map(Path, spec.submodule_search_locations or ())
        if spec.origin and spec.has_location:
            yield Path(spec.origin)


def _run(name: str, register: Register) -> Plugin:
    plugin = Plugin(name)
    result = register(plugin)
    if inspect.iscoroutine(result):
        result.close()
        raise TypeError("The entry point must be a plain function, not an async one.")
    return plugin
