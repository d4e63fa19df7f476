"""For a session that works in a worktree of its own: furnishes that, and merges it back into the project."""

import contextlib
import json
import re
import shlex
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePath

from enki_tui.config.settings import WorktreeSettings
from enki_tui.config.worktrees import SessionWorktree
from enki_tui.core.entries import ToolResult
from enki_tui.core.errors import ConfigError, Halt, ToolError
from enki_tui.core.events import Alert
from enki_tui.core.feature import Feature, RunTurn
from enki_tui.core.text import counted, inside_notice
from enki_tui.core.turn import Turn
from enki_tui.core.waiting import to_the_end
from enki_tui.sandbox.policy import SETTINGS_PATHS
from enki_tui.sandbox.sandbox import Sandbox
from enki_tui.tools.worktrees.furnishing import Furnishing
from enki_tui.tools.worktrees.merging import Merged, listed
from enki_tui.tools.worktrees.scripts import names_in, run_script
from enki_tui.tools.worktrees.session_merge import SESSION_MERGE, agreed_ref, before_ref

_ENVIRONMENTS = (".venv", "venv", "node_modules")
_COMMITS = {
    "none": "The changes are not committed.",
    "taken": "Its commits are now on {target} too, by a fast-forward; any other changes are not committed.",
    "left": "As {target} has moved on, the changes are there uncommitted, and the commits stay on {source}.",
}


@dataclass(frozen=True)
class MergeOutcome:
    text: str
    is_done: bool  # If not, the text is a message for the model.


