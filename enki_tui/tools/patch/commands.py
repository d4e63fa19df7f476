"""Finds a patch that a model sent as a shell command, as Codex's models do."""

import contextlib
import re
import shlex
from dataclasses import dataclass

from enki_tui.config.shell_syntax import split
from enki_tui.tools.patch.parsing import BEGIN

_PROGRAMS = ("apply_patch", "applypatch")
_START = re.compile(
    r"""\s*(?:cd[ \t]+(?P<folder>'[^'\n]+'|"[^"$`\\\n]+"|[\w./@+-]+)[ \t]*(?:&&|;|\r?\n)\s*)?"""
    r"""apply_?patch(?=[ \t<])[ \t]*"""
)
_HERE_DOCUMENT = re.compile(r"""<<-?[ \t]*(?P<quote>['"]?)(?P<mark>\w+)(?P=quote)[ \t]*\r?\n""")


@dataclass(frozen=True)
class PatchCommand:
    patch: str
    folder: str = ""  # Where the command goes first.
    rest: str = ""  # The commands after the here-document.


def patch_in_command(command: str) -> PatchCommand | None:
    start = _START.match(command)
    if not (start and BEGIN in command):
        return None
    folder = (start["folder"] or "").strip("'\"")
    if opening := _HERE_DOCUMENT.match(command, start.end()):
        body = command[opening.end() :]
        # Like the shell, take the end of the text for the end of a here-document that is not closed.
        patch, *rest = re.split(rf"(?m)^{opening['mark']}[ \t]*\r?$", body, maxsplit=1)
        return PatchCommand(patch, folder, "".join(rest).strip())
    with contextlib.suppress(ValueError):
        (patch,) = shlex.split(command[start.end() :])
        return PatchCommand(patch, folder)
    return None


def runs_apply_patch(command: str) -> bool:
    """The shell would not find it and go on, so the command could succeed without the change."""
    return BEGIN in command and any(words[0] in _PROGRAMS for words in split(command).words)
