"""How a rule's glob fits a path. `*` also fits slashes."""

import glob
import os
import re
from fnmatch import fnmatchcase
from pathlib import Path

from enki_tui.sandbox.names import folded
from enki_tui.sandbox.policy import real, within

_FROM_THE_WILDCARD = re.compile(r"[^/]*[*?[].*", re.DOTALL)


class DeniedPaths:
    """Every reading of the glob counts, in any case or Unicode form. One that fits a folder covers all in it."""

    def __init__(self, written: str, workspace: Path) -> None:
        self._workspace = workspace
        pattern = os.path.expanduser(written)
        plain_start, rest = _parted(pattern)
        start = workspace / plain_start
        # Other agents take a single leading slash for the project's top.
        starts = {Path(os.path.normpath(start)), real(start), workspace / plain_start.lstrip("/")}
        self._anchored = _readings(*(os.path.join(glob.escape(str(each)), rest) for each in starts if plain_start))
        relative = pattern.removeprefix("./")
        self._anywhere = _readings(*(os.path.join("*", each) for each in (relative, relative.replace("[", "[[]"))))

    def covers(self, path: Path) -> bool:
        whole = folded(str(path)).lower()
        # The folders above the workspace have no say, or `build` would deny all of /build/project.
        own = whole
        if within(path, self._workspace):
            own = folded("/" + "/".join(path.relative_to(self._workspace).parts)).lower()
        return any(fnmatchcase(whole, each) for each in self._anchored) or any(
            fnmatchcase(own, each) for each in self._anywhere
        )


def is_allowed(path: Path, written: str, workspace: Path) -> bool:
    """Symlinks in the glob are not followed, since a command could have made them."""
    base, rest = (real(Path.home()), written[2:]) if written.startswith("~/") else (workspace, written)
    pattern = rest if written.startswith("*") else os.path.normpath(os.path.join(glob.escape(str(base)), rest))
    return any(fnmatchcase(name, _one_slash(pattern)) for name in (str(path), f"{path}/"))


def _parted(pattern: str) -> tuple[str, str]:
    """The folders before the first wildcard, and the rest."""
    wild = _FROM_THE_WILDCARD.search(pattern := _one_slash(pattern))
    return (pattern[: wild.start()], wild[0]) if wild else (pattern, "")


def _readings(*patterns: str) -> set[str]:
    tidy = [folded(_one_slash(pattern)).lower().rstrip("/") for pattern in patterns]
    return {each + end for pattern in tidy for each in (pattern, pattern.replace("**/", "")) for end in ("", "/*")}


def _one_slash(pattern: str) -> str:
    return re.sub("^/+", "/", pattern)
