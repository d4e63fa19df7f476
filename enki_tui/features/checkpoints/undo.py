"""Plans an undo: which files can be restored, and what cannot be."""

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
    """The plan for undoing some spans. Making it changes no files."""

    changes: dict[str, Change] = field(default_factory=dict)  # From how each file is now to how it was.
    stops: dict[str, Stop] = field(default_factory=dict)  # The files that cannot go all the way back, with the reason.
    lost: list[str] = field(default_factory=list)  # Removed, and never stored.
    moved: dict[str, str] = field(default_factory=dict)  # The new name is deleted only once the old is restored.
    repository_moves: dict[str, str] = field(default_factory=dict)
    earlier: list[tuple[str, Version]] = field(default_factory=list)  # Overwritten, and perhaps the user's.
    advice: list[str] = field(default_factory=list)  # What is left to the user, each with its command.
    known: set[str] = field(default_factory=set)  # The files that the spans have a record of, changed or not.
    lost_spans: int = 0  # The number of spans whose checkpoints are gone, or were never taken.

    @property
    def has_work(self) -> bool:
        return bool(self.changes or self.repository_moves or self.earlier)


async def plan_undo(store: ShadowStore, spans: Sequence[Span]) -> Undo:
    """`spans` come oldest first. Each file is restored as far back as only these spans have changed it."""
    found = [await changes_in(store, span) for span in spans]
    undo = Undo(lost_spans=len([span_changes for span_changes in found if not span_changes.is_whole]))
    for span, span_changes in zip(spans, found, strict=True):
        undo.known |= {*span_changes.changes, *span.copies}
        undo.lost += span_changes.lost
        undo.moved |= span_changes.moved
        undo.earlier += (pair for pair in span_changes.earlier if store.holds(pair[1]))
        undo.repository_moves |= _inverse(span_changes.repository_moves, store)
    logged = [span.data["repositories"] for span in spans if "repositories" in span.data]
    for_repositories = await plan_for_repositories(store.git, store.policy.workspace, logged)
    undo.repository_moves |= for_repositories.moves
    undo.advice = [*_advice_for_large_moves(store, spans), *for_repositories.advice]
    await asyncio.to_thread(_plan_files, store, found, undo)
    return undo


def _inverse(moves: Mapping[str, str], store: ShadowStore) -> dict[str, str]:
    """The reverse of each move that a revert made, where it is still possible."""
    workspace = store.policy.workspace
    return {
        target: source
        for source, target in moves.items()
        if os.path.lexists(workspace / target) and not os.path.lexists(workspace / source)
    }


def _advice_for_large_moves(store: ShadowStore, spans: Iterable[Span]) -> list[str]:
    logged = [span.data.get("not_moved_back", {}) for span in spans]
    pairs = [pair for moves in logged for pair in zip(unquoted(moves), unquoted(moves.values()), strict=True)]
    left = [(new, old) for new, old in pairs if status_of(store.policy.workspace, new)]
    advice = [
        f"{new} is too large to be moved back here:\n  mv -n -- {shlex.quote(new)} {shlex.quote(old)}"
        for new, old in left[:_MOST_ADVISED]
    ]
    if len(left) > _MOST_ADVISED:
        advice.append(f"{len(left) - _MOST_ADVISED:,} more large files also stay where they were moved to.")
    return advice


def _plan_files(store: ShadowStore, found: Sequence[SpanChanges], undo: Undo) -> None:
    steps = _steps_of(found)
    present = {name: store.version_of(name) for name in steps}
    # A file that cannot go back to where it was moved from must stay where it is.
    for span_changes in found:
        for new, old in span_changes.moved.items():
            version, stop = _traced_back(present.get(old), steps.get(old, []))
            if stop or not version or not store.holds(version):
                span_changes.stops_before[new] = "may be the only copy"
    older_modes = store.legacy_private_modes()
    for name, newest_first in sorted(_steps_of(found).items()):
        now = present.get(name)
        version, stop = _traced_back(now, newest_first)
        if not store.holds(version) and not same_content(version, now):
            version = now
            stop = "not stored"
        if stop and (stop == "not stored" or not is_folder(name)):
            undo.stops[name] = stop
        if version and version.permissions is None and version.kind not in (LINK, NOT_STORED):
            version = version._replace(permissions=_guessed_permissions(version, now, older_modes.get(name), store))
        if version != now:
            undo.changes[name] = Change(now, version)
    _add_missing_folders(store, undo)
    _keep_occupied_folders(store, undo)


