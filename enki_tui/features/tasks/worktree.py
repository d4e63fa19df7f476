"""A git worktree for one subagent. It starts as the workspace stands, uncommitted files included."""

import asyncio
import contextlib
import os
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

from enki_tui.core.errors import EnkiballError, ToolError
from enki_tui.core.text import one_line, plain, without_middle
from enki_tui.sandbox.host import run_on_host
from enki_tui.sandbox.sandbox import Sandbox

_SECONDS = 300
_SHOWN_BYTES = 60_000
_PRELUDE = """set -eo pipefail
git() {{ command git -c core.hooksPath=/dev/null -c core.fsmonitor=false -c commit.gpgSign=false -c gc.auto=0 \\
    -c user.name=Enkiball -c user.email=enkiball@localhost "$@"; }}
own=$PWD workspace={workspace} patch={patch}
"""
_CREATE = """cd "$workspace"
if [ ! -e "$own/base" ]; then
    head=$(git rev-parse -q --verify HEAD) || head=
    cp "$(git rev-parse --git-path index)" "$own/index" 2>/dev/null || true
    GIT_INDEX_FILE=$own/index git add -A .
    base=$(git commit-tree -m "The workspace" ${head:+-p "$head"} "$(GIT_INDEX_FILE=$own/index git write-tree)")
    git worktree add -q -f --detach "$own/tree" "$base"
    [ ! -s "$patch" ] || git -C "$own/tree" apply "$patch" 2>/dev/null || true
    echo "$base" > "$own/base"
fi
"""
_FINISH = """cd tree
git add -A
mkdir -p "$(dirname "$patch")"
compare() { git diff --cached --no-ext-diff --no-textconv --no-color --src-prefix=a/ --dst-prefix=b/ "$@"; }
compare --binary "$(cat "$own/base")" > "$patch"
compare --stat --patch "$(cat "$own/base")"
cd "$workspace"
rm "$own/base"
admin=$(git -C "$own/tree" rev-parse --absolute-git-dir)
echo "$admin" > "$own/admin"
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

    async def create(self) -> Path:
        """Gives what stands for the workspace in it."""
        top, rights = self.sandbox.repository.top, self.sandbox.rights
        if top is None:
            raise ToolError("The workspace is in no git repository, so there can be no worktree.")
        if rights.read_only:
            raise ToolError("Nothing can be changed now, so a worktree is of no use. Leave it out.")
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.sandbox.scratch.prepare()
        async with self.one_at_a_time:
            await self._run(_CREATE)
        inside = self.folder / "tree" / rights.paths.workspace.relative_to(top)
        inside.mkdir(parents=True, exist_ok=True)
        return inside

    async def finish(self) -> str:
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
        with contextlib.suppress(OSError):
            admin, tree = Path((self.folder / "admin").read_text().strip()), self.folder / "tree"
            if admin.parent.name == "worktrees" and (admin / "gitdir").read_text().strip() == str(tree / ".git"):
                shutil.rmtree(admin)
                os.rmdir(admin.parent)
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
