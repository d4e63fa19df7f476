"""Keeps a store intact and small: repairs damage, frees what a failed checkpoint wrote, and drops the oldest."""

import asyncio
import contextlib
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from enki_tui.core.text import counted
from enki_tui.features.checkpoints.git import LAYOUT, CheckpointError, GitFailed
from enki_tui.features.checkpoints.objects import blob_id
from enki_tui.features.checkpoints.repositories import INDEXES
from enki_tui.features.checkpoints.restore import JOURNALS, REPLACED
from enki_tui.features.checkpoints.store import DAY, ShadowStore
from enki_tui.sandbox.disk_usage import age_of, disk_usage, modified_at
from enki_tui.sandbox.small_files import read_small

KEPT_DAYS = 30
MAX_STORE_BYTES = 2_000_000_000
MAX_BYTES_OF_ALL_STORES = 10_000_000_000
_MOST_KEPT = 2_000
_EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
# Only the newest objects are verified: damage updates a file's ctime, and a crash hits what was written last.
# `--doctor` verifies all of them.
_MOST_VERIFIED = 500
_MOST_VERIFIED_BYTES = 20_000_000
_SETTINGS = re.compile(r"\[core\]\n(\s+\w+ = \w+\n)+")


async def repair(store: ShadowStore, *, thoroughly: bool = False) -> str:
    """Repair the store and describe the damage, if any. Intact objects stay, since each may be the only copy."""
    if not store.folder.exists():
        return ""
    async with store.git.locked(create=False):
        problems = _repair_layout(store)
        await store.git.create()
        await store.keep_borrowed()
        if packs := await asyncio.to_thread(_delete_broken_packs, store, thoroughly):
            problems.append(f"{counted(packs, 'pack')} broken")
        present = await asyncio.to_thread(lambda: dict(store.objects.scan()))
        broken = await asyncio.to_thread(lambda: list(_broken_objects(store, present, thoroughly)))
        for object_id in broken:
            store.objects.path_of(object_id).unlink(missing_ok=True)
        missing = await _needed_objects(store) - present.keys()
        if lost := {*broken, *missing - await asyncio.to_thread(store.objects.packed_ids)}:
            problems.append(f"{counted(len(lost), 'stored object')} lost")
        if thoroughly and (copies := await asyncio.to_thread(_delete_broken_copies, store)):
            problems.append(f"{counted(copies, 'copy', 'copies')} of single files lost")
        if problems:
            (store.folder / "index").unlink(missing_ok=True)  # Otherwise git would assume the lost objects exist.
            await _forget_broken_checkpoints(store)
        (store.folder / "verified").touch()
    return ", ".join(problems)


def _repair_layout(store: ShadowStore) -> list[str]:
    folder = store.folder
    if not any(os.path.lexists(folder / name) for name in ("trees", "index")):  # The store is not created yet.
        return []
    problems = [name for name in ("objects", "refs", *LAYOUT) if not (folder / name).is_dir()]
    problems += (name for name in ("copies", REPLACED, JOURNALS, INDEXES) if (folder / name).is_file())
    problems += (name for name in ("index", "verified", "left-out.new", "info/exclude") if (folder / name).is_dir())
    # We never create these files.
    problems += (name for name in ("packed-refs", "shallow", "commondir") if os.path.lexists(folder / name))
    if not read_small(folder / "HEAD").startswith("ref: refs/"):
        problems.append("HEAD")
    if not _SETTINGS.fullmatch(read_small(folder / "config")):
        problems.append("config")
    for name in problems:
        _delete(folder / name)
    if problems:
        _delete(folder / "info/attributes")  # Without this file, `ShadowGit.create` initialises the store again.
    return [f"{', '.join(problems)} broken"] if problems else []


def _changed_ns(path: Path) -> int:
    try:
        return path.stat().st_ctime_ns
    except OSError:
        return 0


def _delete_broken_packs(store: ShadowStore, thoroughly: bool) -> int:
    verified_ns = 0 if thoroughly else _changed_ns(store.folder / "verified")
    broken = 0
    for index in store.objects.pack_indexes():
        from enki_tui.features.checkpoints.packs import is_intact

        files = (index, index.with_suffix(".pack"))
        if not all(0 < _changed_ns(file) < verified_ns or is_intact(file) for file in files):
            broken += 1
            for file in files:
                _delete(file)
    return broken


