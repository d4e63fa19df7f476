"""Finds and reads instruction files, as far as the permissions allow."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from enki_tui.config.text_files import read_text_and_guess
from enki_tui.core.errors import ConfigError
from enki_tui.core.events import Alert
from enki_tui.core.turn import Turn
from enki_tui.sandbox.policy import PathPolicy, real, within

_MAIN_FILE_NAMES = ("agents.md", "claude.md")


@dataclass
class InstructionFiles:
    own_folder: Path
    top: Path  # Of the repository, or else the workspace.
    policy: PathPolicy
    is_denied: Callable[[Path], bool]
    _warned: set[str] = field(default_factory=set)

    def text_of(self, turn: Turn, path: Path) -> str:
        """Empty, with a warning, if the file cannot or may not be read."""
        try:
            return self._read(turn, path)
        except ConfigError as error:
            self.warn(turn, f"{error}. It is left out.")
            return ""

    def quoted(self, path: Path, text: str) -> str:
        return f'<instructions file="{self.policy.label(path)}">\n{text}\n</instructions>'

    def warn(self, turn: Turn, warning: str) -> None:
        if warning not in self._warned:
            self._warned.add(warning)
            turn.emit(Alert(warning))

    def _read(self, turn: Turn, path: Path) -> str:
        target = real(path)
        access = self.policy.access(real(path))
        # Folders above the workspace are not granted. The one exception is Markdown inside the same repository.
        is_above = access == "outside" and within(target, self.top) and target.suffix.lower() == ".md"
        if path.parent != self.own_folder and not (access in ("read", "write") or is_above):
            raise ConfigError(f"{path} leads to {target}, which is not granted")
        if self.is_denied(path) or self.is_denied(target):
            raise ConfigError(f"A rule denies {path}")
        text, guess = read_text_and_guess(path)
        if guess:
            self.warn(turn, f"The encoding of {path} is assumed to be {guess}. Save it as UTF-8 to be sure.")
        return text.replace("\r\n", "\n").strip()


def main_file(folder: Path) -> list[Path]:
    try:
        names = sorted(name for name in os.listdir(folder) if name.lower() in _MAIN_FILE_NAMES)
    except (OSError, ValueError):
        return []
    return [folder / name for name in sorted(names, key=str.lower) if os.path.isfile(folder / name)][:1]
