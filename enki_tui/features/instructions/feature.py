"""Sends the model the instruction files that hold everywhere, and sends them again when they change."""

from collections.abc import Callable, Mapping
from pathlib import Path

from enki_tui.core.feature import Feature
from enki_tui.core.sizes import BYTES_A_TOKEN, fair_share
from enki_tui.core.text import byte_size, head, inside_notice
from enki_tui.core.turn import Turn
from enki_tui.features.instructions.files import InstructionFiles
from enki_tui.sandbox.policy import real

_TOPIC = "instructions"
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
        texts = {file.path: file.text for file in self.files.usable(turn, self.files.standing()) if not file.globs}
        room = min(_MOST_BYTES, turn.model.window * BYTES_A_TOKEN // _SHARE_OF_WINDOW)
        cap = fair_share(map(byte_size, texts.values()), room)
        quoted = []
        for path, text in texts.items():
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
