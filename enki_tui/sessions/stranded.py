"""Finds the sessions whose folder is gone, and works out what that folder is called now. Everything here blocks."""

import contextlib
import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from enki_tui.core.entries import Note, Reply
from enki_tui.core.errors import EnkiballError
from enki_tui.sessions.departure import Departure, departure_of
from enki_tui.sessions.record import Record
from enki_tui.sessions.repository import SessionRepository, is_gone, record_of

_SESSIONS_READ = 5
_ENTRIES_READ = 300
_CONVINCING_FILES = 3  # One or two, such as a README, are found in any project.
_RECENT_SECONDS = 30 * 24 * 3600


@dataclass(frozen=True)
class MovedFolder:
    """A folder that has sessions but is gone, and the evidence for where it is now."""

    old: Path
    new: Path  # The best guess: the working folder, or one above or below it.
    sessions: Sequence[Record]  # The newest first.
    files_named: int  # How many files its latest sessions mention.
    files_found: int  # How many of those exist in the new folder.

    @property
    def likelihood(self) -> tuple[bool, int, bool, bool, float]:
        return self._is_linked, self.files_found, self.old.name == self.new.name, self._is_sibling, self.last_used

    @property
    def is_plausible(self) -> bool:
        """Whether to offer this move. Weak evidence expires after a month, or deleted folders would always show."""
        if self._is_linked or self.old.name == self.new.name or self.files_found >= _CONVINCING_FILES:
            return True
        if self.last_used < time.time() - _RECENT_SECONDS:
            return False
        was_temporary = self.old.is_relative_to(_temporary()) and not self.new.is_relative_to(_temporary())
        return self.files_found > 0 or self._is_sibling or not (self.files_named or was_temporary)

    @property
    def last_used(self) -> float:
        return _written_at(self.sessions[0])

    @property
    def _is_linked(self) -> bool:
        return os.path.realpath(self.old) == str(self.new)

    @property
    def _is_sibling(self) -> bool:
        return self.old.parent == self.new.parent != _temporary()


def plausible_moves(repository: SessionRepository) -> list[MovedFolder]:
    """The folders that the working folder may once have been, the likeliest first."""
    moves = (_moved(old, records, repository.cwd) for old, records in _stranded_by_folder(repository).items())
    here = [move for move in moves if move.new == repository.cwd and move.is_plausible]
    return sorted(here, key=lambda move: move.likelihood, reverse=True)


def move_of(repository: SessionRepository, record: Record, departure: Departure) -> MovedFolder:
    """The move that this session is part of, with the sessions that moved with it and those still stranded."""
    logs = (file.with_suffix(".jsonl") for file in repository.root.glob("*/*.departure"))
    records = {log: Record(log) for log in logs if _size(log) and _left_with(log, departure)}
    old = Path(departure.folder)
    records |= {other.path: other for other in (*_stranded_by_folder(repository).get(old, ()), record)}
    return _moved(old, sorted(records.values(), key=_written_at, reverse=True), repository.cwd)


def belongs_further_down(repository: SessionRepository, record: Record, departure: Departure) -> bool:
    """Whether a session that a parent folder has adopted more likely belongs to a folder below that one."""
    old = Path(departure.folder)
    holder = Path(record.folder())
    if holder == repository.cwd:
        return False
    move = move_of(repository, record, departure)
    if holder not in move.new.parents:
        return False
    names = _names_in(move.sessions, old)
    # The home folder, say, is rarely the new location of a project that was in it.
    return holder in old.parents or _match_score(old, names, move.new) > _match_score(old, names, holder)


def _left_with(log: Path, departure: Departure) -> bool:
    own = departure_of(log)
    return own is not None and own.id == departure.id


def _stranded_by_folder(repository: SessionRepository) -> dict[Path, list[Record]]:
    groups = [list(log_dir.glob("*.jsonl")) for log_dir in repository.root.glob("*/") if os.access(log_dir, os.R_OK)]
    imported = {log.stem for logs in groups for log in logs}
    groups += ([file] for file in repository.root.glob("*.json") if file.stem not in imported)
    folders: dict[Path, list[Record]] = {}
    for files in groups:
        records = [record_of(file) for file in files if _size(file)]
        # All logs in one directory have the same workspace, so one readable header is enough.
        for record in records:
            with contextlib.suppress(EnkiballError):
                if folder := record.folder():
                    if repository.is_stranded(record):
                        folders.setdefault(Path(folder), []).extend(records)
                    break
    return {folder: sorted(records, key=_written_at, reverse=True) for folder, records in folders.items()}


def _moved(old: Path, records: Sequence[Record], cwd: Path) -> MovedFolder:
    names = _names_in(records, old)
    new = max(_candidate_folders(old, cwd), key=lambda folder: _match_score(old, names, folder))
    return MovedFolder(old, new, records, len(names), _found_in(new, names))


def _names_in(records: Sequence[Record], old: Path) -> set[Path]:
    return {name for record in records[:_SESSIONS_READ] for name in _files_named(record, old)}


def _found_in(folder: Path, names: set[Path]) -> int:
    return sum(1 for name in names if os.path.lexists(folder / name))


def _match_score(old: Path, names: set[Path], folder: Path) -> tuple[bool, int, bool, bool]:
    """A sort key for how likely `folder` is to be the new location of `old`."""
    is_linked = folder != old and os.path.realpath(old) == str(folder)
    is_renamed_repository = folder.parent == old.parent and os.path.lexists(folder / ".git")
    return is_linked, _found_in(folder, names), folder.name == old.name, is_renamed_repository


def _candidate_folders(old: Path, cwd: Path) -> Iterator[Path]:
    """Where `old` may be now, likeliest first. The user may be in a subfolder, or the session may have begun in one."""
    yield cwd
    yield from (parent for parent in cwd.parents if parent not in old.parents)
    for parent in filter(is_gone, old.parents):
        below = cwd / old.relative_to(parent)
        if os.path.isdir(below) and os.path.realpath(below) == str(below):
            yield below


def _files_named(record: Record, folder: Path) -> Iterator[Path]:
    """The files that the session's latest calls and checkpoints mention, relative to its folder."""
    names: list[object] = []
    with contextlib.suppress(EnkiballError):
        for entry in islice(record.backwards(), _ENTRIES_READ):
            if isinstance(entry, Reply):
                names += ((call.parsed_or_none() or {}).get("path") for call in entry.calls)
            elif isinstance(entry, Note) and isinstance(files := entry.data.get("files"), list):
                names += files
    for path in (Path(os.path.normpath(folder / name)) for name in names if isinstance(name, str)):
        if folder in path.parents:
            yield path.relative_to(folder)


def _temporary() -> Path:
    return Path(os.path.realpath(tempfile.gettempdir()))


def _size(file: Path) -> int:
    try:
        return file.stat().st_size
    except OSError:
        return 0


def _written_at(record: Record) -> float:
    try:
        return record.path.stat().st_mtime
    except OSError:
        return 0
