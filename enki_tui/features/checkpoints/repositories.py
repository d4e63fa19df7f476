"""What a turn's commands did to git repositories.

Git's files are parsed directly, because running git there would obey settings that a command may have written.
"""

import asyncio
import contextlib
import hashlib
import os
import re
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from enki_tui.features.checkpoints.git import CheckpointError, ShadowGit
from enki_tui.sandbox.git.repositories import pointed_to
from enki_tui.sandbox.policy import real
from enki_tui.sandbox.small_files import read_small

# Maps HEAD and each ref to its value, and also has the keys below. It is empty if the repository does not exist.
State = dict[str, str]
IDENTITY = "identity"  # Stays the same when it is moved.
IS_POINTER = "pointer"  # Its .git is a file, as in a submodule or a worktree.
ORIGIN = "origin"
STAGED = "staged"  # A hash of what the index holds.
STASHES = "stashes"  # Newest first.
UNFINISHED = "unfinished"  # The operation in progress, such as a merge or a rebase.
REFTABLE = "reftable"  # A hash that changes with any ref, for repositories that do not keep refs as text.
SAVED_INDEX = "saved index"  # Its name in the store, if the user had staged something.
IS_SHARED = "shared"  # Someone else has changed it too.
IS_NEW = "new"  # It was certainly made in the turn.
INDEXES = "indexes"
_OTHER_WORKTREES = "elsewhere"  # The branches that other worktrees have checked out.
# These keys describe a repository, and are skipped when looking for changes.
_METADATA_KEYS = (IDENTITY, IS_POINTER, ORIGIN, SAVED_INDEX, IS_SHARED, IS_NEW, _OTHER_WORKTREES)
_OPERATIONS = {"MERGE_HEAD": "merge", "rebase-merge": "rebase", "rebase-apply": "rebase"}
_OPERATIONS |= {"CHERRY_PICK_HEAD": "cherry-pick", "REVERT_HEAD": "revert"}
_MOST_REPOSITORIES = 100
_MOST_LOGGED_REFS = 200


@dataclass
class RepositoryWatch:
    """Tracks repositories by their folder, relative to the workspace. The workspace's own is "." or a parent."""

    before: dict[str, State]
    latest: dict[str, State]  # After the last command that could write to a .git.
    shared: list[str] = field(default_factory=list)
    could_write: bool = False

    @classmethod
    async def start(cls, workspace: Path, folders: Iterable[str]) -> "RepositoryWatch":
        states = await asyncio.to_thread(_states, workspace, folders)
        return cls(states, {folder: dict(state) for folder, state in states.items()})

    async def before_git_write(self, git: ShadowGit, workspace: Path) -> None:
        await self._record_external_changes(workspace)
        if not self.could_write:
            self.could_write = True
            # Until now only the user could change the workspace's own repository.
            for folder in filter(is_workspace_repository, self.before):
                self.before[folder] = await _with_index(git, workspace / folder, self.latest.get(folder, {}), save=True)
            self.shared = [folder for folder in self.shared if not is_workspace_repository(folder)]

    async def after_git_write(self, workspace: Path) -> None:
        self.latest = await asyncio.to_thread(_states, workspace, self.before)

    async def _record_external_changes(self, workspace: Path) -> None:
        earlier = self.latest
        await self.after_git_write(workspace)
        both = earlier.keys() & self.latest.keys()
        self.shared += (folder for folder in both if changed_keys(earlier[folder], self.latest[folder]))

    async def differences(
        self, git: ShadowGit, workspace: Path, folders: Iterable[str], since_ns: int, *, was_killed: bool
    ) -> dict[str, list[State]]:
        """For the log: the state before and after of each repository that changed, without irrelevant refs."""
        await self._record_external_changes(workspace)
        after = await asyncio.to_thread(_states, workspace, {*self.before, *folders})
        found = {}
        for folder in {*self.before, *after}:
            old = self.before.get(folder, {})
            new = after.get(folder, {})
            if old and new and is_workspace_repository(folder):
                if not self.could_write:
                    continue
                new = await _with_index(git, workspace / folder, new)
            if new and (was_killed or folder in self.shared):
                new[IS_SHARED] = "yes"
            if new and not old and int(new[IDENTITY].split()[1]) >= since_ns:
                new[IS_NEW] = "yes"
            differing = changed_keys(old, new)
            if differing or bool(old) != bool(new):
                keys = {*_METADATA_KEYS, "HEAD", old.get("HEAD"), new.get("HEAD"), *differing[:_MOST_LOGGED_REFS]}
                found[folder] = [{key: state[key] for key in state if key in keys} for state in (old, new)]
        return found


