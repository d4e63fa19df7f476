"""Takes up changed settings in a running agent. Only the app and the REPL do."""

import contextlib
import os
from pathlib import Path

from enki_tui.agent.agent import Agent
from enki_tui.config.layers import TEXT_FOLDERS
from enki_tui.config.project import files_in, project_paths
from enki_tui.config.settings import Settings
from enki_tui.core.errors import ConfigError
from enki_tui.features.compaction import Compaction
from enki_tui.features.limits import Limits
from enki_tui.features.permissions import needs_allowed_by

_ONLY_AT_THE_START = {"sandbox", "toolsets", "checkpoints", "titles"}


def stamps_of(paths: list[Path]) -> list[object]:
    stamps: list[object] = []
    for path in paths:
        with contextlib.suppress(OSError):
            status = os.stat(path)
            stamps.append((path, status.st_ino, status.st_size, status.st_ctime_ns))
    return stamps


class Reloader:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._stamps = self._look()

    def _look(self) -> list[object]:
        places, project = self._agent.setup.places, self._agent.setup.project
        try:
            found = [*files_in(places.folder, TEXT_FOLDERS), *project_paths(project.workspace)]
        except ConfigError as error:
            return [str(error)]
        scripts = [project.workspace / name for name in project.scripts]
        return stamps_of([places.config, places.dotenv, places.trust, *found, *scripts])

    def check(self, *, thoroughly: bool) -> list[str]:
        """On the event loop. Gives what the user should hear. `thoroughly` also lets each feature look at its files."""
        stamps, self._stamps = self._stamps, self._look()
        said = reload(self._agent) if stamps != self._stamps else []
        if thoroughly or stamps != self._stamps:
            said += (text for feature in self._agent.features for text in feature.refresh())
        return said


def reload(agent: Agent) -> list[str]:
    setup, old = agent.setup, agent.setup.settings
    try:
        said = setup.reload()
    except ConfigError as error:
        return [f"{str(error).rstrip('.')}. The settings stay as they were."]
    _keep_the_model(agent, old)
    new = setup.settings
    changed = {name for name in type(new).model_fields if getattr(new, name) != getattr(old, name)}
    if "mode" in changed:
        agent.rights.mode = new.mode
    if "risk" in changed:
        agent.rights.risk = new.risk
    agent.rights.needs -= needs_allowed_by(old.permissions.allow)
    agent.rights.needs |= needs_allowed_by((*new.permissions.allow, *setup.options.allow))
    agent.feature(Limits).max_steps = setup.max_steps
    if "auto_compact" in changed:
        agent.feature(Compaction).settings = new.auto_compact.model_copy()
    if now := sorted(changed - _ONLY_AT_THE_START - {"theme"}):
        said.append(f"Reloaded the settings: {', '.join(now)}.")
    if later := sorted(changed & _ONLY_AT_THE_START):
        said.append(f"These settings take effect at the next start: {', '.join(later)}.")
    return said


def _keep_the_model(agent: Agent, old: Settings) -> None:
    """Its key and parameters may change, but not which one it is."""
    setup, endpoint = agent.setup, agent.model.endpoint
    if endpoint.provider_settings.local or endpoint.provider not in setup.settings.providers:
        setup.settings.providers[endpoint.provider] = old.providers[endpoint.provider]
    agent.models.confirm(endpoint.name)
    with contextlib.suppress(ConfigError):
        agent.model = agent.models.open(setup.endpoints.endpoint(endpoint.provider, endpoint.model))
