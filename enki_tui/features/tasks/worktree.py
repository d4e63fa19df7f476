"""A git worktree for one subagent. It starts as a copy of the workspace, including uncommitted files."""

import asyncio
import contextlib
import os
import shutil
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from pathlib import Path

from enki_tui.config.app_paths import AppPaths
from enki_tui.config.settings import WorktreeSettings
from enki_tui.core.entries import Notice
from enki_tui.core.errors import EnkiballError, ToolError, failure_of
from enki_tui.core.events import TASK
from enki_tui.core.feature import Feature
from enki_tui.core.ports import Log
from enki_tui.core.text import one_line
from enki_tui.core.tool import Outcome
from enki_tui.features.tasks.task import Task
from enki_tui.features.tasks.worktree_results import (
    COMMITS,
    FILES,
    NAMES,
    PATCH,
    TREES,
    Results,
    copy_unless_cache,
    empty_report,
    has_changed_since,
    report,
)
from enki_tui.sandbox.git.repositories import common_folder, pointed_to, worktree_pointer
from enki_tui.sandbox.policy import real
from enki_tui.sandbox.sandbox import Sandbox
from enki_tui.tools.worktrees.furnishing import Furnishing, RunSetup
from enki_tui.tools.worktrees.python import editable_folders
from enki_tui.tools.worktrees.scripts import names_in, run_script

_GIVEN = "given"
_NOT_GIVEN = "not-given"
# The lock keeps the worktree from being pruned by a command that was already running.
_CREATE = """cd "$workspace"
refuse_an_ignored_workspace
head=$(git rev-parse -q --verify HEAD) || head=
tree=$(tree_of_the_files)
base=$(git commit-tree -m "The workspace, for ${own##*/}" ${head:+-p "$head"} "$tree")
git worktree add -q -f --lock --detach "$own/tree" "$base"
cd "$own/tree"
if [ -s "$earlier_patch" ] && ! git apply -R --check "$earlier_patch" && ! git apply "$earlier_patch"; then
    touch "$own/conflict"
fi
if [ -d "$earlier_files" ]; then cp -an "$earlier_files/." . || true; fi
echo "$base" > "$own/base"
"""
# `others` lists all that the patch lacks: ignored files, what git could not add, and repositories.
_SAVE_CHANGES = f"""cd tree
if [ -d "$(git rev-parse --git-path modules)" ]; then echo "No patch can hold its submodules."; exit 1; fi
base=$(cat "$own/base")
rm -rf "$own/results"; mkdir "$own/results"
git add -A --ignore-errors 2>&1 | sed -n '/^fatal/p' || [ $? = 1 ]
{{
    git ls-files -z --others --directory --modified
    git ls-files -z --stage | sed -zn 's/^160000 [^\\t]*\\t//p'
    find . -mindepth 2 -name .git -prune -printf '%P\\0'
}} > "$own/others"
git diff --cached $diff_options --binary "$base" > "$own/results/{PATCH}"
git diff --cached --name-only --no-renames -z "$base" > "$own/results/{NAMES}"
printf '%s\\0' "$base" "$(git write-tree)" > "$own/results/{TREES}"
git diff --cached $diff_options --stat --patch "$base"
"""
# The reflog is deleted with the worktree, and may be the only reference to a commit.
_SAVE_HISTORY = f"""cd tree
base=$(cat "$own/base")
reflog=$(git log -g --no-show-signature --format='%H %gs' HEAD 2>/dev/null) || true
commits=$(sed -E "/^$base|^\\w+ (checkout|reset)|\\((start|abort)\\)|: Fast-forward$/d; s/ .*//" <<< "$reflog" | tac)
if [ -n "$commits" ]; then
    git show $diff_options --no-show-signature --binary --pretty=email $commits > "$own/results/{COMMITS}"
    git show -s --no-show-signature --format='commit %h %s' $commits
fi
git stash list --no-show-signature --format='%h %P' | while read -r stash parent _; do
    if [[ "$base $reflog" == *"$parent"* ]]; then echo "stash $stash"; fi
done
"""
_LIST_OTHERS = 'git -C tree ls-files -z --others --directory > "$own/$listing"'


