"""Takes a checkpoint before a turn's first call that may write, and another when the turn ends."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from enki_tui.config.app_paths import full_disk_advice
from enki_tui.core.conversation import Conversation
from enki_tui.core.entries import Note
from enki_tui.core.errors import is_disk_full
from enki_tui.core.events import Alert
from enki_tui.core.feature import CallTool, Feature, RunTurn
from enki_tui.core.ports import Log
from enki_tui.core.text import well_formed
from enki_tui.core.tool import CallContext, Effects, Outcome, Trace
from enki_tui.core.turn import Turn
from enki_tui.core.waiting import said_if_slow
from enki_tui.features.checkpoints import restore, upkeep
from enki_tui.features.checkpoints.changed_files import ChangedFiles, latest
from enki_tui.features.checkpoints.git import CannotCheckpoint, CheckpointError
from enki_tui.features.checkpoints.heartbeat import changed_after, run_heartbeat, time_of_kill
from enki_tui.features.checkpoints.neighbours import Neighbours
from enki_tui.features.checkpoints.recording import Baseline, Recording
from enki_tui.features.checkpoints.spans import CHECKPOINT, PARTIAL
from enki_tui.features.checkpoints.store import ShadowStore
from enki_tui.features.checkpoints.undo import Undo
from enki_tui.features.checkpoints.versions import is_folder, name_of
from enki_tui.features.checkpoints.watch import MOST_WATCHED, Watch
from enki_tui.sandbox.permissions import Permissions

_CHECKPOINTING = "Taking a checkpoint for undo"


@dataclass
class _OpenSpan:
    turn: Turn
    recording: Recording | None = None
    before: str | None = None  # The opening checkpoint, if one could be taken.
    heartbeat_file: Path | None = None
    heartbeat: asyncio.Task[None] | None = None
    copying: asyncio.Task[None] | None = None  # Of what the opening checkpoint has borrowed.
    has_unrecorded_call: bool = False


@dataclass
class _RunningCall:
    turn: Turn
    effects: Effects
    names: list[str] | None  # None if it may write anything.
    declared: list[str] | None  # What its tool says, which holds also where no copies are taken.
    started_ns: int = field(default_factory=time.time_ns)

    def may_write(self, names: list[str] | None) -> bool:
        return self.names is None or names is None or not set(self.names).isdisjoint(names)


class Checkpoints(Feature):
    """Records what each turn changes, for /revert and /diff. `AfterHooks` reports to it when a call has ended."""

    def __init__(self, permissions: Permissions, store: ShadowStore | None, warn: Callable[[str], None]) -> None:
        """`warn` shows warnings that come up outside a turn."""
        self.store = store
        self._permissions = permissions
        self.neighbours = Neighbours(permissions.paths.workspace)
        self._warn = warn
        self._log: Log | None = None
        self._is_disabled = False
        self._last_failure = ""
        self._used = False
        self._in_turn = False
        self._span: _OpenSpan | None = None
        self._calls: dict[int, _RunningCall] = {}  # Keyed by id(trace): all contexts of one call share the trace.
        self._lock = asyncio.Lock()

    def beside(self) -> Feature | None:
        return _SideTurnCheckpoints(self, self._log) if self._log and self._log.conversation.messages else None

    def enter(self, log: Log) -> None:
        self._log = log
        if self.store:
            for text in restore.recover(self.store):
                self._warn(text)

    async def leave(self) -> None:
        await self._end_span()
        if self.store and self._used:
            await upkeep.prune(self.store)

    async def wrap_turn(self, turn: Turn, proceed: RunTurn) -> None:
        await self.close_open_span(turn)
        self._in_turn = True
        try:
            await proceed()
        finally:
            self._in_turn = False
            await self._end_span(turn)

    async def close_open_span(self, turn: Turn) -> None:
        """Close a span that a killed process left open. Changes after its last heartbeat count as the user's."""
        await self._end_span(turn)
        async with self._lock:
            if not self.store or self._span:
                return
            for text in restore.recover(self.store):
                turn.emit(Alert(text))
            if opened := _opening_note(turn.log.conversation):
                heartbeat_file = self.store.heartbeat_file(opened["alive"])
                watch = Watch(self.store.policy.workspace, None)
                recording = Recording(self.store, watch, self.neighbours, Baseline.load(heartbeat_file))
                killed_at = time_of_kill(heartbeat_file)
                await self._close(turn, recording, opened["before"], killed_at)

    async def wrap_tool(self, context: CallContext, proceed: CallTool) -> Outcome:
        paths = self._permissions.paths
        effects = context.effects
        await self.begin_call(context.turn, context.trace, effects)
        outcome = await proceed(context)
        if effects.command is not None and "task" in outcome.display and self._span and self._span.recording:
            self._span.recording.has_background_command = True  # The user may have sent it there.
        if outcome.status == "ok" and effects.writes and effects.command is None:
            written = [well_formed(paths.label(path)) for path in paths.resolve_effects(effects).writes]
            return replace(outcome, display=outcome.display | {"written": written})
        return outcome

    async def begin_call(self, turn: Turn, trace: Trace, effects: Effects) -> None:
        """Prepare to record a call's changes. A subagent's call between turns counts towards the previous turn."""
        paths = self._permissions.paths
        if (effects.level == "read" and not effects.writes) or self._permissions.read_only:
            return
        effects = paths.resolve_effects(effects)
        names = None
        if effects.command is None and effects.writes:
            names = [name_of(path, paths.workspace) for path in effects.writes if not paths.is_scratch(path)]
            if not names:
                return
        declared = None if any((paths.workspace / name).is_dir() for name in names or ()) else names
        async with self._lock:
            if self._span is None:
                with said_if_slow(turn.emit, _CHECKPOINTING):
                    self._span = await self._open(turn)
            span = self._span
            if span.recording is None or declared is None:
                names = None  # A tool that names a folder may write anything in it.
            if recording := span.recording:
                if not any(call.may_write(names) for call in self._calls.values()):
                    await recording.record_external_changes(turn, names)
                if names:
                    names = await recording.before_writing(turn, names)
                if effects.background:
                    recording.has_background_command = True
            if names is None:
                with said_if_slow(turn.emit, _CHECKPOINTING):
                    await self._before_command(turn, span, effects)
            call = self._calls[id(trace)] = _RunningCall(turn, effects, names, declared)
            self.neighbours.announce(call.started_ns, declared)

    async def end_call(self, trace: Trace) -> None:
        if id(trace) not in self._calls:
            return
        call = self._calls[id(trace)]
        written = call.declared
        try:
            async with self._lock:
                recording = self._span.recording if self._span else None
                if recording and call.names is None:
                    written = await recording.after_command(call.turn, call.effects, call.started_ns)
                elif recording and call.names:
                    await recording.after_writing(call.turn, call.names)
        except BaseException:
            if self._span and self._span.recording:  # Keep the call's changes from being attributed to the user.
                self._span.recording.has_background_command = True
            raise
        finally:
            del self._calls[id(trace)]
            self.neighbours.announce(call.started_ns, written, has_ended=True)
        if not (self._in_turn or self._calls):
            await self._end_span()

    async def _before_command(self, turn: Turn, span: _OpenSpan, effects: Effects) -> None:
        if span.before and span.recording and span.heartbeat_file:
            await span.recording.before_command(span.before, span.heartbeat_file, effects)
        elif not span.has_unrecorded_call:  # Without this note, a later run would assume that nothing changed.
            turn.record(Note(CHECKPOINT, {"before": None, "after": None}))
            span.has_unrecorded_call = True

    async def _open(self, turn: Turn) -> _OpenSpan:
        if (store := self.store) is None:
            return _OpenSpan(turn)
        self._used = True
        before = None
        began_ns = time.time_ns()
        self.neighbours.forget_before(began_ns)
        try:
            if await upkeep.enforce_size_limit(store):
                size = f"{upkeep.MAX_STORE_BYTES / 10**9:g} GB"
                turn.emit(Alert(f"{store.folder} had grown past {size}, so its oldest checkpoints are deleted."))
            if not self._is_disabled:
                if damage := await upkeep.repair(store):
                    effect = "This turn can be undone; some earlier ones may not be."
                    turn.emit(Alert(f"The checkpoint store was damaged ({damage}) and is rebuilt. {effect}"))
                before = await store.snapshot(opening=True)
        except CheckpointError as error:
            await self._report_failure(turn, store, error)
        is_watchable = store.git.indexed_files() <= MOST_WATCHED
        watch = await asyncio.to_thread(
            Watch, store.policy.workspace, store.listing(before) if before and is_watchable else None
        )
        span = _OpenSpan(turn, Recording(store, watch, self.neighbours, began_ns=began_ns), before)
        if before:
            self._last_failure = ""
            span.heartbeat_file = store.heartbeat_file(secrets.token_hex(8))
            turn.record(Note(CHECKPOINT, {"before": before, "alive": span.heartbeat_file.name}))
            span.copying = asyncio.create_task(store.try_to_keep_borrowed())
            span.heartbeat = asyncio.create_task(run_heartbeat(span.heartbeat_file))
        return span

    async def _end_span(self, turn: Turn | None = None) -> None:
        async with self._lock:
            if (span := self._span) is None:
                return
            turn = turn or span.turn
            try:
                # If the workspace has moved, the span stays open as after a kill, and is closed in the new place.
                if not self._permissions.paths.workspace.is_dir():
                    return
                if span.recording and not self._calls:
                    await span.recording.record_external_changes(turn)
                if span.recording and span.before and span.heartbeat_file:
                    with said_if_slow(turn.emit, _CHECKPOINTING):
                        await self._close(turn, span.recording, span.before, None)
                    span.heartbeat_file.unlink(missing_ok=True)
            finally:
                self._span = None
                for task in filter(None, (span.heartbeat, span.copying)):
                    task.cancel()
            if self._calls:  # A subagent's calls can outlast the turn, so they need a new span.
                span = self._span = await self._open(turn)
                for call in self._calls.values():
                    await self._before_command(turn, span, call.effects)

    async def _close(self, turn: Turn, recording: Recording, before: str, killed_at: float | None) -> None:
        store = recording.store
        data: dict[str, Any] = {"before": before, "after": None}
        try:
            if store.has(before):
                after = await store.snapshot()
                changes, unknown = await store.changes(before, after)
                names = [*changes, *unknown]
                if killed_at is None:
                    data["lost"] = []
                else:
                    data["spared"] = changed_after(killed_at, store.policy.workspace, names)
                if by_others := await recording.unwatched_changes_by_others(names):
                    data["spared"] = [*data.get("spared", ()), *map(well_formed, by_others)]
                spared = set(data.get("spared", ()))
                own = {name: change for name, change in changes.items() if name not in spared}
                data["files"] = latest(name for name in names if name not in spared and not is_folder(name))
                data |= await recording.command_effects(turn, after, own, killed_at) | {"after": after}
        except CheckpointError as error:
            await self._report_failure(turn, store, error)
        turn.record(Note(CHECKPOINT, data))

    async def _report_failure(self, turn: Turn, store: ShadowStore, error: CheckpointError) -> None:
        await upkeep.free_space(store)
        self._is_disabled = isinstance(error, CannotCheckpoint)
        if str(error) != self._last_failure:
            self._last_failure = str(error)
            advice = f" {full_disk_advice()}" if error.is_disk_full else ""
            effect = "/revert undoes only what file tools write, and not what commands change"
            turn.emit(Alert(f"There is no checkpoint, so {effect}: {str(error).rstrip('.')}.{advice}"))

    async def running_span_note(self) -> Note | None:
        """The note that would close the running turn's span if it ended now."""
        if self.store and self._span and self._span.before:
            with contextlib.suppress(CheckpointError):
                return Note(CHECKPOINT, {"before": self._span.before, "after": await self.store.snapshot(), "lost": []})
        return None

    @contextlib.asynccontextmanager
    async def undoing(
        self, turn: Turn, undo: Undo, *, ends_with_history: bool, is_part_of_the_turn: bool = False
    ) -> AsyncIterator[restore.Restored]:
        """Restore the files. They are rolled back if the block fails before it records its history entry."""
        store = self.store
        assert store
        began_ns = time.time_ns()
        self.neighbours.announce(began_ns, undo.changes)
        try:
            restored = await asyncio.to_thread(restore.back_up_replaced_files, store, undo)
            journal = restore.Journal(store, undo, turn.log.path, ends_with_history=ends_with_history)
            try:
                await asyncio.to_thread(restore.apply_undo, store, undo, restored)
                partly = {PARTIAL: True} if is_part_of_the_turn else {}
                turn.record(Note(CHECKPOINT, revert_span(restored) | partly))
                yield restored
            except BaseException:
                journal.abandon()
                raise
            journal.close()
        except OSError as error:
            advice = f" {full_disk_advice()}" if is_disk_full(error) else ""
            reason = f"Nothing was changed, since what would be replaced cannot be kept in {store.folder}"
            raise CheckpointError(f"{reason}: {error.strerror}.{advice}") from None
        finally:
            self.neighbours.announce(began_ns, undo.changes, has_ended=True)

    async def survivors(self, conversation: Conversation) -> Sequence[Note]:
        changed = ChangedFiles.of(conversation).as_notes()
        return [*changed, conversation.notes[CHECKPOINT]] if _opening_note(conversation) else changed

    async def reminders(self, conversation: Conversation) -> Sequence[str]:
        running: list[str] = []
        if self.store and (note := await self.running_span_note()):
            with contextlib.suppress(CheckpointError):
                changes, unknown = await self.store.changes(note.data["before"], note.data["after"])
                running = [name for name in (*changes, *unknown) if not is_folder(name)]
        return ChangedFiles.of(conversation, running).as_reminders(self._permissions.paths)


@dataclass
class _SideTurnCheckpoints(Feature):
    """A /btw turn has no log of its own, so its changes are recorded and undone with the session's latest turn."""

    checkpoints: Checkpoints
    log: Log

    async def wrap_tool(self, context: CallContext, proceed: CallTool) -> Outcome:
        await self.checkpoints.begin_call(replace(context.turn, log=self.log), context.trace, context.effects)
        return await proceed(context)


@dataclass
class AfterHooks(Feature):
    """Ends a call's recording after its hooks, so that their changes (such as formatting) count as the call's."""

    checkpoints: Checkpoints

    async def wrap_tool(self, context: CallContext, proceed: CallTool) -> Outcome:
        try:
            return await proceed(context)
        finally:
            await self.checkpoints.end_call(context.trace)


def revert_span(restored: restore.Restored) -> dict[str, Any]:
    return {"before": None, "after": None, "undo": True, "changes": restored.record}


def _opening_note(conversation: Conversation) -> Mapping[str, Any] | None:
    """The data of the note that opened the current span, or None if no span is open."""
    note = conversation.notes.get(CHECKPOINT)
    return note.data if note and "alive" in note.data else None
