"""Notes in the log which version of each file the model saw, and checks that before the file is replaced."""

import asyncio
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from enki_tui.config.encodings import detect_encoding
from enki_tui.core.conversation import Conversation
from enki_tui.core.entries import Note
from enki_tui.core.feature import CallTool, Feature, RunTurn
from enki_tui.core.text import byte_size, counted, head, well_formed
from enki_tui.core.tool import CallContext, Outcome
from enki_tui.core.turn import Turn
from enki_tui.features.seen_files.commands import file_use
from enki_tui.features.seen_files.snapshots import Copies, Snapshot, take_snapshot
from enki_tui.sandbox.policy import PathPolicy, real, within
from enki_tui.tools.diffs import whole_diff
from enki_tui.tools.edit import Edit
from enki_tui.tools.read_file import ReadFile
from enki_tui.tools.write_file import WriteFile

_OWNER = "seen."
_ROOM_FOR_ADVICE = 400
_READ_IT = "Read the file, then write it with those changes kept, or use edit."


@dataclass(frozen=True)
class Seen:
    """What the model has seen of one file."""

    version: str | None = None  # None if the model has not seen the file, or has deleted it.
    refused: str | None = None  # A later version whose changes were too long to show.


class SeenFiles(Feature):
    """Stops the model from overwriting changes that it has not seen."""

    def __init__(self, policy: PathPolicy) -> None:
        self._policy = policy
        self._copies = Copies()
        # The step in which a change was last shown. The other calls of that step were written without seeing it.
        self._shown_in_step: dict[Path, int] = {}
        self._in_prompt: dict[Path, tuple[Snapshot, bool]] = {}

    def shown_in_prompt(self, path: Path, is_whole: bool) -> None:
        """Record that the coming turn's prompt quotes this file. It is logged with the turn's first tool call."""
        if snapshot := take_snapshot(path):
            self._in_prompt[path] = (snapshot, is_whole)

    def beside(self) -> Feature:
        return SeenFiles(self._policy)

    async def survivors(self, conversation: Conversation) -> Sequence[Note]:
        return [note for owner, note in conversation.notes.items() if owner.startswith(_OWNER)]

    async def wrap_turn(self, turn: Turn, proceed: RunTurn) -> None:
        self._shown_in_step.clear()
        try:
            await proceed()
        finally:
            await self._copies.save(turn.log.blobs)

    async def wrap_tool(self, context: CallContext, proceed: CallTool) -> Outcome:
        tool = context.tool
        effects = context.effects
        while self._in_prompt:
            path, (snapshot, is_whole) = self._in_prompt.popitem()
            if is_whole or self._seen(context, path).version is None:
                self._record(context, path, snapshot)
        if isinstance(tool, ReadFile):
            return await self._read(context, proceed)
        if isinstance(tool, WriteFile) and not context.args.append:
            return await self._overwrite(context, proceed, tool.moved_from)
        if isinstance(tool, WriteFile | Edit):
            return await self._change_part(context, proceed)
        if effects.command is not None and not effects.background:
            return await self._command(context, effects.command, proceed)
        return await proceed(context)

    async def _read(self, context: CallContext, proceed: CallTool) -> Outcome:
        path: Path = context.args.path
        # Snapshot before reading: a save in between then causes a needless refusal rather than lost work.
        snapshot = take_snapshot(path)
        outcome = await proceed(context)
        if snapshot and outcome.status == "ok":
            seen = self._seen(context, path)
            # A partial read of a changed file may not include the change.
            if seen.version is None or not outcome.display.get("partial") or seen.refused == snapshot.version:
                self._record_shown(context, path, snapshot)
        return outcome

    async def _overwrite(self, context: CallContext, proceed: CallTool, moved_from: Path | None) -> Outcome:
        path: Path = context.args.path
        seen = self._seen(context, path).version
        before = take_snapshot(path)
        if before and self._shown_in_step.get(path) == context.turn.steps:
            return self._refusal(path, "An earlier result of this step shows it. Write it with those changes kept.")
        if before and seen and before.version != seen:
            return await self._refuse_with_changes(context, path, seen, before)
        existed = os.path.lexists(path)
        stale = self._seen_if_stale(context, moved_from) if moved_from else None
        outcome = await proceed(context)
        if outcome.status != "ok":
            return outcome
        if stale:  # The changes that the model had not seen have moved along.
            self._append_note(context, path, stale)
            return outcome
        self._record(context, path, take_snapshot(path))
        if not os.path.lexists(path):  # A patch has deleted it.
            return outcome
        if seen and not existed:
            return _with_remark(outcome, "The file had been deleted or moved since you last saw it.")
        if before and before.size and not seen:
            return _with_remark(outcome, f"This replaced a file of {counted(before.size, 'byte')} that you never read.")
        return outcome

    async def _change_part(self, context: CallContext, proceed: CallTool) -> Outcome:
        path: Path = context.args.path
        seen = self._seen(context, path).version
        before = take_snapshot(path)
        outcome = await proceed(context)
        if outcome.status != "ok":
            return outcome
        if before and seen and before.version != seen:
            return _with_remark(outcome, "The file also has other changes since you last saw it.")
        self._record(context, path, take_snapshot(path))
        return outcome

    async def _command(self, context: CallContext, command: str, proceed: CallTool) -> Outcome:
        use = file_use(command, context.effects.cwd or self._policy.workspace)
        for path in self._writable(use.shown):
            if self._seen(context, path).version is None and (snapshot := take_snapshot(path)):
                self._record(context, path, snapshot)
        written = {path: _version_of(path) for path in self._writable(use.written)}
        moved = [move for source, target in use.moved for move in self._seen_within(context, source, target)]
        outcome = await proceed(context)
        for path, before in written.items():
            # A change that the model had not seen before its command is still unseen after it.
            if self._seen(context, path).version in (None, before) and _version_of(path) != before:
                self._record(context, path, take_snapshot(path))
        for source, target, seen in moved:
            if os.path.isfile(target) and not os.path.lexists(source):
                self._append_note(context, target, seen)
                self._append_note(context, source, Seen())
        return outcome

    def _writable(self, paths: list[Path]) -> list[Path]:
        resolved = (self._policy.resolve(str(path)) for path in paths)
        return [path for path in resolved if self._policy.access(path) == "write"]

    def _seen_within(self, context: CallContext, source: Path, target: Path) -> list[tuple[Path, Path, Seen]]:
        """For each seen file under `source`: its path, its path after the move, and the version that was seen."""
        source = real(source)
        target = real(target)
        owners = (owner for owner in context.turn.log.conversation.notes if owner.startswith(_OWNER))
        paths = (self._policy.workspace / owner.removeprefix(_OWNER) for owner in owners)
        return [
            (path, target / path.relative_to(source), seen)
            for path in paths
            if within(path, source) and (seen := self._seen(context, path)).version
        ]

    async def _refuse_with_changes(self, context: CallContext, path: Path, seen: str, now: Snapshot) -> Outcome:
        if _is_withheld(context, path):
            return self._refusal(path, "A rule keeps you from reading it, so append to it or ask the user.")
        before = self._copies.find(seen, context.turn.log.blobs)
        changes = await asyncio.to_thread(_described, before, now.content) if now.content is not None else ""
        room = max(context.budget - _ROOM_FOR_ADVICE - byte_size(self._policy.label(path)), 0)
        if changes and byte_size(changes) <= room:
            self._record_shown(context, path, now)
            return self._refusal(path, f"Write it again with those changes kept, or use edit. {changes}")
        self._append_note(context, path, Seen(seen, now.version))
        if not changes:
            return self._refusal(path, f"It is too large to compare. {_READ_IT}")
        return self._refusal(path, f"{_READ_IT} {head(changes, room)}\n[Cut here: the rest is too long to show.]")

    def _refusal(self, path: Path, advice: str) -> Outcome:
        opening = f"Nothing was written: {self._policy.label(path)} has changed since you last saw it"
        text = f"{opening}, by the user or by a program, and this would wipe that. {advice}"
        return Outcome(text, "failed", {"summary": "changed since it was read"})

    def _seen(self, context: CallContext, path: Path) -> Seen:
        note = context.turn.log.conversation.notes.get(self._owner(path))
        return Seen(note.data.get("version"), note.data.get("refused")) if note else Seen()

    def _seen_if_stale(self, context: CallContext, path: Path) -> Seen | None:
        seen = self._seen(context, path)
        return None if seen.version in (None, _version_of(path)) else seen

    def _record_shown(self, context: CallContext, path: Path, snapshot: Snapshot) -> None:
        if self._seen(context, path).version not in (None, snapshot.version):
            self._shown_in_step[path] = context.turn.steps
        self._record(context, path, snapshot)

    def _record(self, context: CallContext, path: Path, snapshot: Snapshot | None) -> None:
        self._append_note(context, path, Seen(snapshot.version if snapshot else None))
        if snapshot and not _is_withheld(context, path):
            self._copies.keep(path, snapshot)

    def _append_note(self, context: CallContext, path: Path, seen: Seen) -> None:
        if seen != self._seen(context, path):
            data = {key: value for key, value in vars(seen).items() if value}
            context.turn.log.append(Note(self._owner(path), data))

    def _owner(self, path: Path) -> str:
        """The owner of the file's note. It uses the workspace-relative name, which survives a move of the workspace."""
        return _OWNER + well_formed(self._policy.label(path))


def _version_of(path: Path) -> str | None:
    snapshot = take_snapshot(path)
    return snapshot.version if snapshot else None


def _is_withheld(context: CallContext, path: Path) -> bool:
    return any(withholds(path) for withholds in context.withheld)


def _with_remark(outcome: Outcome, remark: str) -> Outcome:
    return replace(outcome, text=f"{outcome.text} {remark}")


def _described(before: bytes | None, now: bytes) -> str:
    old = _text_of(before)
    new = _text_of(now)
    if new is None:
        return "It is binary now."
    diff = None if old is None else whole_diff(old, new)
    if diff is None:
        return f"It now holds:\n{new}" if new else "It is empty now."
    return f"The changes:\n{diff}" if diff else "Only its line ends or its encoding changed."


def _text_of(content: bytes | None) -> str | None:
    encoding = None if content is None else detect_encoding(content)
    return encoding.decode(content) if encoding and content is not None else None
