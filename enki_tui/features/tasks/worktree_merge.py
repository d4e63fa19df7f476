"""Brings the saved work of a subagent's worktree into the workspace."""

import shutil
from pathlib import Path

from enki_tui.core.errors import ToolError
from enki_tui.core.text import counted
from enki_tui.core.tool import Outcome
from enki_tui.features.tasks.worktree import Worktree
from enki_tui.features.tasks.worktree_results import NAMES, PATCH, TREES
from enki_tui.tools.worktrees.merging import MERGE_FUNCTIONS, Merged, listed
from enki_tui.tools.worktrees.scripts import names_in, run_script

_MERGE = """cd "$top"
git cat-file -e "$theirs" 2>/dev/null || { echo "git has since dropped its objects, so apply its patch."; exit 1; }
merge_trees
write_result
"""


class WorktreeMerge:
    """Raises ToolError if there is nothing that can be merged."""

    def __init__(self, worktree: Worktree) -> None:
        self._worktree = worktree
        self._label = worktree.results.task_id
        top = worktree.sandbox.repository.top
        saved = worktree.results.latest()
        if top is None or saved is None:
            raise ToolError(f"{self._label} has left no work in a worktree to merge.")
        if not (saved / TREES).exists():
            raise ToolError(f"An earlier release saved that work, and only as a patch: git apply {saved / PATCH}")
        self._top = top
        self._saved = saved

    @property
    def files(self) -> tuple[Path, ...]:
        """Those that it may write."""
        return tuple(self._top / name for name in names_in(self._saved / NAMES))

    async def run(self) -> Outcome:
        worktree = self._worktree
        base, theirs = names_in(self._saved / TREES)
        variables = {"top": str(self._top), "base": base, "theirs": theirs}
        variables |= {"ours_label": "workspace", "theirs_label": self._label}
        own = worktree.folder.with_name(f"{worktree.folder.name}-merge")
        async with worktree.git_lock:
            own.mkdir(mode=0o700, parents=True, exist_ok=True)
            try:
                await run_script(worktree.sandbox, MERGE_FUNCTIONS + _MERGE, cwd=own, own=own, **variables)
                merged = Merged.left_in(own)
            finally:
                shutil.rmtree(own, ignore_errors=True)
        lines = merged.sentences()
        if merged.marked:
            lines.append(f"CONFLICT: resolve the markers in {listed(merged.marked)}.")
        if merged.unmergeable:
            lines.append(
                f"CONFLICT: {listed(merged.unmergeable)} stayed as the workspace has it, since one side deleted it or "
                f"it is no text. `git show {theirs}:PATH` gives the version of {self._label}."
            )
        summary = "conflicts" if merged.has_conflicts else counted(len(merged.changed), "file")
        text = "\n".join(lines) or f"The workspace has all the changes of {self._label} already."
        return Outcome(text, "failed" if merged.has_conflicts else "ok", {"summary": summary})
