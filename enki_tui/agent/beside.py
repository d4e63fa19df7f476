"""Work beside the conversation: a question that leaves no trace in it, and a command that the user runs."""

import json
import secrets
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from enki_tui.agent.agent import Agent, Opening
from enki_tui.core.conversation import Conversation
from enki_tui.core.entries import (
    History,
    Image,
    Note,
    Notice,
    Reply,
    SideRequest,
    ToolCall,
    ToolResult,
    TurnEnd,
    UserMessage,
)
from enki_tui.core.events import USER_COMMAND, Alert, Emit, Event, ToolOutput, ToolStarted
from enki_tui.core.feature import Feature
from enki_tui.core.inbox import Inbox
from enki_tui.core.loop import run_turn
from enki_tui.core.ports import AnyEntry
from enki_tui.core.scheduler import run_calls
from enki_tui.core.side_requests import side_request
from enki_tui.core.text import inside_notice, well_formed
from enki_tui.core.turn import Turn
from enki_tui.features.audit import Audit
from enki_tui.features.flow import FlowControl
from enki_tui.features.permissions import Gate
from enki_tui.features.spill import Spill
from enki_tui.sessions.session import Session

_COMMAND_SECONDS = 3600
_LONGEST_ANSWER = 20_000
_BTW = "The user asks this on the side. Answer it briefly, and do not go on with the main task."


class InMemoryLog:
    """A copy of the conversation that is written nowhere."""

    def __init__(self, session: Session) -> None:
        self.path, self.blobs, self._last_id = session.path, session.blobs, session.last_id
        self.conversation = Conversation([History(session.conversation.settled(), "copy")])

    def append(self, entry: AnyEntry, parent: int | None = None) -> AnyEntry:
        self._last_id += 1
        self.conversation.apply(entry := replace(entry, id=self._last_id))
        return entry

    def sync(self) -> None:
        """There is nothing to keep."""


async def ask_beside(
    agent: Agent,
    question: str,
    listener: Emit,
    *,
    context: str = "",
    images: Sequence[Image] = (),
    outer: Sequence[Feature] = (),
) -> TurnEnd:
    """With the conversation and the tools, also while a turn runs. Only its cost is recorded."""

    def hear(event: Event) -> None:
        _count(agent, "btw", event)
        listener(event)

    inbox = Inbox()
    inbox.put(Notice(f"{_BTW}\n{inside_notice(context)}".strip()))
    inbox.put(UserMessage(well_formed(question), tuple(images)))
    features = [Opening(agent), *outer, *filter(None, (feature.beside() for feature in agent.features))]
    agent.warm_up()
    return await run_turn(Turn(InMemoryLog(agent.session), agent.model, agent.tools, features, inbox, hear))


async def ask_quietly(agent: Agent, purpose: str, system: str, text: str) -> str:
    """Without the conversation, of the fast model if there is one. Only its cost is recorded."""
    flow, model = agent.feature(FlowControl), agent.models.of_role("fast") or agent.model
    turn = Turn(InMemoryLog(agent.session), model, {}, [flow], Inbox(), partial(_count, agent, purpose))
    return (await side_request(turn, model, purpose, system, text, _LONGEST_ANSWER)).text


def _count(agent: Agent, purpose: str, event: Event) -> None:
    if isinstance(event, Reply | SideRequest):
        used = SideRequest(purpose, event.model, event.usage)
        (agent.aside().record if agent.session.started else agent.aside().emit)(used)


async def run_for_user(agent: Agent, command: str) -> None:
    """Under the same rights as the model's commands. The model is told of it with the next message."""
    arguments = json.dumps({"command": well_formed(command), "timeout_sec": _COMMAND_SECONDS})
    call = ToolCall(secrets.token_hex(8), "run_command", arguments)

    def hear(event: Event) -> None:
        if isinstance(event, ToolResult):
            outcome = {"text": event.text, "status": event.status, "summary": event.display.get("summary", "")}
            turn.record(Note(USER_COMMAND, {"call_id": call.id, **outcome}))
            told = f"The user ran this command themselves:\n{command}\nIts output:\n{event.text}"
            turn.record(Notice(inside_notice(told)))
            turn.record(TurnEnd("done"))
        elif isinstance(event, ToolStarted | ToolOutput | Alert):
            turn.emit(event)

    agent.check_workspace()
    async with agent.between_turns() as turn:
        if agent.permissions.sandboxed:
            await agent.sandbox.probe()
        turn.record(Note(USER_COMMAND, {"call_id": call.id, "command": command}))
        features = [agent.feature(Spill), replace(agent.feature(Audit), caller="user"), agent.feature(Gate)]
        await run_calls(Turn(InMemoryLog(agent.session), agent.model, agent.tools, features, Inbox(), hear), [call])