class Worktrees(Feature):
    """Creates a session's worktrees, and lets the model read the results of earlier runs."""

    def __init__(
        self,
        sandbox: Sandbox,
        app_paths: AppPaths,
        settings: Callable[[], WorktreeSettings],
        is_withheld: Callable[[], Callable[[Path], bool]],
    ) -> None:
        self._settings = settings
        self._is_withheld = is_withheld
        self._sandbox = sandbox
        self._app_paths = app_paths
        self._session_id = ""
        self._git_lock = asyncio.Lock()

    def beside(self) -> None:
        """Disabled in subagents, which cannot start subagents of their own."""

    def enter(self, log: Log) -> None:
        self._session_id = log.path.stem
        for owner, note in log.conversation.notes.items():
            if owner.startswith(TASK) and note.data.get("terms", {}).get("worktree"):
                self.of(owner.removeprefix(TASK)).grant_reading()

    def of(self, task_id: str) -> "Worktree":
        folder = real(self._app_paths.worktrees) / f"{self._session_id}-{task_id}"
        results = Results(self._app_paths.worktree_results_of(self._session_id), task_id)
        return Worktree(self._sandbox, folder, results, self._git_lock, self._settings(), self._is_withheld())


@dataclass
class Worktree:
    """One subagent's worktree. It survives a kill with its work, so that a resumed subagent finds it again."""

    sandbox: Sandbox  # The parent's. Git runs inside it, because a repository's settings can make git run programs.
    folder: Path
    results: Results
    git_lock: asyncio.Lock  # git reads the other worktrees' files, and fails on one that is half made.
    settings: WorktreeSettings
    is_withheld: Callable[[Path], bool]

    @property
    def _tree(self) -> Path:
        return self.folder / "tree"

    def grant_reading(self) -> None:
        """Let the parent read the session's results, and the worktree if it could not be removed."""
        for path in (self.results.folder, self._tree):
            if path.is_dir() and real(path) == path:
                self.sandbox.permissions.paths.grant(path, writable=False)

    async def lend(
        self, task: Task, work: Callable[[Path], Awaitable[Outcome]], notify_user: Callable[[str], None]
    ) -> Outcome:
        """Run `work` in the worktree. However it ends, its results are saved and the task's output says where."""
        workspace = await self._create()
        warning = self._conflict_warning()
        if warning:
            task.inbox.put(Notice(warning))
        try:
            outcome = await work(workspace)
        except Exception as error:
            outcome = Outcome(str(error) if isinstance(error, ToolError) else failure_of(error).message, "failed")
        finally:
            finishing = asyncio.create_task(self._finish(notify_user))
            try:
                await asyncio.shield(finishing)
            finally:
                saved_report = await finishing
                changes = f"{saved_report}\n{warning}".rstrip()
                task.add_output(changes)
        return replace(outcome, text=f"{outcome.text}\n{changes}")

    @property
    def python_path(self) -> list[Path]:
        top = self.sandbox.repository.top
        return editable_folders(self.sandbox.permissions.paths.workspace, top, self._tree) if top else []

    async def furnish(self, run_setup: RunSetup) -> str:
        """Returns what to tell the subagent. What it is given is not its work, unless it changes that."""
        top = self.sandbox.repository.top
        if top is None or (self.folder / _GIVEN).exists():
            return ""
        is_given_files = bool(self.settings.include or self.settings.setup)
        if is_given_files:
            await self._run(_LIST_OTHERS, listing=_NOT_GIVEN)
        furnishing = Furnishing(
            self.sandbox, self.settings, self.is_withheld, self.folder, self.folder, top, self._tree
        )
        remarks = await furnishing.carry_out(run_setup)
        if is_given_files:
            await self._run(_LIST_OTHERS, listing=_GIVEN)
        return remarks

    async def _create(self) -> Path:
        """Create or reconnect the worktree. Returns the folder in it that corresponds to the workspace."""
        top = self.sandbox.repository.top
        permissions = self.sandbox.permissions
        if top is None:
            raise ToolError("The workspace is not in a git repository, so there can be no worktree.")
        if permissions.read_only:
            raise ToolError("Nothing can be changed now, so a worktree is of no use. Leave it out.")
        self.sandbox.scratch.prepare()
        self.grant_reading()
        permissions.paths.grants.pop(self._tree, None)  # Otherwise it would be read-only for our own git too.
        async with self.git_lock:
            if (self.folder / "base").exists():
                self._reconnect()
            else:
                await self._make()
        inside = self._tree / permissions.paths.workspace.relative_to(top)
        inside.mkdir(parents=True, exist_ok=True)
        return inside

    async def _make(self) -> None:
        await asyncio.to_thread(self._remove)  # A kill may have left a half-made worktree.
        self.folder.mkdir(mode=0o700, parents=True)
        earlier = self.results.latest()
        try:
            await self._run(
                _CREATE,
                workspace=str(self.sandbox.permissions.paths.workspace),
                earlier_patch=self._earlier_patch(),
                earlier_files=str(earlier / FILES) if earlier else "",
            )
        except BaseException:
            await asyncio.to_thread(self._remove)
            raise

    def _earlier_patch(self) -> str:
        if earlier := self.results.latest():
            return str(earlier / PATCH)
        # Release 0.2.0 kept it in the session's /tmp.
        old = self.sandbox.scratch.tmp / "worktrees" / f"{self.results.task_id}.patch"
        return self.sandbox.permissions.paths.label(old) if old.exists() else ""

    def _conflict_warning(self) -> str:
        if not (self.folder / "conflict").exists():
            return ""
        where = self._earlier_patch()
        return f"The earlier changes no longer fit the workspace, so the worktree lacks them. They are in {where}."

    async def _finish(self, notify_user: Callable[[str], None]) -> str:
        """Save the subagent's work, remove the worktree, and return a report."""
        async with self.git_lock:
            try:
                diff = await self._run(_SAVE_CHANGES)
                history = await self._run(_SAVE_HISTORY)
                files, dropped = await asyncio.to_thread(self._stage_other_files)
                is_empty = not (diff.strip() or history or files)
                # Save even an empty run if there was an earlier one, or a resume would restore what this run undid.
                if not is_empty or self._earlier_patch():
                    saved = await asyncio.to_thread(self.results.add, self.folder / "results")
                (self.folder / "base").unlink()
                await asyncio.to_thread(self._remove)
            except (ToolError, EnkiballError, OSError, RecursionError) as error:
                self._unlock()
                notify_user(f"its work is still in {self._tree}")
                return f"[Its work is still in {self._tree}, which you can read. {one_line(str(error), 500)}]"
            finally:
                self.grant_reading()
        if is_empty:
            return empty_report(dropped)
        if files or history:
            notify_user(f"what its patch cannot hold is kept in {saved}")
        return report(self.results.task_id, saved, diff, history, files, dropped)

    def _stage_other_files(self) -> tuple[list[str], list[str]]:
        staged = self.folder / "results"
        if real(staged) != staged:
            raise ToolError(f"{staged} has been replaced by a link.")
        names = names_in(self.folder / "others")
        if (given := self.folder / _GIVEN).exists():
            since = given.stat().st_mtime_ns
            own = set(names) - (set(names_in(given)) - set(names_in(self.folder / _NOT_GIVEN)))
            names = [name for name in names if name in own or has_changed_since(self._tree / name, since)]
        return copy_unless_cache(self._tree, names, staged / FILES)

    def _admin_folders(self) -> list[Path]:
        """The worktree's administrative folders under the repository's .git/worktrees."""
        top = self.sandbox.repository.top
        registered = (common_folder(top / ".git") / "worktrees").glob("*") if top else ()
        return [path for path in registered if real(path) == path and worktree_pointer(path) == self._tree / ".git"]

    def _reconnect(self) -> None:
        """Repair the worktree's .git file, since the project may have moved since it was made."""
        pointer = self._tree / ".git"
        for admin in self._admin_folders():
            if real(self._tree) == self._tree and pointed_to(pointer) != admin:
                pointer.unlink(missing_ok=True)
                pointer.write_bytes(b"gitdir: %s\n" % os.fsencode(admin))

    def _unlock(self) -> None:
        """Unlock the worktree, so that the user can delete it with `git worktree remove`."""
        with contextlib.suppress(OSError):
            for admin in self._admin_folders():
                (admin / "locked").unlink()

    def _remove(self) -> None:
        """Does what `git worktree remove` does. In the sandbox, that command fails on the read-only parts of .git."""
        with contextlib.suppress(OSError):
            for admin in self._admin_folders():
                shutil.rmtree(admin)
                admin.parent.rmdir()
        shutil.rmtree(self.folder, ignore_errors=True)

    async def _run(self, script: str, **variables: str) -> str:
        return await run_script(self.sandbox, script, cwd=self.folder, own=self.folder, **variables)
