"""Works out which files can be put back as they were, and puts them back."""

import asyncio
import contextlib
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any

from enki_tui.features.checkpoints.snapshot import private_modes
from enki_tui.features.checkpoints.store import Change, ShadowStore, Version
from enki_tui.tools.disk import put_back, remove_file

Span = Mapping[str, Any]  # A checkpoint note's data: `before`, `after`, and perhaps `spared`.
_LINK, _EXECUTABLE = "120000", "100755"
_FILES_AT_ONCE = 50


@dataclass
class Undo:
    changes: dict[str, Change] = field(default_factory=dict)  # From how each file is now to how it was.
    conflicts: list[str] = field(default_factory=list)  # Changed by someone else as well.
    left_out: list[str] = field(default_factory=list)
    lost: list[str] = field(default_factory=list)  # Removed, and never stored.
    spared: list[str] = field(default_factory=list)  # New, but perhaps all that is left of something lost.
    stored: set[str] = field(default_factory=set)  # The files that the checkpoints know, changed or not.
    lost_spans: int = 0  # Whose checkpoints are gone.
    checkpoint: str = ""  # Of the workspace as it is now.
    empty_folders: tuple[str, ...] = ()  # That were there before.


async def plan_undo(store: ShadowStore, spans: Sequence[Span]) -> Undo:
    """`spans` come oldest first. A file is put back only if nothing but they have changed it since."""
    whole = [span for span in spans if is_whole(store, span)]
    undo = Undo(lost_spans=len(spans) - len(whole))
    steps: dict[str, list[Change]] = {}
    for span in reversed(whole):
        changes, unknown = await store.changes(span["before"], span["after"])
        undo.left_out += unknown
        stored = (await store.files(span["after"])).keys()
        undo.stored |= {*changes, *stored}
        undo.conflicts += span.get("spared", ())
        if lost := store.left_out(span["before"]).lost_by(store.left_out(span["after"]), stored):
            undo.lost += lost
            undo.spared += (name for name, change in changes.items() if change.old is None)
        for name, change in changes.items():
            steps.setdefault(name, []).append(change)
    if not steps:
        return undo
    undo.checkpoint = await store.snapshot(also=steps)
    undo.empty_folders = tuple(store.left_out(whole[0]["before"]).folders)
    present, unstored = await store.files(undo.checkpoint), store.left_out(undo.checkpoint).skipped
    barred = {*undo.conflicts, *undo.left_out, *undo.spared}
    for name in sorted(steps.keys() - barred):
        version, traceable = _traced_back(present.get(name), steps[name])
        if not traceable or name in unstored:
            undo.conflicts.append(name)
        elif version != present.get(name):
            undo.changes[name] = Change(present.get(name), version)
    return undo


async def carry_out(store: ShadowStore, undo: Undo) -> dict[str, str]:
    """The files that could not be put back, each with the reason."""
    workspace, modes = store.policy.workspace, private_modes(store.git)
    failures = await asyncio.to_thread(_remove, workspace, undo)
    wanted = ((name, change.new) for name, change in undo.changes.items() if change.new)
    while batch := dict(islice(wanted, _FILES_AT_ONCE)):
        contents = await store.contents(version.blob for version in batch.values())
        failures |= await asyncio.to_thread(_write, workspace, batch, contents, modes)
    return failures


async def net_changes(store: ShadowStore, spans: Iterable[Span]) -> dict[str, Change]:
    """For each file that the spans changed, from before the first of them to after the last."""
    net: dict[str, Change] = {}
    for span in spans:
        for name, change in (await store.changes(span["before"], span["after"]))[0].items():
            if name not in span.get("spared", ()):
                net[name] = Change(net.get(name, change).old, change.new)
    return {name: change for name, change in sorted(net.items()) if change.old != change.new}


def is_whole(store: ShadowStore, span: Span) -> bool:
    return store.has(span.get("before")) and store.has(span.get("after"))


def _traced_back(version: Version | None, newest_first: Iterable[Change]) -> tuple[Version | None, bool]:
    steps = list(newest_first)
    if version == steps[-1].old:  # Put back already.
        return version, True
    for change in steps:
        if version not in change:
            return version, False
        version = change.old
    return version, True


def _remove(workspace: Path, undo: Undo) -> dict[str, str]:
    failures = {}
    for name in (name for name, change in undo.changes.items() if change.new is None):
        try:
            remove_file(workspace / name)
        except OSError as error:
            failures[name] = str(error.strerror)
            continue
        with contextlib.suppress(OSError):  # Up to the first folder that still holds something.
            for folder in PurePosixPath(name).parents[:-1]:
                if f"{folder}/".startswith(undo.empty_folders):
                    break
                os.rmdir(workspace / folder)
    return failures


def _write(
    workspace: Path, files: Mapping[str, Version], contents: Mapping[str, bytes], modes: Mapping[str, int]
) -> dict[str, str]:
    failures = {}
    for name, version in files.items():
        link, executable = version.mode == _LINK, version.mode == _EXECUTABLE
        folders = (f"{folder}/" for folder in PurePosixPath(name).parents)
        private = [folder for folder in folders if folder in modes and not os.path.lexists(workspace / folder)]
        try:
            put_back(workspace / name, contents[version.blob], link=link, executable=executable, mode=modes.get(name))
            for folder in private:
                os.chmod(workspace / folder, modes[folder])
        except OSError as error:
            failures[name] = str(error.strerror)
    return failures
