"""Matches paths against the globs of rules. `*` also matches slashes."""

import glob
import os
import re
from fnmatch import fnmatchcase, translate
from pathlib import Path

from enki_tui.sandbox.names import folded
from enki_tui.sandbox.policy import real

_FROM_THE_WILDCARD = re.compile(r"[^/]*[*?[].*", re.DOTALL)


class DeniedPaths:
    """The paths that a deny rule's glob covers, under every plausible interpretation.

    Case and Unicode form are ignored, and a glob that matches a folder covers everything in it.
    """

    def __init__(self, written: str, workspace: Path) -> None:
        self._workspace = str(workspace).rstrip("/")
        pattern = os.path.expanduser(written)
        plain_start, rest = _split_at_wildcard(pattern)
        start = workspace / plain_start
        # Other agents read a single leading slash as the project root.
        starts = (
            {Path(os.path.normpath(start)), real(start), workspace / plain_start.lstrip("/")} if plain_start else set()
        )
        self.starts = {real(each.parent) / each.name for each in starts}  # The folders before the first wildcard.
        self._anchored = _any_of(*(os.path.join(glob.escape(str(each)), rest) for each in starts))
        relative = pattern.removeprefix("./")
        self._anywhere = _any_of(*(os.path.join("*", each) for each in (relative, relative.replace("[", "[[]"))))

    def covers(self, path: Path | str) -> bool:
        name = str(path)
        absolute = folded(name).lower()
        # Ignore the folders above the workspace. Otherwise `build` would deny all of /build/project.
        in_workspace = absolute
        if f"{name}/".startswith(f"{self._workspace}/"):
            in_workspace = folded(name[len(self._workspace) :] or "/").lower()
        return bool(self._anchored.match(absolute) or self._anywhere.match(in_workspace))


def is_allowed(path: Path, written: str, workspace: Path) -> bool:
    """Whether an allow rule's glob matches. Symlinks in the glob are not followed: a command could have made them."""
    base, rest = (real(Path.home()), written[2:]) if written.startswith("~/") else (workspace, written)
    pattern = rest if written.startswith("*") else os.path.normpath(os.path.join(glob.escape(str(base)), rest))
    return any(fnmatchcase(name, _one_slash(pattern)) for name in (str(path), f"{path}/"))


def _split_at_wildcard(pattern: str) -> tuple[str, str]:
    """The folders before the first wildcard, and the rest."""
    pattern = _one_slash(pattern)
    wild = _FROM_THE_WILDCARD.search(pattern)
    return (pattern[: wild.start()], wild[0]) if wild else (pattern, "")


def _any_of(*patterns: str) -> re.Pattern[str]:
    tidy = [folded(_one_slash(pattern)).lower().rstrip("/") for pattern in patterns]
    variants = {each + end for pattern in tidy for each in (pattern, pattern.replace("**/", "")) for end in ("", "/*")}
    return re.compile("|".join(map(translate, sorted(variants))) or "(?!)")


def _one_slash(pattern: str) -> str:
    return re.sub("^/+", "/", pattern)
