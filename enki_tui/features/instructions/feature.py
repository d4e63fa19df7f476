"""Sends the model the instruction files that hold everywhere, and sends them again when they change."""

import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from enki_tui.core.feature import Feature
from enki_tui.core.sizes import BYTES_A_TOKEN, fair_share
from enki_tui.core.text import byte_size, head, inside_notice
from enki_tui.core.turn import Turn
from enki_tui.features.instructions.files import InstructionFiles, main_file
from enki_tui.sandbox.policy import real, within

_TOPIC = "instructions"
_EXTRA_FILES = (".agent/memory.md", ".codex/memory.md", ".github/copilot-instructions.md")
_MOST_BYTES = 40_000
_SHARE_OF_WINDOW = 8
_HEADING = "The user's standing instructions. Where they differ, a later file wins:"


class Instructions(Feature):
    """Reads the user's and the project's instruction files, and supplies them as a fact."""

    def __init__(self, files: InstructionFiles, report_shown: Callable[[Path, bool], None]) -> None:
        self.files = files
        self._report_shown = report_shown  # Called with each file, and whether the model gets all of it.
        self._text = ""

    async def prepare(self, turn: Turn) -> None:
        texts: dict[Path, tuple[Path, str]] = {}
        for path in self.paths():
            if text := self.files.text_of(turn, path):
                texts.setdefault(real(path), (path, text))
        room = min(_MOST_BYTES, turn.model.window * BYTES_A_TOKEN // _SHARE_OF_WINDOW)
        cap = fair_share((byte_size(text) for _, text in texts.values()), room)
        quoted = []
        for path, text in texts.values():
            self._report_shown(real(path), byte_size(text) <= cap)
            if byte_size(text) > cap:
                self.files.warn(turn, f"{path} is too long for this model: it gets the first {cap:,} bytes.")
                text = f"{head(text, cap)}\n[Cut here. Read the file for the rest.]"
            quoted.append(self.files.quoted(path, text))
        self._text = inside_notice("\n".join([_HEADING, *quoted])) if quoted else ""

    async def facts(self, turn: Turn) -> Mapping[str, str]:
        if self._text:
            return {_TOPIC: self._text}
        if _TOPIC in turn.log.conversation.told:
            return {_TOPIC: "The instruction files are gone."}
        return {}

    def paths(self) -> Iterator[Path]:
        workspace = self.files.policy.workspace
        yield from main_file(self.files.own_folder)
        for folder in reversed([path for path in (workspace, *workspace.parents) if within(path, self.files.top)]):
            yield from main_file(folder)
            yield from (folder / name for name in _EXTRA_FILES if os.path.isfile(folder / name))
