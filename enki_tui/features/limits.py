"""Ends a turn at its step or time limit."""

from dataclasses import dataclass

from enki_tui.core.entries import Reply
from enki_tui.core.errors import Halt
from enki_tui.core.feature import CallModel, Feature, RunTurn
from enki_tui.core.ports import Request
from enki_tui.core.time_limits import time_limit
from enki_tui.core.turn import Turn

_MAX_SIDE_TURN_STEPS = 30


@dataclass
class Limits(Feature):
    """The most steps and the most time that a turn may take."""

    max_steps: int = 0  # Zero means no limit.
    seconds: float | None = None

    def beside(self) -> Feature:
        return Limits(_MAX_SIDE_TURN_STEPS)

    async def wrap_turn(self, turn: Turn, proceed: RunTurn) -> None:
        try:
            async with time_limit(self.seconds) as deadline:
                await proceed()
        except TimeoutError:
            if deadline.expired():
                raise Halt("timeout") from None
            raise

    async def wrap_model(self, turn: Turn, request: Request, proceed: CallModel) -> Reply:
        if self.max_steps and turn.steps >= self.max_steps:
            raise Halt("max_steps")
        return await proceed(request)
