"""The stored sessions of a folder, for those who need no model and no settings."""

import contextlib
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from enki_tui.agent.sessions import Sessions
from enki_tui.core.errors import EnkiballError
from enki_tui.sessions.record import Record

if TYPE_CHECKING:
    from enki_tui.sessions.index import Listed

__all__ = ["Sessions", "moved_folder_hints", "sessions_of"]


def moved_folder_hints(sessions: Sessions) -> list[str]:
    """How to go on with the sessions of a folder that is gone, and may have become this one."""
    from enki_tui.agent.adoption import adoption_hints

    return adoption_hints(sessions)


def sessions_of(root: Path, workspace: Path | None) -> list["Listed"]:
    """Of that very folder, or with None of every folder. The newest first. Blocking."""
    found: list[Listed] = []
    for folder in [workspace] if workspace else _workspaces_in(root):
        sessions = Sessions(root, folder)
        for item in sessions.index.listing():
            if sessions.path_for(item.id).exists() or (item.cwd == str(folder) and (root / f"{item.id}.json").exists()):
                found.append(replace(item, cwd=str(folder)))
    return sorted(found, key=lambda item: (item.updated, item.id), reverse=True)


def _workspaces_in(root: Path) -> list[Path]:
    folders = set()
    for shelf in root.glob("*/"):
        for log in shelf.glob("*.jsonl"):
            with contextlib.suppress(EnkiballError):
                folders.add(Path(Record(log).folder()))
                break
    return [folder for folder in folders if folder.is_absolute()]
