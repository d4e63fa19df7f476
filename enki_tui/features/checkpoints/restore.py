"""Restores files so that neither a mistake nor a kill loses anything. All functions do blocking I/O.

The files about to be replaced are first backed up as plain files. A journal then lists all that will change. The next
start rolls back any revert whose journal still exists and whose end never reached the log.
"""

import contextlib
import fcntl
import json
import os
import secrets
import shutil
import stat
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from itertools import takewhile
from pathlib import Path

from enki_tui.core.entries import History, Note
from enki_tui.core.errors import EnkiballError
from enki_tui.core.text import head
from enki_tui.features.checkpoints.spans import decode_changes, encode_changes
from enki_tui.features.checkpoints.store import ShadowStore
from enki_tui.features.checkpoints.undo import Undo
from enki_tui.features.checkpoints.versions import (
    LINK,
    Change,
    Version,
    folders_above,
    is_folder,
    same_content,
)
from enki_tui.sandbox.policy import real
from enki_tui.sessions.record import Record
from enki_tui.sessions.storage import make_private_folder, open_private
from enki_tui.tools.disk import DRAFTS, make_folder, remove_entry, restore_entry

REPLACED = "replaced"
JOURNALS = "journals"


@dataclass
class Restored:
    """The result of applying an undo."""

    failures: dict[str, str] = field(default_factory=dict)  # The reason, by name.
    kept_in: Path | None = None  # The folder with the backups of the replaced files.
    record: str = ""  # The blob id of the list of changes that were made.


class Journal:
    """Lists a revert's changes. It stays locked while the revert runs, so other processes do not roll it back."""

    def __init__(self, store: ShadowStore, undo: Undo, log: Path, *, ends_with_history: bool) -> None:
        self._store = store
        last = next(Record(log).backwards(), None)
        self._data = {
            "changes": store.copies.put(encode_changes(undo.changes, undo.repository_moves)),
            "log": str(log),
            "after": last.id if last else 0,
            "ends_with_history": ends_with_history,
        }
        (store.folder / JOURNALS).mkdir(exist_ok=True)
        self._path = store.folder / JOURNALS / secrets.token_hex(8)
        self._file = self._path.open("w")
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX)
            self._file.write(json.dumps(self._data))
            self._file.flush()
            os.fsync(self._file.fileno())
        except OSError:
            with contextlib.suppress(OSError):
                self.close()
            raise

    def close(self) -> None:
        self._path.unlink(missing_ok=True)
        self._file.close()

    def abandon(self) -> None:
        try:
            _recover(self._store, self._data)
        finally:
            self.close()


def back_up_replaced_files(store: ShadowStore, undo: Undo) -> Restored:
    """Back up the files that `undo` replaces. If that fails, as on a full disk, the partial backup is deleted.

    A file that has changed since the plan was made is listed as a failure.
    """
    folder = store.folder / REPLACED / f"{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
    restored = Restored()
    copied = []
    try:
        for name, (old, new) in undo.changes.items():
            version = store.version_of(name)
            if version and version == old and not is_folder(name) and store.content(version.blob) is None:
                version = store.copy([name])[name]
                if version:
                    copied.append(version.blob)
            if version != old:
                restored.failures[name] = "it has changed just now"
            elif old and not is_folder(name) and not same_content(old, new):
                _write_backup(store, folder, name, old)
        for number, (name, version) in enumerate(undo.earlier, 1):
            _write_backup(store, folder / f"(earlier {number})", name, version)
    except OSError:
        shutil.rmtree(folder, ignore_errors=True)
        for blob in copied:
            store.copies.path_of(blob).unlink(missing_ok=True)
        raise
    restored.kept_in = folder if folder.exists() else None
    return restored


def _write_backup(store: ShadowStore, folder: Path, name: str, version: Version) -> None:
    """A symlink is saved as a plain file that holds its target, so that nothing can be written through it."""
    if (content := store.content(version.blob)) is not None:
        path = folder / "(outside)" / name[1:] if os.path.isabs(name) else folder / name
        make_private_folder(path.parent)
        with open(path, "wb", opener=open_private) as file:
            file.write(content)


def apply_undo(store: ShadowStore, undo: Undo, restored: Restored) -> None:
    changes = {name: change for name, change in undo.changes.items() if name not in restored.failures}
    # Moved files return to their old paths first, so that their new paths are deleted only if that worked.
    origins = {name for old in undo.moved.values() for name in (old, *folders_above(old))}
    first = {name: change for name, change in changes.items() if name in origins and change.new and not change.old}
    first = {name: change for name, change in first.items() if not _is_in_the_way(name, changes)}
    restored.failures |= _apply(store, first, {})
    stranded = {new for new, old in undo.moved.items() if old in restored.failures}
    only_copies = {version.blob for name in restored.failures if (version := undo.changes[name].new)}
    for name, (old, new) in changes.items():
        if name in stranded or (old and not is_folder(name) and old.blob in only_copies and not new):
            restored.failures[name] = "it may be the only copy"
    rest = {name: change for name, change in changes.items() if name not in first and name not in restored.failures}
    restored.failures |= _apply(store, rest, undo.repository_moves)
    done = {}
    for name, change in undo.changes.items():
        if name not in restored.failures:
            done[name] = change  # Also if the check fails, or a redo would not bring it back.
            if store.version_of(name) != change.new:
                restored.failures[name] = "it has changed again, or the disk does not keep its permissions"
    moves = {source: target for source, target in undo.repository_moves.items() if source not in restored.failures}
    restored.record = store.copies.put(encode_changes(done, moves))


