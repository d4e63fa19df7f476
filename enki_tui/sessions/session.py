"""One session, open for writing."""

import contextlib
import fcntl
import io
import os
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import IO

from enki_tui.core.conversation import Conversation
from enki_tui.core.entries import Note, ToolResult, TurnEnd
from enki_tui.core.errors import EnkiballError
from enki_tui.core.history import TITLE
from enki_tui.core.ports import AnyEntry
from enki_tui.core.text import counted, to_json, well_formed
from enki_tui.sessions.blobs import BlobFolder
from enki_tui.sessions.family import blob_folder, write_folder_file
from enki_tui.sessions.reader import DAMAGE_NOTE, FORMAT_VERSION, read_header, read_tail
from enki_tui.sessions.storage import make_private_folder, open_private, storage_errors

_LOST_CALL = (
    "[Interrupted: Enkiball stopped before this call's result was recorded. "
    "It may have run in part or in full; check before you repeat it.]"
)


class Session:
    """An open session's log. The file is created with the first entry, so an unused session leaves nothing behind."""

    def __init__(self, path: Path, cwd: Path, after: int = 0, header: Mapping[str, object] | None = None) -> None:
        """Entry ids start above `after`."""
        self.path = path
        self.cwd = cwd
        self.conversation = Conversation()
        self.blobs = BlobFolder(blob_folder(path))
        self.warnings: list[str] = []
        self.created = ""  # For the header, if that is not the time of the first entry.
        self._locked_by = 0
        self._file: io.FileIO | None = None
        self._last_id = after
        self._header = header or {}
        self._torn = False  # The file ends in the middle of a line.
        self._folder_synced = False
        self._size_when_unlocked: int | None = None

    @classmethod
    def resume(cls, path: Path, cwd: Path) -> "Session":
        session = cls(path, cwd)
        try:
            with storage_errors(path):
                session._load(session._open())
            session.recover()
        except BaseException:
            session.close()
            raise
        return session

    @property
    def id(self) -> str:
        return self.path.stem

    @property
    def started(self) -> bool:
        return self._last_id > 0

    @property
    def title(self) -> str:
        note = self.conversation.notes.get(TITLE)
        return str(note.data.get("text", "")) if note else ""

    @property
    def last_id(self) -> int:
        return self._last_id

    def append(self, entry: AnyEntry, parent: int | None = None) -> AnyEntry:
        entry = replace(entry, id=self._last_id + 1, parent=self._last_id if parent is None else parent, time=now())
        with storage_errors(self.path):
            self._write(self._file or self._open(), to_json(entry) + b"\n")
        self._last_id = entry.id
        self.conversation.apply(entry)
        return entry

    def recover(self) -> None:
        """Close a turn that a kill or a full disk left open. Nothing is run again."""
        for call in self.conversation.unanswered:
            self.append(ToolResult(call.id, call.name, _LOST_CALL, "interrupted"))
        if self.conversation.turn_open:
            self.append(TurnEnd("interrupted"))

    def sync(self) -> None:
        if self._file is None:
            return
        with storage_errors(self.path):
            os.fsync(self._file.fileno())
        if not self._folder_synced:
            self._folder_synced = True
            # A new file's name is durable only once its folder is. Some file systems cannot do that.
            with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
                folder = os.open(self.path.parent, os.O_RDONLY)
                stack.callback(os.close, folder)
                os.fsync(folder)

    def close(self) -> None:
        if self._file:
            if self._locked_by == os.getpid():  # A forked child shares the lock, and would keep it.
                fcntl.flock(self._file, fcntl.LOCK_UN)
            self._file.close()
            self._file = None

    def unlock(self) -> None:
        """Let another process go on with it. Once that has added to the log, this object can add nothing more."""
        if self._file:
            self._size_when_unlocked = self._file.seek(0, os.SEEK_END)
            self.close()

    @property
    def has_changed_elsewhere(self) -> bool:
        if self._file or self._size_when_unlocked is None:
            return False
        return not os.path.exists(self.path) or os.path.getsize(self.path) != self._size_when_unlocked

    def lock_again(self) -> None:
        """Raises if another process has it."""
        if self._file is None and self._size_when_unlocked is not None:
            with storage_errors(self.path):
                self._open()

    def _open(self) -> io.FileIO:
        make_private_folder(self.path.parent)
        file = io.FileIO(self.path, "a+", opener=open_private)
        try:
            lock(file, self.id)
            if self.has_changed_elsewhere:
                raise EnkiballError("storage", f"Session {self.id} has gone on in another Enkiball meanwhile.")
        except EnkiballError:
            file.close()
            raise
        self._file = file
        self._size_when_unlocked = None
        self._locked_by = os.getpid()
        return file

    def _load(self, file: io.FileIO) -> None:
        read_header(file, self.path)
        tail = read_tail(file)
        self.conversation = Conversation(tail.entries)
        self._last_id = tail.last_id
        size = file.seek(0, os.SEEK_END)
        self._torn = size > 0 and os.pread(file.fileno(), 1, size - 1) != b"\n"
        if tail.new_damage:
            lines = counted(len(tail.new_damage), "damaged line")
            self.warnings.append(
                f"Skipped {lines} in {self.path} (from byte {tail.new_damage[0]}); the rest is intact."
            )
            self.append(Note(DAMAGE_NOTE, {"offsets": tail.new_damage}))

    def _write(self, file: io.FileIO, line: bytes) -> None:
        size = file.seek(0, os.SEEK_END)
        if size == 0:
            line = header_line(self.id, self.cwd, time=self.created or now(), **self._header) + line
            if well_formed(str(self.cwd)) != str(self.cwd):  # JSON cannot hold a name that is not UTF-8.
                write_folder_file(self.path, self.cwd)
        elif self._torn:
            line = b"\n" + line
        try:
            rest = memoryview(line)
            while rest:
                rest = rest[file.write(rest) :]
        except OSError:
            file.truncate(size)  # Half a line would corrupt the next entry too.
            if size == 0:
                self.path.unlink()
                self.close()
            raise
        self._torn = False


def lock(file: IO[bytes], session_id: str) -> None:
    """Lock the log, or raise if it is locked. The kernel drops the lock when its holder dies, so it is never stale."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        message = f"Session {session_id} is open in another Enkiball. Close that one, or start a new session."
        raise EnkiballError("storage", message) from None


def is_open(log: Path) -> bool:
    try:
        with log.open("rb") as file:
            lock(file, log.stem)
    except EnkiballError:
        return True
    except OSError:
        pass
    return False


def header_line(session_id: str, cwd: Path, **more: object) -> bytes:
    header = {"type": "session", "version": FORMAT_VERSION, "session_id": session_id, "cwd": str(cwd), "time": now()}
    return to_json(header | more) + b"\n"


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
