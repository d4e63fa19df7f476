"""Commands that take turns back, and show or undo what they did to files."""

import asyncio
from collections.abc import Iterator, Sequence

from enki_tui.agent.agent import Agent
from enki_tui.agent.rewind import Rewind, plan_revert, redo, reset, revert
from enki_tui.commands.registry import Command, number
from enki_tui.core.errors import ConfigError
from enki_tui.core.text import counted, one_line, spelled_out
from enki_tui.core.views import Offer, Option, Patch, Redraw, Said, View
from enki_tui.features.checkpoints import Checkpoints
from enki_tui.features.checkpoints.feature import spans_in
from enki_tui.features.checkpoints.snapshot import MAX_FILE_BYTES
from enki_tui.features.checkpoints.undo import is_whole, net_changes
from enki_tui.features.pins import pinned

_MOST_FILES_SHOWN = 200
_MOST_FILES_NAMED = 10
_LONGEST_PATCH = 300_000
_REMARK = (
    "Edits that you made while a turn ran count as the turn's. Ignored files, files over "
    f"{MAX_FILE_BYTES // 10**6} MB, .git and all outside the workspace are left as they are. /redo brings it all back."
)


async def _revert(agent: Agent, arguments: list[str]) -> View:
    scope = arguments.pop().lower() if arguments and arguments[-1].lower() in ("files", "chat") else ""
    count = number(arguments, "/revert [TURNS] [files|chat]", 1)
    async with agent.between_turns() as turn:
        rewind = await plan_revert(agent, turn, count)
        if rewind.undo.changes and not scope:
            return _offer(rewind)
        await revert(agent, turn, rewind, files=scope == "files")
    untouched = "The files are left as they are." * bool(scope == "chat" and rewind.undo.changes)
    return Redraw(untouched or _outcome(rewind), (rewind.turns[0].opening,))


def _offer(rewind: Rewind) -> Offer:
    undo, count = rewind.undo, len(rewind.turns)
    rows = [("both changed, so kept", name) for name in undo.conflicts]
    rows += [("not stored, so kept", name) for name in undo.left_out]
    for name, change in undo.changes.items():
        rows.append(("delete" if change.new is None else "restore" if change.old else "bring back", name))
    shown = [(action, spelled_out(name).replace("\n", "\\n")) for action, name in rows[:_MOST_FILES_SHOWN]]
    shown += [("…", f"and {len(rows) - len(shown):,} more")] * (len(rows) > len(shown))
    options = (
        Option("f", f"also undo {counted(len(undo.changes), 'file')}", f"/revert {count} files"),
        Option("c", "conversation only", f"/revert {count} chat"),
    )
    title = f"Take back {counted(count, 'turn')}, from “{one_line(rewind.turns[0].opening.text, 40)}”?"
    return Offer(title, tuple(shown), f"{rewind.trouble} {_REMARK}".strip(), options)


def _outcome(rewind: Rewind) -> str:
    def lines() -> Iterator[str]:
        undo = rewind.undo
        if done := [name for name in undo.changes if name not in rewind.failures]:
            yield f"Put back {counted(len(done), 'file')}: {_some(done)}"
        if undo.conflicts:
            yield f"Kept, since something else has changed them too: {_some(undo.conflicts)}"
        if undo.left_out:
            yield f"Kept, since no checkpoint holds them: {_some(undo.left_out)}"
        if rewind.failures:
            yield f"Could not put back: {_some([f'{name} ({why})' for name, why in rewind.failures.items()])}"
        yield rewind.trouble

    return "\n".join(filter(None, lines()))


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_FILES_NAMED:,} more" * (len(names) > _MOST_FILES_NAMED)
    return ", ".join(one_line(name, 200) for name in names[:_MOST_FILES_NAMED]) + more


async def _redo(agent: Agent, arguments: list[str]) -> View:
    async with agent.between_turns() as turn:
        return Redraw(_outcome(await redo(agent, turn)))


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
    wanted = tuple(name.removeprefix("./").rstrip("/") + "/" for name in arguments if name != ".") or ""
    changes = {name: change for name, change in changes.items() if f"{name}/".startswith(wanted)}
    gap = " (some of its checkpoints are gone)" * (len(whole) < len(spans))
    if not changes:
        return Said(f"This session has changed no {'such ' * bool(wanted)}file{gap}.")
    patch = await store.patch(changes)
    cut = "\n… cut here; /diff PATH shows one file or folder" * (len(patch) > _LONGEST_PATCH)
    return Patch(f"This session changed {counted(len(changes), 'file')}{gap}", patch[:_LONGEST_PATCH] + cut)


UNDO_COMMANDS = (
    Command("revert", "[TURNS] [files|chat]", "Take back turns, and offer to undo their changes to files", _revert),
    Command("redo", "", "Bring back what /revert or /clear took", _redo),
    Command("diff", "[PATH…]", "Show what this session has changed", _diff),
    Command("clear", "", "Start the conversation afresh; nothing is deleted", _clear),
    Command("reset", "", "The same as /clear", _clear),
)
