"""What a turn did to git repositories, which undo leaves to the user: what is left, and the command that fixes it.

The files of git are read as text. Running git there would obey settings that a command may have written.
"""

import contextlib
import hashlib
import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import Any

from enki_tui.features.checkpoints.git import CheckpointError, ShadowGit
from enki_tui.features.checkpoints.snapshot import Listing
from enki_tui.features.checkpoints.versions import status_of
from enki_tui.sandbox.policy import PathPolicy, real
from enki_tui.sandbox.repositories import Repository, pointed_to
from enki_tui.sandbox.small_files import read_small

# HEAD and each ref, with what it holds, and the keys below. A repository that is not there has none.
State = dict[str, str]
_INODE, _ORIGIN, _STAGED, _UNFINISHED, _REFTABLE = "inode", "origin", "staged", "unfinished", "reftable"
_STASHES = "stashes"  # Newest first.
_ALWAYS_LOGGED = ("HEAD", _INODE, _ORIGIN)
_OPERATIONS = {"MERGE_HEAD": "merge", "rebase-merge": "rebase", "rebase-apply": "rebase"}
_OPERATIONS |= {"CHERRY_PICK_HEAD": "cherry-pick", "REVERT_HEAD": "revert"}
_MOST_REFS = 10
_BRANCH = "refs/heads/"


async def states_in(git: ShadowGit, policy: PathPolicy, listing: Listing) -> dict[str, State]:
    """By each repository's folder, relative to the workspace."""
    workspace = policy.workspace
    top = Repository(policy).top or workspace
    folders = [os.path.relpath(top, workspace), *(name.rstrip("/") for name in listing.folder_modes)]
    found = (folder for folder in folders if os.path.lexists(f"{workspace}/{folder}/.git"))
    return {folder: await state_of(git, real(workspace / folder)) for folder in found}


async def state_of(git: ShadowGit, top: Path) -> State:
    own = pointed_to(top / ".git") or top / ".git"
    common = real(own / read_small(own / "commondir").strip())
    if not (head := read_small(own / "HEAD").strip()):
        return {}
    state = {"HEAD": head.removeprefix("ref: "), _INODE: str((top / ".git").lstat().st_ino)}
    packed = re.findall(r"^([0-9a-f]{40,64}) (refs/\S+)$", read_small(common / "packed-refs"), re.MULTILINE)
    state |= {name: commit for commit, name in packed}
    for folder, _, names in os.walk(common / "refs"):
        for path in (Path(folder, name) for name in names):
            if re.fullmatch(r"[0-9a-f]{40,64}", commit := read_small(path).strip()):
                state[str(path.relative_to(common))] = commit
    if origin := re.search(r'\[remote "origin"\][^\[]*?\burl\s*=\s*(\S+)', read_small(common / "config")):
        state[_ORIGIN] = re.sub(r"//[^/@]*@", "//", origin[1]) if origin[1].startswith("http") else origin[1]
    for name, operation in _OPERATIONS.items():
        if os.path.lexists(own / name):
            state[_UNFINISHED] = operation
    if stashes := [line.split()[1] for line in read_small(common / "logs/refs/stash").splitlines() if " " in line]:
        state[_STASHES] = " ".join(reversed(stashes))
    if tables := read_small(common / "reftable/tables.list"):
        state[_REFTABLE] = hashlib.sha256(os.fsencode(tables)).hexdigest()[:16]
    with contextlib.suppress(CheckpointError):
        index = own / "index"
        staged = await git.run("ls-files", "-z", "--stage", index=str(index)) if index.is_file() else b""
        state[_STAGED] = hashlib.sha256(staged).hexdigest()[:16]
    return state


def differences(before: Mapping[str, State], after: Mapping[str, State]) -> dict[str, list[State]]:
    """For the log: each repository that differs, before and after, without the refs that do not matter."""
    found = {}
    for folder in {*before, *after}:
        old, new = before.get(folder, {}), after.get(folder, {})
        differing = sorted(key for key in {*old, *new} if old.get(key) != new.get(key))
        if differing:
            keys = {*_ALWAYS_LOGGED, old.get("HEAD"), new.get("HEAD"), *(differing[:200] if old and new else ())}
            found[folder] = [{key: value for key, value in state.items() if key in keys} for state in (old, new)]
    return found


@dataclass
class RepositoryUndo:
    moves: dict[str, str] = field(default_factory=dict)  # From where a .git is now to where it was.
    advice: list[str] = field(default_factory=list)


async def plan_for_repositories(git: ShadowGit, workspace: Path, logged: Sequence[Mapping[str, Any]]) -> RepositoryUndo:
    """`logged` are the differences of each span, oldest first."""
    first: dict[str, State] = {}
    last: dict[str, State] = {}
    shared: set[str] = set()  # Someone else has worked in these too.
    for folder, (old, new) in (item for span in logged for item in span.items()):
        if any(last.get(folder, {}).get(key, value) != value for key, value in old.items() if key != _STAGED):
            shared.add(folder)
        known = {*first.get(folder, ()), *last.get(folder, ())}
        if folder not in first or first[folder]:
            first[folder] = first.get(folder, {}) | {key: value for key, value in old.items() if key not in known}
        last[folder] = ({k: v for k, v in last.get(folder, {}).items() if k not in old} | new) if new else {}
    undo = RepositoryUndo()
    now = {folder: await state_of(git, real(workspace / folder)) for folder in first}
    for folder in (folder for folder in first if first[folder] and not now[folder]):
        moved_to = _place_of(first[folder], {other: now[other] for other in first if not first[other]})
        if moved_to and status_of(workspace, f"{moved_to}/.git/"):
            undo.moves[f"{moved_to}/.git"] = f"{folder}/.git"
            now[folder], now[moved_to] = now[moved_to], {}
            last[folder] = last[moved_to]
    for folder in sorted(first):
        undo.advice += _advice(folder, first[folder], last[folder], now[folder], is_shared=folder in shared)
    return undo


