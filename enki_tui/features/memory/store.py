"""Stores the memories in SQLite. Unlike the sessions' index, this is their only copy. All methods do blocking I/O."""

import contextlib
import fcntl
import os
import re
import sqlite3
import unicodedata
from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from enki_tui.config.secrets import scrubbed
from enki_tui.core.errors import ConfigError
from enki_tui.core.relevance import STOP_WORDS
from enki_tui.core.text import one_line, plain
from enki_tui.sessions.storage import make_private_folder, open_private

USER = "user"
LONGEST = 2_000
# Frozen format markers: a stored source says by these who wrote the memory, and whether on purpose.
ADDED = "added by you"
EDITED = ", edited by you"
SAVED = "saved in "
APPROVED = ", approved by you"
_ON_PURPOSE = f"(source = '{ADDED}' OR source LIKE '%{EDITED}' OR source LIKE '{SAVED}%')"
_UNAPPROVED = f"(scope = '{USER}' AND source LIKE '{SAVED}%' AND source NOT LIKE '% by you')"
_VERSION = 1
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS memories (
    id INTEGER PRIMARY KEY AUTOINCREMENT, scope TEXT, text TEXT, source TEXT, day TEXT,
    state TEXT, successor INT, embedder TEXT, vector BLOB);
CREATE VIRTUAL TABLE IF NOT EXISTS words USING fts5(text, tokenize='porter unicode61 remove_diacritics 2');
CREATE TABLE IF NOT EXISTS unread (id INTEGER PRIMARY KEY, log BLOB, scope TEXT, after INT, last INT);
PRAGMA user_version = {_VERSION};
"""
_CJK_RUN = re.compile(r"[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]+")


@dataclass(frozen=True)
class Memory:
    """One stored fact or preference, with where and when it was learnt."""

    id: int
    scope: str  # USER, or the project's folder.
    text: str
    source: str
    day: str

    @property
    def is_for_all_projects(self) -> bool:
        return self.scope == USER

    @property
    def is_the_users(self) -> bool:
        """Whether they wrote it, rather than a model."""
        return self.source == ADDED or self.source.endswith(EDITED)

    @property
    def origin(self) -> str:
        return f"{USER if self.scope == USER else 'project'}; {self.source}, {self.day}"

    def __str__(self) -> str:
        return f"#{self.id} {self.text} ({self.origin})"


@dataclass(frozen=True)
class MemoryStore:
    """A view of the database that has the user's memories and those of one project."""

    path: Path
    project: str
    secrets: Callable[[], Sequence[str]]

    def all(self, state: str = "kept") -> list[Memory]:
        """`state` may also be "candidate" or "superseded"."""
        return self._select("state = ? ORDER BY id", state)

    def saved(self) -> list[Memory]:
        """Those that somebody saved on purpose, and those that have superseded such a one."""
        successors = f"SELECT successor FROM memories WHERE {_ON_PURPOSE} AND NOT {_UNAPPROVED}"
        wanted = f"({_ON_PURPOSE} OR id IN ({successors})) AND NOT {_UNAPPROVED}"
        return self._select(f"state = 'kept' AND {wanted} ORDER BY id")

    def unapproved(self) -> list[Memory]:
        """An earlier release let a model save a note for all projects unasked."""
        return self._select(f"state = 'kept' AND {_UNAPPROVED} ORDER BY id")

    def get(self, number: int) -> Memory:
        for memory in self._select("state = 'kept' AND id = ?", number):
            return memory
        raise ConfigError(f"There is no memory #{number}.")

    def matching(self, query: str, most: int) -> list[Memory]:
        """The memories that contain any word of the query, best match first."""
        words = [
            word for word in re.findall(r"[^\W_]+", _with_cjk_bigrams(query[:4_000]).lower()) if word not in STOP_WORDS
        ]
        any_of = " OR ".join(f'"{word}"' for word in list(dict.fromkeys(words))[:200])
        joined = "JOIN (SELECT rowid AS hit, rank FROM words WHERE words MATCH ?) ON hit = id"
        return self._select("state = 'kept' ORDER BY rank LIMIT ?", most, join=(joined, any_of)) if words else []

    def add(self, text: str, source: str, *, for_user: bool = False, state: str = "kept") -> Memory:
        """Add a memory, or return the existing one that has the same text, which from then on counts as saved."""
        text = self._cleaned(text)
        scope = USER if for_user else self.project
        existing = self.all()
        if state != "kept":
            existing += self.all(state)
        for old in existing:
            if _normalised(old.text) == _normalised(text) and old.scope in (scope, USER):
                if state != "kept" or old.is_the_users or (source != ADDED and old in self.saved()):
                    return old
                if old.scope == scope:  # A save for this project approves nothing for the others.
                    self.keep(old, old.text, source)
                    return self.get(old.id)
        memory = (scope, text, source, str(date.today()))
        with self._database() as db:
            insert = "INSERT INTO memories (scope, text, source, day, state) VALUES (?, ?, ?, ?, ?)"
            number = db.execute(insert, (*memory, state)).lastrowid or 0
            db.execute("INSERT INTO words (rowid, text) VALUES (?, ?)", (number, _with_cjk_bigrams(text)))
        return Memory(number, *memory)

    def keep(self, memory: Memory, text: str, source: str, in_place_of: Sequence[Memory] = ()) -> None:
        """Update a memory, or promote a candidate to a kept memory."""
        text = self._cleaned(text)
        with self._database() as db:
            change = "UPDATE memories SET text = ?, source = ?, day = ?, state = 'kept', embedder = NULL WHERE id = ?"
            if db.execute(change, (text, source, str(date.today()), memory.id)).rowcount:
                db.execute("UPDATE words SET text = ? WHERE rowid = ?", (_with_cjk_bigrams(text), memory.id))
                retire = "UPDATE memories SET state = 'superseded', successor = ?1 WHERE ?2 IN (id, successor)"
                db.executemany(retire, [(memory.id, old.id) for old in in_place_of])

    def earlier_forms(self, memory: Memory) -> list[Memory]:
        return self._select("successor = ?", memory.id)

    def delete(self, memory: Memory) -> None:
        """Delete a memory and those that it superseded, leaving no trace in the file."""
        with self._database() as db:
            db.execute(
                "DELETE FROM words WHERE rowid IN (SELECT id FROM memories WHERE ? IN (id, successor))", [memory.id]
            )
            db.execute("DELETE FROM memories WHERE ? IN (id, successor)", [memory.id])
            db.execute("INSERT INTO words(words) VALUES ('optimize')")

    def vectors(self, embedder: str) -> dict[int, "array[float]"]:
        with self._database() as db:
            select = "SELECT id, vector FROM memories WHERE embedder = ? AND scope IN (?, ?)"
            return {number: array("f", vector) for number, vector in db.execute(select, (embedder, USER, self.project))}

    def set_vectors(self, embedder: str, vectors: dict[int, "array[float]"]) -> None:
        with self._database() as db:
            rows = [(embedder, vector.tobytes(), number) for number, vector in vectors.items()]
            db.executemany("UPDATE memories SET embedder = ?, vector = ? WHERE id = ?", rows)

    def note_turn(self, log: Path, after: int, last: int) -> None:
        """Queue the log's entries with ids from `after` (exclusive) to `last` for learning."""
        with self._database() as db:
            db.execute("INSERT INTO unread VALUES (NULL, ?, ?, ?, ?)", (os.fsencode(log), self.project, after, last))

    def unread(self) -> dict[Path, list[range]]:
        """The ids of each session's entries that are still to be learnt from, the oldest session first."""
        sessions: dict[Path, list[range]] = {}
        with self._database() as db:
            for log, after, last in db.execute(
                "SELECT log, after, last FROM unread WHERE scope = ? ORDER BY id", [self.project]
            ):
                sessions.setdefault(Path(os.fsdecode(log)), []).append(range(after + 1, last + 1))
        return sessions

    def mark_read(self, log: Path, last: int) -> None:
        with self._database() as db:
            db.execute("DELETE FROM unread WHERE log = ? AND last <= ?", (os.fsencode(log), last))

    def check_integrity(self) -> None:
        with self._database() as db:
            verdict = db.execute("PRAGMA integrity_check(1)").fetchone()[0]
            if verdict != "ok":
                raise sqlite3.DatabaseError(f"it is damaged ({one_line(verdict, 200)})")
            db.execute("INSERT INTO words(words) VALUES ('integrity-check')")

    def take_over(self, projects: Sequence[str], move_id: str) -> None:
        """Move here the memories of this project's earlier paths, and any that were moved under `move_id` before."""
        if not self.path.exists():
            return
        with self._database() as db:
            db.execute("CREATE TABLE IF NOT EXISTS moved (move TEXT, memory INT, PRIMARY KEY (move, memory))")
            for old in projects:
                db.execute("INSERT OR IGNORE INTO moved SELECT ?, id FROM memories WHERE scope = ?", (move_id, old))
                db.execute("UPDATE unread SET scope = ? WHERE scope = ?", (self.project, old))
            db.execute(
                "WITH taken AS (SELECT id, successor FROM memories JOIN moved ON memory = id WHERE move = ?) "
                "UPDATE memories SET scope = ? "
                "WHERE scope != ? AND id IN (SELECT id FROM taken UNION SELECT successor FROM taken)",
                (move_id, self.project, USER),
            )

    def follow_logs(self, moved: Mapping[Path, Path]) -> None:
        """Point the learning queue at the new paths of logs that have moved to this project."""
        if self.path.exists():
            with self._database() as db:
                rows = [(os.fsencode(new), self.project, os.fsencode(old)) for old, new in moved.items()]
                db.executemany("UPDATE unread SET log = ?, scope = ? WHERE log = ?", rows)

    @contextlib.contextmanager
    def learning_lock(self) -> Iterator[bool]:
        """Try to take the learning lock, and yield whether that worked. One lock serves all projects."""
        with contextlib.ExitStack() as stack:
            try:
                lock = stack.enter_context(open(self.path.with_suffix(".lock"), "ab", opener=open_private))
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                has_lock = True
            except OSError as error:
                has_lock = not isinstance(error, BlockingIOError)  # Some file systems have no locks.
            yield has_lock

    def _cleaned(self, text: str) -> str:
        text = " ".join("".join(filter(_is_visible, plain(text))).split())
        if not 0 < len(text) <= LONGEST:
            raise ConfigError(f"A memory has from 1 to {LONGEST:,} characters.")
        return scrubbed(text, self.secrets())

    def _select(self, condition: str, *values: object, join: tuple[str, ...] = ("",)) -> list[Memory]:
        if not self.path.exists():
            return []
        select = f"SELECT id, scope, text, source, day FROM memories {join[0]} WHERE scope IN (?, ?) AND {condition}"
        with self._database() as db:
            return [Memory(*row) for row in db.execute(select, (*join[1:], USER, self.project, *values))]

    @contextlib.contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        try:
            make_private_folder(self.path.parent)
            with contextlib.suppress(FileExistsError):  # SQLite would make it readable by all.
                os.close(open_private(str(self.path), os.O_CREAT | os.O_EXCL))
            with contextlib.closing(sqlite3.connect(self.path, timeout=20)) as db:
                version = db.execute("PRAGMA user_version").fetchone()[0]
                if version > _VERSION:
                    raise ConfigError(f"{self.path} was written by a newer Enkiball.")
                script = "PRAGMA secure_delete = ON;"
                if not version:
                    script += f"BEGIN IMMEDIATE; {_SCHEMA} COMMIT"
                db.executescript(script)
                with db:
                    yield db
        except (OSError, sqlite3.Error, OverflowError) as error:
            raise ConfigError(f"The memories in {self.path} cannot be used: {error}.") from None


def _is_visible(character: str) -> bool:
    """The user must be able to read all that a later session will. Joiners are part of how some scripts are written."""
    is_selector = "\U000e0100" <= character <= "\U000e01ef"
    return character in "\u200c\u200d" or not (is_selector or unicodedata.category(character) in ("Cf", "Co"))


def _with_cjk_bigrams(text: str) -> str:
    """CJK text has no spaces, so index each pair of adjacent characters as a word."""

    def pairs(run: re.Match[str]) -> str:
        return f" {' '.join(run[0][at : at + 2] for at in range(max(len(run[0]) - 1, 1)))} "

    return _CJK_RUN.sub(pairs, text)


def _normalised(text: str) -> str:
    return text.casefold().rstrip(".。")
