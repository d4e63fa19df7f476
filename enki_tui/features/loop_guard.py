"""Detects a model that repeats the same calls with the same results. It nudges the model, then ends the turn."""

import contextlib
import json
from collections import deque
from dataclasses import dataclass, replace

from enki_tui.core.errors import Halt, ToolError
from enki_tui.core.feature import CallTool, Feature, RunTurn
from enki_tui.core.tool import CallContext, Outcome
from enki_tui.core.turn import Turn

_REPEATS = 3
_LONGEST_CYCLE = 6
# A frozen format marker: `without_nudge` finds the nudge in stored results by this text.
_NUDGE = (
    "[You have made the same {what} three times with the same results. Repeating will change nothing and will end "
    "this turn: try another way, or tell the user what is in your way.]"
)


@dataclass
class _Call:
    fingerprint: int | None = None  # A hash of the call and its result. None while the call is running.


class LoopGuard(Feature):
    """Watches a turn's recent tool calls for a repeating cycle."""

    def __init__(self) -> None:
        self._calls: deque[_Call] = deque(maxlen=_LONGEST_CYCLE * (_REPEATS + 1))
        self._nudged_in_step: int | None = None

    def beside(self) -> Feature:
        return LoopGuard()

    async def wrap_turn(self, turn: Turn, proceed: RunTurn) -> None:
        self._calls.clear()
        self._nudged_in_step = None
        await proceed()

    async def wrap_tool(self, context: CallContext, proceed: CallTool) -> Outcome:
        # Append before running, to keep the call order: concurrent calls finish in any order.
        call = _Call()
        self._calls.append(call)
        try:
            outcome = await proceed(context)
        finally:
            call.fingerprint = id(call)  # Unique, so a call that raised or only waits never counts as a repeat.
        if not _waits(context):
            arguments = json.dumps(context.call.parsed_or_none() or context.call.arguments, sort_keys=True)
            call.fingerprint = hash((context.call.name, arguments, outcome.text))
        if any(other.fingerprint is None for other in self._calls):
            return outcome
        return self._nudge_or_halt(outcome, context.turn.steps)

    def _nudge_or_halt(self, outcome: Outcome, step: int) -> Outcome:
        period = self._period(_REPEATS)
        if period is None:
            self._nudged_in_step = None
        elif self._nudged_in_step is None:
            self._nudged_in_step = step
            nudge = _NUDGE.format(what="call" if period == 1 else f"{period} calls")
            return replace(outcome, text=f"{outcome.text}\n{nudge}")
        elif step > self._nudged_in_step and self._period(_REPEATS + 1):
            return replace(outcome, halt=outcome.halt or Halt("loop"))
        return outcome

    def _period(self, repeats: int) -> int | None:
        """The length of the shortest cycle that the latest calls repeat `repeats` times, or None."""
        seen = [call.fingerprint for call in self._calls]
        for length in range(1, min(_LONGEST_CYCLE, len(seen)) + 1):
            if seen[-length * repeats :] == seen[-length:] * repeats:
                return length
        return None


def without_nudge(text: str) -> str:
    start, _, end = _NUDGE.partition("{what}")
    return text.rpartition(f"\n{start}")[0] if text.endswith(end) else text


def _waits(context: CallContext) -> bool:
    with contextlib.suppress(ToolError):
        return context.effects.waits
    return False
