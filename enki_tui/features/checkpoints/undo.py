"""Works out which files can be put back as they were, and what is then left."""

import asyncio
import os
import shlex
import stat
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from enki_tui.features.checkpoints.git_advice import plan_for_repositories
from enki_tui.features.checkpoints.spans import Span, SpanChanges, Stop, changes_in
from enki_tui.features.checkpoints.store import ShadowStore
from enki_tui.features.checkpoints.versions import (
    EXECUTABLE,
    FOLDER,
    LINK,
    NOT_STORED,
    Change,
    Version,
    folders_above,
    is_folder,
    same_content,
    status_of,
    unquoted,
)

Step = Change | Stop
_MOST_ADVISED = 10


@dataclass
class Undo:
    changes: dict[str, Change] = field(default_factory=dict)  # From how each file is now to how it was.
    stops: dict[str, Stop] = field(default_factory=dict)  # The files that cannot go all the way back, with the reason.
    lost: list[str] = field(default_factory=list)  # Removed, and never stored.
    moved: dict[str, str] = field(default_factory=dict)  # A file goes only once it is back under its old name.
    repository_moves: dict[str, str] = field(default_factory=dict)
    earlier: list[tuple[str, Version]] = field(default_factory=list)  # Overwritten, and perhaps the user's.
    advice: list[str] = field(default_factory=list)  # What is left to the user, each with its command.
    known: set[str] = field(default_factory=set)  # The files that the spans have a record of, changed or not.
    lost_spans: int = 0  # Whose checkpoints are gone, or were never taken.

    @property
    def has_work(self) -> bool:
        return bool(self.changes or self.repository_moves or self.earlier)


async def plan_undo(store: ShadowStore, spans: Sequence[Span]) -> Undo:
    """`spans` come oldest first. A file goes back as far as nothing but they have changed it."""
    found = [await changes_in(store, span) for span in spans]
    undo = Undo(lost_spans=sum(not each.is_whole for each in found))
    for span, each in zip(spans, found, strict=True):
        undo.known |= {*each.changes, *span.copies}
        undo.lost += each.lost
        undo.moved |= each.moved
        undo.earlier += (pair for pair in each.earlier if store.holds(pair[1]))
        undo.repository_moves |= _inverse(each.repository_moves, store)
    logged = [span.data["repositories"] for span in spans if "repositories" in span.data]
    for_repositories = await plan_for_repositories(store.git, store.policy.workspace, logged)
    undo.repository_moves |= for_repositories.moves
    undo.advice = [*_moves_left(store, spans), *for_repositories.advice]
    await asyncio.to_thread(_plan_files, store, found, undo)
    return undo


def _inverse(moves: Mapping[str, str], store: ShadowStore) -> dict[str, str]:
    """Those of a revert's moves that can be taken back."""
    workspace = store.policy.workspace
    return {
        target: source
        for source, target in moves.items()
        if os.path.lexists(workspace / target) and not os.path.lexists(workspace / source)
    }


def _moves_left(store: ShadowStore, spans: Iterable[Span]) -> list[str]:
    logged = [span.data.get("not_moved_back", {}) for span in spans]
    pairs = [pair for moves in logged for pair in zip(unquoted(moves), unquoted(moves.values()), strict=True)]
    left = [(new, old) for new, old in pairs if status_of(store.policy.workspace, new)]
    advice = [
        f"{new} is too large to be moved back here:\n  mv -n -- {shlex.quote(new)} {shlex.quote(old)}"
        for new, old in left[:_MOST_ADVISED]
    ]
    if len(left) > _MOST_ADVISED:
        advice.append(f"Likewise {len(left) - _MOST_ADVISED:,} more files stay where they were moved to.")
    return advice


def _plan_files(store: ShadowStore, found: Sequence[SpanChanges], undo: Undo) -> None:
    steps = _steps_of(found)
    present = {name: store.version_of(name) for name in steps}
    # A file that cannot go back to where it was moved from must stay where it is.
    for each in found:
        for new, old in each.moved.items():
            version, stop = _traced_back(present.get(old), steps.get(old, []))
            if stop or not version or not store.holds(version):
                each.stops_before[new] = "may be the only copy"
    older_modes = store.older_private_modes()
    for name, newest_first in sorted(_steps_of(found).items()):
        now = present.get(name)
        version, stop = _traced_back(now, newest_first)
        if not store.holds(version) and not same_content(version, now):
            version, stop = now, "not stored"
        if stop and (stop == "not stored" or not is_folder(name)):
            undo.stops[name] = stop
        if version and version.permissions is None and version.kind not in (LINK, NOT_STORED):
            version = version._replace(permissions=_guessed_permissions(version, now, older_modes.get(name), store))
        if version != now:
            undo.changes[name] = Change(now, version)
    _add_missing_folders(store, undo)
    _keep_occupied_folders(store, undo)


