"""Decides which ignored files a checkpoint leaves out, and which it stores anyway."""

import contextlib
import os
import re
from pathlib import Path, PurePosixPath

from enki_tui.features.checkpoints.git import CheckpointError, GitFailed, ShadowGit
from enki_tui.features.checkpoints.versions import folders_above
from enki_tui.sandbox.git.repositories import Repository, pointed_to
from enki_tui.sandbox.policy import PathPolicy, real, within
from enki_tui.sandbox.small_files import read_small
from enki_tui.tools.walk import HEAVY_FOLDERS, TOP_LEVEL_VENV

LISTING_SECONDS = 10
_FILES_A_SECOND = 5_000


def listing_seconds(git: ShadowGit) -> float:
    """The limit is for a folder that is no project, such as a home. One that is known to be large gets longer."""
    return LISTING_SECONDS + git.indexed_files() // _FILES_A_SECOND


async def ignore_flags(git: ShadowGit, policy: PathPolicy) -> list[str]:
    """The flags that make `git ls-files` skip what checkpoints ignore."""
    workspace = policy.workspace
    heavy = [f"{name}/" for name in sorted(HEAVY_FOLDERS)]
    usual = [*heavy, f"/{TOP_LEVEL_VENV}/", read_small(workspace / ".git/info/exclude")]
    usual += await _ignored_from_above(git, policy, heavy)
    (git.folder / "info/exclude").write_bytes(os.fsencode("\n".join(usual)))
    # As flags, these patterns win even over a "!" rule in a .gitignore.
    hidden = [
        _pattern(path.relative_to(workspace)) for path in (*policy.private, git.folder) if within(path, workspace)
    ]
    if within(policy.home, workspace):
        hidden.append(_pattern(policy.home.relative_to(workspace)) + "/.*")
        hidden += (_pattern(path.relative_to(workspace)) for path in policy.linked_dotfiles if within(path, workspace))
    return ["--exclude-standard", *(f"--exclude={pattern}" for pattern in (".enkiball", *hidden))]


async def tracked_but_ignored(git: ShadowGit, policy: PathPolicy) -> list[str]:
    top = Repository(policy).top
    names: list[str] = []
    with contextlib.suppress(CheckpointError):  # The index may be of a kind that needs the project's settings.
        if top:
            project_index = (pointed_to(top / ".git") or top / ".git") / "index"
            if project_index.is_file():
                listing = ("ls-files", "-z", "--cached", "--ignored", "--exclude-standard")
                names = await git.names(*listing, index=str(project_index), work_tree=top)
    paths = {name: real(policy.workspace / name) for name in names}
    return [name for name, path in paths.items() if policy.access(path) == "write" and not policy.is_protected(path)]


async def _ignored_from_above(git: ShadowGit, policy: PathPolicy, heavy: list[str]) -> list[str]:
    """If the workspace is a subfolder of a repository, a pattern for each path in it that the repository ignores."""
    top = Repository(policy).top
    if top is None or top == policy.workspace:
        return []
    listing = ["ls-files", "-z", "--others", "--ignored", "--directory", "--exclude-per-directory=.gitignore"]
    listing += (f"--exclude={pattern}" for pattern in heavy)
    if (exclude := top / ".git/info/exclude").is_file():
        listing.append(f"--exclude-from={exclude}")
    # If the whole workspace is ignored, it is not part of that project. Git then lists the workspace itself, or fails.
    try:
        names = await git.names(*listing, index="empty", work_tree=top, seconds=LISTING_SECONDS)
    except GitFailed:
        return []
    if any(name.startswith(("./", "../")) for name in names):
        return []
    # Git also lists a folder that is not ignored itself when everything in it is.
    parents = {folder for name in names for folder in folders_above(name)}
    return [_pattern(PurePosixPath(name)) for name in names if name not in parents and "\n" not in name]


def _pattern(path: PurePosixPath | Path) -> str:
    return "".join("/" + re.sub(r"[*?\[\\ ]", r"\\\g<0>", part) for part in path.parts)
