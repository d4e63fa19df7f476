"""The session repository joined with its index."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from enki_tui.core.errors import ConfigError
from enki_tui.sessions.family import children_folder
from enki_tui.sessions.record import Record
from enki_tui.sessions.repository import SessionRepository

if TYPE_CHECKING:
    from enki_tui.sessions.index import Index


class Sessions(SessionRepository):
    @cached_property
    def index(self) -> "Index":
        from enki_tui.sessions.index import Index  # Most runs never need SQLite.

        return Index(self)

    def move_to(self, root: Path) -> None:
        self.root = root
        vars(self).pop("index", None)

    def resolve(self, name: str) -> Record:
        """By id, or by place in the listing, from 1. Blocking."""
        if not (name.isascii() and name.isdigit() and len(name) < 8):
            return self.find(name)
        listed = self.index.listing()
        if not 1 <= int(name) <= len(listed):
            raise ConfigError(f"There is no session number {name}; the list has {len(listed)}.")
        return self.find(listed[int(name) - 1].id)

    def delete(self, record: Record) -> None:
        super().delete(record)
        self.index.sweep(children_folder(record.path))
