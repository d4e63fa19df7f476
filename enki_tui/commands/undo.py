"""Commands that take turns back, and show or undo what they did to files."""

import contextlib
from collections.abc import Sequence

from enki_tui.agent.agent import Agent
from enki_tui.commands.registry import Command, chosen, number
from enki_tui.core.text import counted, one_line, plain, spelled_out, well_formed
from enki_tui.core.views import Listing, Offer, Option, Redraw, Said, View
from enki_tui.features.checkpoints.git import CheckpointError
from enki_tui.features.checkpoints.versions import folders_above, is_folder
from enki_tui.features.pins import pinned
from enki_tui.runtime.rewind import Rewind, plan_revert, redo, reset, revert

_MOST_FILES_SHOWN = 200
_MOST_FILES_NAMED = 10
_MOST_TURNS = 200
_REMARK = (
    "Nothing is changed until you choose. Edits that you made while a command ran count as the turn's. "
    "What commands changed in ignored files or outside the workspace stays. /redo brings it all back."
)
_KEPT = {
    "may be the only copy": "kept, may be the only copy",
    "both changed": "kept, both changed",
    "changed meanwhile": "kept, changed meanwhile",
    "not stored": "kept, not stored",
}
_GONE = "gone, never stored"
_NOT_UNDONE = (*_KEPT.values(), _GONE)


async def _revert(agent: Agent, arguments: list[str]) -> View:
    # An offer names the entry that it was made for, in case a turn has run since.
    previewed = arguments.pop() if arguments and arguments[-1].startswith("@") else ""
    scope = arguments.pop().lower() if arguments and arguments[-1].lower() in ("files", "chat") else ""
    count = number(arguments, "/revert [TURNS] [files|chat]", 1)
    async with agent.between_turns() as turn:
        rewind = await plan_revert(agent, turn, count)
        is_stale = previewed not in ("", f"@{rewind.turns[0].opening.id}")
        if is_stale or (not scope and (rewind.problem or rewind.undo.advice or _fates(rewind))):
            return _offer(rewind, await _preview(agent, rewind))
        await revert(agent, turn, rewind, files=scope == "files")
    outcome = "The files are left as they are." if scope == "chat" else _outcome(rewind)
    back = "Your message is back in the prompt. Until you send one, /redo brings it all back."
    return Redraw(f"{outcome}\n{back}".strip(), (rewind.turns[0].opening,))


def _fates(rewind: Rewind) -> dict[str, Sequence[str]]:
    """The files by what becomes of them, those first that the user may not expect."""
    undo = rewind.undo
    failures = rewind.restored.failures
    fates = {"failed": [f"{name} ({why})" for name, why in failures.items()], _GONE: undo.lost}
    fates |= {fate: [] for fate in (*_KEPT.values(), "restored to your edit", "partly restored")}
    fates |= {"restored": [], "deleted": []}
    for name, stop in undo.stops.items():
        if name not in undo.changes:
            fates[_KEPT[stop]].append(name)
        elif name not in failures:
            is_the_users = stop in ("both changed", "changed meanwhile")
            fates["restored to your edit" if is_the_users else "partly restored"].append(name)
    # A folder that comes or goes with its files needs no line of its own.
    implied = {folder for name in (*undo.changes, *undo.repository_moves) for folder in folders_above(name)}
    for name, change in undo.changes.items():
        if name not in failures and name not in undo.stops and (name not in implied or all(change)):
            fates["restored" if change.new else "deleted"].append(name)
    moves = undo.repository_moves.items()
    fates["restored"] += (f"{target} (from {source})" for source, target in moves if source not in failures)
    return {fate: names for fate, names in fates.items() if names}


