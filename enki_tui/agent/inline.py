"""Runs the inline commands of a command's or a skill's text, and reads the files that it names with @.

Each is a tool call through the turn's own chain, so it has the model's rights and no more.
"""

import json
import os
import secrets
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

from enki_tui.config.templates import Filled, InlineCommand, mentions_in
from enki_tui.core.entries import Note, ToolCall
from enki_tui.core.errors import ToolError
from enki_tui.core.events import CHECK, Alert
from enki_tui.core.inbox import Inbox
from enki_tui.core.scheduler import run_unrecorded
from enki_tui.core.text import one_line, well_formed
from enki_tui.core.tool import CallContext, Outcome
from enki_tui.core.turn import Turn
from enki_tui.core.wording import for_people
from enki_tui.features.flow import FlowControl
from enki_tui.features.loop_guard import LoopGuard
from enki_tui.features.notices import Notices

MOST_CALLS = 30  # Of each kind.
# These are about the model's own steps. The skill tool also holds a slot already, and would wait for itself.
_LEFT_OUT = (Notices, LoopGuard, FlowControl)


async def expand(turn: Turn, filled: Filled, folder: Path | None = None) -> str:
    """A file that is not in the workspace is also looked for in `folder`."""
    features = [feature for feature in turn.features if not isinstance(feature, _LEFT_OUT)]
    turn = replace(turn, features=features, inbox=Inbox())
    parts = []
    commands = 0
    for piece in filled.pieces:
        if isinstance(piece, InlineCommand) and piece.is_unsafe:
            why = "an argument has characters that the shell could take for code there"
            turn.emit(Alert(f"The inline command `{one_line(piece.line, 200)}` is not run: {why}."))
            parts.append(f"[Not run, as {why}: {piece.line}]")
        elif isinstance(piece, InlineCommand):
            commands += 1
            parts.append(await _output_of(turn, piece.line) if commands <= MOST_CALLS else f"[Not run: {piece.line}]")
        else:
            parts.append(piece)
    files = _named_files(turn, filled.text, folder)
    for name, path in islice(files, MOST_CALLS):
        outcome = await _run(turn, _call("list_dir" if os.path.isdir(path) else "read_file", path=str(path)))
        if outcome.status != "ok":
            turn.emit(Alert(f"@{name} is left out. {one_line(for_people(outcome.text), 300)}"))
        text = "This is an image. Call read_image to see it." if outcome.images else outcome.text
        parts.append(f'\n\n<file path="{name}">\n{text}\n</file>')
    if commands > MOST_CALLS or next(files, None):
        turn.emit(Alert(f"Only the first {MOST_CALLS} inline commands of a text are run, and as many files read."))
    return "".join(parts)


async def _output_of(turn: Turn, line: str) -> str:
    call = _call("run_command", command=well_formed(line))
    turn.record(Note(CHECK, {"call_id": call.id, "command": line, "label": "inline"}))
    outcome = Outcome("", "interrupted")
    try:
        outcome = await _run(turn, call)
    finally:
        summary = outcome.display.get("summary", "")
        turn.record(
            Note(CHECK, {"call_id": call.id, "text": outcome.text, "status": outcome.status, "summary": summary})
        )
    if outcome.status == "ok":
        return outcome.text.removesuffix("[exit code 0]").rstrip("\n")
    return f"[`{line}` did not succeed]\n{outcome.text}"


def _named_files(turn: Turn, text: str, folder: Path | None) -> Iterator[tuple[str, Path]]:
    for name in mentions_in(text):
        try:
            paths = [*CallContext(turn, _call("read_file", path=name)).effects.reads]
        except ToolError:  # It is no path, or this model has no tool for reading.
            continue
        if folder:
            paths.append(folder / name)
        if path := next(filter(os.path.exists, paths), None):
            yield name, path


def _call(tool: str, **arguments: str) -> ToolCall:
    return ToolCall(secrets.token_hex(8), tool, json.dumps(arguments))


async def _run(turn: Turn, call: ToolCall) -> Outcome:
    outcome = await run_unrecorded(turn, call)
    if outcome.halt:
        raise outcome.halt
    return outcome
