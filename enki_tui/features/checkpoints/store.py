"""The checkpoints of one workspace, in a git repository outside it, and the copies of single files beside them."""

import contextlib
import hashlib
import json
import os
import re
import stat
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path

from enki_tui.features.checkpoints.borrowing import (
    Loan,
    NotAsBorrowed,
    borrow,
    copy_borrowed,
    give_up_borrowed,
    has_borrowed,
)
from enki_tui.features.checkpoints.git import CannotCheckpoint, CheckpointError, GitFailed, ShadowGit, TooSlow
from enki_tui.features.checkpoints.objects import ObjectFolder, blob_id
from enki_tui.features.checkpoints.snapshot import Listing, update_index
from enki_tui.features.checkpoints.versions import (
    EXECUTABLE,
    FOLDER,
    LINK,
    NOT_STORED,
    PLAIN,
    Change,
    Version,
    folders_above,
    is_folder,
    status_of,
    with_permissions,
)
from enki_tui.sandbox.disk_usage import age_of
from enki_tui.sandbox.policy import PathPolicy
from enki_tui.tools.disk import open_regular

DAY = 24 * 3600
MAX_COPIED_BYTES = 100_000_000
_ABSENT = "000000"
_SUBMODULE = "160000"


class ShadowStore:
    """A checkpoint's name is the id of its tree, and then the hash of its listing."""

    def __init__(self, folder: Path, policy: PathPolicy) -> None:
        self.folder = folder
        self.policy = policy
        self.git = ShadowGit(folder, policy)
        self.objects = ObjectFolder(folder / "objects")
        self.copies = ObjectFolder(folder / "copies")  # Separate, because git would prune objects that no tree holds.

    async def snapshot(self, *, opening: bool = False) -> str:
        too_slow = self.folder / "too-slow"
        async with self.git.locked():
            await self.keep_borrowed()
            if opening and age_of(too_slow) < DAY:
                raise CannotCheckpoint(f"{too_slow.read_text()}; it will be tried again after a day")
            try:
                tree, listing = await self._update_index(opening)
            except TooSlow as error:
                too_slow.write_text(str(error))  # Otherwise every run would wait for the same timeout.
                raise
            text = json.dumps(asdict(listing)).encode()
            digest = hashlib.sha256(text).hexdigest()[:16]
            draft = self.folder / "left-out.new"
            draft.write_bytes(text)
            draft.replace(self.folder / "left-out" / digest)
            (self.folder / "trees" / tree).touch()
        return f"{tree}-{digest}"

    async def _update_index(self, opening: bool) -> tuple[str, Listing]:
        may_borrow = True
        try:
            if loan := await borrow(self.git, self.policy):
                may_borrow = False
            return await self._update_with(loan, opening)
        except GitFailed as error:
            if error.is_disk_full:
                raise
            (self.folder / "index").unlink(missing_ok=True)  # It is only a cache, and a crash may have damaged it.
        return await self._update_with(await borrow(self.git, self.policy) if may_borrow else None, opening)

    async def _update_with(self, loan: Loan | None, opening: bool) -> tuple[str, Listing]:
        if loan is None:
            return await update_index(self.git, self.policy, opening=opening)
        try:
            tree, listing = await update_index(self.git, self.policy, opening=opening, loan=loan)
            loan.note(self.git, tree)
        except BaseException:
            give_up_borrowed(self.git)
            if loan.blob_sizes:
                loan.blob_sizes.cancel()
            raise
        return tree, listing

    async def keep_borrowed(self) -> None:
        """Copy what the last checkpoint has only borrowed from the project. The caller holds the lock."""
        try:
            await copy_borrowed(self.git, self.objects)
        except NotAsBorrowed:
            give_up_borrowed(self.git)
            raise
        except GitFailed as error:
            give_up_borrowed(self.git)
            reason = f"the project's .git has changed before its files were copied ({error})"
            raise CheckpointError(
                str(error) if error.is_disk_full else reason, is_disk_full=error.is_disk_full
            ) from None

    async def try_to_keep_borrowed(self) -> None:
        """A failure is left for the next checkpoint to report."""
        if has_borrowed(self.git):
            with contextlib.suppress(CheckpointError):
                async with self.git.locked():
                    await copy_borrowed(self.git, self.objects)

    def has(self, checkpoint: object) -> bool:
        match = re.fullmatch(r"([0-9a-f]{40})-([0-9a-f]{16})", str(checkpoint))
        return bool(match and (self.folder / "trees" / match[1]).exists() and self._listing_file(match[0]).exists())

    def listing(self, checkpoint: str) -> Listing:
        try:
            return Listing(**json.loads(self._listing_file(checkpoint).read_bytes()))
        except (OSError, ValueError, TypeError):
            raise CheckpointError("a checkpoint is damaged") from None

    def _listing_file(self, checkpoint: str) -> Path:
        return self.folder / "left-out" / checkpoint[41:]

    async def changes(self, before: str, after: str) -> tuple[dict[str, Change], list[str]]:
        """The changes between two checkpoints, and the names of changed files that are not stored in both."""
        if before == after:
            return {}, []
        old = self.listing(before)
        new = self.listing(after)
        pairs = await self._differing_files(before, after, old, new)
        old_folders = await self._folders(before, old)
        new_folders = await self._folders(after, new)
        pairs |= {name: Change(old_folders.get(name), new_folders.get(name)) for name in old_folders | new_folders}
        changes = {}
        unknown = []
        for name, change in pairs.items():
            if change.old == change.new:
                continue
            if (change.old or not old.leaves_out(name)) and (change.new or not new.leaves_out(name)):
                changes[name] = change
            elif not is_folder(name):
                unknown.append(name)
        unknown += (name for name, stamp in old.stamps.items() if new.stamps.get(name, stamp) != stamp)
        return changes, sorted({*unknown, *set(new.skipped) - set(old.skipped)})

    async def _differing_files(self, before: str, after: str, old: Listing, new: Listing) -> dict[str, Change]:
        if (old.usual_mode, old.unusual_modes) != (new.usual_mode, new.unusual_modes):
            old_files = await self.files(before)
            new_files = await self.files(after)
            return {name: Change(old_files.get(name), new_files.get(name)) for name in old_files | new_files}
        fields = await self.git.names("diff-tree", "-r", "-z", before[:40], after[:40])
        pairs = {}
        for summary, name in zip(fields[::2], fields[1::2], strict=True):
            old_kind, new_kind, old_blob, new_blob, _ = summary[1:].split()
            pairs[name] = Change(_version(name, old_kind, old_blob, old), _version(name, new_kind, new_blob, new))
        return pairs

    async def files(self, checkpoint: str) -> dict[str, Version]:
        listing = self.listing(checkpoint)
        items = (item.split("\t", 1) for item in await self.git.names("ls-tree", "-r", "-z", checkpoint[:40]))
        versions = ((name, _version(name, summary[:6], summary[-40:], listing)) for summary, name in items)
        return {name: version for name, version in versions if version}

    async def entries(self, checkpoint: str) -> dict[str, Version]:
        return await self.files(checkpoint) | await self._folders(checkpoint, self.listing(checkpoint))

    async def _folders(self, checkpoint: str, listing: Listing) -> dict[str, Version]:
        if listing.usual_mode is not None:
            return {name: Version(FOLDER, "", mode) for name, mode in listing.folder_modes.items()}
        inside = (*await self.files(checkpoint), *listing.ignored, *listing.skipped)
        names = {*listing.folders, *(folder for name in inside for folder in folders_above(name))}
        return dict.fromkeys(names, Version(FOLDER))

    def legacy_private_modes(self) -> dict[str, int]:
        """The permissions of private files, for older checkpoints that do not record permissions themselves."""
        with contextlib.suppress(OSError, ValueError, TypeError):
            return dict(json.loads((self.folder / "modes").read_bytes()))
        return {}

    def copy(self, names: Iterable[str]) -> dict[str, Version | None]:
        """Store the current content of these files. Does blocking I/O."""
        self.git.make_folder()
        return {name: self.version_of(name, store=True) for name in names}

    def version_of(self, name: str, *, store: bool = False) -> Version | None:
        """The file's current version, or None if it is absent. Blocks, and raises OSError only if storing fails."""
        path = self.policy.workspace / name
        try:
            if (status := status_of(self.policy.workspace, name)) is None:
                return None
            permissions: int | None = stat.S_IMODE(status.st_mode)
            if is_folder(name):
                return Version(FOLDER, "", permissions)
            if stat.S_ISLNK(status.st_mode):
                kind = LINK
                content = os.readlink(os.fsencode(path))
                permissions = None
            elif status.st_size > MAX_COPIED_BYTES:
                return Version(NOT_STORED, f"{status.st_size} {status.st_mtime_ns}")
            else:
                with open_regular(path) as file:
                    kind = EXECUTABLE if status.st_mode & stat.S_IXUSR else PLAIN
                    content = file.read()
        except OSError:
            return Version(NOT_STORED)
        return Version(kind, self.copies.put(content) if store else blob_id(content), permissions)

    def holds(self, version: Version | None) -> bool:
        if version is None or version.kind == FOLDER:
            return True
        if version.kind == NOT_STORED:
            return False
        return any(folder.holds(version.blob) for folder in (self.copies, self.objects))

    def content(self, blob: str) -> bytes | None:
        """The blob's content, or None if it is missing or damaged. Does blocking I/O."""
        copied = self.copies.get(blob)
        return self.objects.get(blob) if copied is None else copied

    async def patch(self, changes: Mapping[str, Change]) -> str:
        async with self.git.locked():
            old = await self._tree_of({name: change.old for name, change in changes.items()})
            new = await self._tree_of({name: change.new for name, change in changes.items()})
            patch = await self.git.run(
                "diff-tree", "-p", "-M", "--no-ext-diff", old, new, more_objects=self.copies.folder
            )
        return patch.decode(errors="surrogateescape")

    async def _tree_of(self, files: Mapping[str, Version | None]) -> str:
        for stale in self.folder.glob("spare*"):
            stale.unlink()
        items = (
            f"{version.kind} {version.blob}\t{re.sub('^/', '(outside)/', name)}"
            for name, version in files.items()
            if version
        )
        await self.git.feed("update-index", "-z", "--index-info", items=items, index="spare")
        return (await self.git.run("write-tree", "--missing-ok", index="spare")).decode().strip()

    def heartbeat_file(self, name: str) -> Path:
        return self.folder / "alive" / Path(name).name


def _version(name: str, kind: str, blob: str, listing: Listing) -> Version | None:
    if kind in (_ABSENT, _SUBMODULE):
        return None
    if listing.usual_mode is None:
        return Version(kind, blob)
    return with_permissions(Version(kind, blob), listing.unusual_modes.get(name, listing.usual_mode))
