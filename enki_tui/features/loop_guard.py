"""Notices a model that repeats itself to no effect: first a nudge, then the end of the turn."""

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
_NUDGE = (
    "[You have made the same {what} three times with the same results. Repeating will change nothing and will end "
    "this turn: try another way, or tell the user what is in your way.]"
)


@dataclass
class _Call:
    fingerprint: int | None = None  # Of the call and its result, once it has one.


class LoopGuard(Feature):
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
        # The place is taken now, since calls that run together finish in any order.
        self._calls.append(call := _Call())
        try:
            outcome = await proceed(context)
        finally:
            call.fingerprint = id(call)  # Equal to no other.
        if not _waits(context):
            arguments = json.dumps(context.call.parsed_or_none() or context.call.arguments, sort_keys=True)
            call.fingerprint = hash((context.call.name, arguments, outcome.text))
        if any(other.fingerprint is None for other in self._calls):
            return outcome
        return self._judged(outcome, context.turn.steps)

    def _judged(self, outcome: Outcome, step: int) -> Outcome:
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
        """The length of the shortest run of calls that the latest ones repeat so many times."""
        seen = [call.fingerprint for call in self._calls]
        periods = range(1, _LONGEST_CYCLE + 1)
        return next((n for n in periods if len(seen) >= n and seen[-n * repeats :] == seen[-n:] * repeats), None)


def without_nudge(text: str) -> str:
    start, _, end = _NUDGE.partition("{what}")
    return text.rpartition(f"\n{start}")[0] if text.endswith(end) else text


def _waits(context: CallContext) -> bool:
    with contextlib.suppress(ToolError):
        return context.effects.waits
    return False
