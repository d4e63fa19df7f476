"""Where the worktrees of --worktree are, and which project each stands for."""

import contextlib
import glob
import hashlib
import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatch
from itertools import takewhile
from pathlib import Path
from urllib.parse import quote

from enki_tui.config.app_paths import AppPaths

_RECORD = ".worktree.json"
_COPIES = "copies.json"
_WHOLE_PATH = re.compile(r"(?P<tool>[^(]+)\(\s*(?P<path>~?/.*)\)")


@dataclass(frozen=True)
class SessionWorktree:
    """Its folder holds the worktree, and beside that what the session's own commands must not change."""

    folder: Path
    name: str  # Also its branch's.
    origin: Path  # The workspace from which it was made.
    top: Path  # Of that workspace's repository.

    @classmethod
    def planned(cls, origin: Path, top: Path, name: str) -> "SessionWorktree":
        return cls(_folder_for(origin) / quote(name, safe=""), name, origin, top)

    @classmethod
    def all_of(cls, origin: Path) -> list["SessionWorktree"]:
        return list(filter(None, map(cls._read, sorted(_folder_for(origin).glob("*")))))

    @classmethod
    def around(cls, workspace: Path) -> "SessionWorktree | None":
        root = AppPaths.find().session_worktrees
        if not workspace.is_relative_to(root):
            return None
        found = cls._read(root.joinpath(*workspace.relative_to(root).parts[:2]))
        return found if found and found.workspace == workspace else None

    @classmethod
    def _read(cls, folder: Path) -> "SessionWorktree | None":
        with contextlib.suppress(OSError, ValueError, TypeError):
            name, origin, top = json.loads((folder / _RECORD).read_bytes())
            return cls(folder, name, Path(origin), Path(top))
        return None

    def save(self) -> None:
        (self.folder / _RECORD).write_text(json.dumps([self.name, str(self.origin), str(self.top)]))

    @property
    def own_files(self) -> Path:
        """What making and merging it leaves."""
        return self.folder / ".enkiball-files"

    @property
    def tree(self) -> Path:
        return self.folder / (self.top.name or "root")

    @property
    def workspace(self) -> Path:
        return self.tree / self.origin.relative_to(self.top)

    def record_copies(self, names: Iterable[str]) -> None:
        (self.own_files / _COPIES).write_text(json.dumps({name: self._version(name) for name in names}))

    def untouched_copies(self) -> list[str]:
        """The files that were copied in and have not changed since. They are not the session's work."""
        with contextlib.suppress(OSError, ValueError):
            copies = json.loads((self.own_files / _COPIES).read_bytes())
            return [name for name, version in copies.items() if version == self._version(name)]
        return []

    def _version(self, name: str) -> str:
        with contextlib.suppress(OSError):
            status = os.lstat(self.workspace / name)
            return f"{status.st_size} {status.st_mtime_ns}"
        return ""

    def with_copies(self, rules: list[str]) -> list[str]:
        """A rule that names a file of the project by its whole path is about the worktree's copy too."""
        copies = []
        for rule in rules:
            if (whole := _WHOLE_PATH.fullmatch(rule)) and (rest := _below(self.top, whole["path"])) is not None:
                copies.append(f"{whole['tool']}({glob.escape(str(self.tree))}/{rest or '**'})")
        return [*rules, *copies]


def _below(top: Path, pattern: str) -> str | None:
    """What is left of the glob inside `top`, or None if it does not lead there. It may lead there through a link."""
    parts = Path(os.path.expanduser(pattern)).parts
    if Path(*parts).is_relative_to(top):
        return "/".join(parts[len(top.parts) :])
    fixed = list(takewhile(lambda part: not set(part) & set("*?[{"), parts))
    parts = (*Path(os.path.realpath(Path(*fixed))).parts, *parts[len(fixed) :])
    for index, name in enumerate(top.parts):
        if index < len(parts) and parts[index] == "**":
            return "/".join(parts[index:])
        if index == len(parts) or not (name == parts[index] or fnmatch(name, parts[index])):
            return None
    return "/".join(parts[len(top.parts) :])


def _folder_for(origin: Path) -> Path:
    return AppPaths.find().session_worktrees / hashlib.sha256(os.fsencode(origin)).hexdigest()[:12]
