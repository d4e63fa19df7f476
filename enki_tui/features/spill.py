"""Stores a long tool result outside the context. The model gets its start and end, and `recall` reads the rest."""

import asyncio
import io
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import IO
from weakref import WeakKeyDictionary

from enki_tui.core.feature import CallTool, Feature
from enki_tui.core.sizes import fair_share
from enki_tui.core.text import byte_size, ends, head, tail, well_formed
from enki_tui.core.tool import MAX_RESULT_BYTES, MAX_STORED_BYTES, ROOM_FOR_FOOTER, CallContext, Outcome, Step

_SMALLEST_BUDGET = 500
_ROOM_FOR_A_TEST_RUN = 16_000
_ID_LENGTH = 12
_KEPT_END = 1_000_000


def step_budget(window: int, most: int = MAX_RESULT_BYTES) -> int:
    """The bytes for a step's results: a sixteenth of the window at 4 bytes a token, or up to 3/16 of a small one."""
    return max(min(max(window // 4, min(window * 3 // 4, _ROOM_FOR_A_TEST_RUN)), most), _SMALLEST_BUDGET)


class _Shares:
    """Divides a step's budget among its calls by need. Most needs show only as the results come in."""

    def __init__(self, total: int, expected: dict[str, int | None]) -> None:
        self._free = total
        self._expected = expected  # By the id of each call that has no result yet. None if it cannot be told.
        # Early results must not starve the late ones, even if the step then goes a little over its budget.
        self._least = max(total // (2 * max(len(expected), 1)), _SMALLEST_BUDGET)

    def room(self, call_id: str) -> int:
        """The most that the call may take, if the others that cannot be told turn out to be short."""
        return self._cap(call_id, _SMALLEST_BUDGET)

    def settle(self, call_id: str, size: int, promised: int) -> int:
        """The bytes that a result of this size gets: all if it fits, and else a fair share, as it is cut anyway."""
        room = max(self.room(call_id), min(promised, self._expected.get(call_id) or 0))
        taken = size if size <= room else self._cap(call_id, self._free)
        self._free -= taken
        self._expected.pop(call_id, None)
        return taken

    def _cap(self, call_id: str, size_if_unknown: int) -> int:
        others = (size or size_if_unknown for other, size in self._expected.items() if other != call_id)
        return max(fair_share([*others, self._free], self._free), self._least) if self._free > 0 else self._least


@dataclass
class Spill(Feature):
    """Keeps each tool result within its share of the context window."""

    most_bytes: Callable[[], int]
    _shares: WeakKeyDictionary[Step, _Shares] = field(default_factory=WeakKeyDictionary, init=False)

    def _shares_of(self, context: CallContext) -> _Shares:
        if context.step not in self._shares:
            turn = context.turn
            calls = context.step.calls
            expected = {call.id: _expected_bytes(CallContext(turn, call)) for call in calls} if len(calls) > 1 else {}
            self._shares[context.step] = _Shares(step_budget(turn.model.window, self.most_bytes()), expected)
        return self._shares[context.step]

    async def wrap_tool(self, context: CallContext, proceed: CallTool) -> Outcome:
        shares = self._shares_of(context)
        promised = shares.room(context.call.id)
        outcome = await proceed(context.with_budget(promised))
        if context.calls_in_step > 1:  # A page is as long as this let it be, so a recheck needs it too.
            outcome = replace(outcome, display=outcome.display | {"budget": promised})
        text = well_formed(outcome.text)
        budget = shares.settle(context.call.id, MAX_STORED_BYTES if outcome.whole else byte_size(text), promised)
        if outcome.whole is None and byte_size(text) <= budget:
            return outcome
        with outcome.whole or _stored_form(text) as whole:
            size = whole.seek(0, io.SEEK_END)
            blob = await asyncio.to_thread(context.turn.log.blobs.put, whole)
        start, end = ends(text, budget - ROOM_FOR_FOOTER)
        left_out = f"{size - byte_size(start) - byte_size(end):,} of {size:,} bytes left out"
        mark = f'[… {left_out}. recall(id="{blob[:_ID_LENGTH]}", offset={byte_size(start)}) shows them …]'
        start = start.removesuffix("\n")
        return replace(outcome, text=f"{start}\n{mark}\n{end}", whole=None, blob=blob)


def _expected_bytes(context: CallContext) -> int | None:
    try:
        return context.tool.expected_bytes(context.args)
    except Exception:  # The call's own result reports it.
        return None


def _stored_form(text: str) -> IO[bytes]:
    if byte_size(text) > MAX_STORED_BYTES:
        gap = f"\n[The middle was not kept: at most {MAX_STORED_BYTES:,} bytes are stored.]\n"
        text = head(text, MAX_STORED_BYTES - _KEPT_END - len(gap)) + gap + tail(text, _KEPT_END)
    return io.BytesIO(text.encode())
