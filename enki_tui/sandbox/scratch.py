"""The /tmp and the home folder that one session's commands share."""

import contextlib
import fcntl
import hashlib
import os
import shutil
import weakref
from collections.abc import Sequence
from pathlib import Path

from enki_tui.sandbox.backends.interface import Mount
from enki_tui.sandbox.disk_usage import age_of, disk_usage, modified_at
from enki_tui.sandbox.policy import within

MAX_BYTES = 10_000_000_000  # The limit for all sessions together.
_KEPT_SECONDS = 7 * 24 * 3600
_MEASURED_EVERY_SECONDS = 120


class Scratch:
    """The folder on the host that holds one session's sandboxed /tmp and home folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.tmp = folder / "tmp"
        self.home = folder / "home"
        self.backups = folder.parent.with_name("git-backups")  # Of every session, since they are by repository.
        self._is_in_use = False
        self._measured = folder.with_name("measured")  # Its mtime is when any session last measured the folders.

    def prepare(self) -> None:
        for folder in (self.folder, self.tmp, self.home):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder.chmod(0o700)  # A file tool may have made it first.
        os.utime(self.folder)
        if not self._is_in_use:
            self._is_in_use = True
            descriptor = os.open(self.folder, os.O_RDONLY)
            weakref.finalize(self, os.close, descriptor)
            with contextlib.suppress(OSError):  # Some file systems have no locks.
                fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)

    def file_with(self, content: bytes) -> Path:
        """A file that commands cannot write, named for its content, since a running command may have it mounted."""
        file = self.folder / f"file-{hashlib.sha256(content).hexdigest()[:16]}"
        if not file.exists() or file.stat().st_size != len(content):
            file.write_bytes(content)
        return file

    def link(self, base: Path, name: Path, target: Path) -> None:
        """Make a symlink at this relative name in `tmp` or `home`, unless a command keeps something there."""
        path = base / name
        with contextlib.suppress(OSError):
            if os.path.realpath(path.parent) == str(path.parent) and not (
                path.is_symlink() and path.readlink() == target
            ):
                path.parent.mkdir(parents=True, exist_ok=True)
                if os.path.lexists(path):
                    (path.unlink if path.is_symlink() else path.rmdir)()
                path.symlink_to(target)

    def prune_others(self) -> None:
        """Delete the scratch folders of sessions that ran no command for a week."""
        for folder in self._others():
            if age_of(folder) > _KEPT_SECONDS:
                _delete_unless_in_use(folder)

    def is_due_for_measuring(self) -> bool:
        return self._is_in_use and age_of(self._measured) > _MEASURED_EVERY_SECONDS

    def keep_within_the_cap(self) -> tuple[list[Path], int]:
        """Delete other sessions' folders, the oldest first, until the total is within MAX_BYTES. This blocks.

        Returns the deleted folders and the size of this session's.
        """
        with contextlib.suppress(OSError):
            self._measured.touch()
        own_bytes = disk_usage(self.folder)
        sizes = {folder: disk_usage(folder) for folder in sorted(self._others(), key=modified_at)}
        excess = own_bytes + sum(sizes.values()) - MAX_BYTES
        deleted = []
        for folder, size in sizes.items():
            # Small ones would make no room, and may hold a script or a patch that is still wanted.
            if excess > 0 and size > MAX_BYTES // 1_000 and _delete_unless_in_use(folder):
                excess -= size
                deleted.append(folder)
        return deleted, own_bytes

    def _others(self) -> list[Path]:
        return [folder for folder in self.folder.parent.glob("*/") if folder != self.folder]

    def remove_mount_point_links(self, mounts: Sequence[Mount]) -> None:
        """Remove symlinks that a command left where bubblewrap will make a mount point; it would follow them."""
        for base in (mount for mount in mounts if mount.source in (self.tmp, self.home)):
            for mount in mounts:
                if base.source and within(mount.target, base.target):
                    path = str(base.source)
                    for part in mount.target.parts[len(base.target.parts) :]:
                        if os.path.islink(path := f"{path}/{part}"):
                            os.unlink(path)


def _delete_unless_in_use(folder: Path) -> bool:
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        delete_folder(folder)
        return True
    return False


def delete_folder(folder: Path) -> None:
    """Also the folders that Go and the kernel's overlays leave without permissions."""
    for parent, names, _ in os.walk(folder):
        for inner in (Path(parent, name) for name in names):
            if not inner.is_symlink():
                with contextlib.suppress(OSError):
                    inner.chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)
