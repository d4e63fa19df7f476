"""What has changed in the files, and taking back a file or a hunk of it while the conversation stays."""

import asyncio
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from enki_tui.agent.agent import Agent
from enki_tui.core.diffs import FileDiff, Hunk, parse_diff, without_hunks
from enki_tui.core.entries import Notice, TurnEnd
from enki_tui.core.errors import ConfigError
from enki_tui.core.text import counted, head, inside_notice, one_line, well_formed
from enki_tui.core.turn import Turn
from enki_tui.core.waiting import to_the_end
from enki_tui.features.checkpoints.git import CheckpointError
from enki_tui.features.checkpoints.spans import Span, spans_in
from enki_tui.features.checkpoints.store import ShadowStore
from enki_tui.features.checkpoints.undo import Undo, net_changes, plan_undo
from enki_tui.features.checkpoints.versions import (
    EXECUTABLE,
    FOLDER,
    LINK,
    PLAIN,
    Change,
    Version,
    folders_above,
    name_of,
)
from enki_tui.runtime.commits import MOST_UNTRACKED, Commit
from enki_tui.runtime.rewind import NO_CHECKPOINT, background_caveat, idle_checkpoints, spans_of

TURN = "turn"
SESSION = "session"
_OUTSIDE = "(outside)/"


@dataclass(frozen=True)
class Changes:
    patch: str  # As `git diff` writes it. Bytes that are no UTF-8 are surrogates.
    remark: str = ""


