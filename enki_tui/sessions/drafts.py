"""A draft is a log in a temporary folder. Saving it appends its new lines to the saved log."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from enki_tui.core.errors import EnkiballError
from enki_tui.sessions.blobs import BlobFolder
from enki_tui.sessions.family import copy_related_files
from enki_tui.sessions.old_format import OldRecord
from enki_tui.sessions.reader import read_header
from enki_tui.sessions.record import Record
from enki_tui.sessions.repository import SessionRepository
from enki_tui.sessions.session import Session, header_line, lock
from enki_tui.sessions.storage import make_private_folder, new_file, open_private, storage_errors


@dataclass
class Mirror:
    """The saved log that a draft is copied to."""

    path: Path
    size: int = 0  # The saved log's size when we last read or wrote it.
    copied: int = 0  # How many bytes of the draft have been copied.

    def catch_up(self, draft: Session) -> bool:
        """Append the draft's new lines. Writes nothing and returns False if the log is in use or has changed."""
        with storage_errors(self.path):
            if self.size and not self.path.exists():
                return False
            make_private_folder(self.path.parent)
            with open(self.path, "ab", buffering=0, opener=open_private) as saved, draft.path.open("rb") as source:
                try:
                    lock(saved, self.path.stem)
                except EnkiballError:
                    return False
                if saved.seek(0, os.SEEK_END) != self.size:
                    return False
                copy_related_files(draft.path, self.path)
                header = b""
                if not self.size and self.path.stem != draft.id:
                    header = header_line(self.path.stem, draft.cwd)
                    source.seek(source.tell() if read_header(source, draft.path) else 0)
                else:
                    source.seek(self.copied)
                try:
                    with open(saved.fileno(), "ab", closefd=False) as buffered:
                        buffered.write(header)
                        shutil.copyfileobj(source, buffered)
                    os.fsync(saved.fileno())
                except OSError:
                    saved.truncate(self.size)
                    raise
                self.size = saved.seek(0, os.SEEK_END)
                self.copied = source.tell()
        return True


def draft_of(record: Record, saved: SessionRepository, drafts: SessionRepository) -> tuple[Session, Mirror]:
    """Copy a saved session to a draft. This takes no lock, so any number of programs may load one session."""
    path = drafts.path_for(record.id)
    with new_file(path) as copy:
        if isinstance(record, OldRecord):
            copy.write(OldRecord(record.path, BlobFolder(path.with_suffix(".blobs"))).as_log)
            mirror = Mirror(saved.path_for(record.id, record.header()["cwd"]))
        else:
            with record.path.open("rb") as original:
                read_header(original, record.path)
                original.seek(0)
                shutil.copyfileobj(original, copy)
            copy_related_files(record.path, path)
            mirror = Mirror(record.path, copy.tell(), copy.tell())
    return Session.resume(path, drafts.cwd), mirror
