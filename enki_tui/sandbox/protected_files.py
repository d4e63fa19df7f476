"""Puts back protected files that a command was able to change, because the back end has no read-only mounts."""

import contextlib
import os
import re
import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from enki_tui.core.errors import ToolError
from enki_tui.sandbox.git import lfs
from enki_tui.sandbox.git.config_files import edited
from enki_tui.sandbox.git.repository_settings import changes_between, is_settings_file, top_of
from enki_tui.sandbox.policy import PathPolicy
from enki_tui.sandbox.report import Report, listed
from enki_tui.sandbox.small_files import read_regular
from enki_tui.sandbox.tripwire import make_real_folder, rename_to_blocked

_MOST_BYTES = 100_000_000


@dataclass(frozen=True)
class _Version:
    mode: int
    content: bytes | None  # Of a link, its target. None for a folder, and for what cannot be read.


class ProtectedFiles:
    """Holds these files and folders in memory, as they are before a command."""

    def __init__(self, paths: Iterable[Path], policy: PathPolicy) -> None:
        self._roots = list(paths)
        self._policy = policy
        self._before: dict[Path, _Version] = {}
        room = _MOST_BYTES
        for path in self._tree():
            if version := _version_of(path):
                self._before[path] = version
                room -= path.lstat().st_size
            if room < 0:
                raise ToolError(
                    f"No command ran: the protected files are too large to be kept safe without bubblewrap ({path})."
                )

    def restore(self, report: Report) -> None:
        """What the command wrote is renamed to *.blocked, since it may have been the user's own edit."""
        undone = []
        for path, before in self._before.items():
            if path.parent.parent.name == "worktrees" and not os.path.lexists(path.parent):
                continue  # That worktree has been removed.
            try:
                if self._restore(path, before):
                    undone.append(path)
            except OSError as error:
                report.fail(
                    f"{path} was changed during a command, and could NOT be put back: {error.strerror or error}."
                )
        for path in [path for path in self._tree() if path not in self._before and _could_be_loaded(path)]:
            with contextlib.suppress(OSError):  # Its folder has just been renamed.
                rename_to_blocked(path)
                undone.append(path)
        if undone:
            report.undone(
                f"Protected, and put back as it was before the command: {listed(map(self._policy.label, undone))}. "
                "What was written there is now named *.blocked; if it is yours, rename it back once no command runs."
            )

    def _restore(self, path: Path, before: _Version) -> bool:
        make_real_folder(path.parent, self._policy)
        now = _version_of(path)
        if now == before:
            return False
        if now and stat.S_ISDIR(now.mode) and stat.S_ISDIR(before.mode):
            path.chmod(stat.S_IMODE(before.mode))
            return False
        content = before.content
        if now and now.mode == before.mode and content is not None and is_settings_file(path):
            changes = changes_between(content, now.content, top_of(path, self._policy), self._policy)
            if not changes.refused:
                return False
            content = edited(content, changes.harmless, self._policy)
        if now:
            rename_to_blocked(path)
        if stat.S_ISDIR(before.mode):
            path.mkdir(stat.S_IMODE(before.mode))
        elif content is not None and stat.S_ISLNK(before.mode):
            os.symlink(content, path)
        elif content is not None:
            with open(path, "xb") as file:
                os.fchmod(file.fileno(), stat.S_IMODE(before.mode))
                file.write(content)
        return True

    def _tree(self) -> Iterator[Path]:
        """Each folder comes before what is in it."""
        for root in filter(os.path.lexists, self._roots):
            yield root
            if not root.is_symlink():
                for parent, folders, files in os.walk(root):
                    yield from (Path(parent, name) for name in (*folders, *files))


def _could_be_loaded(path: Path) -> bool:
    """A skill or a plug-in is loaded from a folder of any name, so it is the files in one that are renamed."""
    if path.is_dir() and not path.is_symlink() and os.access(path, os.R_OK | os.W_OK | os.X_OK):
        return False
    return not (re.search(r"\.blocked\d*$", path.name) or lfs.is_its_hook(path))


def _version_of(path: Path) -> _Version | None:
    try:
        mode = path.lstat().st_mode
    except OSError:
        return None
    return _Version(mode, os.readlink(os.fsencode(path)) if stat.S_ISLNK(mode) else read_regular(path, _MOST_BYTES))
