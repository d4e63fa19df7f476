"""File habits that the log and the blobs share."""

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
            advice = "Mend that, or run with --no-session."
        raise EnkiballError("storage", f"Cannot save the session in {path}: {error.strerror}. {advice}") from None


@contextmanager
def new_file(path: Path) -> Iterator[IO[bytes]]:
    """A private file that appears whole or not at all."""
    draft = path.with_name(f".{secrets.token_hex(8)}")  # Two calls of a step may store the same content at once.
    with storage_errors(path):
        make_private_folder(path.parent)
        try:
            with open(draft, "wb", opener=open_private) as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def link_or_copy(source: str | Path, target: str | Path) -> None:
    """The target appears whole or not at all. A symlink stays one."""
    try:
        os.link(source, target, follow_symlinks=False)
    except OSError:  # Some file systems have no hard links.
        draft = Path(target).with_name(f".{secrets.token_hex(8)}")
        try:
            shutil.copy2(source, draft, follow_symlinks=False)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def make_private_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_private_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
