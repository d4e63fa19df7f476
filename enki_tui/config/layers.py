"""Merges the settings: the environment overrides a trusted project's, which override the user's."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from enki_tui.config.app_paths import AppPaths
from enki_tui.config.claude_settings import ClaudeSettings, claude_hooks
from enki_tui.config.claude_texts import ClaudeTexts
from enki_tui.config.endpoints import Endpoints, Origins
from enki_tui.config.environment import load_variables, variables_in, with_environment
from enki_tui.config.files import Warn, load_settings
from enki_tui.config.front_matter import FrontMatter
from enki_tui.config.hook_settings import Hook, hooks_in
from enki_tui.config.project import DOTENV, FOLDER, Project, files_in, salvaged_deny_rules
from enki_tui.config.project_keys import keep_users_keys
from enki_tui.config.settings import Settings
from enki_tui.config.text_files import read_text
from enki_tui.config.trust import ProjectFiles
from enki_tui.config.worktrees import SessionWorktree
from enki_tui.core.errors import ConfigError

TEXT_FOLDERS = ("commands", "prompts", "agents")
UNTRUSTED = "this project is not trusted; /trust or --trust would use it"
PROMPTS = ("system", "summary", "title", "init", "method")
_CONCATENATED = {
    ("permissions", "allow"),
    ("permissions", "ask"),
    ("permissions", "deny"),
    ("plugins", "disabled"),
    ("sandbox", "hide"),
}
# These sections are replaced, not merged, so that the user's token is not sent to a project's address.
_REPLACED = {("prometheus",), ("otel",)}
# So are the settings of each MCP server and each plug-in, which may hold headers, variables or tokens.
_REPLACED_BELOW = {("mcp", "servers"), ("plugins", "settings")}


@dataclass
class Layers:
    """The configuration in effect, after merging the user's, the project's and the environment's."""

    endpoints: Endpoints
    hooks: list[Hook] = field(default_factory=list)
    texts: dict[str, str] = field(default_factory=dict)  # By names such as commands/review, in lower case.
    users_claude: ClaudeSettings = field(default_factory=ClaudeSettings)
    of_claude: dict[str, Path] = field(default_factory=dict)  # The files of those texts that are in a .claude.
    left_out: dict[Path, str] = field(default_factory=dict)  # The other files there, each with the reason.

    def add_text(self, base: Path, path: Path, text: str, warn: Warn, *, of_claude: bool = False) -> None:
        """It replaces an earlier one of its name."""
        name = str(path.relative_to(base).with_suffix("")).lower()
        if fault := _fault_of(path, name):
            warn(f"{path} {fault}.")
            self.left_out[path] = fault.removeprefix("is left out: ")
            return
        if name.startswith("commands/"):
            name = "commands/" + re.sub(r"[^\w-]+", "-", name.removeprefix("commands/"))
        if replaced := self.of_claude.pop(name, None):
            self.left_out[replaced] = f"{path} has the same name"
        self.texts[name] = text
        if of_claude:
            self.of_claude[name] = path

    def add_claude_texts(self, found: ClaudeTexts, warn: Warn) -> None:
        self.left_out |= found.left_out
        for name, text in found.files.items():
            path = found.workspace / name
            if not found.is_trusted:
                self.left_out[path] = UNTRUSTED
            elif path.is_relative_to(found.folder / "agents") and not _has_front_matter(text):
                self.left_out[path] = "it has no front matter, so it is no subagent"
            else:
                self.add_text(found.folder, path, text, warn, of_claude=True)

    def add_restrictions(self, part: ProjectFiles) -> None:
        permissions = self.endpoints.settings.permissions
        permissions.deny = list(dict.fromkeys((*permissions.deny, *part.deny_rules)))
        permissions.ask = list(dict.fromkeys((*permissions.ask, *part.ask_rules_in_force)))