def is_workspace_repository(folder: str) -> bool:
    return not folder.strip("./")


def changed_keys(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    skipped = {*_METADATA_KEYS, *old.get(_OTHER_WORKTREES, "").split(), *new.get(_OTHER_WORKTREES, "").split()}
    return sorted(key for key in {*old, *new} - skipped if old.get(key) != new.get(key))


def _states(workspace: Path, folders: Iterable[str]) -> dict[str, State]:
    found = sorted(folder for folder in folders if os.path.lexists(workspace / folder / ".git"))
    return {folder: state for folder in found[:_MOST_REPOSITORIES] if (state := _read(real(workspace / folder)))}


async def state_of(git: ShadowGit, workspace: Path, folder: str) -> State:
    state = _states(workspace, [folder]).get(folder, {})
    return await _with_index(git, workspace / folder, state) if state and is_workspace_repository(folder) else state


def git_folder_of(top: Path) -> Path:
    return pointed_to(top / ".git") or top / ".git"


def _read(top: Path) -> State:
    own = git_folder_of(top)
    common = real(own / read_small(own / "commondir").strip())
    try:
        entry = (top / ".git").lstat()
        # A new folder may reuse a deleted one's inode, so add the time of a file that `git init` writes only once.
        made = next(filter(os.path.exists, (top / ".git/description", top / ".git/objects/info", top / ".git"))).stat()
    except (OSError, StopIteration):
        return {}
    head = read_small(own / "HEAD").strip().removeprefix("ref: ")
    state = {"HEAD": head, IDENTITY: f"{entry.st_ino} {made.st_mtime_ns}"}
    packed = re.findall(r"^([0-9a-f]{40,64}) (refs/\S+)$", read_small(common / "packed-refs"), re.MULTILINE)
    state |= {name: commit for commit, name in packed}
    for folder, _, names in os.walk(common / "refs"):
        for path in (Path(folder, name) for name in names):
            if re.fullmatch(r"[0-9a-f]{40,64}", commit := read_small(path).strip()):
                state[str(path.relative_to(common))] = commit
    state.pop("refs/stash", None)
    stashes = [line.split()[1] for line in read_small(common / "logs/refs/stash").splitlines() if line.split()[1:]]
    others = (read_small(each / "HEAD") for each in (common, *common.glob("worktrees/*")) if each != own)
    origin = re.search(r'\[remote "origin"\][^\[]*?\burl\s*=\s*(\S+)', read_small(common / "config"))
    tables = read_small(common / "reftable/tables.list")
    optional = {
        STASHES: " ".join(reversed(stashes)),
        _OTHER_WORKTREES: " ".join(text[5:].strip() for text in others if text.startswith("ref: ")),
        ORIGIN: re.sub(r"(?<=://)[^/@]*:[^/@]*@|(?<=https://)[^/@]*@", "", origin[1]) if origin else "",
        UNFINISHED: next((operation for name, operation in _OPERATIONS.items() if os.path.lexists(own / name)), ""),
        REFTABLE: tables and hashlib.sha256(os.fsencode(tables)).hexdigest()[:16],
        IS_POINTER: "yes" if own != top / ".git" else "",
    }
    return state | {key: value for key, value in optional.items() if value}


def commit_of(state: Mapping[str, str]) -> str | None:
    head = state.get("HEAD", "")
    return state.get(head) if head.startswith("refs/") else head or None


async def _with_index(git: ShadowGit, top: Path, state: State, *, save: bool = False) -> State:
    """Add the index's hash to `state`. `save` also copies an index with staged changes, which `git reset` loses."""
    own = git_folder_of(real(top))
    state = dict(state)
    if not state:
        return state
    with contextlib.suppress(CheckpointError, OSError):
        index = own / "index"
        staged = await git.run("ls-files", "-z", "--stage", index=str(index)) if index.is_file() else b""
        state[STAGED] = hashlib.sha256(staged).hexdigest()[:16]
        if save and staged and not await _index_matches_commit(git, own, commit_of(state)):
            (git.folder / INDEXES).mkdir(exist_ok=True)
            await asyncio.to_thread(shutil.copyfile, index, git.folder / INDEXES / state[STAGED])
            state[SAVED_INDEX] = state[STAGED]
    return state


async def _index_matches_commit(git: ShadowGit, own: Path, commit: str | None) -> bool:
    objects = real(own / read_small(own / "commondir").strip()) / "objects"
    with contextlib.suppress(CheckpointError):
        if commit and re.fullmatch(r"[0-9a-f]+", commit):
            await git.run("diff-index", "--cached", "--quiet", commit, index=str(own / "index"), more_objects=objects)
            return True
    return False
