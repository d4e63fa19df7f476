"""Takes a checkpoint before a turn's first call that may write, and another when the turn ends."""

import asyncio
import contextlib
import os
import secrets
from collections.abc import AsyncIterator, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from enki_tui.core.conversation import Conversation
from enki_tui.core.entries import Entry, Note, ToolResult
from enki_tui.core.events import Alert
from enki_tui.core.feature import CallTool, Feature, RunTurn
from enki_tui.core.text import well_formed
from enki_tui.core.tool import CallContext, Effects, Outcome
from enki_tui.core.turn import Turn
from enki_tui.features.checkpoints.git import CheckpointError
from enki_tui.features.checkpoints.store import ShadowStore
from enki_tui.features.checkpoints.undo import Span, Undo, carry_out
from enki_tui.sandbox.policy import within
from enki_tui.sandbox.sandbox import Rights

_CHECKPOINT, _CHANGED = "checkpoint", "changed_files"
_MOST_NAMED = 300
_HEARTBEAT_SECONDS = 0.5


def spans_in(entries: Iterable[Entry]) -> list[Span]:
    return [e.data for e in entries if isinstance(e, Note) and e.owner == _CHECKPOINT and "after" in e.data]


def written_in(entries: Iterable[Entry]) -> list[str]:
    """The files that tools wrote by name."""
    return [name for entry in entries if isinstance(entry, ToolResult) for name in entry.display.get("written", ())]


