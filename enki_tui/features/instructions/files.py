"""Reads instruction files and what they import, as far as the permissions allow."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from enki_tui.config.claude_settings import users_folder
from enki_tui.config.front_matter import FrontMatter
from enki_tui.config.templates import mentions_in
from enki_tui.config.text_files import read_text_and_guess
from enki_tui.core.errors import ConfigError
from enki_tui.core.events import Alert
from enki_tui.core.turn import Turn
from enki_tui.features.instructions.finding import claude_files, files_of, main_files
from enki_tui.sandbox.policy import PathPolicy, real, within

MOST_HOPS = 5
MOST_IMPORTS = 100
_GLOB = re.compile(r"(?:\{[^{}]*\}|[^,])+")


@dataclass(frozen=True)
class InstructionFile:
    path: Path
    text: str = ""
    problem: str = ""  # Why it is left out.
    guessed_encoding: str | None = None
    importer: Path | None = None
    globs: tuple[str, ...] = ()  # With any, it holds only for work on such files.
    base: Path = Path()  # Where the globs start.


@dataclass
class InstructionFiles:
    own_folder: Path
    top: Path  # Of the repository, or else the workspace.
    policy: PathPolicy
    is_denied: Callable[[Path], bool]
    latest: list[InstructionFile] = field(default_factory=list)  # What `standing` found last.
    _warned: set[str] = field(default_factory=set)

    @property
    def folders(self) -> list[Path]:
        workspace = self.policy.workspace
        return [path for path in (workspace, *workspace.parents) if within(path, self.top)][::-1]

    def standing(self) -> list[InstructionFile]:
        """The user's, and those of the folders down to the workspace. A later one wins."""
        reading = _Reading(self)
        claude = users_folder()
        # Where the model can write, a link could lead anywhere, so there the usual checks apply.
        is_safe = self.policy.access(real(claude)) != "write"
        reading.add(claude_files(claude), self.policy.workspace, own=claude if is_safe else None)
        reading.add(main_files(self.own_folder), self.policy.workspace, own=self.own_folder)
        for folder in self.folders:
            reading.add(files_of(folder, with_extras=True), folder)
        self.latest[:] = reading.found.values()
        return list(self.latest)

    def of_subfolder(self, folder: Path) -> list[InstructionFile]:
        reading = _Reading(self)
        reading.add(files_of(folder), folder)
        standing = {real(file.path) for file in self.latest}
        standing.update(map(real, main_files(self.policy.workspace)))
        return [file for target, file in reading.found.items() if target not in standing]

    def usable(self, turn: Turn, files: Iterable[InstructionFile]) -> Iterator[InstructionFile]:
        """Warns of the others."""
        for file in files:
            if file.problem:
                self.warn(turn, f"{file.problem}. It is left out.")
            elif guess := file.guessed_encoding:
                self.warn(turn, f"The encoding of {file.path} is assumed to be {guess}. Save it as UTF-8 to be sure.")
            if file.text:
                yield file

    def quoted(self, path: Path, text: str) -> str:
        return f'<instructions file="{self.policy.label(path)}">\n{text}\n</instructions>'

    def warn(self, turn: Turn, warning: str) -> None:
        if warning not in self._warned:
            self._warned.add(warning)
            turn.emit(Alert(warning))


@dataclass
class _Reading:
    """Reads each file once, however many names or imports lead to it."""

    files: InstructionFiles
    found: dict[Path, InstructionFile] = field(default_factory=dict)  # By real path.
    imports: int = 0

    def add(self, paths: Iterable[Path], base: Path, own: Path | None = None) -> None:
        """`own` is the user's folder that they are in. Its Markdown needs no grant."""
        for path in paths:
            self._add(InstructionFile(path, base=base), own, 0)

    def _add(self, file: InstructionFile, own: Path | None, hops: int) -> None:
        target = real(file.path)
        known = self.found.get(target)
        if known and not (known.problem or (known.globs and not file.globs)):
            return
        try:
            if hops > MOST_HOPS or (hops and self.imports > MOST_IMPORTS):
                limit = f"{MOST_HOPS} imports deep" if hops > MOST_HOPS else f"{MOST_IMPORTS} imports"
                raise ConfigError(f"{file.path} is past the limit of {limit}")
            file = self._read(file, own)
        except ConfigError as error:
            file = replace(file, problem=str(error))
        self.found[target] = file
        for name in mentions_in(file.text):
            path = Path(os.path.normpath(file.path.parent / os.path.expanduser(name)))
            if not os.path.isfile(path):  # The file may be a link, and name what is beside its target.
                beside_target = target.parent / name
                path = beside_target if os.path.isfile(beside_target) else path
            if os.path.isfile(path) or path.suffix.lower() == ".md":  # Anything else may be a name, or a package.
                self.imports += real(path) not in self.found
                imported = InstructionFile(path, importer=file.path, globs=file.globs, base=file.base)
                self._add(imported, own, hops + 1)

    def _read(self, file: InstructionFile, own: Path | None) -> InstructionFile:
        path = file.path
        self._check(path, own)
        if os.path.isdir(path):
            raise ConfigError(f"{path} {'is a folder' if file.importer else 'has too many files'}")
        if not os.path.isfile(path):
            raise ConfigError(f"{file.importer} imports {path}, which is not there")
        text, guess = read_text_and_guess(path)
        if "\0" in text:
            raise ConfigError(f"{path} is not text")
        file = replace(file, text=text.replace("\r\n", "\n").strip(), guessed_encoding=guess)
        if file.importer or not any(within(path, top / "rules") for top in (users_folder(), file.base / ".claude")):
            return file
        try:
            matter = FrontMatter.of(file.text)
            return replace(file, text=matter.body, globs=_globs_in(matter))
        except ConfigError as error:
            raise ConfigError(f"{path}: {error}") from None

    def _check(self, path: Path, own: Path | None) -> None:
        files = self.files
        target = real(path)
        access = files.policy.access(target)
        is_own = own is not None and within(path, own) and path.suffix.lower() == ".md"
        # Folders above the workspace are not granted. The one exception is Markdown inside the same repository.
        is_above = access == "outside" and within(target, files.top) and target.suffix.lower() == ".md"
        if not (is_own or is_above or access in ("read", "write")):
            which = f"{path} leads to {target}, which" if path != target else str(path)
            raise ConfigError(f"{which} is not granted")
        if files.is_denied(path) or files.is_denied(target):
            raise ConfigError(f"A rule denies {path}")


def _globs_in(matter: FrontMatter) -> tuple[str, ...]:
    """A list, or text with commas. People leave out the quotes, without which a glob that starts with * is no YAML."""
    value = matter.value("paths")
    items = value if isinstance(value, list) else re.split(r"(?:^|\s)-\s", str(value).strip("[]"))
    globs = (glob.strip(" \"'").removeprefix("./") for item in items for glob in _GLOB.findall(str(item)))
    return tuple(filter(None, globs))
