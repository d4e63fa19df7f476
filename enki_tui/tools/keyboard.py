"""Types into a command's terminal."""

import re
from dataclasses import dataclass

from enki_tui.core.errors import ToolError
from enki_tui.core.text import byte_size, well_formed
from enki_tui.core.tool import Effects
from enki_tui.sandbox.permissions import Permissions
from enki_tui.sandbox.terminal import Terminal

CTRL_C = "\x03"
_LONE_KEYS = (CTRL_C, "\x04", "\x1a")  # With Ctrl+D and Ctrl+Z. None of them adds to the line.
_UP_OR_DOWN = re.compile(r"\x1b[\[O][AB]")  # For a menu.
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")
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
        # A program that reads single keys has used up the start of the line, so the rest is judged by itself too.
        if self.unfinished_line and (rest := text.removeprefix(self.unfinished_line)) not in ("", text):
            text = f"{text}\n{rest}"
        # The command keeps its writable mounts when the mode changes, so they no longer confine what is typed.
        is_unconfined = self.can_write and self.permissions.read_only
        return Effects(
            "external" if is_unconfined else "workspace",
            command=text,
            cwd=self.command.cwd,
            needs=self.command.needs & {"credentials"},
            on_host=self.command.on_host,
            waits=True,
            is_typed=True,
        )

    def lines_with(self, keys: str) -> str:
        if keys not in _LONE_KEYS and _CONTROL.search(_UP_OR_DOWN.sub("", keys)):
            # Each program edits its line in its own way, so no guard could tell what the line has become.
            raise ToolError(
                "Nothing was typed: keys that edit a line cannot be sent. Text, Enter, Tab, Up and Down can, "
                "and Ctrl+C, Ctrl+D or Ctrl+Z by itself."
            )
        text = re.sub(r"\r\n?", "\n", self.unfinished_line + well_formed(keys))
        if byte_size(keys) > _MOST_BYTES or any(byte_size(line) > _LONGEST_LINE for line in text.split("\n")):
            raise ToolError(
                f"Nothing was typed: a terminal takes {_LONGEST_LINE:,} bytes a line, and {_MOST_BYTES:,} at a time. "
                "Put long input in a file."
            )
        return text.replace("\\\n", "")  # A shell joins such lines.

    async def type(self, keys: str) -> None:
        lines = self.lines_with(keys)
        if keys == CTRL_C or keys not in _LONE_KEYS:
            self.unfinished_line = "" if keys == CTRL_C else lines.rpartition("\n")[2]
        # The Enter key sends CR. A terminal turns that into LF, unless the program reads single keys.
        encoded = re.sub(r"\r?\n", "\r", well_formed(keys)).encode()
        typed = await self.terminal.type(encoded, _SECONDS)
        if typed < len(encoded):
            raise ToolError(f"Only {typed:,} of {len(encoded):,} bytes were typed: the command reads no more.")
