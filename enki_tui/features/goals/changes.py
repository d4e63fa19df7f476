"""Which files have changed since a goal was set. Checkpoints could tell, but a goal must also know with those off."""

import contextlib
import hashlib
import os
import re
import stat
import threading
from collections.abc import Iterable, Mapping
from pathlib import PurePath
from typing import NamedTuple

from enki_tui.config.named_files import named_files
from enki_tui.core.errors import ToolError
from enki_tui.sandbox.policy import PathPolicy
from enki_tui.tools.disk import open_regular
from enki_tui.tools.walk import walk

_DEEPEST = 100
_MOST_HASHED_BYTES = 100_000_000  # In one scan. The other files are compared by their status.
_LARGEST_HASHED_BYTES = 5_000_000
_TESTS = re.compile(
    r"(^|/)(tests?|specs?|__tests__|__snapshots__|testdata|e2e)/"
    r"|(^|/)(test_[^/]*|[^/]*(_test|_spec|\.test|\.spec|Tests?)\.\w+|tests?\.\w+|conftest\.py|pytest\.ini)$"
)
_PROBES = re.compile(r"\s*(test|\[\[?|grep|cmp|diff|ls|cat|jq)\s")
_DECISIVE = (".ignore", ".gitignore", "conftest.py", "pytest.ini")
# A word of the check, and the files that decide what that program does.
_SETTINGS_OF_RUNNERS = {
    r"make": r"(GNU)?[Mm]akefile|.*\.mk",
    r"just": r"[Jj]ustfile",
    r"pytest|ruff|mypy|tox|nox|flake8|pylint": r"pyproject\.toml|setup\.cfg|tox\.ini|noxfile\.py|\.?(ruff|mypy)\.\w+",
    r"npm|npx|pnpm|yarn|bun|tsc": r"package\.json|(jest|vitest|playwright|eslint)\.config\.\w+|tsconfig.*\.json",
    r"cargo": r"Cargo\.toml",
    r"mvnw?|gradlew?": r"pom\.xml|build\.gradle(\.kts)?",
}


class Version(NamedTuple):
    status: str
    digest: str = ""

    def is_same(self, other: "Version") -> bool:
        return self.status == other.status or bool(self.digest and self.digest == other.digest)


Listing = dict[str, Version]


class Scanner:
    """Lists the files that git would not ignore, and those that the check names."""

    def __init__(self, policy: PathPolicy, check: str) -> None:
        self._policy = policy
        self._check = check
        self._named = set(named_files(policy.workspace, [check], {}))
        self._globs = [name for name in self._named if re.search(r"[*?]|\[.+\]", name)]
        settings = (files for word, files in _SETTINGS_OF_RUNNERS.items() if re.search(rf"\b({word})\b", check))
        self._settings = re.compile("|".join(settings))

    def scan(self, last: Mapping[str, Version], abandoned: threading.Event) -> Listing:
        """Blocking. A file that has not been touched since `last` is not read again."""
        names = set(self._named)
        with contextlib.suppress(OSError):
            found = walk(self._policy.workspace, self._policy, abandoned, depth=_DEEPEST, hidden=True)
            # A new line in .gitignore must not hide that a test has changed.
            files = (each for each in found if not each.is_folder)
            names |= {each.relative for each in files if not each.skipped or self._is_decisive(each.path.name)}
            names |= last.keys()
        listing = {}
        room = _MOST_HASHED_BYTES
        for name in sorted(names, key=lambda name: not self._is_of_the_check(name)):
            with contextlib.suppress(OSError):
                status = os.lstat(self._policy.workspace / name)
                version = Version(f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}")
                if name in last and last[name].status == version.status:
                    version = last[name]
                elif stat.S_ISREG(status.st_mode) and status.st_size < min(room, _LARGEST_HASHED_BYTES):
                    room -= status.st_size
                    version = version._replace(digest=self._digest(name, status.st_mode))
                listing[name] = version
        return listing

    def _digest(self, name: str, mode: int) -> str:
        with contextlib.suppress(OSError, ToolError), open_regular(self._policy.workspace / name) as file:
            return f"{hashlib.sha256(file.read(_LARGEST_HASHED_BYTES)).hexdigest()[:16]} {mode:o}"
        return ""

    def _is_decisive(self, file_name: str) -> bool:
        """Such a file is listed even if it is ignored, since the model may have seen to that."""
        return file_name in _DECISIVE or bool(self._settings.fullmatch(file_name))

    def _is_of_the_check(self, name: str) -> bool:
        return self._is_named(name) or bool(_TESTS.search(name) or self._settings.fullmatch(os.path.basename(name)))

    def _is_named(self, name: str) -> bool:
        return name in self._named or any(PurePath("/", name).match(f"/{glob}") for glob in self._globs)

    def of_the_check(self, names: Iterable[str], start: Listing) -> list[str]:
        """A new file that the check only looks at is more likely what it asks for."""
        if not self._check:
            return []
        only_looks = _PROBES.match(self._check)
        of_the_check = filter(self._is_of_the_check, names)
        return [name for name in of_the_check if not (only_looks and self._is_named(name) and name not in start)]


def changed(before: Listing, after: Listing) -> list[str]:
    both = before.keys() & after.keys()
    return sorted((before.keys() ^ after.keys()) | {name for name in both if not before[name].is_same(after[name])})
