"""Work beside the conversation: a question that leaves no trace in it, and a command that the user runs."""

import json
import secrets
from dataclasses import replace

from enki_tui.agent.agent import Agent, Opening
from enki_tui.core.conversation import Conversation
from enki_tui.core.entries import History, Note, Notice, Reply, SideRequest, ToolCall, ToolResult, TurnEnd, UserMessage
from enki_tui.core.events import USER_COMMAND, Alert, Emit, Event, ToolOutput, ToolStarted
from enki_tui.core.feature import Feature
from enki_tui.core.inbox import Inbox
from enki_tui.core.loop import run_turn
from enki_tui.core.ports import AnyEntry
from enki_tui.core.scheduler import run_calls
from enki_tui.core.text import well_formed
from enki_tui.core.turn import Turn
from enki_tui.features.compaction import Compaction
from enki_tui.features.fallback import Fallback
from enki_tui.features.limits import Limits
from enki_tui.features.loop_guard import LoopGuard
from enki_tui.features.permissions import Gate
from enki_tui.features.pins import Pins
from enki_tui.features.retry import Retry
from enki_tui.features.spending import CostLimit
from enki_tui.features.spill import Spill
from enki_tui.features.surroundings import Surroundings
from enki_tui.features.written_calls import WrittenCalls
from enki_tui.sessions.session import Session

_BTW_STEPS = 30
_COMMAND_SECONDS = 3600
_BTW = "The user asks this on the side. Answer it briefly, and do not go on with the main task."
_SHARED = (WrittenCalls, Fallback, Retry, Surroundings, Pins, Spill, Gate)  # These keep nothing from step to step.


class _Scribble:
    """A copy of the conversation that is written nowhere."""

    def __init__(self, session: Session) -> None:
        self.path, self.blobs, self._last_id = session.path, session.blobs, session.last_id
        live = session.conversation
        messages = list(live.messages)
        while live.unanswered and not isinstance(messages.pop(), Reply):  # The running step is not over.
            pass
        entries = (*filter(None, [live.prefix]), *live.notes.values(), *live.preamble, *messages)
        self.conversation = Conversation([History(entries, "copy")])

    def append(self, entry: AnyEntry, parent: int | None = None) -> AnyEntry:
        self._last_id += 1
        self.conversation.apply(entry := replace(entry, id=self._last_id))
        return entry

    def sync(self) -> None:
        """There is nothing to keep."""


async def ask_beside(agent: Agent, question: str, listener: Emit) -> TurnEnd:
    """With the conversation and the tools, also while a turn runs. Only its cost is recorded."""

    def hear(event: Event) -> None:
        if isinstance(event, Reply | SideRequest):
            used = SideRequest("btw", event.model, event.usage)
            (agent.aside().record if agent.session.started else agent.aside().emit)(used)
        listener(event)

    inbox = Inbox()
    inbox.put(Notice(_BTW))
    inbox.put(UserMessage(well_formed(question)))
    features: list[Feature] = [Opening(agent), Limits(_BTW_STEPS), CostLimit(agent.spending)]
    for feature in agent.features:
        if isinstance(feature, Compaction):
            features.append(Compaction(feature.settings))
        elif isinstance(feature, LoopGuard):
            features.append(LoopGuard())
        elif isinstance(feature, _SHARED):
            features.append(feature)
    agent.warm_up()
    return await run_turn(Turn(_Scribble(agent.session), agent.model, agent.tools, features, inbox, hear))


async def run_for_user(agent: Agent, command: str) -> None:
    """Under the same rights as the model's commands. The model is told of it with the next message."""
    arguments = json.dumps({"command": well_formed(command), "timeout_sec": _COMMAND_SECONDS})
    call = ToolCall(secrets.token_hex(8), "run_command", arguments)

    def hear(event: Event) -> None:
        if isinstance(event, ToolResult):
            outcome = {"text": event.text, "status": event.status, "summary": event.display.get("summary", "")}
            turn.record(Note(USER_COMMAND, {"call_id": call.id, **outcome}))
            told = f"The user ran this command themselves:\n{command}\nIts output:\n{event.text}"
            turn.record(Notice(told.replace("sys-notice>", "sys-notice &gt;")))
            turn.record(TurnEnd("done"))
        elif isinstance(event, ToolStarted | ToolOutput | Alert):
            turn.emit(event)

    async with agent.between_turns() as turn:
        if agent.rights.sandboxed:
            await agent.sandbox.probe()
        turn.record(Note(USER_COMMAND, {"call_id": call.id, "command": command}))
        features = [agent.feature(Spill), agent.feature(Gate)]
        await run_calls(Turn(_Scribble(agent.session), agent.model, agent.tools, features, Inbox(), hear), [call])
