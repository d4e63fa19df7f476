"""Keeps what was in the prompt when the app ended, for when its session is opened again."""

import contextlib
from pathlib import Path

from enki_tui.core.text import well_formed
from enki_tui.runtime.session_actions import SessionActions
from enki_tui.sessions.repository import folder_key
from enki_tui.sessions.storage import make_private_folder, open_private


def _file_of(session: SessionActions) -> Path:
    """A session with no message is not stored, so its draft is for the next one in that folder."""
    return session.store.root / "drafts" / (session.id if session.log.started else folder_key(session.workspace))


def save_draft(session: SessionActions, text: str) -> None:
    with contextlib.suppress(OSError):
        make_private_folder((file := _file_of(session)).parent)
        with open(file, "w", encoding="utf-8", opener=open_private) as opened:
            opened.write(well_formed(text))


def take_draft(session: SessionActions) -> str:
    with contextlib.suppress(OSError):
        text = (file := _file_of(session)).read_text("utf-8", "replace")
        file.unlink()
        return text
    return ""