def _steps_of(found: Sequence[SpanChanges]) -> dict[str, list[Step]]:
    """For each file, newest first."""
    steps: dict[str, list[Step]] = defaultdict(list)
    for each in reversed(found):
        for part in (each.stops_before, each.changes, each.stops_after):
            for name, step in part.items():
                steps[name].append(step)
    return steps


def _traced_back(version: Version | None, newest_first: Sequence[Step]) -> tuple[Version | None, Stop | None]:
    changes = [step for step in newest_first if isinstance(step, Change)]
    if changes and len(changes) == len(newest_first) and version == changes[-1].old:  # Put back already.
        return version, None
    for step in newest_first:
        if not isinstance(step, Change):
            return version, step
        if same_content(version, step.new):
            version = _before(step, version)
        elif not same_content(version, step.old):
            return version, "both changed"
    return version, None


def _before(change: Change, version: Version | None) -> Version | None:
    """Permissions that the user has set since then stay."""
    old, new = change
    if not (old and new and version) or LINK in (old.kind, new.kind):
        return old
    is_as_left = version.kind == new.kind and new.permissions in (None, version.permissions)
    return old if is_as_left else version._replace(blob=old.blob)


def _guessed_permissions(version: Version, now: Version | None, private: int | None, store: ShadowStore) -> int:
    """For a checkpoint that holds only the executable bit."""
    if now and now.permissions is not None:
        bits = now.permissions
    else:
        bits = private or stat.S_IMODE(store.git.lock_file.stat().st_mode)
    is_executable = version.kind in (EXECUTABLE, FOLDER)
    if bool(bits & stat.S_IXUSR) == is_executable:
        return bits
    return bits | (bits & 0o444) >> 2 if is_executable else bits & ~0o111


def _add_missing_folders(store: ShadowStore, undo: Undo) -> None:
    """Those that no checkpoint holds are changes too, or a redo would leave them behind."""
    arriving = [*(name for name, change in undo.changes.items() if change.new), *undo.repository_moves.values()]
    for folder in {folder for name in arriving for folder in folders_above(name)} - undo.changes.keys():
        if store.version_of(folder) is None:
            permissions = _guessed_permissions(Version(FOLDER), None, None, store)
            undo.changes[folder] = Change(None, Version(FOLDER, "", permissions))


def _keep_occupied_folders(store: ShadowStore, undo: Undo) -> None:
    """A new folder stays if something in it does."""
    going = {name.rstrip("/") for name, change in undo.changes.items() if not change.new} | {*undo.repository_moves}
    arriving = [*(name for name, change in undo.changes.items() if change.new), *undo.repository_moves.values()]
    needed = {folder for name in arriving for folder in folders_above(name)}
    for name in sorted(filter(is_folder, undo.changes), reverse=True):
        if undo.changes[name].new is None:
            try:
                inside = [name + path.name for path in (store.policy.workspace / name).iterdir()]
            except OSError:
                continue
            if not going.issuperset(inside) or name in needed:
                del undo.changes[name]
                going.discard(name.rstrip("/"))


async def net_changes(store: ShadowStore, spans: Iterable[Span]) -> tuple[dict[str, Change], bool]:
    """For each file that the spans changed, from before the first to after the last; and whether that is all."""
    net: dict[str, Change] = {}
    is_whole = True
    for span in spans:
        found = await changes_in(store, span)
        is_whole &= found.is_whole
        for name, change in found.changes.items():
            if not is_folder(name) and found.stops_before.get(name) in (None, "may be the only copy"):
                net[name] = Change(net.get(name, change).old, change.new)
    differing = {name: change for name, change in sorted(net.items()) if _shows_in_a_diff(change)}
    shown = {name: change for name, change in differing.items() if all(map(store.holds, change))}
    return shown, is_whole and len(shown) == len(differing)


def _shows_in_a_diff(change: Change) -> bool:
    old, new = (version and (version.kind, version.blob) for version in change)
    return old != new
