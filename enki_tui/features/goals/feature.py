"""Checks the goal each time that the model stops, and sends the model back while it is unmet."""

import asyncio
import contextlib
import io
import json
import re
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

from enki_tui.core.conversation import Conversation
from enki_tui.core.entries import Note, Notice, ToolResult
from enki_tui.core.errors import EnkiballError, Halt, failure_of
from enki_tui.core.events import STOP_EXPLANATIONS, Alert, Event
from enki_tui.core.feature import Feature, RunTurn
from enki_tui.core.goals import ENDS_A_GOAL, GOAL, GOAL_SUMMARY, Goal, GoalSummary
from enki_tui.core.ports import Blobs, Log
from enki_tui.core.text import inside_notice, one_line, tail, well_formed, without_middle
from enki_tui.core.turn import Turn
from enki_tui.features.goals.changes import Listing, Scanner, Version, changed
from enki_tui.features.goals.judge import judge
from enki_tui.features.goals.progress import Progress
from enki_tui.sandbox.policy import PathPolicy
from enki_tui.tools.disk import in_thread

_MOST_NAMED = 300
_OUTPUT_FOR_THE_MODEL_BYTES = 12_000
_OUTPUT_IN_THE_SUMMARY_BYTES = 2_000
_LOG = re.compile(r"\.(log|out|err|jsonl|ndjson|pid)(\.\d+)?$|(^|/)logs?/")
_RULES = (
    "Each time you stop, that is checked, and you are sent back while it does not hold. Reach it by doing the work, "
    "and not by weakening the check: the user is told which files you changed. If it cannot be reached, say why."
)


@dataclass
class _Pursuit:
    """One turn's work on one goal."""

    goal: Goal
    scanner: Scanner
    stored: dict[str, Any]  # The goal's note when this began.
    start: Listing  # The files when the goal was set.
    latest: Listing
    cost_before: float | None
    began: float = field(default_factory=time.time)
    rounds: int = 0
    summary: GoalSummary = field(default_factory=GoalSummary)
    progress: Progress = field(default_factory=Progress)
    written_by_the_check: set[str] = field(default_factory=set)

    @property
    def changed_files(self) -> list[str]:
        names = changed(self.start, self.latest)
        own = set(self.scanner.of_the_check(names, self.start))
        return [name for name in names if name not in self.written_by_the_check or (name in own and name in self.start)]


