"""Applies changed settings to a running session. Only the app and the REPL do that."""

import contextlib
import os
from dataclasses import replace
from pathlib import Path

from enki_tui.agent.agent import Agent
from enki_tui.config.claude_settings import PROJECT_FILES, users_file, users_folder
from enki_tui.config.claude_texts import text_paths
from enki_tui.config.layers import TEXT_FOLDERS
from enki_tui.config.project import files_in, project_paths
from enki_tui.config.settings import Settings
from enki_tui.core.errors import ConfigError
from enki_tui.features.permissions import needs_allowed_by
from enki_tui.runtime.controller import Controller

_ONLY_AT_THE_START = {"sandbox", "checkpoints", "titles", "otel", "plugins"}
_HAVE_FLAGS = ("mode", "risk", "max_steps")


def stamps_of(paths: list[Path]) -> list[object]:
    stamps: list[object] = []
    for path in paths:
        with contextlib.suppress(OSError):
            status = os.stat(path)
            stamps.append((path, status.st_ino, status.st_size, status.st_ctime_ns))
    return stamps


class Reloader:
    """Watches the settings' files by their stamps, and reloads when one has changed."""

    def __init__(self, controller: Controller) -> None:
        self._agent = controller.agent
        self._stamps = self._stamp_files()
        self._is_broken = False

    def _stamp_files(self) -> list[object]:
        setup = self._agent.setup
        app_paths = setup.app_paths
        project = setup.project
        try:
            found = [*files_in(app_paths.folder, TEXT_FOLDERS), *project_paths(project.workspace)]
            for folder in (users_folder(), setup.claude_texts.folder):
                with contextlib.suppress(ConfigError):  # Then they are left out, which the start has reported.
                    found += text_paths(folder)
        except ConfigError as error:
            return [str(error)]
        found += (project.workspace / name for name in (*PROJECT_FILES, *project.scripts, *setup.claude.scripts))
        return stamps_of([app_paths.config, app_paths.dotenv, app_paths.trust, users_file(), *found])

    def check(self, *, thoroughly: bool) -> list[str]:
        """On the event loop. Returns messages for the user. `thoroughly` also lets each feature look at its files."""
        stamps = self._stamps
        self._stamps = self._stamp_files()
        messages = self._reload() if stamps != self._stamps else []
        if thoroughly or stamps != self._stamps:
            messages += self._agent.refresh()
        return messages

    def _reload(self) -> list[str]:
        was_broken = self._is_broken
        self._is_broken = False
        try:
            messages = reload(self._agent)
        except ConfigError as error:
            self._is_broken = True
            return [str(error)]
        return ["The settings are valid again."] if was_broken and not messages else messages


def reload(agent: Agent) -> list[str]:
    """After a ConfigError nothing has changed."""
    setup = agent.setup
    options = agent.setup.options
    old = setup.settings
    unmatched_rules = setup.unmatched_rules(agent.tools)
    try:
        messages = setup.reload()
    except ConfigError as error:
        raise ConfigError(f"{str(error).rstrip('.')}. The settings stay as they were.") from None
    messages += _keep_the_model(agent, old)
    messages += (warning for warning in setup.unmatched_rules(agent.tools) if warning not in unmatched_rules)
    new = setup.settings
    changed = {name for name in type(new).model_fields if getattr(new, name) != getattr(old, name)}
    overridden = {name for name in _HAVE_FLAGS if name in changed and getattr(options, name) is not None}
    if old.plugins.model_copy(update={"settings": new.plugins.settings}) == new.plugins and "plugins" in changed:
        changed = changed - {"plugins"} | {"plugins.settings"}  # Only which ones are loaded is fixed at the start.
    if old.sandbox.model_copy(update={"hide": new.sandbox.hide}) == new.sandbox and "sandbox" in changed:
        changed = changed - {"sandbox"} | {"sandbox.hide"}
    if "mode" in changed - overridden:
        agent.permissions.mode = new.mode
    if "risk" in changed - overridden:
        agent.permissions.risk = new.risk
    agent.permissions.needs -= needs_allowed_by(old.permissions.allow)
    agent.permissions.needs |= needs_allowed_by((*new.permissions.allow, *options.allow))
    agent.features.limits.max_steps = setup.max_steps
    if "auto_compact" in changed:
        agent.features.compaction.settings = new.auto_compact.model_copy()
    for opening, names in (
        ("Reloaded the settings", changed - _ONLY_AT_THE_START - overridden - {"theme", "system_prompt"}),
        ("These settings take effect at the next start", changed & _ONLY_AT_THE_START),
        ("These settings take effect in a new session", changed & {"system_prompt"}),
        ("A flag of this run overrides these settings", overridden),
    ):
        if names:
            messages.append(f"{opening}: {', '.join(sorted(names))}.")
    return messages


def _keep_the_model(agent: Agent, old: Settings) -> list[str]:
    """Its key and parameters may change, but not which one it is."""
    setup = agent.setup
    endpoint = agent.model.endpoint
    providers = setup.settings.providers
    before = old.providers.get(endpoint.provider, endpoint.provider_settings)
    origins = setup.endpoints.origins
    command = endpoint.key_command
    # A project's command must not outlive the trust in it, or come to pass for the user's own.
    lapsed = command if command and command.is_projects and endpoint.provider not in origins.key_scripts else None
    if before.local or endpoint.provider not in providers:
        providers[endpoint.provider] = before
        if lapsed:
            origins.lapsed_commands.add(endpoint.provider)
    if endpoint.model in before.models:
        providers[endpoint.provider].models.setdefault(endpoint.model, before.models[endpoint.model])
    agent.models.confirm(endpoint.name)
    try:
        agent.model = agent.models.open(setup.endpoints.endpoint(endpoint.provider, endpoint.model))
    except ConfigError as error:
        if lapsed:
            agent.model = agent.models.open(replace(endpoint, key_command=replace(lapsed, is_trusted=False)))
        if providers[endpoint.provider] != before:
            return [f"{error}, so {endpoint.name} keeps its earlier settings."]
    return []
