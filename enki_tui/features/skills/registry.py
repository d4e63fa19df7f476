"""Finds the skills in a list of folders. Of two with one name, that of the earlier folder is used."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from enki_tui.config.text_files import read_text
from enki_tui.core.errors import ConfigError
from enki_tui.features.skills.skill import Skill, is_looked_into, is_skill_file
from enki_tui.sandbox.policy import real

BUILT_IN = "built in"
_MOST_FOLDERS, _DEEPEST = 2_000, 4


@dataclass(frozen=True)
class Source:
    folder: Path
    kind: str = "directory"
    may_lead_to: Callable[[Path], bool] = lambda target: True  # For a folder whose links a stranger may have made.


class SkillRegistry:
    def __init__(self, directories: Iterable[str | os.PathLike[str] | Source] = ()) -> None:
        self.sources = [as_source(folder) for folder in directories]
        self.enabled: Collection[str] | None = None
        self.found: tuple[Skill, ...] = ()  # Those that are not enabled too.
        self.faults: tuple[str, ...] = ()
        self.hidden: tuple[str, ...] = ()
        self._read: dict[Path, tuple[object, Skill | None, str]] = {}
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
        """The body or a resource. KeyError for an unknown skill, ValueError for a resource that cannot be given."""
        return self[name].read(resource) if resource else self[name].body

    def reload(self, *, keep_last_good: bool = False) -> tuple[Skill, ...]:
        found: dict[str, Skill] = {}
        faults: list[str] = []
        hidden: list[str] = []
        earlier, self._read = self._read, {}
        for source in self.sources:
            for path in _skill_files(source, faults.append):
                if (target := real(path)) in self._read:
                    continue
                stamp, (old_stamp, skill, fault) = _stamp(path), earlier.get(target, (None, None, ""))
                if stamp != old_stamp or (fault and not keep_last_good):
                    skill, fault = _read(path, source, skill if keep_last_good else None)
                self._read[target] = stamp, skill, fault
                faults += filter(None, [fault])
                winner = skill and found.setdefault(key_of(skill.name), skill)
                if winner and winner is not skill and source.kind != BUILT_IN:
                    hidden.append(f"{path}: a duplicate of the skill {winner.name}, so {winner.path} is used.")
        self.found = tuple(found[key] for key in sorted(found))
        self.faults, self.hidden = tuple(faults), tuple(hidden)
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
    try:
        text = read_text(path)
        if not (is_skill_file(path.name) or text.lstrip().startswith("---")):
            return None, ""  # A README.
        return Skill.parse(text, path, source.kind), ""
    except ConfigError as error:
        fault = str(error) if str(path) in str(error) else f"{path}: {error}"
        return last_good, f"{fault}. {'The skill stays as it was' if last_good else 'It is left out'}."


def _skill_files(source: Source, complain: Callable[[str], None]) -> Iterator[Path]:
    """The SKILL.md of each folder, which may be sorted into further folders; and Markdown files at the top."""

    def is_allowed(path: Path) -> bool:
        if not (allowed := source.may_lead_to(real(path))):
            complain(f"{path} leads to {real(path)}, where a {source.kind} skill may not lie. It is left out.")
        return allowed

    waiting = [(source.folder, 0)] if os.path.isdir(source.folder) and is_allowed(source.folder) else []
    for count, (folder, depth) in enumerate(waiting):
        if count == _MOST_FOLDERS:
            return complain(f"{source.folder} has over {_MOST_FOLDERS:,} folders. The rest are not searched.")
        try:
            paths = sorted(folder.iterdir())
        except OSError as error:
            complain(f"Cannot read {folder}: {error.strerror}.")
            continue
        if own := [path for path in paths if is_skill_file(path.name) and os.path.isfile(path)]:
            yield from filter(is_allowed, own[:1])
            continue
        for path in paths:
            if os.path.isdir(path):
                if depth < _DEEPEST and is_looked_into(path.name) and is_allowed(path):
                    waiting.append((path, depth + 1))
            elif not depth and path.suffix.lower() == ".md" and os.path.isfile(path) and is_allowed(path):
                yield path
    return None
