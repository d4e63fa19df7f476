"""Records one span: copies files around the calls that write them, and finally notes what checkpoints cannot show."""

import asyncio
import contextlib
import json
import os
import re
import time
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from enki_tui.config.app_paths import full_disk_advice
from enki_tui.core.entries import Note
from enki_tui.core.errors import is_disk_full
from enki_tui.core.events import Alert
from enki_tui.core.tool import Effects
from enki_tui.core.turn import Turn
from enki_tui.features.checkpoints.neighbours import Neighbours
from enki_tui.features.checkpoints.repositories import RepositoryWatch
from enki_tui.features.checkpoints.snapshot import Listing
from enki_tui.features.checkpoints.spans import COPIES, Copy, Moment
from enki_tui.features.checkpoints.store import MAX_COPIED_BYTES, ShadowStore
from enki_tui.features.checkpoints.unstored import (
    CLOCK_TICK_NS,
    Inventory,
    Stamp,
    UnstoredChanges,
    compare_inventories,
    stamp_of,
    summarised,
)
from enki_tui.features.checkpoints.versions import (
    FOLDER,
    NOT_STORED,
    Change,
    Version,
    Versions,
    as_data,
    folders_above,
    is_folder,
    quoted,
    status_of,
    with_permissions,
)
from enki_tui.features.checkpoints.watch import Watch
from enki_tui.sandbox.git.repositories import Repository
from enki_tui.sandbox.policy import PathPolicy

_MOST_NAMED = 300
_MOVES_FILES = re.compile(r"\b(mv|move|rename)\b|--remove-")
_MOST_COPIED_AT_ONCE = 200_000_000


@dataclass
class Baseline:
    """The state before the span's first command. It is saved as JSON, so that it survives a kill."""

    inventory: Inventory
    repositories: RepositoryWatch
    copied: list[str]  # The files already copied by then. Those copies are older than the inventory.
    is_blind: bool = False  # A command may have moved files in from outside the inventory.

    def save(self, file: Path) -> None:
        with contextlib.suppress(OSError):
            file.write_text(json.dumps(self, default=vars))

    @classmethod
    def load(cls, file: Path) -> "Baseline | None":
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            data = json.loads(file.read_bytes())
            stamps = {name: Stamp(*fields) for name, fields in data["inventory"]["stamps"].items()}
            data["inventory"] = Inventory(**data["inventory"] | {"stamps": stamps})
            return cls(**data | {"repositories": RepositoryWatch(**data["repositories"])})
        return None


