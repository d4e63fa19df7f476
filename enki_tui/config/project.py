"""A project's own configuration, read once: what the user is shown and trusts is what is then used."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

from enki_tui.config.files import Warn, parse_settings, write_json
from enki_tui.config.hook_settings import hooks_in
from enki_tui.config.settings import Settings
from enki_tui.config.text_files import read_text
from enki_tui.core.errors import ConfigError
from enki_tui.core.shell import program_name, split

FOLDER = ".enkiball"
SETTINGS, DOTENV, MCP_FILE = f"{FOLDER}/enki.json", f"{FOLDER}/.env", ".mcp.json"
_FOLDERS = ("commands", "prompts", "themes", "agents")
_MOST_FILES = 500
_WORKSPACE_VARIABLE = re.compile(r"\$\{?(\w*PROJECT_DIR|PWD|workspaceFolder)(:-[^}]*)?\}?")
_RUN_NO_FILE = ("tee", "touch", "echo", "printf", "mkdir", "rm")  # Or a hook's own log would count as a change.


@dataclass
class Project:
    workspace: Path = Path()
    files: dict[str, str] = field(default_factory=dict)  # By their names in the workspace.
    raw: dict[str, Any] = field(default_factory=dict)  # Its enki.json, with the servers of .mcp.json.
    settings: Settings | None = None
    scripts: dict[str, str] = field(default_factory=dict)  # The hash of each file that a command names, or might.
    is_trusted: bool = False

    @classmethod
    def read(cls, workspace: Path, warn: Warn) -> "Project":
        project = cls(workspace)
        for path in project_paths(workspace):
            if not Path(os.path.realpath(path)).is_relative_to(workspace):
                warn(f"{path} leads out of the workspace, and is ignored.")
            else:
                project.files[str(path.relative_to(workspace))] = read_text(path)
        if (text := project.files.get(SETTINGS)) is not None:
            project.settings = parse_settings(workspace / SETTINGS, text, warn)
            project.raw = json.loads(text.strip() or "{}")
        if MCP_FILE in project.files:
            project.raw["mcp"] = {
                "servers": _servers_in(workspace / MCP_FILE, project.files[MCP_FILE]) | project.servers
            }
        project.scripts = {name: _hash_of(workspace / name) for name in project._named_files()}
        return project

    @property
    def servers(self) -> dict[str, Any]:
        servers = (self.raw.get("mcp") or {}).get("servers")
        return servers if isinstance(servers, dict) else {}

    @property
    def deny_rules(self) -> list[str]:
        return self.settings.permissions.deny if self.settings else []

    @property
    def needing_trust(self) -> list[str]:
        only_denies = not self.settings or self.settings.model_dump(
            exclude_unset=True, exclude={"permissions": {"deny"}}
        ) in ({}, {"permissions": {}})
        return [name for name in self.files if not (name == SETTINGS and only_denies)]

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(json.dumps([self.files, self.scripts], sort_keys=True).encode()).hexdigest()

    def changed_scripts(self) -> list[str]:
        """Blocking. A command in the sandbox can write these, so look before each run on the host."""
        return [name for name, digest in self.scripts.items() if _hash_of(self.workspace / name) != digest]

    def commands(self) -> Iterator[tuple[str, ...]]:
        """The words of each command that its hooks and servers run."""
        for hook in hooks_in(self.settings.hooks if self.settings else {}, lambda _: None, True):
            yield from split(str(hook.action)).words
        for server in (server for server in self.servers.values() if isinstance(server, dict)):
            given = (server.get("command") or [], server.get("args") or [])
            words = [str(word) for part in given for word in (part if isinstance(part, list) else [part])]
            yield from [tuple(words)] * bool(words)
            yield from (inner for word in words if " " in word for inner in split(word).words)

    def _named_files(self) -> Iterator[str]:
        folders = {"", *(str(s["cwd"]) for s in self.servers.values() if isinstance(s, dict) and s.get("cwd"))}
        commands = list(self.commands())
        folders |= {words[1] for words in commands if words[0] == "cd" and words[1:]}
        for words in (words for words in commands if program_name(words[0]) not in _RUN_NO_FILE or "/" in words[0]):
            names = {name for word in words for name in (word, word.partition("=")[2]) if name and "\0" not in name}
            names |= {f"{name.replace('.', '/')}.py" for flag, name in pairwise(words) if flag == "-m"}
            for named in (os.path.join(self._expanded(folder), self._expanded(n)) for folder in folders for n in names):
                path = Path(os.path.normpath(self.workspace / named))
                if path.is_relative_to(self.workspace) and not os.path.isdir(path):
                    yield str(path.relative_to(self.workspace))

    def _expanded(self, word: str) -> str:
        return os.path.expanduser(_WORKSPACE_VARIABLE.sub(lambda _: str(self.workspace), word))


def project_paths(workspace: Path) -> list[Path]:
    paths = [workspace / name for name in (SETTINGS, DOTENV, MCP_FILE) if os.path.isfile(workspace / name)]
    return [*paths, *files_in(workspace / FOLDER, _FOLDERS)]


def files_in(base: Path, folders: tuple[str, ...]) -> list[Path]:
    found: list[Path] = []
    for parent, _, names in (level for folder in folders for level in os.walk(base / folder)):
        found += (Path(parent, name) for name in names if name.lower().endswith((".md", ".toml")))
        if len(found) > _MOST_FILES:
            raise ConfigError(f"{base} has over {_MOST_FILES} files in {', '.join(folders)}.")
    return sorted(filter(os.path.isfile, found))


def _servers_in(path: Path, text: str) -> dict[str, Any]:
    try:
        content = json.loads(text.strip() or "{}")
    except (ValueError, RecursionError) as error:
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

    def add(self, project: Project) -> None:
        write_json(self._path, self._all() | {_key(project): project.fingerprint})

    def remove(self, project: Project) -> None:
        write_json(self._path, {key: value for key, value in self._all().items() if key != _key(project)})


def _key(project: Project) -> str:
    return project.workspace.as_uri()
