"""Backs a repository up, out of the commands' reach, for a back end that cannot make `.git` read-only.

Each backup is a whole git folder. Files that have not changed are hard links to the backup before it, never to the
repository, where a command could overwrite them.
"""

import contextlib
import filecmp
import hashlib
import os
import re
import shutil
import stat
import tempfile
import time
from pathlib import Path

from enki_tui.core.errors import ToolError
from enki_tui.sandbox.disk_usage import age_of
from enki_tui.sandbox.policy import PathPolicy
from enki_tui.sandbox.report import Report
from enki_tui.sandbox.tripwire import make_real_folder, rename_to_blocked

_KEPT_SECONDS = 7 * 24 * 3600
_MOST_KEPT = 50
# What comes and goes as git works, and is no part of the history.
_PASSING = re.compile(
    r"(^|/)([A-Z_]+_(HEAD|MSG|MODE|EDITMSG|MERGE|RR)|gc\.\w+|tmp_\w+)$|(^|/)(rebase-\w+|sequencer|lfs/tmp)/"
)
_OBJECT = re.compile(r"(^|/)objects/(?!info/)")
_REFERENCE = re.compile(r"(^|/)(HEAD|packed-refs)$|(^|/)(refs|reftable)/")
Stamps = dict[str, tuple[int, int, int]]


class History:
    """The backups of one git folder."""

    def __init__(self, git_folder: Path, backups: Path, policy: PathPolicy) -> None:
        self._git_folder = git_folder
        self._policy = policy
        self._folder = backups / hashlib.sha256(os.fsencode(git_folder)).hexdigest()[:16]
        self._latest: tuple[Path, Stamps] | None = None

    def back_up(self) -> tuple[Path, Stamps]:
        """The backup of the repository as it is now. This blocks."""
        stamps = _stamps(self._git_folder)
        if not (
            self._latest and self._latest[0].is_dir() and _without_index(self._latest[1]) == _without_index(stamps)
        ):
            try:
                self._latest = self._new_backup(stamps), stamps
            except OSError as error:
                raise ToolError(
                    f"No command ran: {self._git_folder} cannot be backed up in {self._folder}: {error}"
                ) from None
        return self._latest

    def _new_backup(self, stamps: Stamps) -> Path:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        earlier = sorted(self._folder.glob("*.git"))
        making = Path(tempfile.mkdtemp(dir=self._folder))
        try:
            for name in ("objects", "refs"):
                (making / name).mkdir()
            for name, stamp in stamps.items():
                (making / name).parent.mkdir(parents=True, exist_ok=True)
                if not (earlier and _link_if_same(earlier[-1] / name, making / name, stamp)):
                    with contextlib.suppress(FileNotFoundError):
                        shutil.copy2(self._git_folder / name, making / name, follow_symlinks=False)
            backup = making.rename(self._folder / f"{time.time_ns()}.git")
        finally:
            shutil.rmtree(making, ignore_errors=True)
        for old in self._folder.parent.glob("*/*"):
            if age_of(old) > _KEPT_SECONDS or old in earlier[:-_MOST_KEPT]:
                shutil.rmtree(old, ignore_errors=True)
        return backup

    def check(self, before: tuple[Path, Stamps], report: Report, *, may_change: bool, ran_alone: bool) -> None:
        """Put back what the command deleted, where that can undo nobody's work.

        A moved branch may be the user's doing, so it stays. So may a deleted one, unless the command `ran_alone`.
        """
        backup, old = before
        new = _stamps(self._git_folder)
        changed = [name for name in old if name in new and new[name] != old[name]]
        lost = [name for name in old if name not in new]
        added = new.keys() - old.keys()
        has_moved = any(map(_REFERENCE.search, (*changed, *lost, *added)))
        lost += (name for name in changed if _OBJECT.search(name) and not self._is_as_in(backup, name))
        if "HEAD" not in lost:
            # After `git gc`, a branch's old file would hide the newer commit that packed-refs names.
            has_new_pack = any(name.endswith(".pack") for name in added)
            is_repacked = has_new_pack or any(name.endswith("packed-refs") for name in (*added, *changed))
            if may_change or is_repacked:
                lost = []
            elif not ran_alone:
                lost = list(filter(_OBJECT.search, lost))
        label = self._policy.label(self._git_folder)
        kept = f"The repository as it was before is in {backup}, from which the user can git fetch."
        if lost:
            try:
                for name in lost:
                    self._put_back(backup, name)
            except OSError as error:
                report.fail(f"Files of {label} were lost during a command, and could NOT be put back: {error}. {kept}")
            else:
                report.fail(f"Files of {label} were lost during a command, and have been put back. {kept}")
        elif has_moved and not may_change:
            report.warn(f"Branches of {label} changed during a command without needs git. {kept}")

    def _is_as_in(self, backup: Path, name: str) -> bool:
        """Git touches an object that it would write again."""
        try:
            return filecmp.cmp(backup / name, self._git_folder / name, shallow=False)
        except OSError:
            return False

    def _put_back(self, backup: Path, name: str) -> None:
        path = self._git_folder / name
        if not (backup / name).is_symlink() and (backup / name).is_file():
            make_real_folder(path.parent, self._policy)
            if os.path.lexists(path):
                rename_to_blocked(path)
            shutil.copy2(backup / name, path)
        for folder in ("objects", "refs"):
            (self._git_folder / folder).mkdir(exist_ok=True)


def _stamps(git_folder: Path) -> Stamps:
    stamps = {}
    for parent, _, names in () if git_folder.is_symlink() else os.walk(git_folder):
        prefix = f"{parent}/"[len(str(git_folder)) + 1 :]
        for name in names:
            with contextlib.suppress(OSError):
                status = os.lstat(f"{parent}/{name}")
                if stat.S_ISREG(status.st_mode) and _is_lasting(prefix + name):
                    stamps[prefix + name] = status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return stamps


def _is_lasting(name: str) -> bool:
    """A branch can have any name."""
    return not name.endswith(".lock") and (bool(_REFERENCE.search(name)) or not _PASSING.search(name))


def _without_index(stamps: Stamps) -> Stamps:
    """Even `git status` rewrites it."""
    return {name: stamp for name, stamp in stamps.items() if name != "index"}


def _link_if_same(earlier: Path, new: Path, stamp: tuple[int, int, int]) -> bool:
    with contextlib.suppress(OSError):
        status = earlier.lstat()
        if (status.st_size, status.st_mtime_ns) == stamp[:2]:
            os.link(earlier, new)
            return True
    return False
