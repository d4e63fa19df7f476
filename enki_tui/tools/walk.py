"""Walks a tree as ripgrep does: no ignored or heavy folders, and no symlinks followed."""

import contextlib
import os
import re
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from enki_tui.sandbox.names import as_os_text, folded, from_os_text
from enki_tui.sandbox.policy import PathPolicy
from enki_tui.sandbox.small_files import read_small

HEAVY_FOLDERS = frozenset(
    {".git", ".hg", ".svn", "node_modules", ".venv", "site-packages", "__pycache__", ".tox"}
    | {".mypy_cache", ".pytest_cache", ".ruff_cache", ".next", ".gradle"}
)
TOP_LEVEL_VENV = "venv"  # Skipped only at the top level: deeper down, a folder of this name may be source code.
_IGNORE_FILES = (".git/info/exclude", ".gitignore", ".ignore")
_MAY_LOOK_ALIKE = re.compile(r"\**(\\?[^!-~]\**)+")  # Spaces and all that is not ASCII, with the stars beside them.
_ANY_WITH_SUFFIX = r"\*\.[\w.]+"
_LIST_OF_SUFFIXES = re.compile(rf"(\*\*/)?{_ANY_WITH_SUFFIX}([, ]+(\*\*/)?{_ANY_WITH_SUFFIX})+")
# Whether a relative path matches, or None if no pattern applies to it.
Matcher = Callable[[str], bool | None]
Rules = tuple[tuple[int, Matcher], ...]


@dataclass(frozen=True, slots=True)
class Found:
    """One entry that a walk has found."""

    path: Path
    relative: str
    entry: os.DirEntry[str]
    is_folder: bool
    skipped: bool  # Ignored or heavy.


def walk(root: Path, policy: PathPolicy, abandoned: threading.Event, *, depth: int, hidden: bool) -> Iterator[Found]:
    """Walks breadth first, so that a truncated listing still shows the top levels."""
    pending = deque([(root, "", 1, () if is_entirely_ignored(root) else _inherited_rules(root))])
    while pending and not abandoned.is_set():
        folder, prefix, level, rules = pending.popleft()
        rules = _with_rules_of(folder, rules)
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError:
            if folder == root:
                raise
            continue
        for entry in entries:
            path = folder / entry.name
            if (entry.name.startswith(".") and not hidden) or policy.conceals(path, root):
                continue
            is_folder = entry.is_dir(follow_symlinks=False)
            if is_folder:
                is_heavy = entry.name in HEAVY_FOLDERS or prefix + entry.name == TOP_LEVEL_VENV
                skipped = is_heavy or _ignored(f"{entry.path}/", rules)
            else:
                skipped = _ignored(entry.path, rules)
            yield Found(path, prefix + entry.name, entry, is_folder, skipped)
            if is_folder and not skipped and level < depth:
                pending.append((path, f"{prefix}{entry.name}/", level + 1, rules))


@dataclass(frozen=True)
class Globs:
    """Globs in ripgrep's syntax: that of gitignore, plus {a,b}."""

    wanted: str  # Empty for all.
    unwanted: tuple[str, ...]

    @classmethod
    def of(cls, written: str, root: Path) -> "Globs":
        """Parse a list such as `*.py !tests/ !*_pb2.py`. A glob may start with `./` or with the root's whole path."""
        globs = re.split(r"(?:^| +)!", as_os_text(written))
        wanted, *unwanted = (re.sub(rf"^(\.|{re.escape(str(root))})/", "/", glob) for glob in globs)
        if _LIST_OF_SUFFIXES.fullmatch(wanted):
            wanted = f"{{{','.join(re.findall(_ANY_WITH_SUFFIX, wanted))}}}"
        return cls(wanted, tuple(filter(None, unwanted)))

    @property
    def has_look_alikes(self) -> bool:
        return any(map(_MAY_LOOK_ALIKE.search, (self.wanted, *self.unwanted)))

    @property
    def widened(self) -> str:
        """A looser glob for ripgrep, which compares bytes. It matches every Unicode spelling of the wanted names."""
        return _MAY_LOOK_ALIKE.sub("*", folded(self.wanted))

    def matcher(self) -> Callable[[str], bool]:
        """A test for relative paths. A folder's path must end with a slash."""
        wanted = [_matcher(_without_braces(folded(self.wanted)))] if self.wanted else []
        unwanted = [_matcher(_without_braces(folded(glob))) for glob in self.unwanted]

        def matches(path: str) -> bool:
            path = folded(path)
            return all(fits(path) for fits in wanted) and not any(fits(path) for fits in unwanted)

        return matches


def _without_braces(glob: str) -> list[str]:
    braces = re.search(r"\{([^{}]*)\}", glob)
    if not braces:
        return [glob]
    rests = _without_braces(glob[braces.end() :])
    return [glob[: braces.start()] + choice + rest for choice in braces[1].split(",") for rest in rests][:200]


def _matcher(lines: Sequence[str]) -> Matcher:
    import pathspec
    from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

    patterns = []
    for line in lines:
        with contextlib.suppress(ValueError, re.error):  # Git also skips an invalid line.
            patterns.append(GitIgnoreSpecPattern(line))
    spec = pathspec.GitIgnoreSpec(patterns)
    return lambda relative: spec.check_file(relative).include


def _inherited_rules(root: Path) -> Rules:
    rules: Rules = ()
    top = next((folder for folder in (root, *root.parents) if os.path.lexists(folder / ".git")), Path("/"))
    for folder in reversed(root.parents):
        if len(folder.parts) >= len(top.parts):
            rules = _with_rules_of(folder, rules)
    return rules


def is_entirely_ignored(folder: Path) -> bool:
    """Whether the parent folders' rules ignore everything in it. It is still shown when asked for by name."""
    return _ignored(f"{folder}/any name", _inherited_rules(folder))


def _with_rules_of(folder: Path, rules: Rules) -> Rules:
    lines = [line for name in _IGNORE_FILES for line in read_small(folder / name).removeprefix("\ufeff").splitlines()]
    return ((len(os.path.join(folder, "")), _matcher(lines)), *rules) if lines else rules


def _ignored(path: str, rules: Rules) -> bool:
    verdicts = (matches(path[start:]) for start, matches in rules)
    return next((verdict for verdict in verdicts if verdict is not None), False)


def shown_name(name: str) -> str:
    """A file name on one line. A name with unprintable characters is quoted in bash syntax."""
    text = from_os_text(name)
    return text if text.isprintable() else _quoted(text, str.isprintable)


def quoted_name(name: str) -> str:
    """A file name quoted in ASCII, so that names which look alike can be distinguished."""
    return _quoted(from_os_text(name), lambda character: character.isascii() and character.isprintable())


def _quoted(text: str, is_plain: Callable[[str], bool]) -> str:
    escaped = (
        c if is_plain(c) and c not in "\\'" else "".join(f"\\x{b:02x}" for b in c.encode(errors="surrogateescape"))
        for c in text
    )
    return f"$'{''.join(escaped)}'"
