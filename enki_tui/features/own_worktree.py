"""For a session that works in a worktree of its own: furnishes that, and merges it back into the project."""

import contextlib
import json
import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from enki_tui.config.settings import WorktreeSettings
from enki_tui.config.worktrees import SessionWorktree
from enki_tui.core.entries import ToolResult
from enki_tui.core.errors import ConfigError, Halt, ToolError
from enki_tui.core.events import Alert
from enki_tui.core.feature import Feature, RunTurn
from enki_tui.core.text import inside_notice
from enki_tui.core.turn import Turn
from enki_tui.core.waiting import to_the_end
from enki_tui.sandbox.policy import SETTINGS_PATHS
from enki_tui.sandbox.sandbox import Sandbox
from enki_tui.tools.disk import open_regular
from enki_tui.tools.worktrees.furnishing import Furnishing
from enki_tui.tools.worktrees.merging import MERGE_FUNCTIONS, Merged, listed
from enki_tui.tools.worktrees.scripts import names_in, run_script

_MARKER = re.compile(rb"^(<<<<<<< project|>>>>>>> worktree)\r?$", re.MULTILINE)
# The ref holds what the two sides last agreed on, and keeps it from git's clean-up. Until a first merge, that is where
# the branches parted. The project's files are written only if there is no conflict: those go to the worktree.
_MERGE = r"""cd "$copy"
theirs=$(tree_of_the_files 2>/dev/null)
tip=$(git rev-parse HEAD)
cd "$top"
head=$(git rev-parse HEAD)
base=$(git rev-parse -q --verify "$agreed" || git rev-parse "$(git merge-base "$head" "$tip")^{tree}")
in_merge_index read-tree "$theirs"
while IFS= read -r path; do
    differing "$base" "$theirs" -- "$path" | while IFS= read -r -d '' name; do put_as_in "$base" "$name"; done
done <<< "$settings"
theirs=$(in_merge_index write-tree)
merge_trees
if [ -s "$own/marked" ] || [ -s "$own/unmergeable" ]; then
    (cd "$tree" && in_merge_index checkout-index -f -z --stdin < "$own/marked")
    in_merge_index read-tree "$base"
    cat "$own/marked" "$own/unmergeable" | while IFS= read -r -d '' path; do put_as_in "$ours" "$path"; done
    git update-ref "$agreed" "$(in_merge_index write-tree)"
    cp "$own/marked" "$own/unresolved"
    printf '%s\0' "$ours" > "$own/outcome"
    exit
fi
write_result
git update-ref "$agreed" "$theirs"
: > "$own/unresolved"
if git merge-base --is-ancestor "$tip" "$head"; then
    commits=none
elif git merge-base --is-ancestor "$head" "$tip" && git read-tree -m -i "$head" "$tip" 2>/dev/null; then
    git update-ref -m "merge $branch: Fast-forward" HEAD "$tip" "$head"
    commits=taken
else
    commits=left
fi
printf '%s\0' "$commits" > "$own/outcome"
"""
_COMMITS = {
    "none": "The changes are not committed.",
    "taken": "Its commits are now on the project's branch too; any other changes are not committed.",
    "left": "The project's branch has moved on, so the changes are there uncommitted, and the commits stay on {name}.",
}


@dataclass(frozen=True)
class MergeOutcome:
    text: str
    is_done: bool  # If not, the text is a message for the model.


