"""Commands that take turns back, and show or undo what they did to files."""

import asyncio
import contextlib
import os
from collections.abc import Awaitable, Sequence
from typing import TypeVar

from enki_tui.agent.agent import Agent
from enki_tui.agent.rewind import NO_CHECKPOINT, Rewind, plan_revert, redo, reset, revert
from enki_tui.commands.file_names import suggest_path
from enki_tui.commands.registry import Command, chosen, number
from enki_tui.core.errors import ConfigError
from enki_tui.core.text import counted, one_line, spelled_out
from enki_tui.core.views import Offer, Option, Patch, Redraw, Said, View
from enki_tui.features.checkpoints import Checkpoints
from enki_tui.features.checkpoints.feature import spans_in
from enki_tui.features.checkpoints.snapshot import MAX_FILE_BYTES
from enki_tui.features.checkpoints.undo import is_whole, net_changes
from enki_tui.features.pins import pinned

Result = TypeVar("Result")
_MOST_FILES_SHOWN = 200
_MOST_FILES_NAMED = 10
_LONGEST_PATCH = 300_000
_REMARK = (
    "Nothing is changed until you choose. "
    "Edits that you or another session made while a turn ran count as the turn's. Ignored files, files over "
    f"{MAX_FILE_BYTES // 10**6} MB, .git and all outside the workspace are left as they are. /redo brings it all back."
)


async def _revert(agent: Agent, arguments: list[str]) -> View:
    # An offer names the entry that it was made for, in case a turn has run since.
    previewed = arguments.pop() if arguments and arguments[-1].startswith("@") else ""
    scope = arguments.pop().lower() if arguments and arguments[-1].lower() in ("files", "chat") else ""
    count = number(arguments, "/revert [TURNS] [files|chat]", 1)
    async with agent.between_turns() as turn:
        rewind = await plan_revert(agent, turn, count)
        is_stale = previewed not in ("", f"@{rewind.turns[0].opening.id}")
        if is_stale or (not scope and (rewind.trouble or _fates(rewind))):
            return _offer(rewind)
        await _to_the_end(revert(agent, turn, rewind, files=scope == "files"))
    outcome = "The files are left as they are." if scope == "chat" else _outcome(rewind)
    back = "Your message is back in the prompt. Until you send one, /redo brings it all back."
    return Redraw(f"{outcome}\n{back}".strip(), (rewind.turns[0].opening,))


def _fates(rewind: Rewind) -> dict[str, Sequence[str]]:
    """The files by what becomes of them, those first that the user may not expect."""
    undo = rewind.undo
    done = {name: change for name, change in undo.changes.items() if name not in rewind.failures}
    fates = {
        "failed": [f"{name} ({why})" for name, why in rewind.failures.items()],
        "gone, never stored": undo.lost,
        "kept, may hold those": undo.spared,
        "kept, both changed": undo.conflicts,
        "kept, not stored": undo.left_out,
        "restored": [name for name, change in done.items() if change.new],
        "deleted": [name for name, change in done.items() if not change.new],
    }
    return {fate: names for fate, names in fates.items() if names}


def _offer(rewind: Rewind) -> Offer:
    count, opening = len(rewind.turns), rewind.turns[0].opening
    rows = [(fate, name) for fate, names in _fates(rewind).items() for name in names]
    shown = [(fate, spelled_out(name).replace("\n", "\\n")) for fate, name in rows[:_MOST_FILES_SHOWN]]
    shown += [("…", f"and {len(rows) - len(shown):,} more")] * (len(rows) > len(shown))
    files = Option(
        "f", f"also undo {counted(len(rewind.undo.changes), 'file')}", f"/revert {count} files @{opening.id}"
    )
    chat = Option("c", "conversation only", f"/revert {count} chat @{opening.id}")
    title = f"Take back {counted(count, 'turn')}, from “{one_line(opening.text, 40)}”?"
    options = (files, chat) if rewind.undo.changes else (chat,)
    return Offer(title, tuple(shown), f"{rewind.trouble} {_REMARK}".strip(), options)


def _outcome(rewind: Rewind) -> str:
    lines = [f"{fate.capitalize()}: {_some(names)}" for fate, names in _fates(rewind).items()]
    return "\n".join([*lines, rewind.trouble]).strip()


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_FILES_NAMED:,} more" * (len(names) > _MOST_FILES_NAMED)
    return ", ".join(one_line(name, 200) for name in names[:_MOST_FILES_NAMED]) + more


async def _to_the_end(work: Awaitable[Result]) -> Result:
    """Quitting must not leave the files half put back."""
    task = asyncio.ensure_future(work)
    while not task.done():
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.wait([task])
    return task.result()


async def _redo(agent: Agent, arguments: list[str]) -> View:
    only_files = chosen(arguments, ("all", "files"), "all") == "files"
    async with agent.between_turns() as turn:
        outcome = _outcome(await _to_the_end(redo(agent, turn, only_files=only_files)))
    return Said(outcome or "The files are as they were before that revert.") if only_files else Redraw(outcome)


async def _clear(agent: Agent, arguments: list[str]) -> View:
    if not agent.session.conversation.messages:
        return Said("There is nothing to clear.")
    async with agent.between_turns() as turn:
        await reset(agent, turn)
    pins = " The pins still hold." * bool(pinned(agent.session.conversation))
    return Redraw(f"Nothing is deleted: /redo brings it back.{pins}")


async def _diff(agent: Agent, arguments: list[str]) -> View:
    checkpoints = agent.feature(Checkpoints)
    if (store := checkpoints.store) is None or checkpoints.off_because:
        raise ConfigError(f"/diff needs checkpoints, but {checkpoints.off_because}.")
    if not agent.busy:
        async with agent.between_turns() as turn:
            await checkpoints.settle(turn)
    spans = spans_in(await asyncio.to_thread(agent.record.outline))
    spans += filter(None, [await checkpoints.running_span(agent.session.conversation)])
    whole = [span for span in spans if is_whole(store, span)]
    changes = await net_changes(store, whole)
    names = (os.path.relpath(store.policy.resolve(name), store.policy.workspace) for name in arguments)
    wanted = tuple(f"{name}/" for name in names if name != ".") or ""
    changes = {name: change for name, change in changes.items() if f"{name}/".startswith(wanted)}
    gap = f" {NO_CHECKPOINT}" * (len(whole) < len(spans))
    if not changes:
        return Said(f"This session has changed no {'such ' * bool(wanted)}file.{gap}")
    patch = await store.patch(changes)
    cut = "\n… cut here; /diff PATH shows one file or folder" * (len(patch) > _LONGEST_PATCH)
    return Patch(f"This session changed {counted(len(changes), 'file')}.{gap}", patch[:_LONGEST_PATCH] + cut)


UNDO_COMMANDS = (
    Command("revert", "[TURNS] [files|chat]", "Take back turns, and offer to undo their changes to files", _revert),
    Command("redo", "[files]", "Bring back what /revert, /clear, /compact or /pure took", _redo),
    Command("diff", "[PATH…]", "Show what this session has changed", _diff, suggest_path),
    Command("clear", "", "Start the conversation afresh; nothing is deleted", _clear),
    Command("reset", "", "The same as /clear", _clear),
)
