"""Files of a project that count only once the user trusts them, and the record of that trust."""

import hashlib
import json
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from enki_tui.config.files import write_json
from enki_tui.config.hook_settings import Hook
from enki_tui.config.text_files import read_text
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
    is_trusted: bool = False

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

    def check_trust(self, store: "TrustStore") -> None:
        self.is_trusted = bool(self.files) and store.fingerprint_for(self) == self.fingerprint

    def changed_scripts(self) -> list[str]:
        """Blocking. A command in the sandbox can write these, so look before each run on the host."""
        return [name for name, digest in self.scripts.items() if _hash_of(self.workspace / name) != digest]


def fingerprint_of(files: Mapping[str, str], scripts: Mapping[str, str]) -> str:
    present = {name: digest for name, digest in scripts.items() if digest}
    return hashlib.sha256(json.dumps([files, present], sort_keys=True).encode()).hexdigest()


def hashes_of(workspace: Path, names: Iterable[str]) -> dict[str, str]:
    return {name: _hash_of(workspace / name) for name in sorted(names)}


def _hash_of(path: Path) -> str:
    """Empty if there is no such file, so that one which appears is a change too."""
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
    def __init__(self, path: Path) -> None:
        self._path = path

    def _all(self) -> dict[str, Any]:
        try:
            return dict(json.loads(read_text(self._path)))
        except (ConfigError, ValueError, TypeError):  # Then nothing is trusted, and the user is asked again.
            return {}

    def fingerprint_for(self, part: ProjectFiles) -> str | None:
        """Of the content that the user has trusted, if any."""
        return self._all().get(part.trust_key)

    def add(self, parts: Iterable[ProjectFiles]) -> None:
        write_json(self._path, self._all() | {part.trust_key: part.fingerprint for part in parts})

    def remove(self, parts: Iterable[ProjectFiles]) -> None:
        withdrawn = {part.trust_key for part in parts}
        write_json(self._path, {key: value for key, value in self._all().items() if key not in withdrawn})
