"""Questions about a repository that the sandbox asks git.

They run in the sandbox, since its settings can start a program.
"""

import os
import re
import shlex
from collections.abc import Awaitable, Callable, Collection, Sequence
from pathlib import Path

from enki_tui.sandbox.backends.box import identity_of
from enki_tui.sandbox.disk_usage import modified_at
from enki_tui.sandbox.git.repositories import pointed_to
from enki_tui.sandbox.policy import deepest, real

Query = Callable[[str], Awaitable[bytes]]  # Runs a script in a read-only workspace, and gives its output.
_GIT = "git -c core.fsmonitor=false -c core.hooksPath=/dev/null --literal-pathspecs"
_MOVES_THE_INDEX_ALONE = re.compile(
    r"\breset\b(?!.*--(hard|keep|merge))|--cached|--staged|\b(read-tree|update-index)\b"
)
_CHECKS_OUT = re.compile(r"\s(checkout|switch|merge|rebase|pull|stash|cherry-pick|revert|--hard)(\s|$)")


def _script(arguments: str, paths: Sequence[Path], tops: Collection[Path]) -> str:
    """For each repository: its top, an empty name, and what git prints for the paths in it. Each ends with NUL."""
    lines = []
    for top in sorted(tops):
        if own := [str(path) for path in paths if deepest(tops, path) == top]:
            git = f"{_GIT} -C {shlex.quote(str(top))} {arguments} -z --"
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
        state = paths, [identity_of(_index_of(entry)) for entry in entries]
        if state != self._known[0]:
            listed = await _listed(query, "ls-files", paths, [entry.parent for entry in entries])
            self._known = state, {top / name for top, name in listed}
        return self._known[1]


def _index_of(git_entry: Path) -> Path:
    return (pointed_to(git_entry) or real(git_entry)) / "index"


async def refresh_racy_indexes(paths: Collection[Path], git_entries: Collection[Path], query: Query) -> None:
    """Git reads a file that is as new as the index, as in a fresh clone. If that is hidden, it looks changed."""
    entries = {entry.parent: entry for entry in git_entries if entry.name == ".git"}
    racy = {
        top
        for path in paths
        if (top := deepest(entries, path)) and int(modified_at(path)) >= int(modified_at(_index_of(entries[top])))
    }
    if racy:
        await query("\n".join(f"{_GIT} -C {shlex.quote(str(top))} update-index -q --refresh" for top in racy))


async def differing_from_index(paths: Sequence[Path], git_entries: Collection[Path], query: Query) -> set[Path]:
    tops = [entry.parent for entry in git_entries if entry.name == ".git"]
    listed = await _listed(query, "status --porcelain --no-renames --untracked-files=all", paths, tops)
    return {top / line[3:] for top, line in listed if line[1:2] != " "}


def means_to_leave_files(command: str) -> bool:
    """Whether a file that now differs from the index is what the command asked for."""
    return bool(_MOVES_THE_INDEX_ALONE.search(command)) and not _CHECKS_OUT.search(command)
