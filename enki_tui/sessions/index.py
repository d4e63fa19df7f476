"""The SQLite index of the sessions. It holds nothing that the logs do not, and rebuilds itself if it is damaged."""

import contextlib
import math
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from enki_tui.core.entries import UserMessage
from enki_tui.core.errors import EnkiballError
from enki_tui.core.history import title_in
from enki_tui.core.text import one_line, well_formed
from enki_tui.core.timeline import turns_of
from enki_tui.sessions import passages, search, unindexed
from enki_tui.sessions.query import TOKENIZER, Query
from enki_tui.sessions.repository import EARLIER_INDEX, INDEX, SessionRepository, record_of
from enki_tui.sessions.storage import open_private

Result = TypeVar("Result")
Search = Callable[[sqlite3.Connection, Mapping[int, str]], Result]  # It gets each session's number and id.
_BUSY_SECONDS = 60
_INDEXING_SECONDS = 1  # In one search of the sessions. Those that are left are read through, which is far quicker.
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS sessions (
    number INTEGER PRIMARY KEY AUTOINCREMENT, shelf BLOB, name BLOB,
    described TEXT, cwd TEXT, title TEXT, prompt TEXT, created TEXT, updated TEXT, turns INT, forked_from TEXT,
    indexed TEXT, offset INT DEFAULT 0, seam BLOB, UNIQUE (shelf, name));
CREATE TABLE IF NOT EXISTS passages (
    id INTEGER PRIMARY KEY, entry INT, start INT, place INT, kind TEXT, label TEXT, text TEXT);
