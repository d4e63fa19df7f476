"""Work beside the conversation: a question that leaves no trace in it, and a command that the user runs."""

import json
import secrets
from collections.abc import Sequence

from enki_tui.agent.agent import Agent, Opening
from enki_tui.agent.background_requests import InMemoryLog, record_cost
from enki_tui.agent.chains import side_question_chain, user_command_chain
from enki_tui.core.entries import Image, Note, Notice, ToolCall, ToolResult, TurnEnd, UserMessage
from enki_tui.core.events import USER_COMMAND, Alert, Emit, Event, ToolOutput, ToolStarted
from enki_tui.core.feature import Feature
from enki_tui.core.inbox import Inbox
from enki_tui.core.loop import run_turn
from enki_tui.core.scheduler import run_calls
from enki_tui.core.text import inside_notice, well_formed
from enki_tui.core.turn import Turn

_COMMAND_SECONDS = 3600
_BTW = "The user asks this on the side. Answer it briefly, and do not go on with the main task."


async def run_side_question(
    agent: Agent, question: str, context: str, images: Sequence[Image], outer: Sequence[Feature], listener: Emit
) -> TurnEnd:
    """It has the conversation and the tools, and may run during a turn. Only its cost is recorded."""

    def on_event(event: Event) -> None:
        record_cost(agent, "btw", event)
        listener(event)

    inbox = Inbox()
    inbox.put(Notice(f"{_BTW}\n{inside_notice(context)}".strip()))
    inbox.put(UserMessage(well_formed(question), tuple(images)))
    chain = side_question_chain(agent.features, [Opening(agent), *outer])
    agent.warm_up()
    return await run_turn(Turn(InMemoryLog(agent.session), agent.model, agent.tools, chain, inbox, on_event))


async def run_user_command(agent: Agent, command: str) -> None:
    """With the same permissions as the model's commands. The model is told of it with the next message."""
    arguments = json.dumps({"command": well_formed(command), "timeout_sec": _COMMAND_SECONDS})
    call = ToolCall(secrets.token_hex(8), "run_command", arguments)

    def on_event(event: Event) -> None:
        if isinstance(event, ToolResult):
            outcome = {"text": event.text, "status": event.status, "summary": event.display.get("summary", "")}
            turn.record(Note(USER_COMMAND, {"call_id": call.id, **outcome}))
            notice = f"The user ran this command themselves:\n{command}\nIts output:\n{event.text}"
            turn.record(Notice(inside_notice(notice)))
            turn.record(TurnEnd("done"))
        elif isinstance(event, ToolStarted | ToolOutput | Alert):
            turn.emit(event)

    agent.check_workspace()
    async with agent.between_turns() as turn:
        if agent.permissions.sandboxed:
            await agent.sandbox.probe()
        turn.record(Note(USER_COMMAND, {"call_id": call.id, "command": command}))
        chain = user_command_chain(agent.features)
        await run_calls(Turn(InMemoryLog(agent.session), agent.model, agent.tools, chain, Inbox(), on_event), [call])
