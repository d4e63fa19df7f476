"""Undo leaves a repository's history to the user. This says what is left, with the commands that put it back."""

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
    is_the_workspaces,
    state_of,
)

_MOST_REFS = 10
_BRANCH, _REMOTE = "refs/heads/", "refs/remotes/"


@dataclass
class RepositoryUndo:
    moves: dict[str, str] = field(default_factory=dict)  # From where a .git is now to where it was.
    advice: list[str] = field(default_factory=list)


@dataclass
class _History:
    """One repository over all the spans. `old` and `new` hold only the keys that a span has logged."""

    folder: str
    old: State
    new: State
    now: State = field(default_factory=dict)
    is_shared: bool = False

    def add(self, old: State, new: State) -> None:
        self.is_shared |= IS_SHARED in new
        if old and self.new:
            self.is_shared |= any(key in old and key in self.new for key in changed_keys(self.new, old))
        if self.old:
            known = {*self.old, *self.new, SAVED_INDEX}
            self.old |= {key: value for key, value in old.items() if key not in known}
        kept = {key: value for key, value in self.new.items() if key not in old}
        self.new = kept | new if new else {}


async def plan_for_repositories(git: ShadowGit, workspace: Path, logged: Sequence[Mapping[str, Any]]) -> RepositoryUndo:
    """`logged` are the differences of each span, oldest first."""
    histories: dict[str, _History] = {}
    for folder, (old, new) in (item for span in logged for item in span.items()):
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
        is_own = is_the_workspaces(history.folder)
        self._subject = "The repository" if is_own else f"The repository in {history.folder}/"
        self._git = "git" if is_own else f"git -C {shlex.quote(history.folder)}"

    def texts(self) -> Iterator[str]:
        old, new, now = self._history.old, self._history.new, self._history.now
        if not old and now and new:
            yield self._of_a_new_one()
        elif old and not now:
            yield self._of_a_deleted_one()
        elif old and new:
            yield from self._of_a_changed_one()

    def _text(self, sentence: str, *commands: str) -> str:
        """A command a line, so that none is broken where the screen wraps it."""
        return "\n  ".join([f"{self._subject} {sentence}", *commands])

    def _in_git(self, *steps: str) -> list[str]:
        return [f"{self._git} {step}" for step in steps]

    def _of_a_new_one(self) -> str:
        history = self._history
        has_changed = any(key.startswith(_BRANCH) for key in changed_keys(history.new, history.now))
        if IS_NEW not in history.new or IS_POINTER in history.now or history.is_shared or has_changed:
            return self._text("was not there before. Its .git stays, and may hold the only copy of some history.")
        return self._text("is new, and its .git stays. To delete it:", f"rm -rf {shlex.quote(history.folder)}/.git")

    def _of_a_deleted_one(self) -> str:
        old = self._history.old
        if IS_POINTER in old:
            sentence = "has lost its .git file; its history is in the repository that it belongs to. For a submodule:"
            return self._text(sentence, f"git submodule update --init -- {shlex.quote(self._history.folder)}")
        gone = "was deleted or moved out of sight, and no checkpoint holds its history."
        if (origin := old.get(ORIGIN)) and (commit := commit_of(old)):
            steps = (
                "init -q",
                f"remote add origin {shlex.quote(origin)}",
                "fetch -q origin",
                f"reset -q {commit[:12]}",
            )
            return self._text(f"{gone} To get back what was pushed:", *self._in_git(*steps))
        return self._text(f"{gone} It had no origin. To start it again:", *self._in_git("init -q"))

    def _of_a_changed_one(self) -> Iterator[str]:
        old, new, now = self._history.old, self._history.new, self._history.now
        by_the_turn = changed_keys(old, new)
        left = [key for key in by_the_turn if now.get(key) != old.get(key)]
        if not (local := [key for key in left if not key.startswith(_REMOTE)]):
            return
        watched = {*by_the_turn, "HEAD", old["HEAD"], new["HEAD"]} - {STAGED}
        has_moved_on = any(now.get(key) not in (new.get(key), old.get(key)) for key in watched)
        if self._history.is_shared or has_moved_on or REFTABLE in local:
            if local != [STAGED]:
                was = f"It was at {(commit_of(old) or 'no commit')[:12]}. To see what followed:"
                yield self._text(f"is not put back, and may have other changes too. {was}", *self._in_git("reflog"))
            return
        facts, commands = self._way_back(local)
        if commands:
            yield self._text(f"is not put back: {'; '.join(facts)}. To do that, keeping the files:", *commands)
        own_commits = {now.get(key) for key in local if key.startswith(_BRANCH)} - {None}
        if pushed := [_short(key) for key in left if key.startswith(_REMOTE) and now.get(key) in own_commits]:
            yield f"Those commits are on {', '.join(pushed[:_MOST_REFS])} too. A push is not taken back."

    def _way_back(self, keys: Sequence[str]) -> tuple[list[str], list[str]]:
        """What differs, and the commands. None of them touches a file of the workspace."""
        old, now = self._history.old, self._history.now
        facts, steps = [], []
        if UNFINISHED in keys and UNFINISHED in now:
            facts.append(f"a {now[UNFINISHED]} is unfinished")
            steps.append(f"{now[UNFINISHED]} --quit")
        fact, head_steps = _way_back_for_head(old, now, STAGED in keys)
        commands = self._in_git(*steps, *head_steps)
        if head_steps:
            facts.append(fact)
            if SAVED_INDEX in old and (saved := self._store / INDEXES / old[SAVED_INDEX]).exists():
                index = os.path.relpath(
                    git_folder_of(self._workspace / self._history.folder) / "index", self._workspace
                )
                commands.append(f"cp {shlex.quote(str(saved))} {shlex.quote(index)}  # what you had staged")
        refs = [key for key in keys if key.startswith("refs/") and key != old["HEAD"]]
        for ref in refs[:_MOST_REFS]:
            facts.append(f"{_short(ref)} {'is new' if ref not in old else 'has moved' if ref in now else 'is gone'}")
            commands += self._in_git(_step_for(ref, old))
        if len(refs) > _MOST_REFS:
            facts.append(f"{len(refs) - _MOST_REFS} more refs have changed, which the commands leave")
        if STASHES in keys:
            facts.append("the stashes differ")
            commands += self._in_git(*_stash_steps(self._history))
        return facts, commands


def _way_back_for_head(old: State, now: State, has_other_staging: bool) -> tuple[str, list[str]]:
    head, commit = old["HEAD"], commit_of(old)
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
    made = [place for place, commit in enumerate(now) if commit in new and commit not in old]
    dropped = [commit for commit in reversed(old) if commit not in now]
    return [
        *(f"stash drop -q 'stash@{{{place}}}'" for place in reversed(made)),
        *(f"stash store {commit[:12]}" for commit in dropped),
    ]


def _step_for(ref: str, old: State) -> str:
    if ref in old:
        return f"update-ref {shlex.quote(ref)} {old[ref][:12]}"
    return f"branch -D {shlex.quote(_short(ref))}" if ref.startswith(_BRANCH) else f"update-ref -d {shlex.quote(ref)}"


def _short(ref: str) -> str:
    return re.sub(r"^refs/(heads/|tags/|remotes/)?", "", ref) if ref.startswith("refs/") else ref[:12]
