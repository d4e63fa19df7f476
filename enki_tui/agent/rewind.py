"""Takes turns back, with or without their changes to files, and brings them back again."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from enki_tui.agent.agent import Agent
from enki_tui.core.entries import History, Message, Note, Notice, UserMessage
from enki_tui.core.errors import ConfigError
from enki_tui.core.history import branch_history
from enki_tui.core.text import head
from enki_tui.core.timeline import PastTurn, on_the_line
from enki_tui.core.turn import Turn
from enki_tui.features.checkpoints import Checkpoints
from enki_tui.features.checkpoints.feature import spans_in, written_in
from enki_tui.features.checkpoints.git import CheckpointError
from enki_tui.features.checkpoints.undo import Span, Undo, plan_undo
from enki_tui.features.tasks import Tasks

NO_CHECKPOINT = "Some changes have no checkpoint here: those were off or are pruned, or the turn ran in another folder."


@dataclass
class Rewind:
    turns: Sequence[PastTurn] = ()
    undo: Undo = field(default_factory=Undo)
    trouble: str = ""  # Why the changes to files are not known, or not all of them.
    failures: dict[str, str] = field(default_factory=dict)

    def not_undone(self, *, files: bool) -> list[str]:
        undo = self.undo
        kept = [*undo.conflicts, *undo.left_out, *undo.lost, *undo.spared, *(self.failures if files else undo.changes)]
        return kept + ["any that commands changed"] * bool(self.trouble)


async def _settled(agent: Agent, turn: Turn) -> Checkpoints:
    if working := agent.feature(Tasks).live("agent"):
        raise ConfigError(f"The subagent {working[0].label} is still at work. Wait for it, or use /tasks stop all.")
    checkpoints = agent.feature(Checkpoints)
    await checkpoints.settle(turn)
    return checkpoints


async def plan_revert(agent: Agent, turn: Turn, count: int) -> Rewind:
    """What taking back so many turns would do. The workspace is not changed."""
    checkpoints = await _settled(agent, turn)
    turns = (await agent.turns())[-count:]
    if not turns:
        raise ConfigError("There is no turn to take back.")
    spans = [span for past in turns for span in spans_in(past.entries) if not span.get("undo")]
    rewind = await _planned(checkpoints, spans)
    rewind.turns = turns
    since = takewhile(lambda entry: entry.id > turns[0].opening.id, on_the_line(agent.record.backwards()))
    written, paths = set(await asyncio.to_thread(written_in, since)) - rewind.undo.stored, agent.rights.paths
    unstored = (name for name in written if not paths.is_scratch(paths.resolve(name)))
    rewind.undo.left_out = sorted({*rewind.undo.left_out, *unstored})
    return rewind


async def revert(agent: Agent, turn: Turn, rewind: Rewind, *, files: bool) -> None:
    data: dict[str, Any] = {"turns": len(rewind.turns)}
    if files and rewind.undo.changes:
        data["files"], rewind.failures = await agent.feature(Checkpoints).undo(turn, rewind.undo)
    kept = rewind.not_undone(files=files)
    told = f"The user took back later turns, but these files are not as they were: {head(', '.join(kept), 1_000)}"
    await _go_to(agent, turn, rewind.turns[0].entries[0].parent, "revert", data, [Notice(told)] * bool(kept))


async def reset(agent: Agent, turn: Turn) -> None:
    await _settled(agent, turn)
    await branch_history(turn, 0, (), "reset", {})


async def redo(agent: Agent, turn: Turn, *, only_files: bool) -> Rewind:
    """Undo the last revert, reset, purge or manual compaction, with what it did to files."""
    taken_back = await asyncio.to_thread(_last_taken_back, agent, only_files)
    if taken_back is None:
        advice = " After a new message, /redo files still undoes what a revert did to files." * (not only_files)
        raise ConfigError(f"There is nothing to bring back.{advice}")
    checkpoints = await _settled(agent, turn)
    rewind = await _planned(checkpoints, [span] if (span := taken_back.data.get("files")) else [])
    if rewind.undo.changes:
        _, rewind.failures = await checkpoints.undo(turn, rewind.undo)
    if not only_files:
        await _go_to(agent, turn, taken_back.id - 1, "redo", {}, [])
    return rewind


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
        return Rewind(trouble=f"The checkpoints cannot be used: {error}.")
    return Rewind(undo=undo, trouble=NO_CHECKPOINT * bool(undo.lost_spans))


async def _go_to(
    agent: Agent, turn: Turn, entry: int, reason: str, data: dict[str, Any], more: Sequence[Message]
) -> None:
    then = await asyncio.to_thread(agent.record.conversation_at, entry)
    notes = (note for note in then.entries if isinstance(note, Note))
    await branch_history(turn, entry, [*notes, *then.preamble, *then.messages, *more], reason, data)