@dataclass
class Recording:
    """Tracks who changes which files while a span is open: file tools, commands or the user."""

    store: ShadowStore
    watch: Watch
    neighbours: Neighbours
    baseline: Baseline | None = None
    began_ns: int = 0
    has_background_command: bool = False
    # The start and end of each command, in nanoseconds.
    _command_times: list[tuple[int, int]] = field(default_factory=list)
    _last_copies: dict[str, Copy] = field(default_factory=dict)
    _written_by_tools: set[str] = field(default_factory=set)
    _changed_before_copied: set[str] = field(default_factory=set)

    async def record_external_changes(self, turn: Turn, names: Collection[str] | None = None) -> None:
        """Copy the files (or just `names`) that someone else changed. Call it only while no tool call is running."""
        changed = await asyncio.to_thread(self.watch.changed, names)
        by_others = set(changed)
        if changed and self.has_background_command:
            by_others = await asyncio.to_thread(self.neighbours.may_have_written, changed, self.began_ns)
        await self._copy(turn, "user", sorted(by_others))
        await self._copy(turn, "background", [name for name in changed if name not in by_others])

    async def unwatched_changes_by_others(self, names: Iterable[str]) -> list[str]:
        """Where the watch does not see every file, this is all that can be told, and only at the span's end."""
        if self.watch.sees_all:
            return []
        uncopied = [name for name in names if name not in self._last_copies and not is_folder(name)]
        return sorted(await asyncio.to_thread(self.neighbours.may_have_written, uncopied, self.began_ns))

    async def before_command(self, checkpoint: str, file: Path, effects: Effects) -> None:
        """`checkpoint` is the span's opening checkpoint, and `file` is where the baseline is saved."""
        store = self.store
        workspace = self.store.policy.workspace
        saved_flags = self.baseline and (self.baseline.is_blind, self.baseline.repositories.could_write)
        if self.baseline is None:
            listing = store.listing(checkpoint)
            inventory = await asyncio.to_thread(Inventory.take, store.policy, listing)
            repositories = await RepositoryWatch.start(workspace, self._repository_candidates(listing, inventory))
            self.baseline = Baseline(inventory, repositories, list(self._last_copies))
        reaches_further = effects.command is None or effects.on_host or bool(effects.writes)
        if reaches_further or _MOVES_FILES.search(effects.command or ""):
            self.baseline.is_blind = True
        if _may_write_to_git(effects, self.store.policy):
            await store.try_to_keep_borrowed()
            await self.baseline.repositories.before_git_write(store.git, workspace)
        if saved_flags != (self.baseline.is_blind, self.baseline.repositories.could_write):
            await asyncio.to_thread(self.baseline.save, file)

    def _repository_candidates(self, listing: Listing, inventory: Inventory) -> list[str]:
        workspace = self.store.policy.workspace
        own = os.path.relpath(Repository(self.store.policy).top or workspace, workspace)
        return [own, *(name.rstrip("/") for name in listing.folder_modes), *filter(None, inventory.repositories)]

    async def before_writing(self, turn: Turn, names: Collection[str]) -> list[str]:
        """Copy the files. Returns the names to copy again afterwards: these, and the folders that will be created."""
        workspace = self.store.policy.workspace
        folders = {above for name in names for above in folders_above(name) if not os.path.lexists(workspace / above)}
        for name in set(names) - self._written_by_tools:
            if self.baseline and (known := self.baseline.inventory.stamps.get(name)):
                status = status_of(workspace, name)
                if not status or stamp_of(status) != known:
                    self._changed_before_copied.add(name)
        self._written_by_tools.update(names)
        await self._copy(turn, "before", [*names, *folders])
        return [*names, *folders]

    async def after_writing(self, turn: Turn, names: Collection[str]) -> None:
        await asyncio.to_thread(self.watch.changed, [name for name in names if name in self._written_by_tools])
        await self._copy(turn, "after", names)

    async def after_command(self, turn: Turn, effects: Effects, started_ns: int) -> list[str] | None:
        """Returns the files that changed while it ran, if those are known."""
        self._command_times.append((started_ns - CLOCK_TICK_NS, time.time_ns()))
        changed = await asyncio.to_thread(self.watch.changed)
        by_others = await asyncio.to_thread(self.neighbours.may_have_written, changed, started_ns) if changed else set()
        await self._copy(turn, "user", sorted(by_others))
        await self._copy(
            turn, "after", [name for name in changed if name in self._last_copies and name not in by_others]
        )
        if self.baseline and _may_write_to_git(effects, self.store.policy):
            await self.baseline.repositories.after_git_write(self.store.policy.workspace)
        return changed if self.watch.sees_all else None

    async def _copy(self, turn: Turn, moment: Moment, names: Collection[str]) -> None:
        if not names:
            return
        try:
            versions = await asyncio.to_thread(self._copy_within_limit, names)
            reason = f"it is over {MAX_COPIED_BYTES // 10**6} MB or cannot be read."
        except OSError as error:
            versions = dict.fromkeys(names, Version(NOT_STORED))
            reason = f"no copy can be kept ({error.strerror}). {full_disk_advice() if is_disk_full(error) else ''}"
        uncopied = [name for name, version in versions.items() if version and version.kind == NOT_STORED]
        if moment == "before" and (files := [name for name in uncopied if name in self._written_by_tools]):
            turn.emit(Alert(f"/revert may not be able to restore {files[0]}: {reason}".strip()))
        self._record(turn, moment, versions)

    def _copy_within_limit(self, names: Iterable[str]) -> dict[str, Version | None]:
        room = _MOST_COPIED_AT_ONCE
        versions: dict[str, Version | None] = {}
        for name in names:
            with contextlib.suppress(OSError):
                room -= min(os.lstat(self.store.policy.workspace / name).st_size, MAX_COPIED_BYTES)
            if room >= 0:
                versions |= self.store.copy([name])
            else:
                versions[name] = Version(NOT_STORED)
        return versions

    def _record(self, turn: Turn, moment: Moment, versions: Versions) -> None:
        to_record = {
            name: version
            for name, version in versions.items()
            if moment not in ("before", "after") or self._last_copies.get(name) != Copy("after", version)
        }
        if to_record:
            turn.record(Note(COPIES, {"moment": moment, "files": as_data(to_record)}))
            self._last_copies |= {name: Copy(moment, version) for name, version in to_record.items()}

    async def command_effects(
        self, turn: Turn, after: str, changes: Mapping[str, Change], killed_at: float | None
    ) -> dict[str, Any]:
        """The closing note's data on what commands did that the two checkpoints do not show."""
        if self.baseline is None:
            return {}
        store = self.store
        baseline = self.baseline
        listing = self.store.listing(after)
        command_times = self._command_times
        if killed_at is not None or self.has_background_command or not command_times:
            command_times = [(0, time.time_ns() if killed_at is None else int(killed_at * 1e9))]
        inventory = await asyncio.to_thread(Inventory.take, store.policy, listing, baseline.inventory.grants)
        found = await asyncio.to_thread(
            compare_inventories,
            baseline.inventory,
            inventory,
            store.policy,
            changes,
            is_blind=baseline.is_blind,
            command_times=command_times,
        )
        too_large = await self._record_moves(turn, found, baseline)
        uncopied = [name for name in found.changed if name not in self._written_by_tools] + list(
            self._changed_before_copied
        )
        repositories = await baseline.repositories.differences(
            store.git,
            store.policy.workspace,
            self._repository_candidates(listing, inventory),
            baseline.inventory.time_ns,
            was_killed=killed_at is not None,
        )
        data = {
            "moved": dict(zip(quoted(found.moved), quoted(found.moved.values()), strict=True)),
            "not_moved_back": dict(zip(quoted(too_large), quoted(too_large.values()), strict=True)),
            "imported": quoted([*found.imported, *too_large]),
            "unstored": quoted(summarised(uncopied, _MOST_NAMED)),
            "removed": quoted(summarised(found.removed, _MOST_NAMED)),
            "repositories": repositories,
        }
        lost = [
            name for name in found.lost if name not in self._written_by_tools or name in self._changed_before_copied
        ]
        return {"lost": quoted(summarised(lost, _MOST_NAMED))} | {key: value for key, value in data.items() if value}

    async def _record_moves(self, turn: Turn, found: UnstoredChanges, baseline: Baseline) -> dict[str, str]:
        """Record each move as if both paths had been copied beforehand.

        Moves of files that are too large to copy are removed from `found.moved` and returned.
        """
        if not found.moved:
            return {}
        try:
            now = await asyncio.to_thread(self._copy_within_limit, {*found.moved, *found.moved.values()})
        except OSError:
            now = {}

        def is_copied(name: str) -> bool:
            if name not in now:
                return False
            version = now[name]
            return version is None or version.kind != NOT_STORED

        too_large = {new: old for new, old in found.moved.items() if not (is_copied(new) and is_copied(old))}
        found.moved = {new: old for new, old in found.moved.items() if new not in too_large}
        inventory = baseline.inventory
        copied_earlier = set(baseline.copied)
        at_the_start: dict[str, Version | None] = {new: None for new in found.moved if new not in found.overwritten}
        for new, old in found.moved.items():
            at_the_start[old] = with_permissions(now[new], inventory.stamps[old].permissions)
            for folder in folders_above(old):
                if folder in inventory.stamps and not status_of(self.store.policy.workspace, folder):
                    at_the_start[folder] = Version(FOLDER, "", inventory.stamps[folder].permissions)
        self._changed_before_copied -= set(found.moved.values())
        at_the_end = {name: now.get(name) for name in at_the_start}
        self._record(turn, "start", {name: each for name, each in at_the_start.items() if name not in copied_earlier})
        self._record(turn, "after", at_the_end)
        return too_large


def _may_write_to_git(effects: Effects, policy: PathPolicy) -> bool:
    """Bubblewrap keeps all other commands from writing to the workspace's .git."""
    return effects.command is None or effects.on_host or "git" in effects.needs or not policy.guards_git
