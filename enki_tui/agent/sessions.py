"""The session repository joined with its index, and with what follows a session to another folder."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from enki_tui.core.errors import ConfigError
from enki_tui.sessions.family import children_folder
from enki_tui.sessions.record import Record
from enki_tui.sessions.repository import SessionRepository
from enki_tui.sessions.session import Session

if TYPE_CHECKING:
    from enki_tui.sessions.index import Index


class Sessions(SessionRepository):
    """The stored sessions of one folder."""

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

    def open(self, record: Record) -> Session:
        record, news = self.adopt_if_stranded(record)
        session = super().open(record)
        session.warnings += news
        return session

    def adopt_if_stranded(self, record: Record) -> tuple[Record, list[str]]:
        """The session as it is stored afterwards, and warnings for the user. Blocking."""
        if not (self.is_stranded(record) or self.may_move_again(record)):
            return record, []
        from enki_tui.agent.adoption import adopt

        return adopt(self, record)

    def delete(self, record: Record) -> None:
        super().delete(record)
        self.index.sweep(children_folder(record.path))