def _place_of(lost: State, candidates: Mapping[str, State]) -> str | None:
    """A new folder may get the inode of a deleted one, so its commit must be the same too."""
    alike = (
        folder
        for folder, state in candidates.items()
        if state.get(_INODE) == lost[_INODE] and _commit_of(state) == _commit_of(lost)
    )
    return next(alike, None)


def _commit_of(state: State) -> str | None:
    head = state.get("HEAD", "")
    return state.get(head) if head.startswith("refs/") else head or None


def _advice(folder: str, old: State, new: State, now: State, *, is_shared: bool) -> Iterator[str]:
    where = "The repository" if not folder.strip("./") else f"The repository in {folder}/"
    git = "git" if not folder.strip("./") else f"git -C {shlex.quote(folder)}"
    if not old:
        if now and new:
            yield f"{where} is new, and its .git stays. To delete it: rm -rf {shlex.quote(f'{folder}/.git')}"
        return
    if not now:
        steps = ["init -q"]
        if (origin := old.get(_ORIGIN)) and (commit := _commit_of(old)):
            steps += [f"remote add origin {shlex.quote(origin)}", "fetch -q origin", f"reset -q {commit[:12]}"]
        how = "To get back what was pushed" if origin else "It had no origin. To start it again"
        yield f"{where} was deleted, and no checkpoint holds its history. {how}: {_joined(git, steps)}"
        return
    keys = [key for key in {*old, *new} if key not in (_INODE, _ORIGIN, _STASHES) and now.get(key) != old.get(key)]
    keys = sorted(key for key in keys if old.get(key) != new.get(key) or key in ("HEAD", old["HEAD"]))
    if _REFTABLE in keys:
        yield f"{where} has changed, and is not put back. To see how: {git} reflog"
    elif is_shared or any(now.get(key) != new.get(key) for key in keys if key in new and key != _STAGED):
        if any(old.get(key) != new.get(key) for key in keys if key != _STAGED):
            was = f"It was at {(_commit_of(old) or 'no commit')[:12]}"
            yield f"{where} is not put back, and has other changes too. {was}. To see what followed: {git} reflog"
    elif keys:
        yield from _how_to_put_back(where, git, old, now, keys)


def _how_to_put_back(where: str, git: str, old: State, now: State, keys: Sequence[str]) -> Iterator[str]:
    """No step touches a file of the workspace."""
    left, steps = [], []
    head, commit = old["HEAD"], _commit_of(old)
    if _UNFINISHED in keys and _UNFINISHED in now:
        left.append(f"a {now[_UNFINISHED]} is unfinished")
        steps.append(f"{now[_UNFINISHED]} --quit")
    if "HEAD" in keys and (head.startswith("refs/") or now["HEAD"].startswith("refs/")):
        left.append(f"it is on {_short(now['HEAD'])} and not on {_short(head)}")
        if commit:
            steps += ["update-ref --no-deref HEAD " + commit[:12], "reset -q"]
            steps += [f"checkout -q -B {shlex.quote(_short(head))}"] if head.startswith("refs/") else []
        else:
            steps += [f"symbolic-ref HEAD {shlex.quote(head)}", "update-ref -d HEAD", "read-tree --empty"]
    elif _commit_of(now) != commit:
        left.append(f"{_short(now['HEAD'])} has moved to the commit {(_commit_of(now) or 'none')[:12]}")
        steps += [f"reset -q {commit[:12]}"] if commit else ["update-ref -d HEAD", "read-tree --empty"]
    elif _STAGED in keys:
        left.append("other changes are staged")
        steps.append("reset -q")
    refs = [key for key in keys if key.startswith("refs/") and key != head and not key.startswith("refs/remotes/")]
    for ref in refs[:_MOST_REFS]:
        left.append(f"{_short(ref)} {'is new' if ref not in old else 'has moved' if ref in now else 'is gone'}")
        steps += _stash_steps(old.get(ref), now) if ref == "refs/stash" else [_step_for(ref, old)]
    if len(refs) > _MOST_REFS:
        left.append(f"{len(refs) - _MOST_REFS} more refs have changed, which the command leaves")
    if steps:
        yield f"{where} is not put back: {'; '.join(left)}. To do that, keeping the files: {_joined(git, steps)}"
    own_commits = {now[key] for key in keys if key.startswith(_BRANCH) and key in now}
    if pushed := [_short(key) for key in keys if key.startswith("refs/remotes/") and now.get(key) in own_commits]:
        yield f"Those commits are on {', '.join(pushed[:_MOST_REFS])} too. A push is not taken back."


def _stash_steps(newest_before: str | None, now: State) -> list[str]:
    """The log of that ref is the list of stashes, which update-ref would not keep."""
    stashes = now.get(_STASHES, "").split()
    if newest_before and newest_before not in stashes:
        return [f"stash store {newest_before[:12]}"]
    return ["stash drop -q" for _ in takewhile(lambda commit: commit != newest_before, stashes)]


def _step_for(ref: str, old: State) -> str:
    if ref in old:
        return f"update-ref {shlex.quote(ref)} {old[ref][:12]}"
    return f"branch -D {shlex.quote(_short(ref))}" if ref.startswith(_BRANCH) else f"update-ref -d {shlex.quote(ref)}"


def _short(ref: str) -> str:
    return re.sub(r"^refs/(heads/|tags/|remotes/)?", "", ref) if ref.startswith("refs/") else ref[:12]


def _joined(git: str, steps: Sequence[str]) -> str:
    return " && ".join(f"{git} {step}" for step in steps)
