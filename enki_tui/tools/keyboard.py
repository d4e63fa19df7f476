"""Types into a command's terminal."""

import re
from dataclasses import dataclass, replace

from enki_tui.core.errors import ToolError
from enki_tui.core.text import byte_size, well_formed
from enki_tui.core.tool import Effects
from enki_tui.sandbox.permissions import Permissions
from enki_tui.sandbox.terminal import Terminal

CTRL_C = "\x03"
_CTRL_U = "\x15"
_BACKSPACES = "\x08\x7f"
_LONGEST_LINE = 4_000  # A terminal drops the rest of a longer one without a word.
_MOST_BYTES = 100_000
_SECONDS = 5


@dataclass
class TerminalKeyboard:
    terminal: Terminal
    command: Effects
    permissions: Permissions
    can_write: bool  # Whether the mode allowed that when the command was started.
    unfinished_line: str = ""

    def effects_of(self, text: str) -> Effects:
        effects = replace(self.command, command=text, reads=(), writes=(), background=False, terminal=False, waits=True)
        # The command keeps its writable mounts when the mode changes, so they no longer confine what is typed.
        is_unconfined = self.can_write and self.permissions.read_only
        return replace(
            effects, level="external" if is_unconfined else "workspace", needs=effects.needs & {"credentials"}
        )

    async def type(self, keys: str) -> None:
        text = as_the_terminal_reads(self.unfinished_line + keys)
        if byte_size(keys) > _MOST_BYTES or any(byte_size(line) > _LONGEST_LINE for line in text.split("\n")):
            raise ToolError(
                f"Nothing was typed: a terminal takes {_LONGEST_LINE:,} bytes a line, and {_MOST_BYTES:,} at a time. "
                "Put long input in a file."
            )
        # The Enter key sends CR. A terminal turns that into LF, unless the program reads single keys.
        encoded = re.sub(r"\r?\n", "\r", well_formed(keys)).encode()
        typed = await self.terminal.type(encoded, _SECONDS)
        sent = self.unfinished_line + encoded[:typed].decode(errors="ignore")
        self.unfinished_line = as_the_terminal_reads(sent).rpartition("\n")[2]
        if typed < len(encoded):
            raise ToolError(f"Only {typed:,} of {len(encoded):,} bytes were typed: the command reads no more.")


def as_the_terminal_reads(keys: str) -> str:
    """The lines that these keys make, without what they erase again."""
    lines = []
    for line in re.split(r"\r\n|[\r\n]", keys):
        kept: list[str] = []
        for key in re.split(f"[{CTRL_C}{_CTRL_U}]", line)[-1]:
            if key not in _BACKSPACES:
                kept.append(key)
            elif kept:
                kept.pop()
        lines.append("".join(kept))
    return "\n".join(lines)
