"""Separates a killed turn's changes from later ones, using a heartbeat file that a running turn keeps touching."""

import asyncio
import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from enki_tui.sandbox.disk_usage import modified_at

_HEARTBEAT_SECONDS = 0.5


async def run_heartbeat(path: Path) -> None:
    while True:
        with contextlib.suppress(OSError):
            path.touch()
        await asyncio.sleep(_HEARTBEAT_SECONDS)


def time_of_kill(heartbeat_file: Path) -> float:
    """The latest time at which the kill can have happened. Uses mtime, since moving the store changes ctime."""
    return modified_at(heartbeat_file) + 2 * _HEARTBEAT_SECONDS


def changed_after(moment: float, workspace: Path, names: Iterable[str]) -> list[str]:
    return [name for name in names if _latest_change(workspace, name) > moment]


def _latest_change(workspace: Path, name: str) -> float:
    """The latest time at which the file may have been changed, created or removed.

    Parent folders count too, because moving a folder does not update the times of its files.
    """
    path = workspace / name
    if not os.path.lexists(path):
        return next(filter(None, map(_changed_at, path.parents)))
    return max(_changed_at(workspace / part) for part in [Path(name), *Path(name).parents[:-1]])


def _changed_at(path: Path) -> float:
    try:
        return path.lstat().st_ctime
    except OSError:
        return 0