def _steps_of(found: Sequence[SpanChanges]) -> dict[str, list[Step]]:
    """Each file's changes and stops, newest first."""
    steps: dict[str, list[Step]] = defaultdict(list)
    for span_changes in reversed(found):
        for part in (span_changes.stops_before, span_changes.changes, span_changes.stops_after):
            for name, step in part.items():
                steps[name].append(step)
    return steps


def _traced_back(version: Version | None, newest_first: Sequence[Step]) -> tuple[Version | None, Stop | None]:
    changes = [step for step in newest_first if isinstance(step, Change)]
    if changes and len(changes) == len(newest_first) and version == changes[-1].old:  # It is already restored.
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
    """The version before `change`, keeping any permissions that the user has set since."""
    old, new = change
    if not (old and new and version) or LINK in (old.kind, new.kind):
        return old
    is_unchanged_since = version.kind == new.kind and new.permissions in (None, version.permissions)
    return old if is_unchanged_since else version._replace(blob=old.blob)


def _guessed_permissions(version: Version, now: Version | None, private: int | None, store: ShadowStore) -> int:
    """Guess the permissions for a checkpoint that recorded only the executable bit."""
    if now and now.permissions is not None:
        bits = now.permissions
    else:
        bits = private or stat.S_IMODE(store.git.lock_file.stat().st_mode)
    is_executable = version.kind in (EXECUTABLE, FOLDER)
    if bool(bits & stat.S_IXUSR) == is_executable:
        return bits
    if is_executable:
        return bits | (bits & 0o444) >> 2  # Whoever may read it may execute it.
    return bits & ~0o111


def _add_missing_folders(store: ShadowStore, undo: Undo) -> None:
    """Add the parent folders that must be created to the changes. Otherwise a redo would leave them behind."""
    arriving = [*(name for name, change in undo.changes.items() if change.new), *undo.repository_moves.values()]
    for folder in {folder for name in arriving for folder in folders_above(name)} - undo.changes.keys():
        if store.version_of(folder) is None:
            permissions = _guessed_permissions(Version(FOLDER), None, None, store)
            undo.changes[folder] = Change(None, Version(FOLDER, "", permissions))


def _keep_occupied_folders(store: ShadowStore, undo: Undo) -> None:
    """Do not delete a new folder if something in it stays."""
    removed = {name.rstrip("/") for name, change in undo.changes.items() if not change.new} | {*undo.repository_moves}
    arriving = [*(name for name, change in undo.changes.items() if change.new), *undo.repository_moves.values()]
    needed = {folder for name in arriving for folder in folders_above(name)}
    for name in sorted(filter(is_folder, undo.changes), reverse=True):
        if undo.changes[name].new is None:
            try:
                inside = [name + path.name for path in (store.policy.workspace / name).iterdir()]
            except OSError:
                continue
            if not removed.issuperset(inside) or name in needed:
                del undo.changes[name]
                removed.discard(name.rstrip("/"))


@dataclass(frozen=True)
class NetChanges:
    """What some spans have done together."""

    by_name: dict[str, Change]
    not_shown: list[str]  # Changed or removed, but with a version that is not stored.
    is_whole: bool  # Whether every span has its checkpoints.


async def net_changes(store: ShadowStore, spans: Iterable[Span]) -> NetChanges:
    net: dict[str, Change] = {}
    unstored: set[str] = set()
    is_whole = True
    for span in spans:
        found = await changes_in(store, span)
        if not found.is_whole:
            is_whole = False
        unstored.update(found.lost, *found.moved.items())
        for stops in (found.stops_before, found.stops_after):
            unstored.update(name for name, stop in stops.items() if stop == "not stored")
        for name, change in found.changes.items():
            if not is_folder(name) and found.stops_before.get(name) in (None, "may be the only copy"):
                net[name] = Change(net.get(name, change).old, change.new)
    differing = {name: change for name, change in sorted(net.items()) if _shows_in_a_diff(change)}
    shown = {name: change for name, change in differing.items() if all(map(store.holds, change))}
    return NetChanges(shown, sorted(unstored - shown.keys()), is_whole and len(shown) == len(differing))


def _shows_in_a_diff(change: Change) -> bool:
    old, new = (version and (version.kind, version.blob) for version in change)
    return old != new
