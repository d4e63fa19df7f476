"""File helpers that the log and the blobs share: atomic writes, private modes and storage errors."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from enki_tui.config.app_paths import full_disk_advice
from enki_tui.core.errors import EnkiballError, is_disk_full


@contextmanager
def storage_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if is_disk_full(error):
            advice = "The disk is full: free some space and go on. What was recorded so far is safe. "
            advice += full_disk_advice()
        else:
            advice = "Fix that, or run with --no-session."
        raise EnkiballError("storage", f"Cannot save the session in {path}: {error.strerror}. {advice}") from None


@contextmanager
def new_file(path: Path) -> Iterator[IO[bytes]]:
    """Write a file atomically, readable only by the user."""
    temporary = path.with_name(f".{secrets.token_hex(8)}")  # Two calls of a step may store the same content at once.
    with storage_errors(path):
        make_private_folder(path.parent)
        try:
            with open(temporary, "wb", opener=open_private) as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)


def link_or_copy(source: str | Path, target: str | Path) -> None:
    """Hard-link the file, or else copy it atomically. Symlinks are not followed."""
    try:
        os.link(source, target, follow_symlinks=False)
    except OSError:  # Some file systems have no hard links.
        temporary = Path(target).with_name(f".{secrets.token_hex(8)}")
        try:
            shutil.copy2(source, temporary, follow_symlinks=False)
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)


def open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def make_private_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_private_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
