"""/plan: plan mode, and what the user decides about the plan that it ends in."""

import re

from enki_tui.agent.agent import Agent
from enki_tui.commands.registry import Command
from enki_tui.core.errors import ConfigError
from enki_tui.core.views import Draft, Offer, Option, Redraw, Said, Send, View
from enki_tui.features.approved_plan import approve_plan, approved_plan
from enki_tui.runtime.rewind import reset
from enki_tui.runtime.session_actions import SessionActions

_GOING_AHEAD = ("--go", "--ask", "--fresh")
_GO_AHEAD = re.compile(
    r"(?P<assent>(yes|ok|okay|sure|great|perfect|lgtm|(looks|sounds) good|please)\W+)*"
    r"(go ahead|do it|implement (it|the plan))(\W+(please|thanks))?"
)
_LONGEST_APPROVAL = 60
_OPTIONS = (
    Option("y", "go ahead", "/plan --go"),
    Option("a", "go, but ask", "/plan --ask"),
    Option("f", "go, in a fresh context", "/plan --fresh"),
    Option("e", "edit", "/plan --edit"),
)


def as_approval(line: str, session: SessionActions) -> str:
    """The command, if the line is nothing but an option's key or a go-ahead for a plan that waits."""
    if len(line) > _LONGEST_APPROVAL:
        return line
    words = line.strip(" .!").lower()
    go_ahead = _GO_AHEAD.fullmatch(words)
    command = "/plan --go" if go_ahead else next((option.command for option in _OPTIONS if option.key == words), None)
    if not (command and (plan := session.proposed_plan)):
        return line
    # A yes may answer the model's question, such as whether it should read more first.
    is_an_answer = go_ahead and go_ahead["assent"] and plan.endswith(("?", "？"))
    return line if is_an_answer else command


async def _plan(agent: Agent, given: list[str]) -> View:
    flag, *rest = "".join(given).split(maxsplit=1) or [""]
    proposed = SessionActions(agent).proposed_plan
    match flag.lower():
        case "" if proposed:
            remark = "Type a letter and Enter; or, to keep planning, what should change."
            return Offer("Go ahead with this plan?", (), remark, _OPTIONS, is_typed=True)
        case "":
            agent.permissions.mode = "plan"
            text = "Plan mode: nothing is changed until you approve a plan."
            if approved_plan(agent.session.conversation):
                text += " The approved plan still holds; /plan --drop ends that."
            return Said(text)
        case "--drop":
            async with agent.between_turns() as turn:
                if approved_plan(turn.log.conversation):
                    approve_plan(turn, "")
            return Said("No approved plan holds.")
        case "--edit" if proposed:
            return Draft(f"/plan --go\n{proposed}")
        case how if how in _GOING_AHEAD and (rest or proposed):
            return await _go_ahead(agent, "".join(rest).strip() or proposed, how)
        case how if how in (*_GOING_AHEAD, "--edit"):
            raise ConfigError("No plan waits for approval. /plan TASK asks for one.")
    agent.permissions.mode = "plan"
    return Send(given[0])


async def _go_ahead(agent: Agent, plan: str, how: str) -> View:
    async with agent.between_turns() as turn:
        if how == "--fresh":
            await reset(agent, turn)
        approve_plan(turn, plan)
    agent.permissions.mode = "ask" if how == "--ask" else "auto"
    message = "Carry out the approved plan."
    return Redraw("", then_send=message) if how == "--fresh" else Send(message)


PLAN_COMMAND = Command(
    "plan", "[TASK]", "Work out a plan without changing anything, and then approve it", _plan, free_text=True
)
