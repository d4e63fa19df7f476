"""Finds, starts, resumes, forks, moves and deletes the sessions of one working folder."""

import contextlib
import hashlib
import os
import re
import secrets
import shutil
import stat
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from enki_tui.core.errors import ConfigError, EnkiballError
from enki_tui.sessions.blobs import BlobFolder
from enki_tui.sessions.departure import departure_of
from enki_tui.sessions.family import copy_related_files, delete_related_files, write_folder_file
from enki_tui.sessions.record import Record
from enki_tui.sessions.session import Session, header_line, lock
from enki_tui.sessions.storage import new_file, storage_errors

INDEX = "index-2.sqlite"  # Another schema gets another name, so that two releases can run side by side.
EARLIER_INDEX = "index-1.sqlite"


class SessionRepository:
    """Creates, finds and moves sessions. One is in scope in the folder where it began, and in those below."""

    def __init__(self, root: Path, cwd: Path) -> None:
        self.root = root
        self.cwd = cwd

    @property
    def folders(self) -> tuple[Path, ...]:
        return (self.cwd, *self.cwd.parents)

    @property
    def own_files(self) -> tuple[Path, ...]:
        indexes = (self.root / f"{name}{end}" for name in (INDEX, EARLIER_INDEX) for end in ("", "-wal", "-shm"))
        return (*map(self.shelf, self.folders), *indexes)

    def shelf(self, folder: Path) -> Path:
        """The directory that holds the logs of this working folder."""
        return self.root / folder_key(folder)

    def new(self, session_id: str = "") -> Session:
        return Session(self.path_for(session_id or new_id()), self.cwd)

    def newest(self) -> Record | None:
        """The session of this very folder that was written to last."""
        with storage_errors(self.root):
            files = [(file.stat(), file) for file in (*self.shelf(self.cwd).glob("*.jsonl"), *self.root.glob("*.json"))]
        for _, file in sorted(((status.st_mtime_ns, file) for status, file in files if status.st_size), reverse=True):
            if file.suffix == ".jsonl":
                return Record(file)
            if _folder_of(file) == self.cwd:
                with contextlib.suppress(ConfigError):  # Its log has since moved to another folder.
                    return self.find(file.stem)
        return None

    def find(self, session_id: str) -> Record:
        """The session with this id, if it is in scope or can be adopted by this folder."""
        if _can_be_id(session_id):
            with storage_errors(self.root):
                for folder in self.folders:
                    if (log := self.shelf(folder) / f"{session_id}.jsonl").is_file():
                        return Record(log)
                for file in (*self.root.glob(f"*/{session_id}.jsonl"), *self.root.glob(f"{session_id}.json")):
                    record = record_of(file)
                    home = record.folder()
                    if file.suffix == ".json" and (not home or Path(home) in self.folders):
                        return record
                    if self.is_stranded(record) or self.may_move_again(record):
                        return record
                    where = os.path.realpath(home) if _is_a_path(home) else "another folder"
                    raise ConfigError(f"Session {session_id} belongs to {where}. Resume it from there, or with --cwd.")
        raise ConfigError(f"There is no session {session_id!r}.")

    def is_stranded(self, record: Record) -> bool:
        """Whether its folder is gone, or is now only a link to a folder that is in scope."""
        if record.path.parent in map(self.shelf, self.folders):
            return False
        home = record.folder()
        if not _is_a_path(home) or Path(home) in self.folders:
            return False
        if record.path.suffix == ".jsonl" and record.path.parent != self.shelf(Path(home)):
            return False  # Somebody put it there by hand, so its header says nothing about its folder.
        return is_gone(Path(home)) or Path(os.path.realpath(home)) in self.folders

    def may_move_again(self, record: Record) -> bool:
        """Whether the session's folder may be the wrong one: it adopted the session, or replaced the original."""
        if (departure := departure_of(record.path)) is None:
            return False
        lost = Path(departure.folder)
        if departure.is_replaced or is_gone(lost) or Path(os.path.realpath(lost)) in self.cwd.parents:
            return True
        with contextlib.suppress(OSError):
            return Path(os.path.realpath(lost)) == self.cwd and any(lost.iterdir())  # It has been put back.
        return False

    def resume(self, session_id: str) -> Session:
        return self.open(self.find(session_id))

    def open(self, record: Record) -> Session:
        if self.is_stranded(record):
            raise ConfigError(f"Session {record.id} belongs to {record.folder()}, which is gone.")
        return Session.resume(self._own_log(record).path, self.cwd)

    def fork(self, record: Record, last_entry: int, turn: int) -> Session:
        """Start a new session with a copy of the log up to that entry."""
        record = self._own_log(record)
        path = self.path_for(new_id())
        with new_file(path) as copy, record.path.open("rb") as original:
            copy.write(header_line(path.stem, self.cwd, forked_from=record.id, at_turn=turn))
            left = record.end_of(last_entry) - (len(original.readline()) if record.header() else 0)
            while left > 0 and (chunk := original.read(min(left, 1 << 20))):
                left -= copy.write(chunk)
            copy_related_files(record.path, path)
        return Session.resume(path, self.cwd)

    def delete(self, record: Record) -> None:
        if record.path.suffix == ".json":
            raise ConfigError(f"Enkiball never changes a file of 0.1.4. To remove this session, delete {record.path}.")
        with self.locked(record):
            record.path.unlink()
            delete_related_files(record.path)

    @contextlib.contextmanager
    def locked(self, record: Record) -> Iterator[None]:
        """Hold the session's lock. Fails if the session is open."""
        with storage_errors(record.path), record.path.open("rb") as log:
            lock(log, record.id)
            yield

    def move(self, record: Record, folder: Path) -> Record:
        """Move a session that the caller has locked. After a kill, the session is complete in one of the folders."""
        path = self.path_for(record.id, str(folder))
        if path.exists():
            raise ConfigError(f"{path} exists already.")
        write_folder_file(path, folder)
        if record.path.suffix == ".json":
            written = record.path.stat().st_mtime_ns
            os.utime(self._own_log(record, str(folder)).path, ns=(written, written))  # --continue goes by that time.
        else:
            copy_related_files(record.path, path)
            record.path.rename(path)
            delete_related_files(record.path)
        return Record(path)

    def remove_shelf_if_empty(self, folder: Path) -> None:
        if not any(self.shelf(folder).glob("*.jsonl")):
            shutil.rmtree(self.shelf(folder), ignore_errors=True)

    def path_for(self, session_id: str, folder: str | None = None) -> Path:
        if not _can_be_id(session_id):
            raise ConfigError(f"{session_id[:80]!r} cannot be a session's id.")
        return self.shelf(Path(folder or self.cwd)) / f"{session_id}.jsonl"

    def _own_log(self, record: Record, folder: str = "") -> Record:
        """The session's log. A file of 0.1.4 is first imported into a log of the same id, which then replaces it."""
        if record.path.suffix == ".jsonl":
            return record
        from enki_tui.sessions.old_format import OldRecord

        path = self.path_for(record.id, folder or record.folder())
        with new_file(path) as log:
            log.write(OldRecord(record.path, BlobFolder(path.with_suffix(".blobs"))).as_log)
        return Record(path)


def new_id() -> str:
    return f"{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(4)}"


def _can_be_id(text: str) -> bool:
    return bool(re.fullmatch(r"[^/\0*?\[]{1,200}", text)) and len(os.fsencode(text)) < 240


def _is_a_path(text: str) -> bool:
    return os.path.isabs(text) and "\0" not in text


def is_gone(folder: Path) -> bool:
    """Whether the folder no longer exists. One that merely cannot be entered is not gone."""
    try:
        return not stat.S_ISDIR(folder.stat().st_mode)
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)


def folder_key(folder: Path) -> str:
    label = re.sub(r"[^A-Za-z0-9_-]+", "-", folder.name)[:40].strip("-") or "folder"
    return f"{label}-{hashlib.sha256(os.fsencode(folder)).hexdigest()[:12]}"


def record_of(path: Path) -> Record:
    if path.suffix == ".jsonl":
        return Record(path)
    from enki_tui.sessions.old_format import OldRecord

    return OldRecord(path)


def _folder_of(old_file: Path) -> Path | None:
    with contextlib.suppress(EnkiballError):
        return Path(record_of(old_file).folder())
    return None
