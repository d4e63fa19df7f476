"""Undo never rewrites git history. This describes what remains changed, with the commands that restore it."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from enki_tui.features.checkpoints.git import ShadowGit
from enki_tui.features.checkpoints.repositories import (
    IDENTITY,
    INDEXES,
    IS_NEW,
    IS_POINTER,
    IS_SHARED,
    ORIGIN,
    REFTABLE,
    SAVED_INDEX,
    STAGED,
    STASHES,
    UNFINISHED,
    State,
    changed_keys,
    commit_of,
    git_folder_of,
    is_workspace_repository,
    state_of,
)

_MOST_REFS = 10
_BRANCH = "refs/heads/"
_REMOTE = "refs/remotes/"


@dataclass
class RepositoryUndo:
    """What an undo does about git repositories: the .git folders to move back, and advice for the rest."""

    moves: dict[str, str] = field(default_factory=dict)  # From where a .git is now to where it was.
    advice: list[str] = field(default_factory=list)


@dataclass
class _History:
    """One repository's state before and after all spans. `old` and `new` hold only the keys that a span logged."""

    folder: str
    old: State
    new: State
    now: State = field(default_factory=dict)
    is_shared: bool = False

    def add(self, old: State, new: State) -> None:
        if IS_SHARED in new:
            self.is_shared = True
        # A key that differs between the end of one span and the start of the next was changed by someone else.
        if old and self.new and any(key in old and key in self.new for key in changed_keys(self.new, old)):
            self.is_shared = True
        if self.old:
            known = {*self.old, *self.new, SAVED_INDEX}
            self.old |= {key: value for key, value in old.items() if key not in known}
        kept = {key: value for key, value in self.new.items() if key not in old}
        self.new = kept | new if new else {}


async def plan_for_repositories(git: ShadowGit, workspace: Path, logged: Sequence[Mapping[str, Any]]) -> RepositoryUndo:
    """`logged` holds each span's repository differences, oldest first."""
    histories: dict[str, _History] = {}
    for differences in logged:
        for folder, (old, new) in differences.items():
            if folder in histories:
                histories[folder].add(old, new)
            else:
                histories[folder] = _History(folder, dict(old), dict(new), is_shared=IS_SHARED in new)
    for history in histories.values():
        history.now = await state_of(git, workspace, history.folder)
    undo = RepositoryUndo()
    arrived = {each.now[IDENTITY]: each for each in histories.values() if each.now and not each.old}
    for history in (each for each in list(histories.values()) if each.old and not each.now):
        if moved := arrived.pop(history.old[IDENTITY], None):
            undo.moves[os.path.join(moved.folder, ".git")] = os.path.join(history.folder, ".git")
            history.new = moved.new
            history.now = {key: value for key, value in moved.now.items() if key != STAGED}
            history.is_shared = moved.is_shared
            del histories[moved.folder]
    undo.moves = {os.path.normpath(source): os.path.normpath(target) for source, target in undo.moves.items()}
    for folder in sorted(histories):
        undo.advice += _Advice(histories[folder], workspace, git.folder).texts()
    return undo


