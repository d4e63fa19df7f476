"""What has changed in the files, and taking back a file or a hunk of it while the conversation stays."""

import asyncio
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from enki_tui.agent.agent import Agent
from enki_tui.core.diffs import FileDiff, Hunk, without_hunks
from enki_tui.core.entries import Notice, TurnEnd
from enki_tui.core.errors import ConfigError
from enki_tui.core.text import counted, head, inside_notice, one_line, well_formed
from enki_tui.core.turn import Turn
from enki_tui.core.waiting import to_the_end
from enki_tui.features.checkpoints.git import CheckpointError
from enki_tui.features.checkpoints.spans import Span, spans_in
from enki_tui.features.checkpoints.store import ShadowStore
from enki_tui.features.checkpoints.undo import Undo, net_changes, plan_undo
from enki_tui.features.checkpoints.versions import EXECUTABLE, FOLDER, PLAIN, Change, Version, folders_above, name_of
from enki_tui.runtime.rewind import NO_CHECKPOINT, idle_checkpoints, spans_of
from enki_tui.sandbox.host import run_on_host

TURN = "turn"
SESSION = "session"
_GIT_SECONDS = 60
_MOST_DIFF_BYTES = 50_000_000
_MOST_UNTRACKED = 2_000
_DIFF_WITH_A_REF = f"""git() {{ command git -c core.fsmonitor=false --no-optional-locks "$@"; }}
options="--no-ext-diff --no-textconv --no-color --no-renames --ignore-submodules --src-prefix=a/ --dst-prefix=b/"
commit=$(git rev-parse -q --verify --end-of-options "$ref^{{commit}}" 2>/dev/null) || exit 3
git diff $options --relative "$commit" -- . 2>/dev/null || exit
git ls-files -z --others --exclude-standard | head -z -n {_MOST_UNTRACKED} | while IFS= read -r -d '' name; do
    git diff $options --no-index -- /dev/null "$name" 2>/dev/null
done
exit 0
"""
_NO_SUCH_REF = 3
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
        return name_of(paths.resolve(path), paths.workspace)

    async def changes(self, scope: str, paths: Sequence[str] = ()) -> Changes:
        if scope not in (TURN, SESSION):
            return Changes(await self._diff_with(scope))
        store = self._store
        if not self._agent.busy:
            async with self._agent.between_turns() as turn:
                await self._agent.features.checkpoints.close_open_span(turn)
        changes, is_whole = await net_changes(store, await self._spans(scope))
        is_wanted = self.matcher(paths)
        wanted = {name: change for name, change in changes.items() if is_wanted(name)}
        return Changes(await store.patch(wanted) if wanted else "", "" if is_whole else NO_CHECKPOINT)

    def matcher(self, paths: Sequence[str]) -> Callable[[str], bool]:
        """Whether a name is one of these files or in one of these folders. With none, every name is."""
        names = list(map(self.name_of, paths))
        starts = ("",) if not names or "." in names else tuple(f"{name}/" for name in names)
        return lambda name: f"{_on_disk(name)}/".startswith(starts)

    async def _spans(self, scope: str) -> list[Span]:
        running = await self._agent.features.checkpoints.running_span_note()
        if scope == SESSION:
            return spans_in([*await asyncio.to_thread(self._agent.record.outline), *filter(None, [running])])
        turns = (await self._agent.turns())[-1:]
        for past in turns:
            past.entries += filter(None, [running])
        return spans_of(turns)

    async def _diff_with(self, ref: str) -> str:
        """In the sandbox, because a repository's settings can make git run programs."""
        agent = self._agent
        workspace = agent.permissions.paths.workspace
        script = f"ref={shlex.quote(well_formed(ref))}\n{_DIFF_WITH_A_REF}"
        output = bytearray()

        def keep(chunk: bytes) -> None:
            if len(output) <= _MOST_DIFF_BYTES:
                output.extend(chunk)

        if agent.permissions.sandboxed:
            run = agent.sandbox.run(script, keep, cwd=workspace, timeout=_GIT_SECONDS, read_only=True)
            status = (await run).status
        else:
            status = (await run_on_host(script, keep, cwd=workspace, timeout=_GIT_SECONDS)).status
        if status == _NO_SUCH_REF:
            raise ConfigError(f"{one_line(ref, 80)} is no file here, and git knows no such commit.")
        if status != 0 or len(output) > _MOST_DIFF_BYTES:
            raise ConfigError(f"git gave no diff with {one_line(ref, 80)}, or one of over 50 MB.")
        return output.decode(errors="surrogateescape")

    async def restore(self, scope: str, paths: Sequence[str]) -> str:
        """Put these files and folders back as they were before the turn or the session. Returns what happened."""
        store = self._store
        is_wanted = self.matcher(paths)
        async with self._agent.between_turns() as turn:
            await idle_checkpoints(self._agent, turn)
            whole = await plan_undo(store, await self._spans(scope))
            changes = {name: change for name, change in whole.changes.items() if is_wanted(name)}
            needed = {folder for name, change in changes.items() if change.new for folder in folders_above(name)}
            changes |= {name: change for name, change in whole.changes.items() if name in needed and not change.old}
            stops = {name: stop for name, stop in whole.stops.items() if is_wanted(name)}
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
        return f"{done} Not, or not all the way: {left}." if left else done

    async def undo_file(self, scope: str, file: FileDiff) -> str:
        if scope in (TURN, SESSION):
            return await self.restore(scope, [_on_disk(name) for name in (file.name, file.old_name) if name])
        if file.remarks:
            raise ConfigError(f"Only text can be put back as in a commit. Try git restore -s {scope} on {file.name}.")
        return await self.undo_hunks(file, file.hunks)

    async def undo_hunks(self, file: FileDiff, hunks: Sequence[Hunk]) -> str:
        store = self._store
        name = _on_disk(file.name)
        async with self._agent.between_turns() as turn:
            await idle_checkpoints(self._agent, turn)
            changes = await asyncio.to_thread(_changes_without, store, name, file, hunks)
            part = "" if len(hunks) == len(file.hunks) else f" (only the change at line {hunks[0].new_start + 1})"
            return await self._carry_out(turn, Undo(changes), part)

    async def _carry_out(self, turn: Turn, undo: Undo, part: str) -> str:
        async def carry_out() -> str:
            checkpoints = self._agent.features.checkpoints
            async with checkpoints.undoing(turn, undo, ends_with_history=False, is_part_of_the_turn=True) as restored:
                files = [name for name in undo.changes if name not in restored.failures and not name.endswith("/")]
            listed = well_formed(head(", ".join(files), 2_000)) + part
            if files:
                told = f"The user took back the changes to {listed}. Do not make them again unless asked to."
                turn.record(Notice(inside_notice(told)))
                turn.record(TurnEnd("done"))
            if restored.failures:
                failed = "; ".join(f"{name} ({why})" for name, why in restored.failures.items())
                raise ConfigError(f"{counted(len(files), 'file')} restored, but not {failed}.")
            kept = f" What this replaced is kept in {restored.kept_in}" if restored.kept_in else ""
            return f"Restored {listed}; the model is told.{kept}"

        try:
            return await to_the_end(carry_out())
        except CheckpointError as error:
            raise ConfigError(str(error)) from None


def _on_disk(name: str) -> str:
    """A patch cannot hold a whole path."""
    return f"/{name.removeprefix(_OUTSIDE)}" if name.startswith(_OUTSIDE) else name


def _changes_without(store: ShadowStore, name: str, file: FileDiff, hunks: Sequence[Hunk]) -> dict[str, Change]:
    now = store.copy([name])[name]
    is_text = now.kind in (PLAIN, EXECUTABLE) if now else file.is_deleted
    content = store.content(now.blob) if now and is_text else b""
    earlier = (
        without_hunks(content, hunks) if is_text and content is not None and not (now and file.is_deleted) else None
    )
    if earlier is None:
        raise ConfigError(f"{name} has changed at that place since, or is no plain file, so it stays as it is.")
    if file.is_new and not earlier:
        return {name: Change(now, None)}
    missing = (folder for folder in folders_above(name) if store.version_of(folder) is None)
    changes = {folder: Change(None, Version(FOLDER, "", 0o755)) for folder in missing}
    return changes | {name: Change(now, (now or Version(PLAIN, "", 0o644))._replace(blob=store.copies.put(earlier)))}
