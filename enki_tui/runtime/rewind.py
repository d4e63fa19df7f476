"""Takes turns back, with or without their changes to files, and brings them back again."""

import asyncio
import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from enki_tui.agent.agent import Agent
from enki_tui.core.entries import History, Message, Note, Notice, UserMessage
from enki_tui.core.errors import ConfigError
from enki_tui.core.history import branch_history
from enki_tui.core.text import head, inside_notice, one_line
from enki_tui.core.timeline import PastTurn, on_the_line
from enki_tui.core.turn import Turn
from enki_tui.core.waiting import to_the_end
from enki_tui.features.checkpoints import Checkpoints
from enki_tui.features.checkpoints.feature import revert_span
from enki_tui.features.checkpoints.git import CheckpointError
from enki_tui.features.checkpoints.restore import Restored
from enki_tui.features.checkpoints.spans import PARTIAL, Span, spans_in, written_in
from enki_tui.features.checkpoints.undo import Undo, plan_undo

NO_CHECKPOINT = (
    "Some changes have no checkpoint here: those were off, failed or are pruned, or the turn ran in another folder."
)


@dataclass
class Rewind:
    """The turns that a revert takes back, and what it does to files."""

    turns: Sequence[PastTurn] = ()
    undo: Undo = field(default_factory=Undo)
    problem: str = ""  # Why the changes to files are not known, or not all of them.
    restored: Restored = field(default_factory=Restored)
    caveat: str = ""  # What may have changed besides, with no record of it.

    def not_undone(self, *, files: bool) -> list[str]:
        undo = self.undo
        left = self.restored.failures if files else [*undo.changes, *undo.repository_moves]
        kept = list(dict.fromkeys([*undo.stops, *undo.lost, *left]))
        return [*kept, "any that commands changed"] if self.problem else kept

    def what_is_left(self, *, files: bool) -> str:
        """For the model, or for a program's log. Empty if all is as it was."""
        kept = self.not_undone(files=files)
        sentences = [f"These files are not as they were: {head(', '.join(kept), 2_000)}"] if kept else []
        return "\n".join([*sentences, *self.undo.advice])


def spans_of(turns: Sequence[PastTurn]) -> list[Span]:
    spans = (span for past in turns for span in spans_in(past.entries))
    return [span for span in spans if span.data.get(PARTIAL) or not span.data.get("undo")]


def background_caveat(agent: Agent, since: int) -> str:
    """Checkpoints cannot tell what a command changes between turns from the user's own edits."""
    tasks = [task for task in agent.features.tasks.all.values() if task.outlasted_turn > since]
    named = head(", ".join(f"{task.id} ({one_line(task.title, 40)})" for task in tasks), 200)
    return f"This leaves out whatever {named} changed between turns; /diff HEAD has it." if tasks else ""


async def idle_checkpoints(agent: Agent, turn: Turn) -> Checkpoints:
    if working := agent.features.tasks.live("agent"):
        raise ConfigError(f"The subagent {working[0].label} is still at work. Wait for it, or use /tasks stop all.")
    checkpoints = agent.features.checkpoints
    await checkpoints.close_open_span(turn)
    return checkpoints


async def plan_revert(agent: Agent, turn: Turn, count: int) -> Rewind:
    """What taking back so many turns would do. The workspace is not changed."""
    agent.check_workspace()
    checkpoints = await idle_checkpoints(agent, turn)
    turns = (await agent.turns())[-count:]
    if not turns:
        raise ConfigError("There is no turn to take back.")
    rewind = await _planned(checkpoints, spans_of(turns))
    rewind.turns = turns
    rewind.caveat = background_caveat(agent, turns[0].opening.id)
    since = takewhile(lambda entry: entry.id > turns[0].opening.id, on_the_line(agent.record.backwards()))
    written = set(await asyncio.to_thread(written_in, since)) - rewind.undo.known
    paths = agent.permissions.paths
    unstored = (name for name in written if not paths.is_scratch(paths.resolve(name)))
    for name in sorted(unstored):
        rewind.undo.stops.setdefault(name, "not stored")
    return rewind


async def revert(agent: Agent, turn: Turn, rewind: Rewind, *, files: bool) -> None:
    async def carry_out() -> None:
        data: dict[str, Any] = {"turns": len(rewind.turns)}
        async with contextlib.AsyncExitStack() as stack:
            if files and rewind.undo.has_work:
                undoing = agent.features.checkpoints.undoing(turn, rewind.undo, ends_with_history=True)
                rewind.restored = await stack.enter_async_context(undoing)
                data["files"] = revert_span(rewind.restored)
            told = _notice("The user took back later turns.", rewind, files=files)
            await _go_to(agent, turn, rewind.turns[0].entries[0].parent, "revert", data, told)

    await to_the_end(carry_out())


async def reset(agent: Agent, turn: Turn) -> None:
    await idle_checkpoints(agent, turn)
    await branch_history(turn, 0, (), "reset", {})


async def redo(agent: Agent, turn: Turn, *, only_files: bool) -> Rewind:
    """Undo the last revert, reset, purge or manual compaction, with what it did to files."""
    agent.check_workspace()
    taken_back = await asyncio.to_thread(_last_taken_back, agent, only_files)
    if taken_back is None:
        advice = "" if only_files else " After a new message, /redo files still undoes what a revert did to files."
        raise ConfigError(f"There is nothing to bring back.{advice}")
    checkpoints = await idle_checkpoints(agent, turn)
    rewind = await _planned(checkpoints, [Span(span)] if (span := taken_back.data.get("files")) else [])

    async def carry_out() -> None:
        async with contextlib.AsyncExitStack() as stack:
            if rewind.undo.has_work:
                undoing = checkpoints.undoing(turn, rewind.undo, ends_with_history=not only_files)
                rewind.restored = await stack.enter_async_context(undoing)
            if not only_files:
                told = _notice("The user took back turns and then brought them back.", rewind, files=True)
                await _go_to(agent, turn, taken_back.id - 1, "redo", {}, told)

    await to_the_end(carry_out())
    return rewind


def _notice(opening: str, rewind: Rewind, *, files: bool) -> list[Notice]:
    left = rewind.what_is_left(files=files)
    if rewind.undo.advice:
        left += "\nThe user has these commands too. Run them only if asked to."
    return [Notice(inside_notice(f"{opening} {left}"))] if left else []


def _last_taken_back(agent: Agent, with_files: bool) -> History | None:
    for entry in on_the_line(agent.record.backwards()):
        if isinstance(entry, UserMessage) and not with_files:
            break
        if not isinstance(entry, History) or entry.in_turn or entry.reason == "redo":
            continue
        if "files" in entry.data or not with_files:
            return entry
    return None


async def _planned(checkpoints: Checkpoints, spans: Sequence[Span]) -> Rewind:
    try:
        undo = await plan_undo(checkpoints.store, spans) if checkpoints.store else Undo(lost_spans=len(spans))
    except CheckpointError as error:
        return Rewind(problem=f"The checkpoints cannot be used: {error}.")
    return Rewind(undo=undo, problem=NO_CHECKPOINT if undo.lost_spans else "")


async def _go_to(
    agent: Agent, turn: Turn, entry: int, reason: str, data: dict[str, Any], more: Sequence[Message]
) -> None:
    then = await asyncio.to_thread(agent.record.conversation_at, entry)
    notes = (note for note in then.entries if isinstance(note, Note))
    await branch_history(turn, entry, [*notes, *then.preamble, *then.messages, *more], reason, data)
