"""A project's own configuration, read once: what the user is shown and trusts is what is then used."""

import contextlib
import hashlib
import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from enki_tui.config.files import Warn, parse_settings, write_json
from enki_tui.config.hook_settings import hooks_in
from enki_tui.config.named_files import named_files
from enki_tui.config.settings import Settings
from enki_tui.config.text_files import read_text
from enki_tui.core.errors import ConfigError
from enki_tui.core.text import strict_json

FOLDER = ".enkiball"
SETTINGS, DOTENV, MCP_FILE = f"{FOLDER}/enki.json", f"{FOLDER}/.env", ".mcp.json"
_FOLDERS = ("commands", "prompts", "themes", "agents")
_MOST_FILES = 500


@dataclass
class Project:
    workspace: Path = Path()
    files: dict[str, str] = field(default_factory=dict)  # By their names in the workspace.
    raw: dict[str, Any] = field(default_factory=dict)  # Its enki.json, with the servers of .mcp.json.
    settings: Settings | None = None
    scripts: dict[str, str] = field(default_factory=dict)  # The hash of each file that a command names, or might.
    deny_rules: list[str] = field(default_factory=list)  # These need no trust.
    is_trusted: bool = False

    @classmethod
    def read(cls, workspace: Path, warn: Warn) -> "Project":
        project = cls(workspace)
        for path in project_paths(workspace):
            if _is_inside(path, workspace):
                project.files[str(path.relative_to(workspace))] = read_text(path)
            else:
                warn(f"{path} leads out of the workspace, and is ignored.")
        if (text := project.files.get(SETTINGS)) is not None:
            project.settings = parse_settings(workspace / SETTINGS, text, warn)
            project.raw = json.loads(text.strip() or "{}")
            project.deny_rules = project.settings.permissions.deny
        if MCP_FILE in project.files:
            servers = _servers_in(workspace / MCP_FILE, project.files[MCP_FILE]) | project.servers
            project.raw["mcp"] = (project.raw.get("mcp") or {}) | {"servers": servers}
        hooks = hooks_in(project.settings.hooks if project.settings else {}, lambda _: None, True)
        named = named_files(workspace, [str(hook.action) for hook in hooks], project.servers)
        project.scripts = {name: _hash_of(workspace / name) for name in sorted(named)}
        return project

    @property
    def servers(self) -> dict[str, Any]:
        servers = (self.raw.get("mcp") or {}).get("servers")
        return servers if isinstance(servers, dict) else {}

    @property
    def needing_trust(self) -> list[str]:
        given = self.settings.model_dump(exclude_unset=True, exclude={"permissions": {"deny"}}) if self.settings else {}
        only_denies = given in ({}, {"permissions": {}})
        return [name for name in self.files if not (name == SETTINGS and only_denies)]

    @property
    def fingerprint(self) -> str:
        scripts = {name: digest for name, digest in self.scripts.items() if digest}
        return hashlib.sha256(json.dumps([self.files, scripts], sort_keys=True).encode()).hexdigest()

    def changed_scripts(self) -> list[str]:
        """Blocking. A command in the sandbox can write these, so look before each run on the host."""
        return [name for name, digest in self.scripts.items() if _hash_of(self.workspace / name) != digest]


def project_paths(workspace: Path) -> list[Path]:
    paths = [workspace / name for name in (SETTINGS, DOTENV, MCP_FILE) if os.path.isfile(workspace / name)]
    return [*paths, *files_in(workspace / FOLDER, _FOLDERS)]


def salvaged_deny_rules(workspace: Path) -> list[str]:
    """Of a project whose configuration is broken elsewhere."""
    with contextlib.suppress(ConfigError, ValueError, RecursionError, LookupError, TypeError):
        if os.path.isfile(path := workspace / SETTINGS) and _is_inside(path, workspace):
            rules = json.loads(read_text(path))["permissions"]["deny"]
            return [str(rule) for rule in (rules if isinstance(rules, list) else [rules])]
    return []


def files_in(base: Path, folders: tuple[str, ...]) -> list[Path]:
    """Their Markdown and TOML files. Links are followed, and hidden files, such as an editor's, passed over."""
    found: list[Path] = []
    for folder in folders:
        seen: set[str] = set()
        for parent, below, names in os.walk(base / folder, followlinks=True):
            seen.add(os.path.realpath(parent))
            below[:] = (n for n in below if n[0] != "." and os.path.realpath(Path(parent, n)) not in seen)
            found += (Path(parent, n) for n in names if n[0] != "." and n.lower().endswith((".md", ".toml")))
            if len(found) + len(seen) > _MOST_FILES:
                raise ConfigError(f"{base} has over {_MOST_FILES} files and folders in {', '.join(folders)}.")
    return sorted(filter(os.path.isfile, found))


def _is_inside(path: Path, workspace: Path) -> bool:
    return Path(os.path.realpath(path)).is_relative_to(workspace)


def _servers_in(path: Path, text: str) -> dict[str, Any]:
    try:
        content = strict_json(text.strip() or "{}")
    except ValueError as error:
        raise ConfigError(f"{path} is not valid JSON: {error}") from None
    servers = content.get("mcpServers", content.get("servers", content)) if isinstance(content, dict) else None
    if not isinstance(servers, dict):
        raise ConfigError(f'{path} must look like {{"mcpServers": {{NAME: …}}}}.')
    return servers


def _hash_of(path: Path) -> str:
    """Empty if there is no such file, so that one which appears is a change too."""
    if not os.path.isfile(path):
        return ""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return "unreadable"


class TrustStore:
    def __init__(self, path: Path) -> None:
        self._path = path

    def _all(self) -> dict[str, Any]:
        try:
            return dict(json.loads(read_text(self._path)))
        except (ConfigError, ValueError, TypeError):  # Then nothing is trusted, and the user is asked again.
            return {}

    def trusts(self, project: Project) -> bool:
        return self._all().get(_key(project)) == project.fingerprint

    def has_trusted(self, project: Project) -> bool:
        """This content or another, and not withdrawn that."""
        return _key(project) in self._all()

    def add(self, project: Project) -> None:
        write_json(self._path, self._all() | {_key(project): project.fingerprint})

    def remove(self, project: Project) -> None:
        write_json(self._path, {key: value for key, value in self._all().items() if key != _key(project)})


def _key(project: Project) -> str:
    return project.workspace.as_uri()
