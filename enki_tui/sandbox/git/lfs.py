"""Git LFS uploads its files from a hook, which it installs by itself. Without that hook a push leaves them behind."""

import os
import re
from pathlib import Path

from enki_tui.sandbox.policy import PathPolicy
from enki_tui.sandbox.report import Report
from enki_tui.sandbox.small_files import read_small

_HOOK = re.compile(
    r"""\#!/bin/sh\n
    command\ -v\ git-lfs\ >/dev/null\ 2>&1\ \|\|\ \{\ (echo\ >&2|printf\ >&2\ "\\n%s\\n\\n")
    \ "([\w\ .,/'()-]|\\n)*";\ exit\ 2;\ \}\n
    git\ lfs\ (pre-push|post-checkout|post-commit|post-merge)\ "\$@"\n""",
    re.VERBOSE,
)
_PUSHES = re.compile(r"\bgit\b[^;&|\n]*\spush\b")


def is_its_hook(path: Path) -> bool:
    """Whether this is a hook exactly as LFS writes it, which starts nothing but the user's own git-lfs."""
    return path.parent.name == "hooks" and not path.is_symlink() and bool(_HOOK.fullmatch(read_small(path)))


def check_push(command: str, git_folder: Path, policy: PathPolicy, report: Report) -> None:
    if not _PUSHES.search(command) or "lfs push" in command or not any(git_folder.glob("lfs/objects/*/*/*")):
        return
    hooks_folders = (git_folder / "hooks", policy.global_hooks, *policy.configured_by_git("hookspath"))
    if not any(folder and os.path.exists(folder / "pre-push") for folder in hooks_folders):
        report.fail(
            "Git LFS could not install its pre-push hook in the sandbox, so a push leaves the large files behind.",
            "Upload them with git lfs push --all REMOTE, or run git lfs install --local with privileged=true.",
        )