CREATE INDEX IF NOT EXISTS passages_by_entry ON passages (entry);
CREATE INDEX IF NOT EXISTS passages_by_place ON passages (place) WHERE place IS NOT NULL;
CREATE VIRTUAL TABLE IF NOT EXISTS words USING fts5(text, subject, kind, content='', tokenize='{TOKENIZER}');
CREATE TABLE IF NOT EXISTS vectors (passage INTEGER PRIMARY KEY, embedder TEXT, vector BLOB);
"""
_DESCRIPTION = "cwd, title, prompt, created, updated, turns, forked_from"


@dataclass(frozen=True, slots=True)
class Listed:
    """A session as it is shown in a listing or a search result."""

    id: str
    cwd: str
    name: str  # The title, if it has one.
    prompt: str  # The start of the first message.
    created: str
    updated: str
    turns: int
    forked_from: str
    match: str = ""  # An excerpt, in the answer to a query.

    @property
    def title(self) -> str:
        return self.name or self.prompt or "(empty)"


@dataclass(slots=True)
class _IndexedFile:
    number: int
    folder: Path
    name: str
    stamp: str  # The file's size and modification time.
    indexed: str | None  # The stamp that the file had when it was last indexed in full.
    listed: Listed | None = None


class Index:
    """Lists and searches sessions. Every method blocks, and may be called from any thread."""

    def __init__(self, repository: SessionRepository) -> None:
        self._repository = repository
        self._path = repository.root / INDEX
        self.unreadable: dict[Path, str] = {}
        self.is_temporary = False  # The last use could not write the file, and kept nothing.

    def listing(self, query: str = "", stop: threading.Event | None = None) -> list[Listed]:
        """The sessions in scope, the newest first; with a query, those that hold all its words."""

        def work(db: sqlite3.Connection) -> list[Listed]:
            scope = self._scope(db)
            listed = {known.number: known.listed for known in scope if known.listed}
            if not query.strip():
                return list(listed.values())
            behind = self._catch_up(db, scope, stop, seconds=_INDEXING_SECONDS)
            names = {number: f"{item.id} {item.name}" for number, item in listed.items()}
            found = self._read_through(behind, query, names, stop)
            for known in behind:
                names.pop(known.number, None)
            found |= search.sessions_with(db, query, names)
            return [replace(item, match=found[number]) for number, item in listed.items() if number in found]

        return self._with_database(work)

    def search(
        self, logs: Sequence[Path], work: Search[Result], stop: threading.Event, *, everywhere: bool = False
    ) -> Result:
        """Bring the index of these logs up to date, or of all in scope too, and search it."""

        def run(db: sqlite3.Connection) -> Result:
            scope = [known for path in logs for known in self._rows(db, path.parent, [path.name])]
            if everywhere:
                scope += self._scope(db)
            self._catch_up(db, scope, stop)
            return work(db, {known.number: known.name.rpartition(".")[0] for known in scope})

        return self._with_database(run)

    def catch_up(self, log: Path, stop: threading.Event) -> None:
        self.search([log], lambda db, sessions: None, stop)

    def sweep(self, *folders: Path) -> None:
        """Erase from the index every trace of the sessions whose logs were deleted."""

        def work(db: sqlite3.Connection) -> None:
            self._scope(db)
            for folder in folders:
                self._sync_directory(db, folder, ".jsonl")
            db.execute("INSERT INTO words(words) VALUES ('optimize')")  # Until then, deleted words are only marked.
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

        _delete(self._path.with_name(EARLIER_INDEX))  # An earlier release may have made it again.
        self._with_database(work)

    def _with_database(self, work: Callable[[sqlite3.Connection], Result]) -> Result:
        for _ in range(2):
            try:
                with contextlib.suppress(FileExistsError):  # SQLite would make it readable by all.
                    os.close(open_private(str(self._path), os.O_CREAT | os.O_EXCL))
                    _delete(self._path.with_name(EARLIER_INDEX))
                result = _run(str(self._path), work)
            except (OSError, sqlite3.Error, UnicodeError) as error:
                if not _is_corruption(error):
                    break
                _delete(self._path)
            else:
                self.is_temporary = False
                return result
        self.is_temporary = True
        return _run(":memory:", work)  # The folder is read-only or full: slower, but the same answer.

    def _scope(self, db: sqlite3.Connection) -> list[_IndexedFile]:
        repository = self._repository
        own = [
            known
            for folder in repository.folders
            for known in self._sync_directory(db, repository.shelf(folder), ".jsonl")
        ]
        taken = {known.name for known in own}
        folders = set(map(str, repository.folders))
        # A .json file of 0.1.4 is hidden once it has been imported as a .jsonl log.
        old = [known for known in self._sync_directory(db, repository.root, ".json") if f"{known.name}l" not in taken]
        scope = [*own, *(known for known in old if known.listed and known.listed.cwd in folders)]
        return sorted(scope, key=lambda known: (known.listed.updated if known.listed else "", known.name), reverse=True)

    def _sync_directory(self, db: sqlite3.Connection, folder: Path, suffix: str) -> list[_IndexedFile]:
        names = [name for name in (os.listdir(folder) if folder.is_dir() else ()) if name.endswith(suffix)]
        present = set(map(os.fsencode, names))
        for number, name in db.execute("SELECT number, name FROM sessions WHERE shelf = ?", [_key(folder)]).fetchall():
            if name not in present and not (folder / os.fsdecode(name)).exists():
                with passages.transaction(db):
                    passages.forget(db, number)
                    db.execute("DELETE FROM sessions WHERE number = ?", [number])
        return self._rows(db, folder, names, describe=True)

    def _rows(
        self, db: sqlite3.Connection, folder: Path, names: Sequence[str], describe: bool = False
    ) -> list[_IndexedFile]:
        select = f"SELECT name, number, indexed, described, {_DESCRIPTION} FROM sessions WHERE shelf = ?"
        rows = {os.fsdecode(row[0]): row[1:] for row in db.execute(select, [_key(folder)])}
        found = []
        for name in names:
            try:
                status = os.stat(f"{folder}/{name}")
            except OSError:
                continue
            number, indexed, described, *description = rows.get(name) or (_insert_session(db, folder, name), None, None)
            known = _IndexedFile(number, folder, name, f"{status.st_size} {status.st_mtime_ns}", indexed)
            if describe and described != known.stamp:
                description = self._describe(db, known)
            if describe and description and status.st_size:
                known.listed = Listed(name.rpartition(".")[0], *description)
            found.append(known)
        return found

    def _describe(self, db: sqlite3.Connection, known: _IndexedFile) -> list[object]:
        record = record_of(known.folder / known.name)
        try:
            header = record.header()
            outline = record.outline()
            last = next(record.backwards(), None)
        except EnkiballError as error:
            self.unreadable[record.path] = str(error)
            return []
        prompt = next((entry.text for entry in outline if isinstance(entry, UserMessage)), "")
        cwd = well_formed(record.folder())
        created, origin = (well_formed(str(header.get(key, ""))) for key in ("time", "forked_from"))
        title = one_line(title_in(reversed(outline)), 200)
        updated = max(last.time if last else "", created)
        description = [cwd, title, one_line(prompt, 80), created, updated, len(turns_of(outline)), origin]
        update = f"UPDATE sessions SET (described, {_DESCRIPTION}) = (?, ?, ?, ?, ?, ?, ?, ?) WHERE number = ?"
        db.execute(update, [known.stamp, *description, known.number])
        return description

    def _catch_up(
        self,
        db: sqlite3.Connection,
        scope: Sequence[_IndexedFile],
        stop: threading.Event | None,
        seconds: float = math.inf,
    ) -> list[_IndexedFile]:
        """Returns those for which there was no time."""
        deadline = time.monotonic() + seconds
        behind = []
        for known in (known for known in scope if known.indexed != known.stamp):
            if time.monotonic() > deadline:
                behind.append(known)
                continue
            try:
                record = record_of(known.folder / known.name)
                passages.catch_up(db, known.number, record, known.stamp, stop or threading.Event())
            except EnkiballError as error:
                self.unreadable[known.folder / known.name] = str(error)
        return behind

    def _read_through(
        self, files: Sequence[_IndexedFile], text: str, names: Mapping[int, str], stop: threading.Event | None
    ) -> dict[int, str]:
        query = Query(text)
        found = {}
        for known in files:
            if stop and stop.is_set():
                raise passages.Stopped
            try:
                excerpt = unindexed.excerpt(record_of(known.folder / known.name), query, names.get(known.number, ""))
            except EnkiballError as error:
                self.unreadable[known.folder / known.name] = str(error)
            else:
                if excerpt is not None:
                    found[known.number] = excerpt
        return found


def _run(path: str, work: Callable[[sqlite3.Connection], Result]) -> Result:
    with contextlib.closing(sqlite3.connect(path, timeout=_BUSY_SECONDS, isolation_level=None)) as db:
        if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'words'").fetchone():
            db.executescript(f"PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL; BEGIN IMMEDIATE; {_SCHEMA} COMMIT")
        db.executescript("PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON")
        db.create_function("spaced", 1, passages.spaced)
        return work(db)


def _delete(database: Path) -> None:
    for suffix in ("", "-wal", "-shm"):
        with contextlib.suppress(OSError):
            os.unlink(f"{database}{suffix}")


def _is_corruption(error: Exception) -> bool:
    """Whether the error means that the database is corrupt, rather than busy or not writable."""
    if isinstance(error, OSError):
        return False
    harmless = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_FULL, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN)
    primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return primary_code not in harmless


def _insert_session(db: sqlite3.Connection, folder: Path, name: str) -> int:
    key = [_key(folder), os.fsencode(name)]
    db.execute("INSERT OR IGNORE INTO sessions (shelf, name) VALUES (?, ?)", key)
    return int(db.execute("SELECT number FROM sessions WHERE shelf = ? AND name = ?", key).fetchone()[0])


def _key(folder: Path) -> bytes:
    return os.fsencode(folder.name)
