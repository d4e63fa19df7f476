"""A git worktree for one subagent. It starts as the workspace stands, uncommitted files included."""

import asyncio
import contextlib
import shlex
import shutil
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from pathlib import Path

from enki_tui.core.entries import Notice
from enki_tui.core.errors import EnkiballError, ToolError
from enki_tui.core.text import one_line, plain, without_middle
from enki_tui.core.tool import Outcome
from enki_tui.features.tasks.task import Task
from enki_tui.sandbox.host import run_on_host
from enki_tui.sandbox.policy import real
from enki_tui.sandbox.sandbox import Sandbox
from enki_tui.sandbox.small_files import read_small

_SECONDS = 300
_SHOWN_BYTES = 60_000
_PRELUDE = """set -eo pipefail
git() {{ command git -c core.hooksPath=/dev/null -c core.fsmonitor=false -c commit.gpgSign=false -c gc.auto=0 \\
    -c user.name=Enkiball -c user.email=enkiball@localhost "$@"; }}
own=$PWD workspace={workspace} patch={patch}
"""
# A file that git cannot add, such as a nested repository with no commit, makes it exit with 1.
_CREATE = """cd "$workspace"
if [ -n "$(git rev-parse --show-prefix)" ] && git check-ignore -q "$PWD"; then
    echo "The repository ignores the workspace."; exit 1
fi
(cd "$(git rev-parse --git-common-dir)" && pwd -P) > "$own/repository"
head=$(git rev-parse -q --verify HEAD) || head=
cp "$(git rev-parse --git-path index)" "$own/index" 2>/dev/null || true
GIT_INDEX_FILE=$own/index git add -A --ignore-errors . || [ $? = 1 ]
base=$(git commit-tree -m "The workspace" ${head:+-p "$head"} "$(GIT_INDEX_FILE=$own/index git write-tree)")
git worktree add -q -f --detach "$own/tree" "$base"
cd "$own/tree"
if [ -s "$patch" ] && ! git apply -R --check "$patch" && ! git apply "$patch"; then
    cp "$patch" "${patch%.patch}-earlier.patch"; touch "$own/conflict"
fi
echo "$base" > "$own/base"
"""
_FINISH = """cd tree
git add -A 2>&1 | sed -n '/^error/p'
compare() { git diff --cached --no-ext-diff --no-textconv --no-color --src-prefix=a/ --dst-prefix=b/ "$@" "$base"; }
base=$(cat "$own/base")
if compare --raw | grep '^:000000 160000'; then echo "A patch cannot hold a new repository."; exit 1; fi
mkdir -p "$(dirname "$patch")"
compare --binary > "$patch"
compare --stat --patch
rm "$own/base"
"""


@dataclass
class Worktree:
    """After a kill it stays, with the work in it, and a resumed subagent finds it again."""

    sandbox: Sandbox  # The parent's, in which git runs: a repository's settings can make git start programs.
    folder: Path
    task_id: str
    one_at_a_time: asyncio.Lock  # git reads the other worktrees' files, and fails on one that is half made.

    @property
    def _patch(self) -> Path:
        return self.sandbox.scratch.tmp / "worktrees" / f"{self.task_id}.patch"

    async def lend(self, task: Task, work: Callable[[Path], Awaitable[Outcome]]) -> Outcome:
        """However the work ends, its changes are saved and the task's output says where."""
        workspace, caution = await self._create(), self._caution()
        if caution:
            task.inbox.put(Notice(caution))
        try:
            outcome = await work(workspace)
        finally:
            finishing = asyncio.create_task(self._finish())
            try:
                await asyncio.shield(finishing)
            finally:
                task.add_output(changes := f"{await finishing}\n{caution}".rstrip())
        return replace(outcome, text=f"{outcome.text}\n{changes}")

    async def _create(self) -> Path:
        """Gives what stands for the workspace in it."""
        top, rights = self.sandbox.repository.top, self.sandbox.rights
        if top is None:
            raise ToolError("The workspace is in no git repository, so there can be no worktree.")
        if rights.read_only:
            raise ToolError("Nothing can be changed now, so a worktree is of no use. Leave it out.")
        self.sandbox.scratch.prepare()
        async with self.one_at_a_time:
            if not (self.folder / "base").exists():
                await self._make()
        inside = self.folder / "tree" / rights.paths.workspace.relative_to(top)
        inside.mkdir(parents=True, exist_ok=True)
        return inside

    async def _make(self) -> None:
        await asyncio.to_thread(self._remove)  # What a kill left half made.
        self.folder.mkdir(mode=0o700, parents=True)
        try:
            await self._run(_CREATE)
        except BaseException:
            await asyncio.to_thread(self._remove)
            raise

    def _caution(self) -> str:
        if not (self.folder / "conflict").exists():
            return ""
        earlier = self.sandbox.rights.paths.label(self._patch.with_stem(f"{self.task_id}-earlier"))
        return f"The earlier changes no longer fit the workspace, so the worktree lacks them. They are in {earlier}."

    async def _finish(self) -> str:
        """Save its changes as a patch, remove it, and say what they are."""
        async with self.one_at_a_time:
            try:
                diff = await self._run(_FINISH)
            except (ToolError, EnkiballError) as error:
                return f"[Its work is still in {self.folder / 'tree'}. {error}]"
            await asyncio.to_thread(self._remove)
        if not diff.strip():
            return "[It changed no file of its worktree.]"
        how = f"git apply {shlex.quote(self.sandbox.rights.paths.label(self._patch))}"
        return f"[The workspace is unchanged. `{how}` takes over its changes, which are:]\n{diff}"

    def _remove(self) -> None:
        """What `git worktree remove` does, which in the sandbox cannot get past the read-only parts of .git."""
        with contextlib.suppress(OSError, ValueError):
            listed = Path(read_small(self.folder / "repository").removesuffix("\n") or self.folder, "worktrees")
            for admin in listed.iterdir():
                if real(admin / read_small(admin / "gitdir").strip()) == self.folder / "tree/.git":
                    shutil.rmtree(admin)
            listed.rmdir()
        shutil.rmtree(self.folder, ignore_errors=True)

    async def _run(self, script: str) -> str:
        sandbox, output = self.sandbox, bytearray()
        paths = {"workspace": str(sandbox.rights.paths.workspace), "patch": sandbox.rights.paths.label(self._patch)}
        command = _PRELUDE.format(**{name: shlex.quote(path) for name, path in paths.items()}) + script

        def keep(chunk: bytes) -> None:
            output.extend(chunk[: max(10 * _SHOWN_BYTES - len(output), 0)])

        if sandbox.rights.sandboxed:
            status = (await sandbox.run(command, keep, cwd=self.folder, timeout=_SECONDS, needs=["git"])).status
        else:
            status = await run_on_host(command, keep, cwd=self.folder, timeout=_SECONDS)
        text = plain(output.decode(errors="replace"))
        if status != 0:
            raise ToolError(f"git failed on the worktree: {one_line(text[-400:], 400) or 'it took too long'}")
        return without_middle(text, _SHOWN_BYTES)
