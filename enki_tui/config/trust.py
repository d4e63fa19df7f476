"""Files of a project that count only once the user trusts them, and the record of that trust."""

import hashlib
import json
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from enki_tui.config.files import write_json
from enki_tui.config.hook_settings import Hook
from enki_tui.config.named_files import named_files
from enki_tui.config.text_files import read_text
from enki_tui.config.worktrees import SessionWorktree
from enki_tui.core.errors import ConfigError


@dataclass
class ProjectFiles(ABC):
    """Files that are trusted together. They are read once, so what the user is shown is what is then used."""

    workspace: Path = Path()
    files: dict[str, str] = field(default_factory=dict)  # By their names in the workspace.
    scripts: dict[str, str] = field(default_factory=dict)  # The hash of each file that a command names, or might.
    hooks: list[Hook] = field(default_factory=list)
    warnings_once_trusted: list[str] = field(default_factory=list)
    deny_rules: list[str] = field(default_factory=list)  # These need no trust.
    ask_rules: list[str] = field(default_factory=list)
    scripts_by_hook: dict[str, list[str]] = field(default_factory=dict)  # By the hook's command line.
    is_trusted: bool = False
    was_trusted: bool = False  # Whether the user has trusted these files, even if they have changed since.
    trusted_guards: str | None = None  # The fingerprint of the guards that it had then, if any.

    @property
    @abstractmethod
    def trust_key(self) -> str:
        """Its key in trust.json."""

    @property
    @abstractmethod
    def needing_trust(self) -> list[str]:
        """The names of the files that hold more than deny rules."""

    @property
    def awaits_trust(self) -> bool:
        return bool(self.needing_trust) and not self.is_trusted

    @property
    def fingerprint(self) -> str:
        return fingerprint_of(self.files, self.scripts)

    @property
    def guards_fingerprint(self) -> str | None:
        guards = [hook for hook in self.hooks if hook.is_guard]
        scripts = {name: self.scripts[name] for hook in guards for name in self.scripts_by_hook[hook.command_line]}
        return fingerprint_of({f"{h.event} {h.when} {h.command_line}": "" for h in guards}, scripts) if guards else None

    @property
    def hooks_in_force(self) -> list[Hook]:
        """The hooks to apply. Editing the files, which the model can do, must not switch off a trusted guard."""
        if self.is_trusted:
            return self.hooks
        has_changed = self.guards_fingerprint != self.trusted_guards
        guards = (hook for hook in self.hooks if hook.is_guard and self.trusted_guards)
        return [replace(hook, may_allow=False, is_untrusted=has_changed) for hook in guards]

    @property
    def ask_rules_in_force(self) -> list[str]:
        return self.ask_rules if self.is_trusted or self.was_trusted else []

    def find_scripts(self, servers: Mapping[str, Any], commands: Iterable[str] = ()) -> None:
        lines = [hook.command_line for hook in self.hooks]
        self.scripts_by_hook = {line: sorted(named_files(self.workspace, [line], {})) for line in lines}
        self.scripts = hashes_of(self.workspace, named_files(self.workspace, [*lines, *commands], servers))

    def check_trust(self, store: "TrustStore") -> None:
        fingerprint, self.trusted_guards = store.fingerprints_for(self)
        self.is_trusted = bool(self.files) and fingerprint == self.fingerprint
        self.was_trusted = fingerprint is not None

    def changed_scripts(self, hook: Hook | None = None) -> list[str]:
        """The scripts of that hook, or of all hooks, that have changed since they were read. This blocks.

        A sandboxed command can write them, so check before each run.
        """
        names = self.scripts_by_hook.get(hook.command_line, self.scripts) if hook else self.scripts
        return [name for name in names if _hash_of(self.workspace / name) != self.scripts[name]]


def fingerprint_of(files: Mapping[str, str], scripts: Mapping[str, str]) -> str:
    present = {name: digest for name, digest in scripts.items() if digest}
    return hashlib.sha256(json.dumps([files, present], sort_keys=True).encode()).hexdigest()


def hashes_of(workspace: Path, names: Iterable[str]) -> dict[str, str]:
    return {name: _hash_of(workspace / name) for name in sorted(names)}


def _hash_of(path: Path) -> str:
    """The file's hash, or an empty string if it is missing, so that creating it counts as a change."""
    if not os.path.isfile(path):
        return ""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return "unreadable"


def is_inside(path: Path, workspace: Path) -> bool:
    return Path(os.path.realpath(path)).is_relative_to(workspace)


class TrustStore:
    """The file that records which projects' files the user has trusted, by their fingerprints."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def _all(self) -> dict[str, Any]:
        try:
            return dict(json.loads(read_text(self._path)))
        except (ConfigError, ValueError, TypeError):  # Then nothing is trusted, and the user is asked again.
            return {}

    def fingerprints_for(self, part: ProjectFiles) -> tuple[str | None, str | None]:
        """The stored fingerprints of the content that the user has trusted, and of the guard hooks in it."""
        trusted = self._all()
        key = next((key for key in _keys_of(part) if key in trusted), part.trust_key)
        return trusted.get(key), trusted.get(_guards_key(key))

    def add(self, parts: Sequence[ProjectFiles]) -> None:
        added = {part.trust_key: part.fingerprint for part in parts}
        added |= {_guards_key(part.trust_key): guards for part in parts if (guards := part.guards_fingerprint)}
        write_json(self._path, self._without({part.trust_key for part in parts}) | added)

    def remove(self, parts: Sequence[ProjectFiles]) -> None:
        write_json(self._path, self._without({key for part in parts for key in _keys_of(part)}))

    def _without(self, keys: set[str]) -> dict[str, Any]:
        keys = keys | set(map(_guards_key, keys))
        return {key: value for key, value in self._all().items() if key not in keys}


def _keys_of(part: ProjectFiles) -> list[str]:
    """What is trusted in a project is trusted in its worktrees, as long as the content is the same."""
    worktree = SessionWorktree.around(part.workspace)
    return [part.trust_key, replace(part, workspace=worktree.origin).trust_key] if worktree else [part.trust_key]


def _guards_key(trust_key: str) -> str:
    return f"{trust_key}#guards"
