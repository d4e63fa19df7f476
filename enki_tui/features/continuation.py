"""Asks for the rest of a reply that the output limit cut off."""

from enki_tui.core.entries import Notice, Reply
from enki_tui.core.feature import CallModel, Feature, RunTurn
from enki_tui.core.ports import Request
from enki_tui.core.turn import Turn

_MOST_IN_A_ROW = 3
_CONTINUE_NOTICE = Notice(
    "Your reply was cut off by the output limit. Go on exactly where it stopped, with no preamble, and think less. "
    "A tool call that you had not finished did not run: send it again, in smaller parts."
)


class Continuation(Feature):
    """Tells the model to continue a truncated reply, a limited number of times in a row."""

    def __init__(self) -> None:
        self._in_a_row = 0

    def beside(self) -> Feature:
        return Continuation()

    async def wrap_turn(self, turn: Turn, proceed: RunTurn) -> None:
        self._in_a_row = 0
        try:
            await proceed()
        finally:
            turn.inbox.withdraw(_CONTINUE_NOTICE)

    async def wrap_model(self, turn: Turn, request: Request, proceed: CallModel) -> Reply:
        reply = await proceed(request)
        self._in_a_row = self._in_a_row + 1 if reply.finish == "length" else 0
        if 0 < self._in_a_row <= _MOST_IN_A_ROW:
            turn.inbox.put(_CONTINUE_NOTICE)
        return reply
