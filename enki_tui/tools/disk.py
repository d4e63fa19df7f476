"""Opens and replaces files at paths that the gate has checked, without following a link that has appeared since."""

import asyncio
import contextlib
import errno
import os
import secrets
import stat
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO, TypeVar

from enki_tui.core.errors import ToolError

Result = TypeVar("Result")
DRAFTS = ".enkiball-????????.tmp"
_FOLDER_FLAGS = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW


async def in_thread(work: Callable[[threading.Event], Result]) -> Result:
    """Run slow work off the event loop. The event tells it to give up, as a thread cannot be cancelled."""
    abandoned = threading.Event()
    try:
        return await asyncio.to_thread(work, abandoned)
    finally:
        abandoned.set()


@contextlib.contextmanager
def explained(label: str) -> Iterator[None]:
    """Turn an OSError into a ToolError that starts with `label`."""
    try:
        yield
    except OSError as error:
        raise ToolError(f"{label}: {error.strerror or error}.") from None


def open_regular(path: Path) -> BinaryIO:
    with _folder(path.parent) as folder:
        _regular_status(path.name, folder)
        # O_NONBLOCK: if the file has just been replaced by a pipe, opening it must not wait for a writer.
        return open(os.open(path.name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb")


def append_to(path: Path, content: bytes) -> None:
    with _folder(path.parent, create=True) as folder:
        with contextlib.suppress(FileNotFoundError):
            _regular_status(path.name, folder)
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW | os.O_NONBLOCK
        with open(os.open(path.name, flags, 0o666, dir_fd=folder), "wb") as file:
            file.write(content)


def replace_content(path: Path, content: bytes) -> None:
    """Replace the content atomically, keeping mode and owner. A file with hard links is written in place instead."""
    with _folder(path.parent, create=True) as folder:
        try:
            old = _regular_status(path.name, folder)
        except FileNotFoundError:
            return _swap_in(path.name, folder, content, None)
        # Opening for writing respects a read-only file, which a rename would not.
        with open(os.open(path.name, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "wb") as file:
            if old.st_nlink == 1:
                return _swap_in(path.name, folder, content, old)
            file.write(content)
            file.truncate()
            return None


def remove_entry(path: Path, *, is_folder: bool) -> None:
    with _folder(path.parent) as folder:
        if is_folder:
            os.rmdir(path.name, dir_fd=folder)
        else:
            os.unlink(path.name, dir_fd=folder)


def make_folder(path: Path, permissions: int) -> None:
    """Create the folder unless it exists, and set its permissions."""
    with _folder(path.parent, create=True) as parent:
        with contextlib.suppress(FileExistsError):
            os.mkdir(path.name, 0o700, dir_fd=parent)
        if not stat.S_ISDIR(os.stat(path.name, dir_fd=parent, follow_symlinks=False).st_mode):
            raise OSError(errno.ENOTDIR, os.strerror(errno.ENOTDIR))
        os.chmod(path.name, permissions, dir_fd=parent)


def restore_entry(path: Path, content: bytes, permissions: int | None) -> None:
    """Atomically replace the file or link at `path`. If `permissions` is None, make a symlink to `content`."""
    with _folder(path.parent, create=True) as folder:
        if permissions is None:
            with _draft_of(path.name, folder) as draft:
                os.symlink(content, draft, dir_fd=folder)
            return
        old: os.stat_result | None = None
        with contextlib.suppress(FileNotFoundError):
            old = os.stat(path.name, dir_fd=folder, follow_symlinks=False)
        _swap_in(path.name, folder, content, old, permissions)


def _swap_in(
    name: str, folder: int, content: bytes, old: os.stat_result | None, permissions: int | None = None
) -> None:
    if permissions is None and old:
        permissions = stat.S_IMODE(old.st_mode)
    with _draft_of(name, folder) as draft:
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with open(os.open(draft, flags, 0o666 if permissions is None else 0o600, dir_fd=folder), "wb") as file:
            file.write(content)
            file.flush()  # A later write would clear the set-user-id bit.
            if old:
                with contextlib.suppress(PermissionError):
                    os.fchown(file.fileno(), old.st_uid, old.st_gid)
            if permissions is not None:
                os.fchmod(file.fileno(), permissions)


@contextlib.contextmanager
def _draft_of(name: str, folder: int) -> Iterator[str]:
    """Yield a temporary name to write to, and then rename it to `name`."""
    draft = f".enkiball-{secrets.token_hex(4)}.tmp"
    try:
        yield draft
        os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    except BaseException:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=folder)
        raise


def _regular_status(name: str, folder: int) -> os.stat_result:
    status = os.stat(name or ".", dir_fd=folder, follow_symlinks=False)
    if stat.S_ISDIR(status.st_mode):
        raise OSError(errno.EISDIR, "this is a folder; list_dir shows what is in it")
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EINVAL, "this is a device, pipe, socket or looping link, not a regular file")
    return status


@contextlib.contextmanager
def _folder(path: Path, *, create: bool = False) -> Iterator[int]:
    """Open a folder one path component at a time, so that no symlink is followed."""
    descriptor = os.open("/", _FOLDER_FLAGS)
    try:
        for name in path.parts[1:]:
            try:
                inner = os.open(name, _FOLDER_FLAGS, dir_fd=descriptor)
            except FileNotFoundError:
                if not create:
                    raise
                os.mkdir(name, dir_fd=descriptor)
                inner = os.open(name, _FOLDER_FLAGS, dir_fd=descriptor)
            os.close(descriptor)
            descriptor = inner
        yield descriptor
    finally:
        os.close(descriptor)
