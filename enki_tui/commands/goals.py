"""Commands that set what a turn must reach."""

from enki_tui.agent.agent import Agent
from enki_tui.commands.registry import Command, unquoted
from enki_tui.core.views import Said, Send, View


def _standing(agent: Agent) -> Said:
    goal = agent.features.goals.goal
    return Said(f"The goal: {goal}. /goal off ends it." if goal else "There is no goal.")


async def _until(agent: Agent, given: list[str]) -> View:
    goals = agent.features.goals
    if given:
        goals.change(agent.as_turn(), until=unquoted(given[0]))
    if not (given and goals.goal) or agent.busy:
        return _standing(agent)
    if not agent.session.conversation.messages:
        return Said(f"The goal: {goals.goal}. Now describe the task.")
    return Send(f"Work until this check passes: {goals.goal.until}")


async def _goal(agent: Agent, given: list[str]) -> View:
    goals = agent.features.goals
    if given:
        goals.change(agent.as_turn(), text=given[0])
    return Send(goals.goal.text) if given and goals.goal and not agent.busy else _standing(agent)


GOAL_COMMANDS = (
    Command("until", "[COMMAND|off]", "Keep working until this command passes", _until, free_text=True),
    Command("goal", "[TEXT|off]", "Keep working until the log shows that this holds", _goal, free_text=True),
)