class Review:
    """A scope is TURN, SESSION or a git ref. The methods raise ConfigError."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent

    @property
    def _store(self) -> ShadowStore:
        if (store := self._agent.features.checkpoints.store) is None:
            raise ConfigError("That needs checkpoints, but they are switched off. /diff HEAD works without them.")
        return store

    def name_of(self, path: str) -> str:
        paths = self._agent.permissions.paths
        folder, last = os.path.split(path)
        is_plain = last not in ("", ".", "..", "~")  # A link is meant itself, and not its target.
        return name_of(paths.resolve(folder or ".") / last if is_plain else paths.resolve(path), paths.workspace)

    async def changes(self, scope: str, paths: Sequence[str] = ()) -> Changes:
        if scope not in (TURN, SESSION):
            patch, is_whole = await Commit(self._agent, scope).diff(list(map(self.name_of, paths)))
            return Changes(patch, "" if is_whole else f"Only {MOST_UNTRACKED:,} of the untracked files are shown.")
        store = self._store
        await self._close_open_span()
        spans, first_id = await self._spans_and_start(scope)
        net = await net_changes(store, spans)
        is_wanted = self.matcher(paths)
        wanted = {name: change for name, change in net.by_name.items() if is_wanted(name)}
        not_shown = one_line(well_formed(", ".join(filter(is_wanted, net.not_shown))), 300)
        remarks = (
            f"Changed, but not stored, and so not shown: {not_shown}." if not_shown else "",
            "" if net.is_whole else NO_CHECKPOINT,
            background_caveat(self._agent, first_id),
        )
        return Changes(await store.patch(wanted) if wanted else "", " ".join(filter(None, remarks)))

    async def _close_open_span(self) -> None:
        if not self._agent.busy:
            async with self._agent.between_turns() as turn:
                await self._agent.features.checkpoints.close_open_span(turn)

    async def _old_names(self, scope: str, paths: Sequence[str]) -> list[str]:
        """Of the files here that were renamed. Taking back the new name alone would leave neither."""
        store = self._store
        await self._close_open_span()
        net = await net_changes(store, await self._spans(scope))
        added_or_deleted = {name: change for name, change in net.by_name.items() if not (change.old and change.new)}
        files = parse_diff(await store.patch(added_or_deleted)) if added_or_deleted else []
        is_wanted = self.matcher(paths)
        return [file.old_name for file in files if file.old_name and is_wanted(file.name)]

    def matcher(self, paths: Sequence[str]) -> Callable[[str], bool]:
        """Whether a name is one of these files or in one of these folders. With none, every name is."""
        names = list(map(self.name_of, paths))
        starts = ("",) if not names or "." in names else tuple(f"{name}/" for name in names)
        return lambda name: f"{name}/".startswith(starts)

    async def _spans(self, scope: str) -> list[Span]:
        return (await self._spans_and_start(scope))[0]

    async def _spans_and_start(self, scope: str) -> tuple[list[Span], int]:
        """Also the id of the entry with which the scope starts."""
        running = await self._agent.features.checkpoints.running_span_note()
        if scope == SESSION:
            return spans_in([*await asyncio.to_thread(self._agent.record.outline), *filter(None, [running])]), 0
        turns = (await self._agent.turns())[-1:]
        for past in turns:
            past.entries += filter(None, [running])
        return spans_of(turns), turns[0].opening.id if turns else 0

    async def restore(self, scope: str, paths: Sequence[str]) -> str:
        """Put these files and folders back as they were before the turn or the session. Returns what happened."""
        return await self._restore(scope, self.matcher([*paths, *await self._old_names(scope, paths)]), paths)

    async def _restore(self, scope: str, is_wanted: Callable[[str], bool], paths: Sequence[str]) -> str:
        store = self._store
        async with self._agent.between_turns() as turn:
            await idle_checkpoints(self._agent, turn)
            whole = await plan_undo(store, await self._spans(scope))
            changes = {name: change for name, change in whole.changes.items() if is_wanted(name)}
            needed = {folder for name, change in changes.items() if change.new for folder in folders_above(name)}
            changes |= {name: change for name, change in whole.changes.items() if name in needed and not change.old}
            stops = {name: stop for name, stop in whole.stops.items() if is_wanted(name)}
            stops |= dict.fromkeys(filter(is_wanted, whole.lost), "not stored")
            moved = {new: old for new, old in whole.moved.items() if new in changes}
            if not (changes or stops):
                raise ConfigError(f"This {scope} has no change to take back in {', '.join(paths)}.")
            undo = Undo(
                {name: change for name, change in changes.items() if moved.get(name, name) in changes}, moved=moved
            )
            stops |= dict.fromkeys(changes.keys() - undo.changes.keys(), "may be the only copy")
            done = await self._carry_out(turn, undo, "") if undo.changes else ""
        left = "; ".join(f"{name} ({stop})" for name, stop in stops.items())
        if not done:
            raise ConfigError(f"Nothing was restored: {left}.")
        if left:
            done += f" Not, or not all the way: {left}."
        return done + self.unchanged_among(paths, [*changes, *stops])

    def unchanged_among(self, paths: Sequence[str], changed: Sequence[str]) -> str:
        """A sentence about the paths that hold none of the changed files, since they may be mistyped."""
        missed = ", ".join(path for path in paths if not any(map(self.matcher([path]), changed)))
        return f" There was no change to take back in {missed}." if missed else ""

    async def undo_files(self, scope: str, files: Sequence[FileDiff]) -> str:
        """All of them, or none."""
        if scope in (TURN, SESSION):
            names = [
                await self._known_name(scope, name) for file in files for name in (file.name, file.old_name) if name
            ]
            return await self._restore(scope, names.__contains__, names)
        store = self._store
        commit = Commit(self._agent, scope)
        async with self._agent.between_turns() as turn:
            await idle_checkpoints(self._agent, turn)
            changes: dict[str, Change] = {}
            for file in files:
                commit.check_writable(file.name)
                changes |= await asyncio.to_thread(_changes_to, store, file.name, *await commit.file(file.name))
            return await self._carry_out(turn, Undo(changes), "")

    async def undo_hunk(self, scope: str, file: FileDiff, hunk: Hunk) -> str:
        if file.is_new or file.is_deleted:
            return await self.undo_files(scope, [file])
        store = self._store
        if scope in (TURN, SESSION):
            name = await self._known_name(scope, file.name)
        else:
            Commit(self._agent, scope).check_writable(name := file.name)
        async with self._agent.between_turns() as turn:
            await idle_checkpoints(self._agent, turn)
            change = await asyncio.to_thread(_change_without, store, name, hunk)
            part = "" if len(file.hunks) == 1 else f" (only the change at line {hunk.new_start + 1})"
            return await self._carry_out(turn, Undo({name: change}), part)

    async def _known_name(self, scope: str, shown: str) -> str:
        """A patch cannot hold a whole path, and a file of the workspace may be named like one that stands for that."""
        changes = (await net_changes(self._store, await self._spans(scope))).by_name
        names = [name for name in changes if shown in (name, re.sub("^/", _OUTSIDE, name))]
        if len(names) != 1:
            raise ConfigError(f"This {scope} has no change to take back in {one_line(shown, 200)}.")
        return names[0]

    async def _carry_out(self, turn: Turn, undo: Undo, part: str) -> str:
        async def carry_out() -> str:
            checkpoints = self._agent.features.checkpoints
            of_the_turn = (await net_changes(self._store, await self._spans(TURN))).by_name
            is_of_the_turn = not of_the_turn.keys().isdisjoint(undo.changes)
            async with checkpoints.undoing(
                turn, undo, ends_with_history=False, is_part_of_the_turn=is_of_the_turn
            ) as restored:
                files = [name for name in undo.changes if name not in restored.failures and not name.endswith("/")]
            listed = well_formed(head(", ".join(files), 2_000)) + part
            if files:
                told = f"The user took back the changes to {listed}. Do not make them again unless asked to."
                turn.record(Notice(inside_notice(told)))
                turn.record(TurnEnd("done"))
            if restored.failures:
                failed = "; ".join(f"{name} ({why})" for name, why in restored.failures.items())
                raise ConfigError(f"{counted(len(files), 'file')} taken back ({listed}), but not {failed}.")
            kept = f" What this replaced is kept in {restored.kept_in}" if restored.kept_in else ""
            return f"Took back the changes to {listed}; the model is told.{kept}"

        try:
            return await to_the_end(carry_out())
        except CheckpointError as error:
            raise ConfigError(str(error)) from None


def _change_without(store: ShadowStore, name: str, hunk: Hunk) -> Change:
    now = store.copy([name])[name]
    content = store.content(now.blob) if now and now.kind in (PLAIN, EXECUTABLE) else None
    earlier = None if content is None else without_hunks(content, [hunk])
    if now is None or earlier is None:
        raise ConfigError(f"{name} has changed at that place since, or is no plain file, so it stays as it is.")
    return Change(now, now._replace(blob=store.copies.put(earlier)))


def _changes_to(store: ShadowStore, name: str, mode: str, content: bytes) -> dict[str, Change]:
    """To make the file as git has it, with the folders above it. An empty `mode` deletes it."""
    now = store.copy([name])[name]
    if mode not in ("", PLAIN, EXECUTABLE, LINK) or not store.holds(now):
        raise ConfigError(f"{name} is a folder on one side, or too large to keep a copy of, so nothing is changed.")
    if not mode:
        return {name: Change(now, None)}
    usual = {PLAIN: 0o644, EXECUTABLE: 0o755}.get(mode)
    version = Version(mode, store.copies.put(content), now.permissions if now and now.kind == mode else usual)
    missing = (folder for folder in folders_above(name) if store.version_of(folder) is None)
    return {folder: Change(None, Version(FOLDER, "", 0o755)) for folder in missing} | {name: Change(now, version)}