def _broken_objects(store: ShadowStore, present: Mapping[str, os.stat_result], thoroughly: bool) -> Iterator[str]:
    verified_ns = _changed_ns(store.folder / "verified")
    newest_first = sorted(present.items(), key=lambda found: -found[1].st_ctime_ns)
    size = 0
    for position, (object_id, status) in enumerate(newest_first):
        is_due = status.st_ctime_ns >= verified_ns and position < _MOST_VERIFIED and size < _MOST_VERIFIED_BYTES
        size += status.st_size
        if (thoroughly or is_due or not status.st_size) and store.objects.get(object_id) is None:
            yield object_id


def _delete_broken_copies(store: ShadowStore) -> int:
    broken = [object_id for object_id, _ in store.copies.scan() if store.copies.get(object_id) is None]
    for object_id in broken:
        store.copies.path_of(object_id).unlink(missing_ok=True)
    return len(broken)


async def _needed_objects(store: ShadowStore) -> set[str]:
    """The ids of the objects that the index and the checkpoints' trees refer to."""
    try:
        wanted = [item[7:47] for item in await store.git.names("ls-files", "-z", "--stage")]
    except GitFailed:  # The next snapshot rebuilds the index.
        wanted = []
    # Git knows the empty tree without storing it, and a kill may leave a nested repository's placeholder behind.
    return {*wanted, *(tree.name for tree in (store.folder / "trees").iterdir())} - {_EMPTY_TREE, blob_id(b"")}


async def _forget_broken_checkpoints(store: ShadowStore) -> None:
    for tree in store.folder.glob("trees/*"):
        try:
            await store.git.run("ls-tree", "-r", "-d", "--name-only", tree.name)
        except GitFailed:
            tree.unlink()


async def free_space(store: ShadowStore) -> None:
    """Delete what a failed checkpoint wrote. This works on a full disk."""
    with contextlib.suppress(CheckpointError):
        async with store.git.locked(create=False):
            for name in ("index", "left-out.new"):
                (store.folder / name).unlink(missing_ok=True)
            await _delete_unused_objects(store)


async def _delete_unused_objects(store: ShadowStore) -> None:
    async def prune() -> None:
        await store.git.run("prune", "--expire=now", *(tree.name for tree in store.folder.glob("trees/*")))

    try:
        await prune()
    except GitFailed:
        await _forget_broken_checkpoints(store)
        await prune()


async def enforce_size_limit(store: ShadowStore) -> bool:
    """Drop the older half of the store until it fits. Returns whether anything was dropped."""
    has_dropped = False
    while await asyncio.to_thread(_growth_of, store) > MAX_STORE_BYTES:
        async with store.git.locked(create=False):
            oldest_first = sorted(_dated_files(store), key=modified_at)
            if len(oldest_first) < 2:
                break
            await _drop(store, oldest_first[: len(oldest_first) // 2])
        has_dropped = True
    return has_dropped


def _growth_of(store: ShadowStore) -> int:
    """Its size without the packs, which hold the project as it first was: no checkpoint's going would shrink them."""
    return disk_usage(store.folder) - disk_usage(store.objects.folder / "pack")


async def prune(store: ShadowStore) -> None:
    """Once a day: drop the old checkpoints, and the stores of the workspaces that are no longer worked in."""
    pruned = store.folder / "pruned"
    if not store.folder.exists() or age_of(pruned) < DAY:
        return
    with contextlib.suppress(CheckpointError):
        async with store.git.locked(create=False):
            pruned.touch()
            trees = sorted(store.folder.glob("trees/*"), key=age_of)
            old = [path for path in _dated_files(store) if age_of(path) > KEPT_DAYS * DAY]
            if old or trees[_MOST_KEPT:]:
                await _drop(store, [*old, *trees[_MOST_KEPT:]])
    await asyncio.to_thread(_delete_other_stores, store.folder)


def _dated_files(store: ShadowStore) -> list[Path]:
    patterns = ("trees/*", "left-out/*", "alive/*", "copies/??/*", f"{REPLACED}/*", f"{INDEXES}/*")
    return [path for pattern in patterns for path in store.folder.glob(pattern)]


async def _drop(store: ShadowStore, paths: list[Path]) -> None:
    await asyncio.to_thread(lambda: list(map(_delete, paths)))
    if any(path.parent.name == "trees" for path in paths):
        await _delete_unused_objects(store)


def _delete_other_stores(own: Path) -> None:
    room = MAX_BYTES_OF_ALL_STORES - disk_usage(own)
    for other in sorted(own.parent.iterdir(), key=lambda other: age_of(other / "lock")):
        if other != own and (age := age_of(other / "lock")) < float("inf"):
            room -= disk_usage(other)
            if age > KEPT_DAYS * DAY or (room < 0 and age > DAY):
                _delete(other)


def _delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        with contextlib.suppress(OSError):
            path.unlink()
