"""Makes or finds the worktree of --worktree, before a session starts in it."""

import asyncio
import contextlib
import os
import re
import secrets
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import datetime

from enki_tui.agent.setup import Setup
from enki_tui.agent.temporary import TemporaryFolder
from enki_tui.config.app_paths import AppPaths
from enki_tui.config.options import Options
from enki_tui.config.project import FOLDER
from enki_tui.config.trust import is_inside
from enki_tui.config.worktrees import SessionWorktree
from enki_tui.core.errors import ConfigError, ToolError
from enki_tui.features.instructions.finding import files_of
from enki_tui.sandbox.policy import real
from enki_tui.sandbox.sandbox import Sandbox
from enki_tui.sandbox.scratch import Scratch
from enki_tui.sessions.repository import SessionRepository
from enki_tui.tools.worktrees.scripts import names_in, run_script
from enki_tui.tools.worktrees.session_merge import agreed_ref

_NAME = re.compile(r"\w[\w./+-]{0,79}")
# The lock keeps the worktree from being pruned by a command that was already running. -f is for one that the user has
# deleted without telling git; it would also allow a branch that is checked out elsewhere.
_CREATE = """cd "$origin"
refuse_an_ignored_workspace
git check-ref-format "refs/heads/$branch" || { echo "No branch can be called $branch."; exit 1; }
git rev-parse -q --verify HEAD > /dev/null || { echo "The repository has no commit yet."; exit 1; }
if git rev-parse -q --verify "refs/heads/$branch" > /dev/null; then
    place=$(git for-each-ref --format='%(worktreepath)' "refs/heads/$branch")
    if [ -n "$place" ] && [ "$place" != "$tree" ]; then echo "The branch $branch is checked out elsewhere."; exit 1; fi
    git worktree add -q -f --lock "$tree" "$branch"
else
    git worktree add -q -f --lock -b "$branch" "$tree" HEAD
fi
git worktree unlock "$tree"
git update-ref -d "$agreed"
if start=$(git merge-base HEAD "refs/heads/$branch"); then echo "$start $(git branch --show-current)" > "$own/start"; fi
git --no-optional-locks status --porcelain --no-renames -z -- . | cut -z -c 4- > "$own/uncommitted"
"""


def in_its_worktree(options: Options) -> tuple[Options, list[str]]:
    """The options with the worktree as their workspace, and warnings for the user. Blocking."""
    workspace = options.workspace()
    around = SessionWorktree.around(workspace)
    origin = around.origin if around else workspace
    existing = SessionWorktree.all_of(origin)
    warnings: list[str] = []
    if options.worktree is None:
        sessions = SessionRepository(AppPaths.find(options.config).sessions, origin)
        holding = (each for each in existing if (sessions.shelf(each.workspace) / f"{options.resume}.jsonl").exists())
        worktree = next((each for each in holding if each.tree.exists()), None)
    else:
        if not options.worktree and options.continue_newest:
            raise ConfigError(
                f"--continue needs the worktree's name: {', '.join(e.name for e in existing) or 'there is none'}."
            )
        name = options.worktree or f"enkiball-{datetime.now():%m%d}-{secrets.token_hex(2)}"
        if not _NAME.fullmatch(name):
            raise ConfigError(f"--worktree {name!r}: a name has up to 80 letters, digits and . / + - _")
        worktree = next((each for each in existing if each.name == name and each.tree.exists()), None)
        if worktree is None:
            with ThreadPoolExecutor(1) as thread:  # The caller may have an event loop of its own.
                worktree, warnings = thread.submit(asyncio.run, _create(replace(options, cwd=origin), name)).result()
    return (replace(options, cwd=worktree.workspace, worktree=None) if worktree else options), warnings


async def _create(options: Options, name: str) -> tuple[SessionWorktree, list[str]]:
    setup = Setup.load(replace(options, mode="auto", risk="auto", plugins=False))
    permissions = setup.permissions()
    origin = permissions.paths.workspace
    with contextlib.closing(TemporaryFolder(permissions.paths)) as temporary:
        sandbox = Sandbox(permissions, Scratch(temporary.path / "scratch" / "worktree"))
        if sandbox.repository.top is None:
            raise ConfigError(f"--worktree needs a git repository, and {origin} is in none.")
        worktree = SessionWorktree.planned(origin, sandbox.repository.top, name)
        if worktree.tree.exists():
            raise ConfigError(f"{worktree.tree} is left from an earlier try. Remove it, or choose another name.")
        variables = {"origin": str(origin), "tree": str(worktree.tree), "branch": name, "agreed": agreed_ref(name)}
        try:
            shutil.rmtree(worktree.own_files, ignore_errors=True)
            worktree.own_files.mkdir(mode=0o700, parents=True)
            await run_script(sandbox, _CREATE, cwd=worktree.folder, own=worktree.own_files, **variables)
            worktree.workspace.mkdir(parents=True, exist_ok=True)
            copied = _copy_configuration(setup, worktree)
            worktree.save()
        except (ToolError, OSError) as error:
            if not worktree.tree.exists():
                shutil.rmtree(worktree.folder, ignore_errors=True)
            raise ConfigError(f"The worktree {name} cannot be made: {error}") from None
    warning = f"This session works in {worktree.workspace}, on the branch {name}. /merge brings its work back."
    uncommitted = (worktree.top / each for each in names_in(worktree.own_files / "uncommitted"))
    if any(
        not any(path.is_relative_to(origin / each) or (origin / each).is_relative_to(path) for each in copied)
        for path in uncommitted
    ):
        warning += " It starts from the last commit, without the project's uncommitted changes."
    return worktree, [warning]


def _copy_configuration(setup: Setup, worktree: SessionWorktree) -> list[str]:
    """Rules, hooks and instructions must hold in the worktree, also where they are not committed."""
    named = (name for part in setup.project_parts for name in (*part.files, *part.scripts))
    instructions = (str(path.relative_to(worktree.origin)) for path in files_of(worktree.origin))
    names = [name for name in dict.fromkeys((*named, *instructions)) if os.path.isfile(worktree.origin / name)]
    needed = {*setup.trusted_scripts, *(name for part in setup.project_parts for name in part.files)}
    if is_inside(worktree.workspace / FOLDER, worktree.workspace) and (worktree.origin / FOLDER).is_dir():
        shutil.rmtree(worktree.workspace / FOLDER, ignore_errors=True)
        with contextlib.suppress(FileExistsError):
            shutil.copytree(worktree.origin / FOLDER, worktree.workspace / FOLDER, symlinks=True)
    rules = setup.rules()
    for name in names:
        source = worktree.origin / name
        target = worktree.workspace / name
        # Under the name of a link to it, a hidden file would be hidden no more.
        if rules.withholds("read_file", real(source)) and (real(source) != source or name not in needed):
            continue
        if not is_inside(target, worktree.workspace):
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        if is_inside(source, worktree.origin):
            with contextlib.suppress(FileNotFoundError):
                shutil.copy(source, target)
        elif name in needed and not os.path.lexists(target):  # A link, such as .venv/bin/python.
            target.symlink_to(real(source))
    worktree.record_copies(names)
    return [FOLDER, *names]