class Checkpoints(Feature):
    """Without a store, or once it has failed, only the files that tools name are kept track of."""

    def __init__(self, rights: Rights, store: ShadowStore | None) -> None:
        self.store = store
        self.off_because = "" if store else "they are switched off"
        self._rights = rights
        self._used = self._turn_writes = self._in_turn = False
        self._calls_of_subagents = 0
        self._heartbeat: asyncio.Task[None] | None = None
        self._changing = asyncio.Lock()
        self._covering: Turn | None = None

    def beside(self) -> None:
        """Nothing is logged there, so nothing could be taken back."""

    async def leave(self) -> None:
        if self._covering:
            await self._end_span(self._covering)
            self._covering = None
        if self.store and self._used:
            await self.store.prune()

    async def wrap_turn(self, turn: Turn, proceed: RunTurn) -> None:
        await self.settle(turn)
        self._in_turn = True
        try:
            await proceed()
        finally:
            self._in_turn = False
            await self._end_span(turn)

    async def _end_span(self, turn: Turn) -> None:
        async with self._changing:
            try:
                if self._heartbeat:
                    await self._close(turn, None)
            finally:
                self._turn_writes = False
                if self._heartbeat:
                    self._heartbeat.cancel()
                    self._heartbeat = None
            if self._calls_of_subagents:
                await self._begin_span(turn)

    async def _begin_span(self, turn: Turn) -> None:
        if not self._turn_writes:
            if self.store and not self.off_because:
                await self._open(turn, self.store)
            if self.off_because:  # Or a later run would take the turn for one that changed nothing.
                turn.record(Note(_CHECKPOINT, {"before": None, "after": None}))
            self._turn_writes, self._covering = True, turn

    async def _cover(self, turn: Turn, effects: Effects) -> None:
        if self._may_write(effects):
            async with self._changing:
                await self._begin_span(turn)

    @contextlib.asynccontextmanager
    async def covering(self, turn: Turn, effects: Effects) -> AsyncIterator[None]:
        """Around a subagent's call. Between turns it counts for the turn before, without the user's edits nearby."""
        writes = self._may_write(effects)
        self._calls_of_subagents += writes
        try:
            await self._cover(turn, effects)
            yield
        finally:
            self._calls_of_subagents -= writes
            if writes and not (self._in_turn or self._calls_of_subagents):
                await asyncio.shield(self._end_span(turn))

    async def wrap_tool(self, context: CallContext, proceed: CallTool) -> Outcome:
        await self._cover(context.turn, effects := context.effects)
        outcome = await proceed(context)
        if outcome.status == "ok" and effects.writes and effects.command is None:
            written = [well_formed(self._rights.paths.label(path)) for path in effects.writes]
            return replace(outcome, display=outcome.display | {"written": written})
        return outcome

    async def settle(self, turn: Turn) -> None:
        """Close the span of a turn that was killed. What changed after its last sign of life is the user's."""
        await self._end_span(turn)
        async with self._changing:
            if self.store and not self._heartbeat and (span := _open_span(turn.log.conversation)):
                await self._close(turn, _changed_at(self.store.sign_of_life(span["alive"])) + 2 * _HEARTBEAT_SECONDS)

    async def running_span(self, conversation: Conversation) -> Span | None:
        """From the start of the running turn to now."""
        if self.store and self._heartbeat and (span := _open_span(conversation)):
            with contextlib.suppress(CheckpointError):
                return {"before": span["before"], "after": await self.store.snapshot()}
        return None

    async def undo(self, turn: Turn, undo: Undo) -> tuple[Span, dict[str, str]]:
        """Put the files back. Returns the span of that change, and the files for which it failed."""
        assert self.store
        failures = await carry_out(self.store, undo)
        span = {"before": undo.checkpoint, "after": await self.store.snapshot(also=undo.changes), "undo": True}
        turn.record(Note(_CHECKPOINT, span))
        return span, failures

    async def survivors(self, conversation: Conversation) -> Sequence[Note]:
        written, others = _changed_files(conversation)
        changed = [Note(_CHANGED, {"written": written, "others": others})] if written or others else []
        return [*changed, conversation.notes[_CHECKPOINT]] if _open_span(conversation) else changed

    async def reminders(self, conversation: Conversation) -> Sequence[str]:
        written, others = _changed_files(conversation)
        if span := await self.running_span(conversation):
            with contextlib.suppress(CheckpointError):
                others = _latest([*others, *await self._names(span)])
        lists = {"Files that you wrote or edited": written}
        lists["Files that your commands changed"] = [name for name in others if name not in written]
        return ["\n".join([f"{title}:", *map(self._marked, names)]) for title, names in lists.items() if names]

    def _marked(self, name: str) -> str:
        paths = self._rights.paths
        return name if os.path.lexists(paths.workspace / name) or paths.resolve(name).exists() else f"{name} (gone)"

    def _may_write(self, effects: Effects) -> bool:
        if effects.level == "read" or self._rights.read_only:
            return False
        names_its_files = effects.command is None and effects.writes
        return not names_its_files or any(within(path, self._rights.paths.workspace) for path in effects.writes)

    async def _open(self, turn: Turn, store: ShadowStore) -> None:
        try:
            before = await store.snapshot(opening=True)
        except CheckpointError as error:
            self._switch_off(turn, error)
            return
        sign_of_life = store.sign_of_life(secrets.token_hex(8))
        turn.record(Note(_CHECKPOINT, {"before": before, "alive": sign_of_life.name}))
        self._used, self._heartbeat = True, asyncio.create_task(_keep_touching(sign_of_life))

    async def _close(self, turn: Turn, killed_at: float | None) -> None:
        opened, store = _open_span(turn.log.conversation), self.store
        assert opened and store
        span: dict[str, Any] = {"before": opened["before"], "after": None}
        try:
            if store.has(span["before"]):
                names = await self._names(span := span | {"after": await store.snapshot()})
                if killed_at is not None:
                    span["spared"] = [name for name in names if _placed_at(store.policy.workspace, name) > killed_at]
                span["files"] = _latest(name for name in names if name not in span.get("spared", ()))
        except CheckpointError as error:
            self._switch_off(turn, error)
        turn.record(Note(_CHECKPOINT, span))
        if killed_at is None:
            store.sign_of_life(opened["alive"]).unlink(missing_ok=True)

    async def _names(self, span: Span) -> list[str]:
        assert self.store
        changes, unknown = await self.store.changes(span["before"], span["after"])
        return [*changes, *unknown]

    def _switch_off(self, turn: Turn, error: CheckpointError) -> None:
        self.off_because = str(error)
        turn.emit(Alert(f"Checkpoints are off, so /revert cannot undo changes to files: {error}."))


def _open_span(conversation: Conversation) -> Span | None:
    note = conversation.notes.get(_CHECKPOINT)
    return note.data if note and "alive" in note.data else None


def _changed_files(conversation: Conversation) -> tuple[list[str], list[str]]:
    """Those that tools wrote by name, and all that checkpoints show."""
    earlier = note.data if (note := conversation.notes.get(_CHANGED)) else {}
    seen = (name for span in spans_in(conversation.entries) for name in span.get("files", ()))
    written = written_in(conversation.entries)
    return _latest([*earlier.get("written", ()), *written]), _latest([*earlier.get("others", ()), *seen])


def _latest(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(reversed(list(names))))[:_MOST_NAMED][::-1]


def _placed_at(workspace: Path, name: str) -> float:
    """The latest time at which the file may have changed, come or gone. Moving a folder leaves its files' own times."""
    path = workspace / name
    if not os.path.lexists(path):
        return next(filter(None, map(_changed_at, path.parents)))
    return max(_changed_at(workspace / part) for part in [Path(name), *Path(name).parents[:-1]])


def _changed_at(path: Path) -> float:
    try:
        return path.lstat().st_ctime
    except OSError:
        return 0


async def _keep_touching(path: Path) -> None:
    while True:
        with contextlib.suppress(OSError):
            path.touch()
        await asyncio.sleep(_HEARTBEAT_SECONDS)
