"""Keeps a sandbox ready between the commands of a turn."""

from dataclasses import dataclass

from enki_tui.core.feature import Feature, RunTurn
from enki_tui.core.turn import Turn
from enki_tui.sandbox.sandbox import Sandbox


@dataclass
class SandboxPrewarm(Feature):
    """Keeps a standby sandbox during a turn, so that commands start sooner."""

    sandbox: Sandbox

    def beside(self) -> None:
        """Disabled in subagents: each would hold an idle sandbox."""

    async def wrap_turn(self, turn: Turn, proceed: RunTurn) -> None:
        async with self.sandbox.standby.wanted():
            await proceed()
