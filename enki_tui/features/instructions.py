"""Sends the model AGENTS.md and similar instruction files, and sends them again when they change."""

import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from enki_tui.config.text_files import read_text_and_guess
from enki_tui.core.errors import ConfigError
from enki_tui.core.events import Alert
from enki_tui.core.feature import Feature
from enki_tui.core.sizes import BYTES_A_TOKEN, fair_share
from enki_tui.core.text import byte_size, head, inside_notice
from enki_tui.core.turn import Turn
from enki_tui.sandbox.policy import PathPolicy, real, within

_TOPIC = "instructions"
_MAIN_FILE_NAMES = ("agents.md", "claude.md")
_EXTRA_FILES = (".agent/memory.md", ".codex/memory.md", ".github/copilot-instructions.md")
_MOST_BYTES = 40_000
_SHARE_OF_WINDOW = 8
_HEADING = "The user's standing instructions. Where they differ, a later file wins:"


class Instructions(Feature):
    """Reads the user's and the project's instruction files, and supplies them as a fact."""

    def __init__(
        self,
        own_folder: Path,
        top: Path | None,
        policy: PathPolicy,
        is_denied: Callable[[Path], bool],
        report_shown: Callable[[Path, bool], None],
    ) -> None:
        self._own_folder = own_folder
        self._policy = policy
        self._is_denied = is_denied
        self._top = top if top and within(policy.workspace, top) else policy.workspace
        self._report_shown = report_shown  # Called with each file, and whether the model gets all of it.
        self._text = ""
        self._warned: set[str] = set()

    async def prepare(self, turn: Turn) -> None:
        texts: dict[Path, tuple[Path, str]] = {}
        for path in self._paths():
            try:
                texts.setdefault(real(path), (path, self._read(turn, path)))
            except ConfigError as error:
                self._warn(turn, f"{error}. It is left out.")
        room = min(_MOST_BYTES, turn.model.window * BYTES_A_TOKEN // _SHARE_OF_WINDOW)
        cap = fair_share((byte_size(text) for _, text in texts.values()), room)
        quoted = []
        for path, text in texts.values():
            if not text:
                continue
            self._report_shown(real(path), byte_size(text) <= cap)
            if byte_size(text) > cap:
                self._warn(turn, f"{path} is too long for this model: it gets the first {cap:,} bytes.")
                text = f"{head(text, cap)}\n[Cut here. Read the file for the rest.]"
            quoted.append(f'<instructions file="{self._policy.label(path)}">\n{text}\n</instructions>')
        self._text = inside_notice("\n".join([_HEADING, *quoted])) if quoted else ""

    async def facts(self, turn: Turn) -> Mapping[str, str]:
        if self._text:
            return {_TOPIC: self._text}
        if _TOPIC in turn.log.conversation.told:
            return {_TOPIC: "The instruction files are gone."}
        return {}

    def _warn(self, turn: Turn, warning: str) -> None:
        if warning not in self._warned:
            self._warned.add(warning)
            turn.emit(Alert(warning))

    def _paths(self) -> Iterator[Path]:
        workspace = self._policy.workspace
        yield from _main_file(self._own_folder)
        for folder in reversed([path for path in (workspace, *workspace.parents) if within(path, self._top)]):
            yield from _main_file(folder)
            yield from (folder / name for name in _EXTRA_FILES if os.path.isfile(folder / name))

    def _read(self, turn: Turn, path: Path) -> str:
        target = real(path)
        access = self._policy.access(real(path))
        # Folders above the workspace are not granted. The one exception is Markdown inside the same repository.
        is_above = access == "outside" and within(target, self._top) and target.suffix.lower() == ".md"
        if path.parent != self._own_folder and not (access in ("read", "write") or is_above):
            raise ConfigError(f"{path} leads to {target}, which is not granted")
        if self._is_denied(path) or self._is_denied(target):
            raise ConfigError(f"A rule denies {path}")
        text, guess = read_text_and_guess(path)
        if guess:
            self._warn(turn, f"The encoding of {path} is assumed to be {guess}. Save it as UTF-8 to be sure.")
        return text.replace("\r\n", "\n").strip()


def _main_file(folder: Path) -> list[Path]:
    try:
        names = sorted(name for name in os.listdir(folder) if name.lower() in _MAIN_FILE_NAMES)
    except OSError:
        return []
    return [folder / name for name in sorted(names, key=str.lower) if os.path.isfile(folder / name)][:1]
