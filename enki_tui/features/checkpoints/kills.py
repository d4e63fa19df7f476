"""Tells what a killed turn changed from what changed after it, by a file that a running turn keeps touching."""

import asyncio
import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from enki_tui.sandbox.disk_usage import modified_at

_HEARTBEAT_SECONDS = 0.5


async def keep_touching(path: Path) -> None:
    while True:
        with contextlib.suppress(OSError):
            path.touch()
        await asyncio.sleep(_HEARTBEAT_SECONDS)


def time_of_kill(sign_of_life: Path) -> float:
    """At the latest. Unlike its ctime, the file's mtime stays the same when the store moves."""
    return modified_at(sign_of_life) + 2 * _HEARTBEAT_SECONDS


def changed_after(moment: float, workspace: Path, names: Iterable[str]) -> list[str]:
    return [name for name in names if _placed_at(workspace, name) > moment]


def _placed_at(workspace: Path, name: str) -> float:
    """The latest time at which the file may have changed, come or gone. Moving a folder leaves its files' own times."""
    path = workspace / name
    if not os.path.lexists(path):
        return next(filter(None, map(_changed_at, path.parents)))
    return max(_changed_at(workspace / part) for part in [Path(name), *Path(name).parents[:-1]])


def _changed_at(path: Path) -> float:
    try:
        return path.lstat().st_ctime
    except OSError:
        return 0
