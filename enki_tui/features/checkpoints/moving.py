"""Brings a workspace's checkpoints along when the workspace has moved."""

import contextlib
import fcntl
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from enki_tui.sessions.storage import link_or_copy, make_private_folder

_LOCK = "lock"
_JOURNALS = "journals"


@dataclass(frozen=True)
class MovingStores:
    """The checkpoint stores involved when a moved workspace adopts its old sessions."""

    lost: Path  # The store of the workspace's old path.
    spare: Path  # Where `lost` is kept afterwards, for another adoption. It expires like any unused store.
    holder: Path  # The store of the folder that has the sessions now: `lost`, unless they were adopted before.
    new: Path

    @property
    def source(self) -> Path:
        return self.spare if self.holder != self.lost and self.spare.is_dir() else self.lost

    def merge(self) -> None:
        if self.source == self.new:
            return
        if self.source == self.spare:
            for journal in self.spare.glob(f"{_JOURNALS}/*"):
                if not (self.holder / _JOURNALS / journal.name).exists():
                    journal.unlink()  # That revert has been rolled back meanwhile.
        _merge_store(self.source, self.new)

    def finish(self, *, keep_lost_store: bool) -> None:
        """Clean up after the move. `keep_lost_store` is for when another folder at the old path still uses it."""
        with contextlib.suppress(OSError):
            if self.holder not in (self.lost, self.new):
                for journal in self.spare.glob(f"{_JOURNALS}/*"):
                    (self.holder / _JOURNALS / journal.name).unlink(missing_ok=True)
            elif self.holder == self.lost and self.lost.is_dir() and not keep_lost_store:
                shutil.rmtree(self.spare, ignore_errors=True)
                self.lost.rename(self.spare)


def _merge_store(old: Path, new: Path) -> None:
    """Copy into `new` the files of `old` that it lacks. Safe to repeat after a kill, because `old` is not changed."""
    if not old.is_dir():
        return
    make_private_folder(new)
    with (new / _LOCK).open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Otherwise a session could prune the objects before their trees arrive.
        paths = sorted(old.rglob("*"), key=lambda path: (not path.is_dir(), path))
        for path in paths:
            target = new / path.relative_to(old)
            if path.is_dir():
                target.mkdir(exist_ok=True)
            elif not os.path.lexists(target):
                link_or_copy(path, target)
