"""Questions about a repository that the sandbox asks git.

They run in the sandbox, since its settings can start a program.
"""

import os
import re
import shlex
from collections.abc import Awaitable, Callable, Collection, Sequence
from pathlib import Path

from enki_tui.sandbox.backends.box import identity_of
from enki_tui.sandbox.git.repositories import pointed_to
from enki_tui.sandbox.policy import deepest, real

Query = Callable[[str], Awaitable[bytes]]  # Runs a script read-only, with no file hidden, and gives its output.
_MOVES_THE_INDEX_ALONE = re.compile(
    r"\breset\b(?!.*--(hard|keep|merge))|--cached|--staged|\b(read-tree|update-index)\b"
)


def _script(arguments: str, paths: Sequence[Path], tops: Collection[Path]) -> str:
    """For each repository: its top, an empty name, and what git prints for the paths in it. Each ends with NUL."""
    lines = []
    for top in sorted(tops):
        if own := [str(path) for path in paths if deepest(tops, path) == top]:
            git = f"git -C {shlex.quote(str(top))} --literal-pathspecs {arguments} -z --"
            lines.append(
                f"printf '%s\\0' {shlex.quote(f'{top}/')}; printf '%s\\0' {shlex.join(own)} | xargs -0 {git} "
                "2>/dev/null"
            )
    return "\n".join(lines)


async def _listed(
    query: Query, arguments: str, paths: Sequence[Path], tops: Collection[Path]
) -> list[tuple[Path, str]]:
    script = _script(arguments, paths, tops)
    top = Path("/")
    found = []
    for name in os.fsdecode(await query(script) if script else b"").split("\0")[:-1]:
        if name.startswith("/"):
            top = Path(name)
        else:
            found.append((top, name))
    return found


class TrackedFiles:
    """Which hidden files git tracks. The answer is kept until an index changes."""

    def __init__(self) -> None:
        self._known: tuple[object, set[Path]] = (None, set())

    async def among(self, paths: Sequence[Path], git_entries: Collection[Path], query: Query) -> set[Path]:
        entries = sorted(entry for entry in git_entries if entry.name == ".git")
        state = paths, [identity_of((pointed_to(entry) or real(entry)) / "index") for entry in entries]
        if state != self._known[0]:
            listed = await _listed(query, "ls-files", paths, [entry.parent for entry in entries])
            self._known = state, {top / name for top, name in listed}
        return self._known[1]


async def differing_from_index(paths: Sequence[Path], git_entries: Collection[Path], query: Query) -> set[Path]:
    tops = [entry.parent for entry in git_entries if entry.name == ".git"]
    listed = await _listed(query, "status --porcelain --no-renames --untracked-files=all", paths, tops)
    return {top / line[3:] for top, line in listed if line[1:2] != " "}


def means_to_leave_files(command: str) -> bool:
    """Whether a file that now differs from the index is what the command asked for."""
    return bool(_MOVES_THE_INDEX_ALONE.search(command))
