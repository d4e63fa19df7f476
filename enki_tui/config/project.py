"""A project's own configuration: the files in .enkiball, and .mcp.json."""

import contextlib
import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from enki_tui.config.files import Warn, parse_settings, permissions_in
from enki_tui.config.hook_settings import event_called, hooks_in
from enki_tui.config.named_files import named_files
from enki_tui.config.rule_syntax import hide_rules, parse_rule, rule_error
from enki_tui.config.settings import Settings
from enki_tui.config.text_files import read_text
from enki_tui.config.trust import ProjectFiles, TrustStore, fingerprint_of, hashes_of, is_inside
from enki_tui.core.errors import ConfigError
from enki_tui.core.text import strict_json

FOLDER = ".enkiball"
SETTINGS = f"{FOLDER}/enki.json"
DOTENV = f"{FOLDER}/.env"
MCP_FILE = ".mcp.json"
_FOLDERS = ("commands", "prompts", "themes", "agents")
_MAX_FILES = 500


@dataclass
class Project(ProjectFiles):
    """A project's configuration files as they were read, and whether the user trusts them."""

    raw: dict[str, Any] = field(default_factory=dict)  # Its enki.json, with the servers of .mcp.json.
    settings: Settings | None = None
    unseen_scripts: list[str] = field(default_factory=list)  # Those that the user's trust does not cover.
    key_scripts: dict[str, dict[str, str]] = field(default_factory=dict)  # By provider, the hashes for its key command.

    @classmethod
    def read(cls, workspace: Path, warn: Warn) -> "Project":
        project = cls(workspace)
        for path in project_paths(workspace):
            if is_inside(path, workspace):
                project.files[str(path.relative_to(workspace))] = read_text(path)
            else:
                warn(f"{path} leads out of the workspace, and is ignored.")
        if (text := project.files.get(SETTINGS)) is not None:
            project.settings = parse_settings(workspace / SETTINGS, text, warn)
            project.raw = json.loads(text.strip() or "{}")
            project.deny_rules = [parse_rule(rule).text for rule in project.settings.permissions.deny]
            project.deny_rules += hide_rules(project.settings.sandbox.hide)
            project.hooks = list(
                hooks_in(project.settings.hooks, project.warnings_once_trusted.append, of_project=True)
            )
            project.ask_rules = [parse_rule(rule).text for rule in project.settings.permissions.ask]
        if MCP_FILE in project.files:
            servers = _servers_in(workspace / MCP_FILE, project.files[MCP_FILE]) | project.servers
            project.raw["mcp"] = (project.raw.get("mcp") or {}) | {"servers": servers}
        project.find_scripts(project.servers, project.key_commands.values())
        for name, line in project.key_commands.items():
            named = set(named_files(workspace, [line], {}))
            project.key_scripts[name] = {path: digest for path, digest in project.scripts.items() if path in named}
        return project

    @property
    def trust_key(self) -> str:
        return self.workspace.as_uri()

    @property
    def servers(self) -> dict[str, Any]:
        servers = (self.raw.get("mcp") or {}).get("servers")
        return servers if isinstance(servers, dict) else {}

    @property
    def key_commands(self) -> dict[str, str]:
        providers = self.settings.providers if self.settings else {}
        return {name: provider.api_key_command for name, provider in providers.items() if provider.api_key_command}

    @property
    def needing_trust(self) -> list[str]:
        restrictions = {"permissions": {"deny"}, "sandbox": {"hide"}}
        given = self.settings.model_dump(exclude_unset=True, exclude=restrictions) if self.settings else {}
        only_denies = all(key in restrictions and not rest for key, rest in given.items())
        return [name for name in self.files if not (name == SETTINGS and only_denies)]

    @property
    def awaits_trust(self) -> bool:
        return super().awaits_trust or bool(self.unseen_scripts)

    def check_trust(self, store: TrustStore) -> None:
        """Also accept an older fingerprint that omits the files named in `args` or by a Notification hook.

        Those files then remain untrusted.
        """
        super().check_trust(store)
        if self.is_trusted or not (self.settings and self.settings.hooks):
            return
        events = {name for name in self.settings.hooks if event_called(name) not in (None, "Notification")}
        groups = (group for name, listed in self.settings.hooks.items() if name in events for group in listed)
        commands = [hook.command for group in groups for hook in group.members if hook.type.lower() == "command"]
        commands += self.key_commands.values()
        covered = hashes_of(self.workspace, named_files(self.workspace, commands, self.servers))
        if store.fingerprints_for(self)[0] == fingerprint_of(self.files, covered):
            self.is_trusted = True
            self.unseen_scripts = [name for name, digest in self.scripts.items() if digest and name not in covered]


def project_paths(workspace: Path) -> list[Path]:
    paths = [workspace / name for name in (SETTINGS, DOTENV, MCP_FILE) if os.path.isfile(workspace / name)]
    return [*paths, *files_in(workspace / FOLDER, _FOLDERS)]


def salvaged_deny_rules(workspace: Path) -> list[str]:
    """The valid deny rules of a project whose configuration is otherwise broken."""
    with contextlib.suppress(ConfigError):
        if os.path.isfile(path := workspace / SETTINGS) and is_inside(path, workspace):
            rules = permissions_in(path)["deny"]
            sandbox = json.loads(read_text(path).strip() or "{}").get("sandbox")
            hidden = sandbox.get("hide") or [] if isinstance(sandbox, dict) else []
            rules += hide_rules(map(str, hidden if isinstance(hidden, list) else [hidden]))
            return [rule for rule in rules if not rule_error(rule)]
    return []


def files_in(base: Path, folders: tuple[str, ...], most: int = _MAX_FILES) -> list[Path]:
    """The Markdown and TOML files in these folders. Links are followed, and hidden files are skipped."""
    found: list[Path] = []
    for folder in folders:
        seen: set[str] = set()
        for parent, below, names in os.walk(base / folder, followlinks=True):
            seen.add(os.path.realpath(parent))
            below[:] = (n for n in below if n[0] != "." and os.path.realpath(Path(parent, n)) not in seen)
            found += (Path(parent, n) for n in names if n[0] != "." and n.lower().endswith((".md", ".toml")))
            if len(found) + len(seen) > most:
                raise ConfigError(f"{base} has over {most:,} files and folders in {', '.join(folders)}.")
    return sorted(filter(os.path.isfile, found))


def _servers_in(path: Path, text: str) -> dict[str, Any]:
    try:
        content = strict_json(text.strip() or "{}")
    except ValueError as error:
        raise ConfigError(f"{path} is not valid JSON: {error}") from None
    servers = content.get("mcpServers", content.get("servers", content)) if isinstance(content, dict) else None
    if not isinstance(servers, dict):
        raise ConfigError(f'{path} must look like {{"mcpServers": {{NAME: …}}}}.')
    return {name: _with_timeout_in_seconds(entry) for name, entry in servers.items()}


def _with_timeout_in_seconds(entry: Any) -> Any:
    """Claude Code counts it in milliseconds. A small number can only have been meant as seconds."""
    timeout = entry.get("timeout") if isinstance(entry, dict) else None
    if isinstance(timeout, str) and timeout.strip().isdecimal() and len(timeout) < 16:
        timeout = int(timeout)
    is_in_milliseconds = isinstance(timeout, int | float) and 1_000 <= timeout < 1e16
    return entry | {"timeout": timeout / 1_000} if timeout and is_in_milliseconds else entry
