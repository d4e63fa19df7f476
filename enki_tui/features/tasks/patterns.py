"""Multi-agent patterns that shape one turn: a team, a handoff, and replicas."""

from collections.abc import Callable
from dataclasses import dataclass, field

from enki_tui.core.entries import Notice, Reply, Text, UserMessage
from enki_tui.core.errors import ConfigError, ToolError
from enki_tui.core.events import Alert, TextDelta
from enki_tui.core.feature import CallModel, Feature, RunTurn
from enki_tui.core.ports import Request
from enki_tui.core.text import inside_notice
from enki_tui.core.turn import Turn
from enki_tui.features.tasks.board import tasks_of
from enki_tui.features.tasks.delegation import Assignment, Delegation
from enki_tui.features.tasks.replicas import MOST_REPLICAS, Consensus, replicate

_LEAD = (
    "The user wants a team on the next message, and you lead it. Look only as far as you need to split the work into "
    "parts that do not touch the same files. Give each part to a specialist with the agent tool, all in one step, each "
    "with the fitting role and a prompt that stands alone. Then check their reports against each other, and conclude."
)
_NO_TEAM = "You have handed nothing out. The user asked for a team: call agent now for each part, then conclude."
_BRIEF = (
    "The user hands the work over to the role {role}, which will see nothing but your next reply and their next "
    "message. Do no more of the work. Write that reply as a brief: the goal, what the user has laid down, what is done "
    "and known (with paths), and what is left."
)


@dataclass
class Pattern:
    """The base of the patterns. A pattern can act before the model's answer, instead of it, or after it."""

    delegation: Delegation

    def opening(self) -> str:
        """What the model is told before the user's message."""
        return ""

    async def answer_instead_of_model(self, turn: Turn, message: str) -> str | None:
        return None

    async def after_answer(self, turn: Turn, message: str, proceed: RunTurn) -> None:
        pass

    def _check_role(self, name: str) -> None:
        try:
            self.delegation.role(name)
        except ToolError as error:
            raise ConfigError(str(error)) from None


@dataclass
class Team(Pattern):
    """Tells the model to lead a team of subagents, and reminds it if it starts none."""

    def __post_init__(self) -> None:
        self._check_role("")

    def opening(self) -> str:
        return _LEAD

    async def after_answer(self, turn: Turn, message: str, proceed: RunTurn) -> None:
        if turn.steps == 1 and not tasks_of(turn).live("agent"):
            turn.inbox.put(Notice(_NO_TEAM))
            await proceed()


@dataclass
class Handoff(Pattern):
    """Has the model write a brief, from which a subagent takes over the turn."""

    role: str

    def __post_init__(self) -> None:
        self._check_role(self.role)

    def opening(self) -> str:
        return _BRIEF.format(role=self.delegation.role(self.role).name)

    async def after_answer(self, turn: Turn, message: str, proceed: RunTurn) -> None:
        brief = turn.log.conversation.messages[-1]
        role = self.delegation.role(self.role)
        assert isinstance(brief, Reply)
        prompt = f"You take over from another agent. Its brief:\n\n{brief.text}\n\nThe user says: {message}"
        turn.emit(Alert(f"{role.name} takes over. /agents shows its work."))
        task = self.delegation.start(turn, Assignment(prompt, role, title=message))
        outcome = await tasks_of(turn).finish(task)
        ending = outcome.text.removeprefix(task.report).strip()
        turn.record(Notice(inside_notice(f"{role.name} took over, and its report follows.\n{ending}")))
        # Show the user the ending too if the run failed, or if it lists a worktree's changes.
        is_whole = outcome.status == "ok" and task.report and not role.worktree
        turn.record(_stream_reply(turn, task.report if is_whole else f"{task.report}\n\n{ending}".strip()))
        if task.halt:
            raise task.halt


@dataclass
class Replication(Pattern):
    """Answers with the consensus of several independent subagents."""

    count: int
    with_context: bool = True
    result: Consensus | None = None

    def __post_init__(self) -> None:
        self._check_role("")
        if not 2 <= self.count <= MOST_REPLICAS:
            raise ConfigError(f"There can be from 2 to {MOST_REPLICAS} replicas.")

    async def answer_instead_of_model(self, turn: Turn, message: str) -> str | None:
        if self.result:
            return None
        has_context = any(isinstance(earlier, Reply) for earlier in turn.log.conversation.messages)
        assignment = Assignment(message, self.delegation.role(""), fork=has_context and self.with_context)
        self.result = await replicate(self.delegation, turn, assignment, self.count, or_halt=True)
        return self.result.text


@dataclass
class Patterns(Feature):
    """Applies a planned pattern to the turn of its message. If that message is never sent, no turn is affected."""

    _planned: tuple[str, Pattern] | None = None
    _running: tuple[str, Pattern] | None = field(default=None, init=False)

    def plan(self, message: str, pattern: Pattern) -> Callable[[], None]:
        """Plan a pattern for the turn that `message` starts. Returns a function that cancels the plan."""
        self._planned = message, pattern
        return lambda: setattr(self, "_planned", None)

    def beside(self) -> None:
        """Disabled in subagents and side turns: a pattern is for the main conversation's next turn."""

    async def admit(self, turn: Turn, message: UserMessage) -> None:
        if self._planned and self._planned[0] == message.text:
            self._running = self._planned
            self._planned = None
            _, pattern = self._running
            if opening := pattern.opening():
                turn.record(Notice(opening))

    async def wrap_turn(self, turn: Turn, proceed: RunTurn) -> None:
        try:
            await proceed()
            if self._running:
                message, pattern = self._running
                await pattern.after_answer(turn, message, proceed)
        finally:
            self._running = None

    async def wrap_model(self, turn: Turn, request: Request, proceed: CallModel) -> Reply:
        if self._running:
            message, pattern = self._running
            text = await pattern.answer_instead_of_model(turn, message)
            if text is not None:
                return _stream_reply(turn, text)
        return await proceed(request)


def _stream_reply(turn: Turn, text: str) -> Reply:
    turn.emit(TextDelta(text))
    return Reply((Text(text),), turn.model.name)
