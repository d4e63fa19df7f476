"""Work beside the conversation: a question that leaves no trace in it, and a command that the user runs."""

from collections.abc import Sequence

from enki_tui.agent.agent import Agent, Opening
from enki_tui.agent.background_requests import InMemoryLog, record_cost
from enki_tui.agent.chains import side_question_chain, user_command_chain
from enki_tui.agent.own_commands import command_call, needs_without_asking, outcome_note
from enki_tui.core.entries import Image, Note, Notice, ToolResult, TurnEnd, UserMessage
from enki_tui.core.errors import ConfigError
from enki_tui.core.events import USER_COMMAND, Alert, Emit, Event, ToolOutput, ToolStarted
from enki_tui.core.feature import Feature
from enki_tui.core.inbox import Inbox
from enki_tui.core.loop import run_turn
from enki_tui.core.scheduler import run_calls
from enki_tui.core.text import inside_notice, well_formed
from enki_tui.core.turn import Turn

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


async def run_user_command(agent: Agent, line: str, *, is_typed: bool) -> None:
    """`line` is what follows the first `!`. The model is told of the command with the next message."""
    on_host = line.startswith("!")
    command = line.removeprefix("!").strip()
    if not command:
        raise ConfigError("Use !COMMAND for the sandbox, or !!COMMAND for the host.")
    options = agent.setup.options
    is_approved = is_typed and options.approval and not options.in_library
    access = {"privilleged": True} if on_host else {"needs": needs_without_asking(agent, is_approved)}
    call = command_call(command, **access)

    def on_event(event: Event) -> None:
        if isinstance(event, ToolResult):
            turn.record(outcome_note(USER_COMMAND, event))
            notice = f"The user ran this command themselves:\n{command}\nIts output:\n{event.text}"
            turn.record(Notice(inside_notice(notice)))
            if is_approved and event.display.get("blocked_by_sandbox") and not agent.permissions.read_only:
                turn.emit(Alert("The sandbox kept that from working. With !! in front, a command runs on the host."))
            turn.record(TurnEnd("done"))
        elif isinstance(event, ToolStarted | ToolOutput | Alert):
            turn.emit(event)

    agent.check_workspace()
    async with agent.between_turns() as turn:
        if agent.permissions.sandboxed:
            await agent.sandbox.probe()
        turn.record(Note(USER_COMMAND, {"call_id": call.id, "command": command}))
        chain = user_command_chain(agent.features, is_approved=is_approved)
        await run_calls(Turn(InMemoryLog(agent.session), agent.model, agent.tools, chain, Inbox(), on_event), [call])
