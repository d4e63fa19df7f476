"""/diff and /restore."""

import os
import re

from enki_tui.agent.agent import Agent
from enki_tui.commands.file_names import suggest_path
from enki_tui.commands.registry import Command
from enki_tui.core.diffs import parse_diff
from enki_tui.core.errors import ConfigError
from enki_tui.core.text import counted, well_formed
from enki_tui.core.views import Patch, Said, View
from enki_tui.runtime.review import SESSION, TURN, Review

_LONGEST_PATCH = 300_000


async def scope_and_paths(agent: Agent, arguments: list[str]) -> tuple[str, list[str]]:
    """A first word is a scope unless it names a file that is there, or that the session has deleted."""
    review = Review(agent)
    if not arguments or os.path.lexists(agent.permissions.paths.resolve(arguments[0])):
        return SESSION, arguments
    first, *rest = arguments
    if first.lower().removeprefix("--") in (TURN, SESSION):
        return first.lower().removeprefix("--"), rest
    is_deleted = agent.features.checkpoints.store and (await review.changes(SESSION, [first])).patch
    return (SESSION, arguments) if is_deleted else (first, rest)


async def _diff(agent: Agent, arguments: list[str]) -> View:
    review = Review(agent)
    scope, paths = await scope_and_paths(agent, arguments)
    changes = await review.changes(scope, paths)
    count = len(re.findall(r"(?m)^diff --git ", changes.patch))
    is_ref = scope not in (TURN, SESSION)
    if not count:
        if changes.remark:
            return Said(f"There is no difference to show. {changes.remark}")
        file = "such file" if paths else "file"
        return Said(f"No {file} differs from {scope}." if is_ref else f"This {scope} has changed no {file}.")
    files = counted(count, "file")
    title = (
        f"Since {scope}: {files}. {changes.remark}".strip()
        if is_ref
        else f"This {scope} changed {files}. {changes.remark}".strip()
    )
    patch = well_formed(changes.patch)
    cut = "\n… cut here; /diff PATH shows one file or folder" if len(patch) > _LONGEST_PATCH else ""
    return Patch(title, patch[:_LONGEST_PATCH] + cut)


async def _restore(agent: Agent, arguments: list[str]) -> View:
    review = Review(agent)
    scope, paths = await scope_and_paths(agent, arguments) if len(arguments) > 1 else (SESSION, arguments)
    if not paths:
        raise ConfigError("Name the files: /restore [turn|REF] PATH…")
    if scope in (TURN, SESSION):
        return Said(await review.restore(scope, paths))
    changes = await review.changes(scope, paths)
    if not (files := parse_diff(changes.patch)):
        return Said(f"No such file differs from {scope}.")
    missed = review.unchanged_among(paths, [file.name for file in files])
    return Said(f"{await review.undo_files(scope, files)}{missed} {changes.remark}".strip())


REVIEW_COMMANDS = (
    Command(
        "diff",
        "[turn|REF] [PATH…]",
        "Review what this session or turn has changed, or all since a commit",
        _diff,
        suggest_path,
    ),
    Command("restore", "PATH…", "Take back the changes to files, and keep the conversation", _restore, suggest_path),
)
