"""Requests outside any turn, such as for a title. Only their cost is recorded in the session."""

from dataclasses import replace
from functools import partial

from enki_tui.agent.agent import Agent
from enki_tui.agent.chains import background_request_chain
from enki_tui.core.conversation import Conversation
from enki_tui.core.entries import History, Reply, SideRequest
from enki_tui.core.events import Event
from enki_tui.core.inbox import Inbox
from enki_tui.core.ports import AnyEntry
from enki_tui.core.side_requests import side_request
from enki_tui.core.turn import Turn
from enki_tui.sessions.session import Session


class InMemoryLog:
    """A copy of the conversation that is written nowhere."""

    def __init__(self, session: Session) -> None:
        self.path = session.path
        self.blobs = session.blobs
        self.conversation = Conversation([History(session.conversation.settled(), "copy")])
        self._last_id = session.last_id

    def append(self, entry: AnyEntry, parent: int | None = None) -> AnyEntry:
        self._last_id += 1
        entry = replace(entry, id=self._last_id)
        self.conversation.apply(entry)
        return entry

    def sync(self) -> None:
        """There is nothing to keep."""


async def ask_in_background(agent: Agent, purpose: str, system: str, text: str, most_bytes: int) -> str:
    """Ask the background model, without the conversation."""
    model = agent.background_model
    chain = background_request_chain(agent.features)
    turn = Turn(InMemoryLog(agent.session), model, {}, chain, Inbox(), partial(record_cost, agent, purpose))
    return (await side_request(turn, model, purpose, system, text, most_bytes)).text


def record_cost(agent: Agent, purpose: str, event: Event) -> None:
    """Record in the session what a request used, when the request itself went to an in-memory log."""
    if not isinstance(event, Reply | SideRequest):
        return
    usage = SideRequest(purpose, event.model, event.usage)
    if agent.session.started:
        agent.as_turn().record(usage)
    else:  # A session's file is not created for this alone.
        agent.as_turn().emit(usage)
