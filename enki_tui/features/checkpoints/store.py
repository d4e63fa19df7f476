"""The checkpoints of one workspace, in a git repository outside it."""

import asyncio
import contextlib
import hashlib
import io
import json
import re
import shutil
import time
from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

from enki_tui.features.checkpoints.git import CheckpointError, GitFailed, ShadowGit, TooSlow
from enki_tui.features.checkpoints.snapshot import LeftOut, update_index
from enki_tui.sandbox.policy import PathPolicy

_DAY = 24 * 3600
KEPT_DAYS = 30
_MOST_KEPT = 2_000
_ABSENT, _SUBMODULE = "000000", "160000"


class Version(NamedTuple):
    mode: str
    blob: str


class Change(NamedTuple):
    old: Version | None
    new: Version | None


class ShadowStore:
    """A checkpoint's name is the id of its tree, and then the hash of the list of what it left out."""

    def __init__(self, folder: Path, policy: PathPolicy) -> None:
        self.git = ShadowGit(folder, policy)
        self.policy = policy
        self._folder = folder

    async def snapshot(self, *, opening: bool = False, also: Collection[str] = ()) -> str:
        too_slow = self._folder / "too-slow"
        async with self.git.locked():
            if opening and _age(too_slow) < _DAY:
                raise CheckpointError(f"{too_slow.read_text()}; that is tried again after a day")
            try:
                tree, left_out = await self._update_index(opening, also)
            except TooSlow as error:
                too_slow.write_text(str(error))  # Or every run would wait as long.
                raise
            listing = json.dumps(asdict(left_out)).encode()
            digest = hashlib.sha256(listing).hexdigest()[:16]
            (draft := self._folder / "left-out.new").write_bytes(listing)
            draft.replace(self._folder / "left-out" / digest)
            (self._folder / "trees" / tree).touch()
        return f"{tree}-{digest}"

    async def _update_index(self, opening: bool, also: Collection[str]) -> tuple[str, LeftOut]:
        try:
            return await update_index(self.git, self.policy, opening=opening, also=also)
        except GitFailed:
            (self._folder / "index").unlink(missing_ok=True)  # It only saves time, and a crash may have damaged it.
        return await update_index(self.git, self.policy, opening=opening, also=also)

    def has(self, checkpoint: object) -> bool:
        match = re.fullmatch(r"([0-9a-f]{40})-([0-9a-f]{16})", str(checkpoint))
        return bool(match and (self._folder / "trees" / match[1]).exists() and self._listing(match[0]).exists())

    def left_out(self, checkpoint: str) -> LeftOut:
        try:
            return LeftOut(**json.loads(self._listing(checkpoint).read_bytes()))
        except (OSError, ValueError, TypeError):
            raise CheckpointError("a checkpoint is damaged") from None

    def _listing(self, checkpoint: str) -> Path:
        return self._folder / "left-out" / checkpoint[41:]

    async def changes(self, before: str, after: str) -> tuple[dict[str, Change], list[str]]:
        """What differs, and the changed files of which at most one side is stored."""
        fields = await self.git.names("diff-tree", "-r", "-z", before[:40], after[:40]) if before != after else []
        changes, unknown, left_before, left_after = {}, [], self.left_out(before), self.left_out(after)
        for summary, name in zip(fields[::2], fields[1::2], strict=True):
            old_mode, new_mode, old_blob, new_blob, _ = summary[1:].split()
            change = Change(_version(old_mode, old_blob), _version(new_mode, new_blob))
            if (not change.old and left_before.covers(name)) or (not change.new and left_after.covers(name)):
                unknown.append(name)
            elif change.old or change.new:
                changes[name] = change
        stamps = left_before.stamps.items()
        unknown += (name for name, stamp in stamps if left_after.stamps.get(name, stamp) != stamp)
        return changes, sorted({*unknown, *set(left_after.skipped) - set(left_before.skipped)})

    async def files(self, checkpoint: str) -> dict[str, Version]:
        items = (item.split("\t", 1) for item in await self.git.names("ls-tree", "-r", "-z", checkpoint[:40]))
        return {name: Version(summary[:6], summary[-40:]) for summary, name in items}

    async def contents(self, blobs: Iterable[str]) -> dict[str, bytes]:
        wanted = list(dict.fromkeys(blobs))
        output, found = io.BytesIO(await self.git.run("cat-file", "--batch", given="\n".join(wanted).encode())), {}
        for blob in wanted:
            if not (size := output.readline().split()[-1]).isdigit():
                raise CheckpointError("a checkpoint is damaged")
            found[blob] = output.read(int(size) + 1)[:-1]
        return found

    async def patch(self, changes: Mapping[str, Change]) -> str:
        async with self.git.locked():
            trees = [await self._tree_of({name: pair[side] for name, pair in changes.items()}) for side in (0, 1)]
            return (await self.git.run("diff-tree", "-p", "--no-ext-diff", *trees)).decode(errors="replace")

    async def _tree_of(self, files: Mapping[str, Version | None]) -> str:
        for stale in self._folder.glob("spare*"):
            stale.unlink()
        items = (f"{version.mode} {version.blob}\t{name}" for name, version in files.items() if version)
        await self.git.feed("update-index", "-z", "--index-info", items=items, index="spare")
        return (await self.git.run("write-tree", index="spare")).decode().strip()

    def sign_of_life(self, name: str) -> Path:
        return self._folder / "alive" / Path(name).name

    async def prune(self) -> None:
        """Once a day: drop the old checkpoints, and the stores of the workspaces that are no longer worked in."""
        pruned = self._folder / "pruned"
        if not self._folder.exists() or _age(pruned) < _DAY:
            return
        with contextlib.suppress(CheckpointError):
            async with self.git.locked():
                first_time = not pruned.exists()
                pruned.touch()
                trees = sorted((self._folder / "trees").iterdir(), key=_age)
                lists = (path for kind in ("left-out", "alive") for path in (self._folder / kind).iterdir())
                for path in {
                    *trees[_MOST_KEPT:],
                    *(path for path in (*trees, *lists) if _age(path) > KEPT_DAYS * _DAY),
                }:
                    path.unlink()
                if not first_time:
                    await self.git.run("prune", "--expire=now", *(tree.name for tree in trees if tree.exists()))
            for other in self._folder.parent.iterdir():
                if KEPT_DAYS * _DAY < _age(other / "lock") < float("inf"):
                    await asyncio.to_thread(shutil.rmtree, other, ignore_errors=True)


def _version(mode: str, blob: str) -> Version | None:
    return None if mode in (_ABSENT, _SUBMODULE) else Version(mode, blob)


def _age(path: Path) -> float:
    try:
        return time.time() - path.stat().st_mtime
    except OSError:
        return float("inf")