class Goals(Feature):
    """A session's goal. It holds from turn to turn, until it is met or the user ends it."""

    run_check: Callable[
        [Turn, str], Awaitable[ToolResult]
    ]  # It needs the whole agent, so it is set once that is built.

    def __init__(
        self,
        policy: PathPolicy,
        cost_of_this_run: Callable[[], Awaitable[float | None]],
        enforce_cost_limit: Callable[[Turn], Awaitable[None]],
        is_halted_by_a_hook: Callable[[], bool],
    ) -> None:
        self._is_halted_by_a_hook = is_halted_by_a_hook
        self._policy = policy
        self._cost_of_this_run = cost_of_this_run
        self._enforce_cost_limit = enforce_cost_limit
        self._log: Log | None = None
        self._unrecorded: Goal | None = None  # A session's file is not created for a goal alone.
        self._pursuit: _Pursuit | None = None
        self._results: set[str] = set()  # Of this round's calls.
        self._has_made_calls = False  # In this round.

    def beside(self) -> None:
        """The goal is the main conversation's."""

    def enter(self, log: Log) -> None:
        self._log = log
        self._unrecorded = None

    @property
    def goal(self) -> Goal:
        if self._unrecorded is not None:
            return self._unrecorded
        return Goal(str(self._stored.get("until", "")), str(self._stored.get("text", "")))

    @property
    def _stored(self) -> dict[str, Any]:
        note = self._log.conversation.notes.get(GOAL) if self._log else None
        return note.data if note else {}

    def change(self, turn: Turn, *, until: str | None = None, text: str | None = None) -> None:
        """None leaves that part as it is, and "off" ends the whole goal. A running turn follows at its next step."""
        old = self.goal
        given = {key: well_formed(part).strip() for key, part in (("until", until), ("text", text)) if part is not None}
        is_ended = any(part.lower() in ENDS_A_GOAL for part in given.values())
        new = replace(
            Goal() if is_ended else old, **{key: part for key, part in given.items() if part.lower() not in ENDS_A_GOAL}
        )
        if new != old:
            self._unrecorded = new
            if turn.log.conversation.messages:
                self._record_change(turn)

    def _record_change(self, turn: Turn) -> None:
        if self._unrecorded is not None:
            turn.record(Note(GOAL, asdict(self._unrecorded) if self._unrecorded else {}))
            self._unrecorded = None

    async def survivors(self, conversation: Conversation) -> Sequence[Note]:
        return [note] if (note := conversation.notes.get(GOAL)) and note.data else []

    async def facts(self, turn: Turn) -> Mapping[str, str]:
        if await self._follow_the_goal(turn):
            return {GOAL: inside_notice(f"The user's goal: {self.goal}. {_RULES}")}
        return {GOAL: "The earlier goal has been met or dropped."} if GOAL in turn.log.conversation.told else {}

    def observe(self, event: Event) -> None:
        if isinstance(event, ToolResult):
            self._has_made_calls = True
        if isinstance(event, ToolResult) and self._pursuit and self._pursuit.goal.text:
            self._results.add(without_middle(event.text, _OUTPUT_IN_THE_SUMMARY_BYTES))

    async def wrap_turn(self, turn: Turn, proceed: RunTurn) -> None:
        try:
            await proceed()
            while (pursuit := await self._follow_the_goal(turn)) and not await self._is_met(turn, pursuit):
                await proceed()
        except (Exception, asyncio.CancelledError) as error:
            if self._pursuit:
                with contextlib.suppress(EnkiballError):  # The turn's own error says more.
                    await self._close(turn, self._pursuit, self._pursuit.summary.reason or _reason_of(error))
            raise
        else:
            if pursuit:
                await self._close(turn, pursuit, "")
        finally:
            self._pursuit = None

    async def _follow_the_goal(self, turn: Turn) -> _Pursuit | None:
        """Begin anew if the user has changed the goal."""
        self._record_change(turn)
        goal = self.goal
        if not goal:
            self._pursuit = None
        elif self._pursuit is None or self._pursuit.goal != goal:
            self._pursuit = await self._begin(turn, goal)
        return self._pursuit

    async def _begin(self, turn: Turn, goal: Goal) -> _Pursuit:
        scanner = Scanner(self._policy, goal.until)
        stored = self._stored
        start = await asyncio.to_thread(_stored_listing, turn.log.blobs, stored.get("files"))
        latest = await in_thread(partial(scanner.scan, start or {}))
        if start is None:
            start = latest
            blob = await asyncio.to_thread(turn.log.blobs.put, io.BytesIO(json.dumps(start).encode()))
            stored = stored | {"files": blob}
            if self.goal == goal:
                turn.record(Note(GOAL, stored))
        self._results.clear()
        pursuit = _Pursuit(goal, scanner, stored, start, latest, await self._cost_of_this_run())
        pursuit.written_by_the_check.update(stored.get("written_by_the_check", ()))
        return pursuit

    async def _is_met(self, turn: Turn, pursuit: _Pursuit) -> bool:
        """If it is not, the model's inbox says why. Raises Halt if another round would be of no use."""
        goal = pursuit.goal
        pursuit.rounds += 1
        pursuit.written_by_the_check -= set(await self._scan(pursuit))
        # What changes while the model does nothing, and a log at any time, is some other program's doing.
        edited = (name for name in pursuit.changed_files if not _LOG.search(name))
        files = tuple((name, _content(pursuit.latest.get(name))) for name in edited) if self._has_made_calls else None
        complaint = output = await self._run_the_check(turn, pursuit) if goal.until else ""
        if goal.text and not complaint:
            complaint = await self._ask_the_judge(turn, pursuit)
            output = "\n".join(sorted(self._results))  # The judge words the same finding anew each time.
        self._results.clear()
        self._has_made_calls = False
        if self.goal != goal:
            turn.inbox.put(Notice("The user has changed the goal."))
        elif complaint and self._is_halted_by_a_hook():
            raise _given_up(pursuit, "A Stop hook has ended the turn.")
        elif complaint and not turn.inbox.from_user() and (why := pursuit.progress.why_stuck(files, output)):
            raise _given_up(pursuit, why)
        elif complaint:
            turn.inbox.put(Notice(inside_notice(complaint)))
        return not complaint and self.goal == goal

    async def _scan(self, pursuit: _Pursuit) -> list[str]:
        """Returns what has changed since the last scan."""
        before = pursuit.latest
        pursuit.latest = await in_thread(partial(pursuit.scanner.scan, before))
        return changed(before, pursuit.latest)

    async def _run_the_check(self, turn: Turn, pursuit: _Pursuit) -> str:
        """Returns what to tell the model, or nothing if it passes."""
        changed_by_the_model = set(pursuit.changed_files)
        result = await self.run_check(turn, pursuit.goal.until)
        pursuit.written_by_the_check |= set(await self._scan(pursuit)) - changed_by_the_model
        how = str(result.display.get("summary") or result.status)
        output = tail(result.text.replace(f"[{how}]", "").strip(), _OUTPUT_IN_THE_SUMMARY_BYTES)
        pursuit.summary = replace(pursuit.summary, check=how, check_output=output)
        if result.status == "denied":
            raise _given_up(pursuit, "The check was not allowed to run.")
        if result.ok:
            return ""
        shown = without_middle(result.text, min(_OUTPUT_FOR_THE_MODEL_BYTES, turn.model.window // 2))
        return f"You are not done: the check `{pursuit.goal.until}` fails.\n{shown}"

    async def _ask_the_judge(self, turn: Turn, pursuit: _Pursuit) -> str:
        await self._enforce_cost_limit(turn)
        is_met, reason = await judge(turn, pursuit.goal.text, pursuit.changed_files)
        pursuit.summary = replace(pursuit.summary, verdict=reason)
        if is_met:
            return ""
        turn.emit(Alert(f"The goal is not met yet: {one_line(reason, 300)}"))
        return f"You are not done. A judge who has read your calls and their results says: {reason}"

    async def _close(self, turn: Turn, pursuit: _Pursuit, why_unmet: str) -> None:
        if why_unmet:
            pursuit.written_by_the_check -= set(await self._scan(pursuit))
        stored = pursuit.stored
        costs = (stored.get("cost_usd", 0), await self._cost_of_this_run(), pursuit.cost_before)
        totals = {
            "rounds": stored.get("rounds", 0) + pursuit.rounds,
            "seconds": round(stored.get("seconds", 0) + time.time() - pursuit.began, 1),
            "cost_usd": None if None in costs else round(costs[0] + costs[1] - costs[2], 9),
        }
        names = pursuit.changed_files
        summary = replace(
            pursuit.summary,
            **asdict(pursuit.goal) | totals,
            met=not why_unmet,
            reason=why_unmet,
            files=list(map(well_formed, names[:_MOST_NAMED])),
            file_count=len(names),
            check_files=list(map(well_formed, pursuit.scanner.of_the_check(names, pursuit.start)[:_MOST_NAMED])),
        )
        if self.goal == pursuit.goal:
            written = list(map(well_formed, sorted(pursuit.written_by_the_check)[:_MOST_NAMED]))
            turn.record(Note(GOAL, stored | totals | {"written_by_the_check": written} if why_unmet else {}))
        turn.record(Note(GOAL_SUMMARY, asdict(summary)))


def _given_up(pursuit: _Pursuit, why: str) -> Halt:
    pursuit.summary = replace(pursuit.summary, reason=why)
    return Halt("unmet")


def _content(version: Version | None) -> str | None:
    return version and (version.digest or version.status)


def _reason_of(error: BaseException) -> str:
    if isinstance(error, Halt):
        if error.stop == "unmet":
            return "A Stop hook still objects."
        return error.error.message if error.error else STOP_EXPLANATIONS[error.stop]
    return (
        failure_of(error).message if isinstance(error, Exception) else "The turn was interrupted, or ran out of time."
    )


def _stored_listing(blobs: Blobs, name: object) -> Listing | None:
    if isinstance(name, str) and (file := blobs.open(name)):
        with file, contextlib.suppress(ValueError, TypeError, AttributeError):
            return {name: Version(*fields) for name, fields in json.load(file).items()}
    return None
