"""Tells a model that stops too early what it has left open, once. Nobody is there to type "go on"."""

from collections.abc import Callable, Mapping, Sequence

from enki_tui.core.conversation import Conversation
from enki_tui.core.entries import Notice
from enki_tui.core.feature import Feature, RunTurn
from enki_tui.core.text import head, inside_notice
from enki_tui.core.turn import Turn

_PLAN = "plan"
_ENDING = "Your next reply without a call replaces your last one, so make it complete."


class LooseEnds(Feature):
    """Speaks of the plan once in a turn, and of each background command once."""

    def __init__(
        self,
        applies: Callable[[], bool],
        open_steps: Callable[[Conversation], Sequence[str]],
        running_commands: Callable[[], Mapping[str, str]],
        fate_of_commands: str,
    ) -> None:
        self._applies = applies
        self._open_steps = open_steps
        self._running_commands = running_commands
        self._fate_of_commands = fate_of_commands
        self.is_unattended = False  # The app was started with --detach, and nobody has looked at it yet.
        self._turn: Turn | None = None
        self._told: set[str] = set()

    def beside(self) -> None:
        """A subagent reports to its parent, who can send it back."""

    async def wrap_turn(self, turn: Turn, proceed: RunTurn) -> None:
        if turn is not self._turn:  # A goal or a Stop hook comes through here once for each round.
            self._turn = turn
            self._told.clear()
        await proceed()
        while (self._applies() or self.is_unattended) and (sentences := self._untold(turn)):
            turn.inbox.put(Notice(inside_notice("\n".join([*sentences, _ENDING]))))
            await proceed()

    def _untold(self, turn: Turn) -> list[str]:
        sentences = []
        steps = self._open_steps(turn.log.conversation)
        if steps and _PLAN not in self._told:
            self._told.add(_PLAN)
            sentences.append(
                f"You stopped with your plan open: {head('; '.join(steps), 1_000)}. Nobody will prompt you. "
                "Do these steps, mark those that are done, or say why they cannot be done."
            )
        commands = {task_id: title for task_id, title in self._running_commands().items() if task_id not in self._told}
        if commands and self._applies():  # Otherwise the end of a command starts another turn.
            self._told.update(commands)
            listed = head("; ".join(f"{task_id}: {title}" for task_id, title in commands.items()), 1_000)
            sentences.append(
                f"You stopped while a background command still runs ({listed}). {self._fate_of_commands} "
                "If you need its result, wait for it: call task with action output and wait_sec."
            )
        return sentences
