"""Runs a command that is the user's and not the model's: `!COMMAND`, a goal's check, or a worktree's set-up."""

import json
import secrets
from typing import Any

from enki_tui.agent.agent import Agent
from enki_tui.agent.background_requests import InMemoryLog
from enki_tui.agent.chains import check_chain
from enki_tui.config.rule_syntax import SANDBOX
from enki_tui.core.entries import Note, ToolCall, ToolResult
from enki_tui.core.events import CHECK, Alert, Event, ToolOutput
from enki_tui.core.inbox import Inbox
from enki_tui.core.scheduler import run_calls
from enki_tui.core.text import well_formed
from enki_tui.core.tool import GRANTABLE_NEEDS, Need
from enki_tui.core.turn import Turn
from enki_tui.sandbox.sandbox import Sandbox
from enki_tui.tools.run_command import RunCommand

_COMMAND_SECONDS = 3600


def command_call(command: str, **access: Any) -> ToolCall:
    arguments = json.dumps({"command": well_formed(command), "timeout_sec": _COMMAND_SECONDS, **access})
    return ToolCall(secrets.token_hex(8), RunCommand.name, arguments)


def outcome_note(owner: str, result: ToolResult) -> Note:
    outcome = {"text": result.text, "status": result.status, "summary": result.display.get("summary", "")}
    return Note(owner, {"call_id": result.call_id, **outcome})


def needs_without_asking(agent: Agent, is_approved: bool) -> list[Need]:
    """All that it can have without a question, since the user has no way to name what it needs."""
    permissions = agent.permissions
    rules = agent.setup.rules()
    restricting = [rule for rule in (*rules.deny, *(() if is_approved else rules.ask)) if rule.tool == SANDBOX]
    offered = () if permissions.read_only else GRANTABLE_NEEDS if is_approved else sorted(permissions.needs)
    return [need for need in offered if not any(rule.fits(need) for rule in restricting)]


async def run_check(
    agent: Agent, turn: Turn, command: str, *, label: str = "check", sandbox: Sandbox | None = None
) -> ToolResult:
    """During a turn, with the rights that the model's commands have. The log gets two notes, and the model nothing."""
    sandbox = sandbox or agent.sandbox
    call = command_call(command, needs=needs_without_asking(agent, is_approved=False))
    results: list[ToolResult] = []

    def on_event(event: Event) -> None:
        if isinstance(event, ToolResult):
            results.append(event)
            turn.record(outcome_note(CHECK, event))
        elif isinstance(event, ToolOutput | Alert):
            turn.emit(event)

    if sandbox.permissions.sandboxed:
        await sandbox.probe()
    turn.record(Note(CHECK, {"call_id": call.id, "command": command, "label": label}))
    tools = {RunCommand.name: RunCommand(sandbox)}
    chain = check_chain(agent.features, sandbox, is_in_the_workspace=sandbox is agent.sandbox)
    await run_calls(Turn(InMemoryLog(agent.session), turn.model, tools, chain, Inbox(), on_event), [call])
    return results[0]
