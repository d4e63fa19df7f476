"""Which files of a folder hold instructions."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from enki_tui.config.project import files_in
from enki_tui.config.templates import mentions_in
from enki_tui.config.text_files import read_text
from enki_tui.core.errors import ConfigError

_MAIN_NAMES = ("agents.override.md", "agents.md", "claude.md")  # Only the first that is there counts.
_EXTRA_FILES = (".agent/memory.md", ".codex/memory.md", ".github/copilot-instructions.md")


def main_files(folder: Path) -> list[Path]:
    """One, unless a CLAUDE.md imports the AGENTS.md beside it, and so is meant to add to it."""
    found = _named(folder, *_MAIN_NAMES)
    if len(found) > 1 and found[0].name.lower() == "agents.md" and found[-1].name.lower() == "claude.md":
        with contextlib.suppress(ConfigError):
            if any(Path(name) == Path(found[0].name) for name in mentions_in(read_text(found[-1]))):
                return [found[0], found[-1]]
    return found[:1]


def passed_over(folder: Path) -> Iterator[tuple[Path, Path]]:
    """Each main file that does not count, with the one that does."""
    used = main_files(folder)
    return ((path, used[0]) for path in _named(folder, *_MAIN_NAMES) if path not in used)


def claude_files(claude_folder: Path) -> list[Path]:
    try:
        rules = [path for path in files_in(claude_folder, ("rules",)) if path.suffix.lower() == ".md"]
    except ConfigError:
        rules = [claude_folder / "rules"]  # Reading it then reports that there are too many.
    return [*_named(claude_folder, "claude.md"), *rules]


def files_of(folder: Path, *, with_extras: bool = False) -> list[Path]:
    """Of one of a project's folders. A later one wins."""
    extras = [folder / name for name in _EXTRA_FILES if with_extras and os.path.isfile(folder / name)]
    return [*main_files(folder), *extras, *claude_files(folder / ".claude"), *_named(folder, "claude.local.md")]


def _named(folder: Path, *wanted: str) -> list[Path]:
    """In that order, and in any letter case."""
    try:
        names = sorted(name for name in os.listdir(folder) if name.lower() in wanted)
    except (OSError, ValueError):
        return []
    paths = (folder / name for name in sorted(names, key=lambda name: wanted.index(name.lower())))
    return list(filter(os.path.isfile, paths))
