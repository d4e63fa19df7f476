"""Opens and replaces files at paths that the gate has judged, without following a link that appeared since."""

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
_FOLDER_FLAGS = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
_SNIFFED_BYTES = 8_192


async def in_thread(work: Callable[[threading.Event], Result]) -> Result:
    """Run slow work off the event loop. The event tells it to give up, as a thread cannot be cancelled."""
    abandoned = threading.Event()
    try:
        return await asyncio.to_thread(work, abandoned)
    finally:
        abandoned.set()


@contextlib.contextmanager
def explained(label: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ToolError(f"{label}: {error.strerror or error}.") from None


def open_regular(path: Path) -> BinaryIO:
    with _folder(path.parent) as folder:
        _regular_status(path.name, folder)
        # Should it have become a pipe just now, opening must not wait for a writer.
        return open(os.open(path.name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb")


def is_binary(file: BinaryIO) -> bool:
    return b"\0" in os.pread(file.fileno(), _SNIFFED_BYTES, 0)


def append_to(path: Path, content: bytes) -> None:
    with _folder(path.parent, create=True) as folder:
        with contextlib.suppress(FileNotFoundError):
            _regular_status(path.name, folder)
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW | os.O_NONBLOCK
        with open(os.open(path.name, flags, 0o666, dir_fd=folder), "wb") as file:
            file.write(content)


def replace_content(path: Path, content: bytes) -> None:
    """All or nothing, even on a kill or a full disk. Mode, owner and hard links survive."""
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


def remove_file(path: Path) -> None:
    with _folder(path.parent) as folder:
        os.unlink(path.name, dir_fd=folder)


def put_back(path: Path, content: bytes, *, link: bool, executable: bool, mode: int | None) -> None:
    """Replace whatever file or link is there. `mode` is for a file that has to be made anew."""
    with _folder(path.parent, create=True) as folder:
        old: os.stat_result | None = None
        with contextlib.suppress(FileNotFoundError):
            old = os.stat(path.name, dir_fd=folder, follow_symlinks=False)
        if old and (link or not stat.S_ISREG(old.st_mode)):
            (os.rmdir if stat.S_ISDIR(old.st_mode) else os.unlink)(path.name, dir_fd=folder)
            old = None
        if link:
            return os.symlink(content, path.name, dir_fd=folder)
        _swap_in(path.name, folder, content, old)
        bits = stat.S_IMODE(os.stat(path.name, dir_fd=folder).st_mode) if old or mode is None else mode
        if bool(bits & stat.S_IXUSR) != executable:
            bits = bits | (bits & 0o444) >> 2 if executable else bits & ~0o111
        return os.chmod(path.name, bits, dir_fd=folder)


def _swap_in(name: str, folder: int, content: bytes, old: os.stat_result | None) -> None:
    draft = f".enkiball-{secrets.token_hex(4)}.tmp"
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if old else 0o666, dir_fd=folder)
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            if old:
                with contextlib.suppress(PermissionError):
                    os.fchown(descriptor, old.st_uid, old.st_gid)
                os.fchmod(descriptor, stat.S_IMODE(old.st_mode))
        os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    except BaseException:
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