def _named(branch: str) -> str:
    return f"the branch {branch}" if branch else "the detached HEAD"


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
        hook_scripts: Callable[[], Sequence[str]],
        check: Callable[[], str],
    ) -> None:
        self._check = check
        self._needed: set[str] = set()
        self._hook_scripts = hook_scripts
        self.worktree = worktree
        self._sandbox = sandbox
        self._settings = settings
        self._is_withheld = is_withheld
        self._furnished: tuple[str, str] | None = None  # With which settings, and what the model was told.
        self._conflict: Merged | None = None  # The one that the next turn is about.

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
        # A hook that names a program in .venv or node_modules needs all of that, and the program as it was trusted.
        programs = [name for name in self._hook_scripts() if PurePath(name).parts[0] in _ENVIRONMENTS]
        self._needed |= {PurePath(name).parts[0] for name in programs}
        if not settings.setup:  # So does a goal's check, unless the set-up makes them.
            self._needed |= set(re.findall(r"(?<![\w./-])(?:\./)?(\.?venv|node_modules)/", self._check()))
        settings = settings.model_copy(update={"include": [*settings.include, *sorted(self._needed)]})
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
        furnishing = Furnishing(self._projects_sandbox(), settings, is_either_withheld, *places, unchanged=programs)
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
        inside = worktree.origin.relative_to(worktree.top)
        variables = {"top": str(worktree.top), "tree": str(worktree.tree), "copy": str(worktree.workspace)}
        variables |= {"branch": worktree.name, "agreed": agreed_ref(worktree.name), "before": before_ref(worktree.name)}
        variables |= {"ours_label": "project", "theirs_label": "worktree"}
        variables["copied"] = "\n".join(str(inside / name) for name in (*SETTINGS_PATHS, *worktree.untouched_copies()))
        try:
            sandbox = self._projects_sandbox()
            await to_the_end(
                run_script(sandbox, SESSION_MERGE, cwd=worktree.folder, own=worktree.own_files, **variables)
            )
        except ToolError as error:
            raise ConfigError(f"The merge did not finish. {error}") from None
        outcome, *details = names_in(worktree.own_files / "outcome")
        if outcome == "unfinished":
            place, operation = details
            raise ConfigError(
                f"Nothing is merged, as git has an unfinished {operation} in {place}. "
                "`git status` there says how to finish or abort it. Then /merge again."
            )
        if outcome == "elsewhere":
            raise ConfigError(self._started_elsewhere(*details))
        if outcome == "unresolved":
            return self._for_the_model(Merged([], [], details, [], []))
        merged = Merged.left_in(worktree.own_files)
        if merged.has_conflicts:
            return self._for_the_model(merged)
        if outcome == "empty":
            lines = [f"The worktree {worktree.name} has no changes to merge.", *merged.sentences(), self._left_behind()]
            raise ConfigError(" ".join(lines).rstrip())
        return self._for_the_user(merged, outcome, *details)

    def _started_elsewhere(self, target: str, home: str, newest_foreign: str) -> str:
        """`target` is the project's branch now, and `home` the one at the start. Either is empty if there is none."""
        worktree = self.worktree
        lines = [
            f"Nothing is merged. The worktree {worktree.name} started from {home or 'another commit'}, and has commits "
            f"from there, up to {newest_foreign}, that are not its own work and that {_named(target)} now lacks."
        ]
        if home and home != target:
            lines.append(
                f"To merge into {home}, run `git switch {shlex.quote(home)}` in the project, and /merge again."
            )
        onto = shlex.quote(target) if target else f"$(git -C {shlex.quote(str(worktree.top))} rev-parse HEAD)"
        lines.append(
            f"To bring only the worktree's work to {_named(target)}, run "
            f"`git rebase --autostash --onto {onto} {newest_foreign}` in {worktree.tree}, and /merge again."
        )
        return " ".join(lines)

    def _for_the_user(self, merged: Merged, outcome: str, target: str, source: str) -> MergeOutcome:
        worktree = self.worktree
        lacking = f"{self._lacking_work()} {self._left_behind()}".strip()
        if not (merged.changed or merged.skipped or outcome == "taken"):
            if lacking:
                return MergeOutcome(f"There is nothing new to merge into {worktree.origin}. {lacking}", True)
            return MergeOutcome(f"{worktree.origin} has all of this worktree's changes already.", True)
        lines = [f"Into {worktree.origin}, on {_named(target)}:", *merged.sentences()]
        lines.append(_COMMITS[outcome].format(source=_named(source), target=_named(target)))
        if foreign := names_in(worktree.own_files / "foreign"):
            lines.append(
                f"That includes {counted(len(foreign), 'commit')} not made in this worktree: {listed(foreign)}."
            )
        put_back = set(names_in(worktree.own_files / "put-back"))
        if again := [name for name in merged.changed if name in put_back]:
            lines.append(f"The project had put back what was merged into {listed(again)}, so that is merged again.")
        if merged.changed:
            lines.append(f"`git restore -s {before_ref(worktree.name)} FILE` takes one back.")
        return MergeOutcome(" ".join([*lines, lacking]).rstrip(), True)

    def _lacking_work(self) -> str:
        if not (names := names_in(self.worktree.own_files / "lacking")):
            return ""
        return (
            f"The project lacks some of this worktree's work in {listed(names)}: it has changed or undone that since "
            f"it was merged, and it is left so. `git show {agreed_ref(self.worktree.name)}:PATH` gives the "
            "worktree's version."
        )

    def _left_behind(self) -> str:
        if not (branches := names_in(self.worktree.own_files / "left-behind")):
            return ""
        return (
            f"This worktree has switched away from {listed(branches)}, and its commits there are NOT merged. "
            f"If you want them, run `git merge {shlex.quote(branches[0])}` in {self.worktree.tree}, and /merge again."
        )

    def _for_the_model(self, conflict: Merged) -> MergeOutcome:
        self._conflict = conflict
        lines = ["Merging this worktree into the project met conflicts, so the project is unchanged."]
        if conflict.marked:
            marked = listed(conflict.marked)
            lines.append(
                f"Resolve the conflict markers in {marked}, keeping what both sides meant, and test it. "
                "The lines `||||||| base` and `=======` are markers too, so give a new underline another length."
            )
        if conflict.unmergeable:
            lines.append(
                f"Both sides changed {listed(conflict.unmergeable)}, and markers cannot show it: one side deleted it, "
                "it is no text, or its resolution lacks other changes of the project's. "
                f"`git show {before_ref(self.worktree.name)}:PATH` gives the project's version. Leave here what should "
                "be kept: the next /merge takes this worktree's version, so tell the user what you chose."
            )
        return MergeOutcome(" ".join(lines), False)

    async def wrap_turn(self, turn: Turn, proceed: RunTurn) -> None:
        conflict = self._conflict
        self._conflict = None
        await proceed()
        if conflict is None:
            return
        (self.worktree.own_files / "answered").touch()
        # Where no marker can show that a conflict is resolved, the user has to look before the project's version goes.
        if conflict.unmergeable:
            turn.emit(
                Alert(
                    f"Nothing is merged yet. Look at {listed(conflict.unmergeable)} in {self.worktree.tree}: "
                    "the next /merge replaces the project's version with that."
                )
            )
            raise Halt("unmet")
        outcome = await self.merge()
        self._conflict = None
        turn.emit(
            Alert(outcome.text if outcome.is_done else "Conflicts remain, so nothing is merged. /merge tries again.")
        )
        if not outcome.is_done:
            raise Halt("unmet")