def load_layers(
    app_paths: AppPaths,
    project: Project,
    claude: ClaudeSettings,
    claude_texts: ClaudeTexts,
    warn: Warn,
    *,
    create: bool,
) -> Layers:
    settings = load_settings(app_paths.config, warn, create=create)
    variables = load_variables(app_paths.dotenv, warn)
    endpoints = Endpoints(
        with_environment(settings, variables), variables, Origins(app_paths.folder, project.workspace)
    )
    layers = Layers(endpoints, list(hooks_in(settings.hooks, warn)))
    layers.add_claude_texts(ClaudeTexts.of_user(warn), warn)
    for path in files_in(app_paths.folder, TEXT_FOLDERS):
        try:
            layers.add_text(app_paths.folder, path, read_text(path), warn)
        except ConfigError as error:
            warn(f"{error}. It is left out.")
    layers.add_claude_texts(claude_texts, warn)
    if project.is_trusted:
        layers.endpoints = _with_project(endpoints, app_paths, project, warn)
        for warning in project.warnings_once_trusted:
            warn(warning)
        for name, text in project.files.items():
            if name.startswith(tuple(f"{FOLDER}/{folder}/" for folder in TEXT_FOLDERS)):
                layers.add_text(project.workspace / FOLDER, project.workspace / name, text, warn)
    layers.hooks += project.hooks_in_force
    layers.add_restrictions(project)
    if worktree := SessionWorktree.around(project.workspace):  # The project may have gained some since it was copied.
        layers.add_restrictions(Project(deny_rules=salvaged_deny_rules(worktree.origin)))
    layers.users_claude = ClaudeSettings.of_user(warn, whole=settings.claude_settings)
    _add_claude_settings(layers, (layers.users_claude, claude), warn)
    return layers


def _add_claude_settings(layers: Layers, found: Sequence[ClaudeSettings], warn: Warn) -> None:
    permissions = layers.endpoints.settings.permissions
    trusted = [settings for settings in found if settings.is_trusted]
    for settings in found:
        layers.add_restrictions(settings)
    for settings in trusted:
        permissions.allow = [*permissions.allow, *settings.allow_rules]
        for warning in settings.warnings_once_trusted:
            warn(warning)
    layers.hooks += claude_hooks(found)


def _fault_of(path: Path, text_name: str) -> str:
    folder, _, name = text_name.partition("/")
    if path.suffix.lower() != ".md":
        return "is left out: only Markdown files are read there"
    if folder == "prompts" and name not in PROMPTS:
        return f"replaces no prompt. The prompts that can be replaced are: {', '.join(PROMPTS)}"
    if folder == "commands" and not re.match("[a-z]", name):
        return "is left out: a command's name must start with a letter from a to z"
    return ""


def _has_front_matter(text: str) -> bool:
    try:
        return FrontMatter.of(text).is_there
    except ConfigError:  # It has one, whose fault is reported when the role is read.
        return True


def _with_project(users: Endpoints, app_paths: AppPaths, project: Project, warn: Warn) -> Endpoints:
    own_variables = variables_in(project.workspace / DOTENV, project.files.get(DOTENV, ""), warn)
    variables = load_variables(app_paths.dotenv, lambda _: None, own_variables)
    raw = json.loads((read_text(app_paths.config).strip() if app_paths.config.exists() else "") or "{}")
    try:
        merged = Settings.model_validate(_merged(raw, project.raw, ()))
    except ValidationError as error:
        where = ".".join(map(str, error.errors()[0]["loc"]))
        why = error.errors()[0]["msg"]
        raise ConfigError(f"The configuration of {project.workspace}, key {where}: {why}") from None
    if merged.status_line != users.settings.status_line:
        warn("The project's status_line is ignored: only your own settings can name that command.")
        merged.status_line = users.settings.status_line
    origins = Origins(app_paths.folder, project.workspace, project.key_scripts)
    endpoints = Endpoints(with_environment(merged, variables), variables, origins)
    keep_users_keys(endpoints, users, with_environment(project.settings or Settings(), own_variables), warn)
    return endpoints


def _merged(base: Any, override: Any, at: tuple[str, ...]) -> Any:
    if isinstance(base, dict) and isinstance(override, dict) and at[:-1] not in _REPLACED_BELOW and at not in _REPLACED:
        return base | {key: _merged(base.get(key), value, (*at, key)) for key, value in override.items()}
    if at in _CONCATENATED:
        return [*(base or ()), *(override or ())]
    return base if override is None else override