class _Advice:
    def __init__(self, history: _History, workspace: Path, store: Path) -> None:
        self._history = history
        self._workspace = workspace
        self._store = store
        is_own = is_workspace_repository(history.folder)
        self._subject = "The repository" if is_own else f"The repository in {history.folder}/"
        self._git = "git" if is_own else f"git -C {shlex.quote(history.folder)}"

    def texts(self) -> Iterator[str]:
        old = self._history.old
        new = self._history.new
        now = self._history.now
        if not old and now and new:
            yield self._for_new_repository()
        elif old and not now:
            yield self._for_deleted_repository()
        elif old and new:
            yield from self._for_changed_repository()

    def _text(self, sentence: str, *commands: str) -> str:
        """Put each command on its own line, so that line wrapping does not break it."""
        return "\n  ".join([f"{self._subject} {sentence}", *commands])

    def _git_commands(self, *steps: str) -> list[str]:
        return [f"{self._git} {step}" for step in steps]

    def _for_new_repository(self) -> str:
        history = self._history
        has_changed = any(key.startswith(_BRANCH) for key in changed_keys(history.new, history.now))
        if IS_NEW not in history.new or IS_POINTER in history.now or history.is_shared or has_changed:
            return self._text("was not there before. Its .git stays, and may hold the only copy of some history.")
        return self._text("is new, and its .git stays. To delete it:", f"rm -rf {shlex.quote(history.folder)}/.git")

    def _for_deleted_repository(self) -> str:
        old = self._history.old
        if IS_POINTER in old:
            sentence = "has lost its .git file; its history is in the repository that it belongs to. For a submodule:"
            return self._text(sentence, f"git submodule update --init -- {shlex.quote(self._history.folder)}")
        gone = "was deleted or moved elsewhere, and no checkpoint holds its history."
        if (origin := old.get(ORIGIN)) and (commit := commit_of(old)):
            steps = (
                "init -q",
                f"remote add origin {shlex.quote(origin)}",
                "fetch -q origin",
                f"reset -q {commit[:12]}",
            )
            return self._text(f"{gone} To get back what was pushed:", *self._git_commands(*steps))
        return self._text(f"{gone} It had no origin. To start it again:", *self._git_commands("init -q"))

    def _for_changed_repository(self) -> Iterator[str]:
        old = self._history.old
        new = self._history.new
        now = self._history.now
        changed_by_turn = changed_keys(old, new)
        remaining = [key for key in changed_by_turn if now.get(key) != old.get(key)]
        local = [key for key in remaining if not key.startswith(_REMOTE)]
        if not local:
            return
        watched = {*changed_by_turn, "HEAD", old["HEAD"], new["HEAD"]} - {STAGED}
        has_changed_since = any(now.get(key) not in (new.get(key), old.get(key)) for key in watched)
        if self._history.is_shared or has_changed_since or REFTABLE in local:
            if local != [STAGED]:
                was = f"It was at {(commit_of(old) or 'no commit')[:12]}. To see what followed:"
                yield self._text(
                    f"is not put back, and may have other changes too. {was}", *self._git_commands("reflog")
                )
            return
        facts, commands = self._restore_commands(local)
        if commands:
            yield self._text(f"is not put back: {'; '.join(facts)}. To do that, keeping the files:", *commands)
        own_commits = {now.get(key) for key in local if key.startswith(_BRANCH)} - {None}
        if pushed := [_short(key) for key in remaining if key.startswith(_REMOTE) and now.get(key) in own_commits]:
            yield f"Those commits are on {', '.join(pushed[:_MOST_REFS])} too. A push is not taken back."

    def _restore_commands(self, keys: Sequence[str]) -> tuple[list[str], list[str]]:
        """Descriptions of what differs, and the commands that restore it. No command touches a workspace file."""
        old = self._history.old
        now = self._history.now
        facts = []
        steps = []
        if UNFINISHED in keys and UNFINISHED in now:
            facts.append(f"a {now[UNFINISHED]} is unfinished")
            steps.append(f"{now[UNFINISHED]} --quit")
        fact, head_steps = _restore_head(old, now, STAGED in keys)
        commands = self._git_commands(*steps, *head_steps)
        if head_steps:
            facts.append(fact)
            if SAVED_INDEX in old and (saved := self._store / INDEXES / old[SAVED_INDEX]).exists():
                index = os.path.relpath(
                    git_folder_of(self._workspace / self._history.folder) / "index", self._workspace
                )
                commands.append(f"cp {shlex.quote(str(saved))} {shlex.quote(index)}  # what you had staged")
        refs = [key for key in keys if key.startswith("refs/") and key != old["HEAD"]]
        for ref in refs[:_MOST_REFS]:
            if ref not in old:
                facts.append(f"{_short(ref)} is new")
            elif ref in now:
                facts.append(f"{_short(ref)} has moved")
            else:
                facts.append(f"{_short(ref)} is gone")
            commands += self._git_commands(_step_for(ref, old))
        if len(refs) > _MOST_REFS:
            facts.append(f"{len(refs) - _MOST_REFS} more refs have changed, which these commands do not restore")
        if STASHES in keys:
            facts.append("the stashes differ")
            commands += self._git_commands(*_stash_steps(self._history))
        return facts, commands


def _restore_head(old: State, now: State, has_other_staging: bool) -> tuple[str, list[str]]:
    head = old["HEAD"]
    commit = commit_of(old)
    reset = [f"reset -q {commit[:12]}"] if commit else ["update-ref -d HEAD", "read-tree --empty"]
    if head != now["HEAD"] and (head.startswith("refs/") or now["HEAD"].startswith("refs/")):
        fact = f"it is on {_short(now['HEAD'])} and not on {_short(head)}"
        if not commit:
            return fact, [f"symbolic-ref HEAD {shlex.quote(head)}", *reset]
        switch = [f"checkout -q -B {shlex.quote(_short(head))}"] if head.startswith("refs/") else []
        return fact, [f"update-ref --no-deref HEAD {commit[:12]}", *reset, *switch]
    if commit_of(now) != commit:
        return f"{_short(now['HEAD'])} has moved to the commit {(commit_of(now) or 'none')[:12]}", reset
    return ("other changes are staged", ["reset -q"]) if has_other_staging else ("", [])


def _stash_steps(history: _History) -> list[str]:
    old, new, now = (state.get(STASHES, "").split() for state in (history.old, history.new, history.now))
    made = [index for index, commit in enumerate(now) if commit in new and commit not in old]
    dropped = [commit for commit in reversed(old) if commit not in now]
    return [
        *(f"stash drop -q 'stash@{{{index}}}'" for index in reversed(made)),
        *(f"stash store {commit[:12]}" for commit in dropped),
    ]


def _step_for(ref: str, old: State) -> str:
    if ref in old:
        return f"update-ref {shlex.quote(ref)} {old[ref][:12]}"
    return f"branch -D {shlex.quote(_short(ref))}" if ref.startswith(_BRANCH) else f"update-ref -d {shlex.quote(ref)}"


def _short(ref: str) -> str:
    return re.sub(r"^refs/(heads/|tags/|remotes/)?", "", ref) if ref.startswith("refs/") else ref[:12]
