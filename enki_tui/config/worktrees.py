"""Where the worktrees of --worktree are, and which project each stands for."""

import contextlib
import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from enki_tui.config.app_paths import AppPaths

_RECORD = ".worktree.json"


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

    def with_copies(self, rules: list[str]) -> list[str]:
        """A rule that names a file of the project by its whole path is about the worktree's copy too."""
        home = os.path.realpath(Path.home())
        spellings = {f"{self.top}/", f"{self.top}/".replace(f"{home}/", "~/", 1)}
        copies = (rule.replace(old, f"{self.tree}/") for rule in rules for old in spellings if old in rule)
        return [*rules, *copies]


def _folder_for(origin: Path) -> Path:
    return AppPaths.find().session_worktrees / hashlib.sha256(os.fsencode(origin)).hexdigest()[:12]
