"""Lays the environment over a trusted project's settings, and those over the user's."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from enki_tui.config.endpoints import Endpoints
from enki_tui.config.environment import load_variables, variables_in, with_environment
from enki_tui.config.files import Warn, load_settings
from enki_tui.config.hook_settings import Hook, hooks_in
from enki_tui.config.places import Places
from enki_tui.config.project import DOTENV, FOLDER, Project, files_in
from enki_tui.config.settings import ProviderSettings, Settings
from enki_tui.config.text_files import read_text
from enki_tui.core.errors import ConfigError

TEXT_FOLDERS = ("commands", "prompts")
_ADDED_UP = {("permissions", "allow"), ("permissions", "deny")}
_WHOLE_BELOW = ("mcp", "servers")  # A project's server takes no header or variable from the user's of that name.


@dataclass
class Layers:
    endpoints: Endpoints
    hooks: list[Hook] = field(default_factory=list)
    texts: dict[str, str] = field(default_factory=dict)  # By names such as commands/review, in lower case.


def load_layers(places: Places, project: Project, warn: Warn, *, create: bool) -> Layers:
    settings, variables = load_settings(places.config, warn, create=create), load_variables(places.dotenv, warn)
    endpoints = Endpoints(with_environment(settings, variables), variables)
    layers = Layers(endpoints, list(hooks_in(settings.hooks, warn, False)))
    for path in files_in(places.folder, TEXT_FOLDERS):
        try:
            layers.texts[_text_name(path.relative_to(places.folder))] = read_text(path)
        except ConfigError as error:
            warn(f"{error}. It is left out.")
    if project.is_trusted:
        layers.endpoints = _with_project(endpoints, places, project, warn)
        layers.hooks += hooks_in(project.settings.hooks if project.settings else {}, warn, True)
        for name, text in project.files.items():
            if name.startswith(tuple(f"{FOLDER}/{folder}/" for folder in TEXT_FOLDERS)):
                layers.texts[_text_name(Path(name).relative_to(FOLDER))] = text
    else:
        endpoints.settings.permissions.deny += project.deny_rules
    return layers


def _text_name(path: Path) -> str:
    return str(path.with_suffix("")).lower()


def _with_project(users: Endpoints, places: Places, project: Project, warn: Warn) -> Endpoints:
    own_variables = variables_in(project.workspace / DOTENV, project.files.get(DOTENV, ""), warn)
    variables = load_variables(places.dotenv, lambda _: None, own_variables)
    raw = json.loads((read_text(places.config).strip() if places.config.exists() else "") or "{}")
    settings = with_environment(Settings.model_validate(_merged(raw, project.raw, ())), variables)
    own = with_environment(project.settings or Settings(), own_variables).providers
    for name, provider in settings.providers.items():
        if provider.base_url != users.settings.providers.get(name, ProviderSettings()).base_url:
            # The project has chosen where the requests go, so they carry only what the project gave.
            given = own.get(name, ProviderSettings())
            settings.providers[name] = provider.model_copy(update={"api_key": given.api_key, "headers": given.headers})
    return Endpoints(settings, variables)


def _merged(weak: Any, strong: Any, at: tuple[str, ...]) -> Any:
    if isinstance(weak, dict) and isinstance(strong, dict) and at[:-1] != _WHOLE_BELOW:
        return weak | {key: _merged(weak.get(key), value, (*at, key)) for key, value in strong.items()}
    if at in _ADDED_UP:
        return [*(weak or ()), *(strong or ())]
    return weak if strong is None else strong