def _offer(rewind: Rewind, diff: str) -> Offer:
    count = len(rewind.turns)
    opening = rewind.turns[0].opening
    fates = _fates(rewind)
    lines = (line for advice in rewind.undo.advice for line in advice.split("\n"))
    rows = [("" if line.startswith(" ") else "left to you", line.strip()) for line in lines]
    rows += [(_to_come(fate), name) for fate, names in fates.items() for name in names]
    shown = [(fate, spelled_out(name).replace("\n", "\\n")) for fate, name in rows[:_MOST_FILES_SHOWN]]
    if len(rows) > len(shown):
        shown.append(("…", f"and {len(rows) - len(shown):,} more"))
    undone = sum(len(names) for fate, names in fates.items() if fate not in _NOT_UNDONE)
    files = Option("f", f"also undo {counted(undone, 'file')}", f"/revert {count} files @{opening.id}")
    chat = Option("c", "conversation only", f"/revert {count} chat @{opening.id}")
    title = f"Take back {counted(count, 'turn')}, from “{one_line(opening.text, 40)}”?"
    options = (files, chat) if rewind.undo.has_work else (chat,)
    return Offer(title, tuple(shown), " ".join(filter(None, (rewind.problem, rewind.caveat, _REMARK))), options, diff)


def _to_come(fate: str) -> str:
    """Nothing has happened yet."""
    for done, planned in (
        ("partly restored", "partly restore"),
        ("restored", "restore"),
        ("deleted", "delete"),
        ("kept", "keep"),
    ):
        if fate.startswith(done):
            return f"would {planned}{fate.removeprefix(done)}"
    return fate


def _outcome(rewind: Rewind) -> str:
    lines = [f"{fate.capitalize()}: {_some(names)}" for fate, names in _fates(rewind).items()]
    lines += map(plain, rewind.undo.advice)
    if kept_in := rewind.restored.kept_in:
        earlier = list(dict.fromkeys(name for name, _ in rewind.undo.earlier))
        also = f", with the versions of {_some(earlier)} that the turn overwrote," if earlier else ""
        lines.append(f"What this replaced{also} is kept in {kept_in}")
    return "\n".join(filter(None, [*lines, rewind.problem, rewind.caveat]))


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_FILES_NAMED:,} more" if len(names) > _MOST_FILES_NAMED else ""
    return ", ".join(one_line(name, 200) for name in names[:_MOST_FILES_NAMED]) + more


async def _redo(agent: Agent, arguments: list[str]) -> View:
    only_files = chosen(arguments, ("all", "files"), "all") == "files"
    async with agent.between_turns() as turn:
        outcome = _outcome(await redo(agent, turn, only_files=only_files))
    return Said(outcome or "The files are as they were before that revert.") if only_files else Redraw(outcome)


async def _clear(agent: Agent, arguments: list[str]) -> View:
    if not agent.session.conversation.messages:
        return Said("There is nothing to clear.")
    async with agent.between_turns() as turn:
        await reset(agent, turn)
    pins = " The pins still hold." if pinned(agent.session.conversation) else ""
    return Redraw(f"Nothing is deleted: /redo brings it back.{pins}")


async def _rewind(agent: Agent, arguments: list[str]) -> View:
    if arguments not in ([], ["list"]):
        return await _revert(agent, arguments)
    turns = (await agent.turns())[::-1]
    rows = tuple((str(count), one_line(past.opening.text, 200)) for count, past in enumerate(turns[:_MOST_TURNS], 1))
    return (
        Listing("Your messages, the newest first; /rewind NUMBER goes back to one", rows)
        if rows
        else Said("There is no message yet.")
    )


async def _preview(agent: Agent, rewind: Rewind) -> str:
    store = agent.features.checkpoints.store
    changes = {name: change for name, change in rewind.undo.changes.items() if not is_folder(name)}
    if store is None or not 0 < len(changes) <= _MOST_FILES_SHOWN:
        return ""
    with contextlib.suppress(CheckpointError):
        stored = {name: change for name, change in changes.items() if all(map(store.holds, change))}
        return well_formed(await store.patch(stored))
    return ""


UNDO_COMMANDS = (
    Command("revert", "[TURNS] [files|chat]", "Take back turns, and offer to undo their changes to files", _revert),
    Command("redo", "[files]", "Bring back what /revert, /clear, /compact or /pure took", _redo),
    Command("undo", "[TURNS] [files|chat]", "The same as /revert", _revert),
    Command("rewind", "[NUMBER]", "Go back to an earlier message, to edit and resend it", _rewind),
    Command("clear", "", "Start the conversation afresh; nothing is deleted", _clear),
    Command("reset", "", "The same as /clear", _clear),
)
