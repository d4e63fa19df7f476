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
    """Override what you need. Of two features, the earlier in the agent's list wraps the later."""

    wraps_side_requests = False  # Whether wrap_model also gets the requests for summaries and titles.

    def enter(self, log: Log) -> None:
        """The agent takes up this session, as its first or in place of another."""

    async def leave(self) -> None:
        """The session is about to close: end any work on it."""

    def warm_up(self) -> None:
        """Start slow work in the background. It is called on the event loop, often, and again after `rest`."""

    async def rest(self) -> None:
        """End all processes and connections."""

    def refresh(self) -> Sequence[str]:
        """Look for changed settings or files, and say what the user should hear. Only the app and the REPL ask."""
        return ()

    async def prepare(self, turn: Turn) -> None:
        """Before a turn's tools and system prompt are fixed."""

    def beside(self) -> Feature | None:
        """What stands in for this feature in a /btw turn, which may run at the same time as another."""
        return self

    def tools(self) -> Sequence[Tool[Any]]:
        """Asked for each turn. A change breaks the cached prefix."""
        return ()

    def instructions(self) -> str:
        """Text for the system prompt, which is frozen when the session starts."""
        return ""

    async def facts(self, turn: Turn) -> Mapping[str, str]:
        """What the model should know now, by topic. Asked before each step, and told only when it has changed."""
        return {}

    async def admit(self, turn: Turn, message: UserMessage) -> None:
        """Before the user's message is recorded. An exception ends the turn, and leaves the message unsent."""

    async def before_compaction(self, turn: Turn, *, by_user: bool) -> None:
        """An exception prevents it."""

    async def wrap_turn(self, turn: Turn, proceed: RunTurn) -> None:
        await proceed()

    async def wrap_model(self, turn: Turn, request: Request, proceed: CallModel) -> Reply:
        return await proceed(request)

    async def wrap_tool(self, context: CallContext, proceed: CallTool) -> Outcome:
        """An exception here denies the call."""
        return await proceed(context)

    def observe(self, event: Event) -> None:
        """An exception here is a warning."""

    async def survivors(self, conversation: Conversation) -> Sequence[Note]:
        """The notes to carry over when the history is replaced."""
        return ()

    async def reminders(self, conversation: Conversation) -> Sequence[str]:
        """What the model must still know, word for word, once its messages have given way to a summary."""
        return ()


AnyFeature = TypeVar("AnyFeature", bound=Feature)


def feature_among(features: Sequence[Feature], kind: type[AnyFeature]) -> AnyFeature:
    return next(feature for feature in features if isinstance(feature, kind))