def _is_in_the_way(name: str, changes: Mapping[str, Change]) -> bool:
    """Whether a file must first make way for a folder, or the reverse, at this path or at a parent."""
    others = (each[:-1] if is_folder(each) else f"{each}/" for each in (name, *folders_above(name)))
    return any(other in changes for other in others)


def _apply(store: ShadowStore, changes: Mapping[str, Change], moves: Mapping[str, str]) -> dict[str, str]:
    workspace = store.policy.workspace
    failures: dict[str, str] = {}

    @contextlib.contextmanager
    def attempt(name: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            failures.setdefault(name, str(error.strerror or error))

    folders = {name: changes[name] for name in sorted(filter(is_folder, changes))}
    files = {name: change for name, change in changes.items() if not is_folder(name)}
    # Check every stored copy before deleting anything: a file to delete may be the same content under a new name.
    unreadable = {new.blob for _, new in files.values() if new and store.content(new.blob) is None}
    for name, (old, new) in list(files.items()):
        if new and new.blob in unreadable:
            failures[name] = "its stored copy is damaged"
            del files[name]
        elif old and old.blob in unreadable:
            failures[name] = "it may be the only copy"
            del files[name]
    # Temporarily make read-only folders writable.
    above = {folder for name in changes if not os.path.isabs(name) for folder in folders_above(name)}
    for name in sorted({*above, *folders}):
        now = store.version_of(name)
        if now and now.permissions is not None and now.permissions & stat.S_IRWXU != stat.S_IRWXU:
            with contextlib.suppress(OSError):
                make_folder(workspace / name, now.permissions | stat.S_IRWXU)
                folders.setdefault(name, Change(now, now))
    folders = dict(sorted(folders.items()))
    for name, change in files.items():
        if not change.new:
            with attempt(name):
                remove_entry(workspace / name, is_folder=False)
    for name, change in folders.items():
        if change.new and not change.old:
            with attempt(name):
                make_folder(workspace / name, stat.S_IRWXU)
    for source, target in moves.items():
        with attempt(source):
            _move(workspace, source, target)
    for name, change in reversed(folders.items()):
        if not change.new:
            with attempt(name):
                remove_entry(workspace / name, is_folder=True)
    for name, (_, new) in files.items():
        with attempt(name):
            if new:
                _write(store, name, new)
    for name, (_, new) in reversed(folders.items()):
        with attempt(name):
            if new and new.permissions is not None:
                make_folder(workspace / name, new.permissions)
    return failures


def _write(store: ShadowStore, name: str, version: Version) -> None:
    if (content := store.content(version.blob)) is None:
        raise OSError("its stored copy is damaged")
    restore_entry(store.policy.workspace / name, content, None if version.kind == LINK else version.permissions)


def _move(workspace: Path, source: str, target: str) -> None:
    origin = workspace / source
    destination = workspace / target
    if os.path.lexists(destination) or real(destination) != destination or real(origin.parent) != origin.parent:
        raise OSError("something else is there now")
    destination.parent.mkdir(parents=True, exist_ok=True)
    os.rename(origin, destination)


def recover(store: ShadowStore) -> list[str]:
    """Roll back each revert that a kill cut short. Returns messages for the user."""
    messages = []
    for path in (store.folder / JOURNALS).glob("*"):
        with contextlib.suppress(OSError), path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # An empty journal means that nothing was changed yet, or that its writer is about to lock it.
            if text := file.read():
                with contextlib.suppress(ValueError, LookupError, TypeError):  # Not a journal that we wrote.
                    if path.exists():
                        messages += _recover(store, json.loads(text))
                path.unlink()
    return messages


def _recover(store: ShadowStore, journal: Mapping[str, object]) -> list[str]:
    if _has_ended(journal):
        return []
    opening = "A /revert or /redo was cut short"
    if (content := store.content(str(journal["changes"]))) is None:
        return [f"{opening}, and its journal is damaged. What it replaced is in {store.folder / REPLACED}."]
    planned, moves = decode_changes(content)
    workspace = store.policy.workspace
    for folder in {(workspace / name).parent for name in planned}:
        for draft in folder.glob(DRAFTS):
            draft.unlink(missing_ok=True)
    changes = {}
    not_restored = []
    for name, (old, new) in planned.items():
        now = store.version_of(name)
        if now is not None and not is_folder(name) and not same_content(now, old) and not same_content(now, new):
            not_restored.append(name)
        elif now != old:
            changes[name] = Change(now, old)
    moved = {target: source for source, target in moves.items() if not os.path.lexists(workspace / source)}
    not_restored += (name for name in _apply(store, changes, moved) if not is_folder(name))
    message = f"{opening}, and is now rolled back: the files are as they were before it, and it can be run again."
    if not_restored:
        names = head(", ".join(not_restored), 1_000)
        message += f" Except for these, whose earlier content is in {store.folder / REPLACED}: {names}"
    return [message]


def _has_ended(journal: Mapping[str, object]) -> bool:
    after = int(str(journal["after"]))
    kind = History if journal["ends_with_history"] else Note
    with contextlib.suppress(EnkiballError):
        since = takewhile(lambda entry: entry.id > after, Record(Path(str(journal["log"]))).backwards())
        return any(isinstance(entry, kind) and (kind is History or entry.data.get("undo")) for entry in since)
    return False
