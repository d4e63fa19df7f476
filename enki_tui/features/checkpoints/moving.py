"""Brings a workspace's checkpoints along when the workspace has moved."""

import fcntl
import os
from pathlib import Path

from enki_tui.sessions.storage import link_or_copy, make_private_folder

_LOCK = "lock"


def merge_store(old: Path, new: Path) -> None:
    """Give `new` the files of `old` that it lacks. This can be repeated after a kill, as `old` is not changed."""
    if not old.is_dir():
        return
    make_private_folder(new)
    with (new / _LOCK).open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Or a session there could prune the objects before their trees arrive.
        paths = sorted(old.rglob("*"), key=lambda path: (not path.is_dir(), path))
        for path in paths:
            target = new / path.relative_to(old)
            if path.is_dir():
                target.mkdir(exist_ok=True)
            elif not os.path.lexists(target):
                link_or_copy(path, target)
