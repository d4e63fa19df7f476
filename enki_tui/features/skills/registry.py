"""Finds the skills in a list of folders."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from enki_tui.config.text_files import read_text
from enki_tui.core.errors import ConfigError
from enki_tui.features.skills.skill import Skill, is_searched, is_skill_file
from enki_tui.sandbox.policy import real

BUILT_IN = "built in"
_MOST_FOLDERS = 2_000
_MAX_DEPTH = 4


@dataclass(frozen=True)
class Source:
    """A folder to search for skills."""

    folder: Path
    kind: str = "directory"
    allows_target: Callable[[Path], bool] = lambda target: True  # Restricts where an untrusted folder's links may lead.


class SkillRegistry:
    """The skills found in a list of folders. If two have the same name, the one in the earlier folder wins.

    A skill that cannot be loaded is skipped, and `diagnostics` says why.
    """

    def __init__(self, directories: Iterable[str | os.PathLike[str] | Source] = ()) -> None:
        self.sources = [as_source(folder) for folder in directories]
        self.enabled: Collection[str] | None = None
        self.found: tuple[Skill, ...] = ()  # Includes the skills that are not enabled.
        self.faults: tuple[str, ...] = ()  # A message for each file or folder that could not be loaded.
        self.hidden: tuple[str, ...] = ()  # A message for each skill that an earlier one of its name hides.
        self._cache: dict[Path, tuple[object, Skill | None, str]] = {}  # Each file's stamp, skill and error.
        self.reload()

    @property
    def skills(self) -> tuple[Skill, ...]:
        wanted = None if self.enabled is None else set(map(key_of, self.enabled))
        return tuple(skill for skill in self.found if wanted is None or key_of(skill.name) in wanted)

    @property
    def diagnostics(self) -> tuple[str, ...]:
        return self.faults + self.hidden

    def __getitem__(self, name: str) -> Skill:
        for skill in self.skills:
            if key_of(skill.name) == key_of(name.strip().removeprefix("$")):
                return skill
        raise KeyError(f"There is no skill named {name[:80]!r}.")

    def load(self, name: str, resource: str | None = None) -> str:
        """A skill's body or resource. Raises KeyError for an unknown skill, and ValueError for a bad resource."""
        return self[name].read(resource) if resource else self[name].body

    def reload(self, *, keep_last_good: bool = False) -> tuple[Skill, ...]:
        found: dict[str, Skill] = {}
        faults: list[str] = []
        hidden: list[str] = []
        earlier = self._cache
        self._cache = {}
        for source in self.sources:
            for path in _skill_files(source, faults.append):
                target = real(path)
                if target in self._cache:
                    continue
                stamp = _stamp(path)
                old_stamp, skill, fault = earlier.get(target, (None, None, ""))
                if stamp != old_stamp or (fault and not keep_last_good):
                    skill, fault = _read(path, source, skill if keep_last_good else None)
                self._cache[target] = stamp, skill, fault
                if fault:
                    faults.append(fault)
                winner = skill and found.setdefault(key_of(skill.name), skill)
                if winner and winner is not skill and source.kind != BUILT_IN:
                    hidden.append(f"{path}: a duplicate of the skill {winner.name}, so {winner.path} is used.")
        self.found = tuple(found[key] for key in sorted(found))
        self.faults = tuple(faults)
        self.hidden = tuple(hidden)
        return self.skills


def as_source(folder: str | os.PathLike[str] | Source) -> Source:
    return folder if isinstance(folder, Source) else Source(Path(os.path.abspath(os.path.expanduser(folder))))


def key_of(name: str) -> str:
    return name.casefold().replace("_", "-")


def _stamp(path: Path) -> object:
    try:
        status = os.stat(path)
    except OSError as error:
        return error.errno
    return status.st_ino, status.st_size, status.st_ctime_ns


def _read(path: Path, source: Source, last_good: Skill | None) -> tuple[Skill | None, str]:
    """The skill, and an error message if the file cannot be used. In that case the skill is `last_good`."""
    consequence = "The skill stays as it was." if last_good else "It is left out."
    try:
        text = read_text(path)
    except ConfigError as error:  # Its message already names the file.
        return last_good, f"{error}. {consequence}"
    if not (is_skill_file(path.name) or text.lstrip().startswith("---")):
        return None, ""  # Markdown without front matter, such as a README, is not a skill.
    try:
        return Skill.parse(text, path, source.kind), ""
    except ConfigError as error:
        return last_good, f"{path}: {error}. {consequence}"


def _skill_files(source: Source, report: Callable[[str], None]) -> Iterator[Path]:
    """The SKILL.md of each folder, also in nested folders, and the Markdown files at the top level."""

    def is_allowed(path: Path) -> bool:
        allowed = source.allows_target(real(path))
        if not allowed:
            which = path if path == real(path) else f"{path} leads to {real(path)}, which"
            report(f"{which} is not allowed for a {source.kind} skill. It is left out.")
        return allowed

    pending = [(source.folder, 0)] if os.path.isdir(source.folder) and is_allowed(source.folder) else []
    for count, (folder, depth) in enumerate(pending):
        if count == _MOST_FOLDERS:
            return report(f"{source.folder} has over {_MOST_FOLDERS:,} folders. The rest are not searched.")
        try:
            paths = sorted(folder.iterdir())
        except OSError as error:
            report(f"Cannot read {folder}: {error.strerror}.")
            continue
        if own := [path for path in paths if is_skill_file(path.name) and os.path.isfile(path)]:
            yield from filter(is_allowed, own[:1])
            continue
        for path in paths:
            if os.path.isdir(path):
                if depth < _MAX_DEPTH and is_searched(path.name) and is_allowed(path):
                    pending.append((path, depth + 1))
            elif not depth and path.suffix.lower() == ".md" and os.path.isfile(path) and is_allowed(path):
                yield path
    return None
