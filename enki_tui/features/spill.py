"""Stores a long tool result outside the context. The model gets its start and end, and `recall` reads the rest."""

import asyncio
import io
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import IO

from enki_tui.core.feature import CallTool, Feature
from enki_tui.core.text import byte_size, ends, head, tail, well_formed
from enki_tui.core.tool import MAX_RESULT_BYTES, MAX_STORED_BYTES, ROOM_FOR_FOOTER, CallContext, Outcome

_SMALLEST_BUDGET = 500
_ID_LENGTH = 12
_KEPT_END = 1_000_000


def result_budget(window: int, calls_in_step: int, most: int = MAX_RESULT_BYTES) -> int:
    """The bytes allowed for one result. A step's results share about a sixteenth of the window, at 4 bytes a token."""
    return max(min(window // 4, most) // calls_in_step, _SMALLEST_BUDGET)


@dataclass
class Spill(Feature):
    """Keeps each tool result within its share of the context window."""

    most_bytes: Callable[[], int]

    async def wrap_tool(self, context: CallContext, proceed: CallTool) -> Outcome:
        budget = result_budget(context.turn.model.window, context.calls_in_step, self.most_bytes())
        outcome = await proceed(context.with_budget(budget))
        text = well_formed(outcome.text)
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


def _stored_form(text: str) -> IO[bytes]:
    if byte_size(text) > MAX_STORED_BYTES:
        gap = f"\n[The middle was not kept: at most {MAX_STORED_BYTES:,} bytes are stored.]\n"
        text = head(text, MAX_STORED_BYTES - _KEPT_END - len(gap)) + gap + tail(text, _KEPT_END)
    return io.BytesIO(text.encode())
