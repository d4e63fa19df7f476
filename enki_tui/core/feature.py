"""The second seam: behaviour around the loop."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from enki_tui.core.conversation import Conversation
from enki_tui.core.entries import Note, Reply, UserMessage
from enki_tui.core.events import Event
from enki_tui.core.ports import Log, Request
from enki_tui.core.tool import CallContext, Outcome, Tool

if TYPE_CHECKING:
    from enki_tui.core.turn import Turn

RunTurn = Callable[[], Awaitable[None]]
CallModel = Callable[[Request], Awaitable[Reply]]
CallTool = Callable[[CallContext], Awaitable[Outcome]]


class Feature:
    """Adds behaviour to an agent. Subclass it, and override the methods that you need.

    Features form a chain, in which an earlier one wraps a later one. They run on the agent's event loop, and must not
    block it.
    """

    # Whether `wrap_model` also gets the requests outside the conversation: for summaries, titles and memories.
    wraps_side_requests = False

    def enter(self, log: Log) -> None:
        """Load any state from a session. Called when the agent is built, and when it switches to another session."""

    async def leave(self) -> None:
        """End any work on the session. Called before a switch and at shutdown, maybe twice. An exception only warns."""

    def warm_up(self) -> None:
        """Start slow work in the background. Called when a front end opens and before each turn, also after `rest`."""

    async def rest(self) -> None:
        """End all processes and connections. Called at shutdown, after `leave`. An exception is only a warning."""

    def refresh(self) -> Sequence[str]:
        """Look for changed files, and return messages for the user. The app and the REPL call it before each line."""
        return ()

    async def prepare(self, turn: Turn) -> None:
        """Get ready for a turn. Called at the start of each, before its tools and system prompt are fixed."""

    def beside(self) -> Feature | None:
        """Return the feature to use in a /btw turn or a subagent, or None. Called as each of those starts.

        They run alongside the main turn. By default they share this instance, which stays entered in the main session.
        A new instance gets its own `enter` and `leave`, with the log of that work.
        """
        return self

    def tools(self) -> Sequence[Tool[Any]]:
        """Return the tools to offer. Called for each turn; a change invalidates the provider's cache."""
        return ()

    def instructions(self) -> str:
        """Return text for the system prompt. Called for each turn; a change invalidates the provider's cache."""
        return ""

    async def facts(self, turn: Turn) -> Mapping[str, str]:
        """Return what the model should know, by topic. Called before each step; only a changed topic is sent."""
        return {}

    async def admit(self, turn: Turn, message: UserMessage) -> None:
        """Check a user's message. Called before it is recorded; an exception ends the turn, and it stays unsent."""

    async def received(self, turn: Turn, message: UserMessage) -> None:
        """Called once a user's message is recorded, before the model gets it. What is recorded now goes with it."""

    async def before_compaction(self, turn: Turn, *, by_user: bool) -> None:
        """Called before the history is compacted, automatically or by the user. An exception prevents that."""

    async def wrap_turn(self, turn: Turn, proceed: RunTurn) -> None:
        """Called once for each turn. `proceed` runs steps until the model has answered; raising `Halt` ends it."""
        await proceed()

    async def wrap_model(self, turn: Turn, request: Request, proceed: CallModel) -> Reply:
        """Called for each request to the model. `proceed` sends it, or a changed copy."""
        return await proceed(request)

    async def wrap_tool(self, context: CallContext, proceed: CallTool) -> Outcome:
        """Called for each tool call. `proceed` runs it, or a changed copy. An exception denies the call."""
        return await proceed(context)

    def observe(self, event: Event) -> None:
        """Called with each event of a turn, after the front ends have it. An exception is only a warning."""

    async def survivors(self, conversation: Conversation) -> Sequence[Note]:
        """Return the notes to carry over. Called when the history is replaced, as by a compaction."""
        return ()

    async def reminders(self, conversation: Conversation) -> Sequence[str]:
        """Return what the model must still know word for word. Called when a summary replaces its messages."""
        return ()


AnyFeature = TypeVar("AnyFeature", bound=Feature)


def feature_among(features: Sequence[Feature], kind: type[AnyFeature]) -> AnyFeature:
    return next(feature for feature in features if isinstance(feature, kind))