class OwnWorktree(Feature):
    """Its commands see the worktree and not the project, so our own scripts get a sandbox for that."""

    run_setup: Callable[
        [Turn, str], Awaitable[ToolResult]
    ]  # It needs the whole agent, so it is set once that is built.

    def __init__(
        self,
        worktree: SessionWorktree,
        sandbox: Sandbox,
        settings: Callable[[], WorktreeSettings],
        is_withheld: Callable[[], Callable[[Path], bool]],
    ) -> None:
        self.worktree = worktree
        self._sandbox = sandbox
        self._settings = settings
        self._is_withheld = is_withheld
        self._furnished: tuple[str, str] | None = None  # With which settings, and what the model was told.
        self._merges_after_the_turn = False

    def beside(self) -> None:
        """Furnishing and merging are the main conversation's."""

    def _projects_sandbox(self) -> Sandbox:
        permissions = self._sandbox.permissions
        origin = self.worktree.origin
        if not origin.is_dir():
            raise ConfigError(f"{origin}, from which this worktree was made, is gone.")
        self.worktree.own_files.mkdir(exist_ok=True)
        paths = replace(permissions.paths, workspace=origin, grants={}, links={})
        return self._sandbox.with_permissions(replace(permissions, paths=paths, python_path=()))

    async def facts(self, turn: Turn) -> Mapping[str, str]:
        where = f"The workspace is a git worktree, on the branch {self.worktree.name}. The user merges it when ready."
        return {"worktree": inside_notice(f"{where} {await self._furnish(turn)}".strip())}

    async def _furnish(self, turn: Turn) -> str:
        """Once for a worktree, and again if the settings change, as when the user comes to trust the project."""
        worktree = self.worktree
        settings = self._settings()
        key = settings.model_dump_json()
        record = worktree.own_files / "furnished.json"
        if self._furnished is None:
            with contextlib.suppress(OSError, ValueError, TypeError):
                self._furnished = tuple(json.loads(record.read_bytes()))
        if self._sandbox.permissions.read_only or (self._furnished and self._furnished[0] == key):
            return self._furnished[1] if self._furnished else ""
        is_withheld = self._is_withheld()

        def is_either_withheld(path: Path) -> bool:
            return is_withheld(path) or is_withheld(worktree.tree / path.relative_to(worktree.top))

        places = worktree.folder, worktree.own_files, worktree.top, worktree.tree
        furnishing = Furnishing(self._projects_sandbox(), settings, is_either_withheld, *places)
        self._furnished = key, await furnishing.carry_out(partial(self.run_setup, turn))
        if furnishing.has_failed:
            turn.emit(Alert(f"The worktree is not fully set up. {self._furnished[1]}"))
        else:
            record.write_text(json.dumps(self._furnished))
        return self._furnished[1]

    async def merge(self) -> MergeOutcome:
        """Raises ConfigError."""
        worktree = self.worktree
        if self._sandbox.permissions.read_only:
            raise ConfigError("Nothing can be changed in this mode, so nothing is merged.")
        if unresolved := self._unresolved():
            return self._for_the_model(unresolved, [], "")
        inside = worktree.origin.relative_to(worktree.top)
        variables = {"top": str(worktree.top), "tree": str(worktree.tree), "copy": str(worktree.workspace)}
        variables |= {"branch": worktree.name, "agreed": agreed_ref(worktree.name)}
        variables |= {"ours_label": "project", "theirs_label": "worktree"}
        variables["settings"] = "\n".join(str(inside / name) for name in SETTINGS_PATHS)  # They were only copied.
        script = MERGE_FUNCTIONS + _MERGE
        try:
            sandbox = self._projects_sandbox()
            await to_the_end(run_script(sandbox, script, cwd=worktree.folder, own=worktree.own_files, **variables))
        except ToolError as error:
            raise ConfigError(f"The merge did not finish. {error}") from None
        merged = Merged.left_in(worktree.own_files)
        (outcome,) = names_in(worktree.own_files / "outcome")
        if merged.has_conflicts:
            return self._for_the_model(merged.marked, merged.unmergeable, outcome)
        if not (merged.changed or merged.skipped or outcome == "taken"):
            return MergeOutcome(f"{worktree.origin} has all of this worktree's changes already.", True)
        lines = [f"Merged into {worktree.origin}.", *merged.sentences(), _COMMITS[outcome].format(name=worktree.name)]
        return MergeOutcome(" ".join(lines), True)

    def _for_the_model(self, marked: list[str], unmergeable: list[str], projects_tree: str) -> MergeOutcome:
        # Where no marker can show that a conflict is resolved, the user has to look before the project's version goes.
        self._merges_after_the_turn = not unmergeable
        lines = ["Merging this worktree into the project met conflicts, so the project is unchanged."]
        if marked:
            lines.append(
                f"Resolve the conflict markers in {listed(marked)}, keeping what both sides meant, and test it."
            )
        if unmergeable:
            lines.append(
                f"Both sides changed {listed(unmergeable)}, where one deleted it or it is no text. "
                f"`git show {projects_tree}:PATH` gives the project's version. Leave here what should be kept: "
                "the next /merge takes this worktree's version, so tell the user what you chose."
            )
        return MergeOutcome(" ".join(lines), False)

    def _unresolved(self) -> list[str]:
        found = []
        with contextlib.suppress(OSError):
            for name in names_in(self.worktree.own_files / "unresolved"):
                with contextlib.suppress(OSError, ToolError), open_regular(self.worktree.tree / name) as file:
                    if _MARKER.search(file.read()):
                        found.append(name)
        return found

    async def wrap_turn(self, turn: Turn, proceed: RunTurn) -> None:
        merges = self._merges_after_the_turn
        self._merges_after_the_turn = False
        await proceed()
        if merges:
            outcome = await self.merge()
            self._merges_after_the_turn = False
            turn.emit(
                Alert(
                    outcome.text if outcome.is_done else "Conflicts remain, so nothing is merged. /merge tries again."
                )
            )
            if not outcome.is_done:
                raise Halt("unmet")


def agreed_ref(name: str) -> str:
    return f"refs/enkiball/merged/{name}"
