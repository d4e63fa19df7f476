"""Which files a search of logs reads, and in which order."""

import contextlib
import os
import re
import threading
from collections.abc import Iterable
from pathlib import Path

from enki_tui.core.errors import ToolError
from enki_tui.sandbox.policy import real
from enki_tui.tools.walk import Globs

_MOST_FILES = 2_000
_ROTATED = re.compile(
    r"""(?P<stem>.+?)
        (?: [._-](?P<date>\d{4}[\d._T-]*)(?P<suffix>\.(?!(?:gz|bz2|xz|zst)$)[A-Za-z]\w*)
          | [._-](?P<number>\d[\d._T-]*) )?
        (?:\.(?:gz|bz2|xz|zst))?""",
    re.VERBOSE | re.DOTALL,
)
_ROTATION = r"[._-]\d[\d._T-]*"
_COMPRESSED_SUFFIX = r"(\.(gz|bz2|xz|zst))?"
_LOG_NAME = re.compile(r"(^|[/._-])(logs?|out|err|syslog|messages)($|[/._-])", re.IGNORECASE)
_WILDCARD = re.compile(r"[*?[{]")
_SKIPPED_FOLDERS = ("node_modules", "__pycache__", "site-packages")


def start_of(path: Path) -> Path:
    """The folder in which a glob starts, or else the path itself. A name that exists is not treated as a glob."""
    for part in reversed((path, *path.parents)):
        if _WILDCARD.search(part.name) and not os.path.lexists(part):
            return part.parent
    return path


def rotations_of(path: Path) -> list[Path]:
    """For app.log: app.log.1, app.log.2.gz, app.log-20260102 and app-2026-01-02.log."""
    stem = re.escape(path.stem)
    suffix = re.escape(path.suffix)
    name = re.compile(f"{stem}({suffix}({_ROTATION})?|[._-]\\d{{4}}[\\d._T-]*{suffix}){_COMPRESSED_SUFFIX}")
    with contextlib.suppress(OSError):
        found = [] if path.is_dir() else [path.with_name(one) for one in os.listdir(path.parent) if name.fullmatch(one)]
        return sorted(other for other in found if other != path and real(other) == other)
    return []


def logs_in(root: Path, glob: Path, abandoned: threading.Event, *, by_name: bool) -> list[Path]:
    """The files under `root` that match `glob`, or with `by_name` those named like logs. Links are not followed."""
    fits = Globs(f"/{glob}" if glob.parts else "", ()).matcher()

    def is_wanted(path: Path) -> bool:
        if by_name:
            return bool(_LOG_NAME.search(str(path)))
        return fits(str(path)) or fits(str(_rotation(path)[0]))

    def may_contain_logs(folder: Path) -> bool:
        if folder.name.startswith(".") or folder.name in _SKIPPED_FOLDERS:
            return folder.name in glob.parts
        return len(folder.parts) < len(glob.parts) or "**" in glob.parts or fits(f"{folder}/")

    found: list[Path] = []
    for folder, subfolders, names in os.walk(root):
        here = Path(folder).relative_to(root)
        subfolders[:] = [name for name in subfolders if may_contain_logs(here / name) and not abandoned.is_set()]
        wanted = (Path(folder, name) for name in names if is_wanted(here / name))
        found += (path for path in wanted if not path.is_symlink() and path.is_file())
        if len(found) > _MOST_FILES:
            raise ToolError(f"That is over {_MOST_FILES:,} files. Name a folder further down, or a narrower glob.")
    return found


def oldest_first(paths: Iterable[Path]) -> list[Path]:
    """Order logs by time, but a log's rotated files by name, since copying them changes their times."""
    files = sorted((changed_at(path), *_rotation(path), path) for path in paths)
    newest = {log: changed for changed, log, _, _ in files}
    return [file[3] for file in sorted(files, key=lambda file: (newest[file[1]], file[1], file[2]))]


def changed_at(path: Path) -> float:
    with contextlib.suppress(OSError):
        return path.stat().st_mtime
    return 0


def _rotation(path: Path) -> tuple[Path, tuple[int, ...]]:
    """The log that this file was rotated from, and a sort key: dates ascending, numbers descending, then the log."""
    parts = _ROTATED.fullmatch(path.name)
    if not parts:
        return path, (2,)
    numbers = re.findall(r"\d+", parts["date"] or parts["number"] or "")
    log = path.parent / (parts["stem"] + (parts["suffix"] or ""))
    if not numbers:
        return log, (2,)
    is_date = len(numbers[0]) >= 4
    if is_date:
        return log, (0, *map(int, numbers))
    return log, (1, -int(numbers[0]))
