"""Commands for tasks and subagents."""

import asyncio
from collections.abc import Callable

from enki_tui.agent.agent import Agent
from enki_tui.commands.registry import Choices, Command, number, prompt_command
from enki_tui.core.entries import Entry, Reply, ToolResult, UserMessage
from enki_tui.core.errors import ConfigError, ToolError
from enki_tui.core.text import counted, one_line, plain, tail, well_formed
from enki_tui.core.views import Listing, Said, Send, View
from enki_tui.features.tasks import Delegation, Task, Tasks
from enki_tui.features.tasks.patterns import Handoff, Pattern, Replication, Team
from enki_tui.sessions.family import child_log
from enki_tui.sessions.record import Record

_SHOWN_BYTES = 20_000


def _row(task: Task) -> tuple[str, str]:
    return task.label, f"{task.description}: {one_line(task.title, 100)}"


def _named(tasks: Tasks, name: str) -> Task:
    try:
        return tasks.named(name)
    except ToolError as error:
        raise ConfigError(str(error)) from None


async def _tasks(agent: Agent, arguments: list[str]) -> View:
    tasks = agent.features.tasks
    match [word.lower() for word in arguments]:
        case [] | ["list"]:
            return Listing("Tasks", tuple(map(_row, tasks.all.values()))) if tasks.all else Said("There are no tasks.")
        case ["stop", name]:
            chosen = tasks.live() if name == "all" else [task for task in [_named(tasks, name)] if task.is_live]
            await tasks.stop(chosen)
            return Said(f"Stopped {counted(len(chosen), 'task')}.")
        case ["send", name, _, *_]:
            (task := _named(tasks, name)).steer(" ".join(arguments[2:]))
            return Said(f"{task.label} gets that at its next step.")
        case [name] if name != "stop":
            return Said(await asyncio.to_thread(_transcript, agent, _named(tasks, name)))
    raise ConfigError("Use /tasks, /tasks ID, /tasks send ID TEXT, /tasks stop ID or /tasks stop all.")


def _transcript(agent: Agent, task: Task) -> str:
    lines = [line for entry in Record(child_log(agent.session.path, task.id)).line() for line in _lines(entry)]
    if not lines or (task.terms.get("worktree") and not task.is_live):  # Its output ends with its changes.
        lines.append(agent.features.tasks.output_of(task, _SHOWN_BYTES // 2).rstrip())
    text = tail("\n".join(lines), _SHOWN_BYTES)
    return plain(f"{text}\n{': '.join(_row(task))}").strip()


def _lines(entry: Entry) -> list[str]:
    match entry:
        case UserMessage():
            return [f"❯ {entry.text}"]
        case Reply():
            calls = (f"· {call.name} {one_line(call.main_argument, 200)}" for call in entry.calls)
            return [*filter(None, [entry.text.strip()]), *calls]
        case ToolResult():
            return [f"  {'✓' if entry.ok else '✗'} {one_line(str(entry.display.get('summary') or entry.text), 200)}"]
    return []


async def _agents(agent: Agent, arguments: list[str]) -> View:
    if [word.lower() for word in arguments] not in ([], ["list"], ["roles"]):
        return await _tasks(agent, arguments)
    roles = [(role.name, role.description) for role in agent.setup.roles().values()]
    at_work = [_row(task) for task in agent.features.tasks.all.values() if task.kind == "agent"]
    return Listing("Roles and subagents", (*roles, *at_work)) if roles or at_work else Said("No role is enabled.")


async def _merge(agent: Agent, given: list[str]) -> View:
    if given:
        return Send(
            f"Merge the work of the task {_named(agent.features.tasks, given[0]).id}, and resolve any conflicts."
        )
    worktree = agent.features.own_worktree
    if worktree is None:
        raise ConfigError("This session has no worktree (--worktree gives it one). /merge TASK merges a subagent's.")
    async with agent.between_turns():
        outcome = await worktree.merge()
    return Said(outcome.text) if outcome.is_done else Send(outcome.text)


def _planned(agent: Agent, message: str, pattern: Callable[[Delegation], Pattern]) -> View:
    if agent.busy:
        raise ConfigError("That has to wait until the running work is done, or is interrupted.")
    agent.features.patterns.plan(message := well_formed(message), pattern(agent.features.delegation))
    return Send(message)


async def _team(agent: Agent, given: list[str]) -> View:
    if not given:
        raise ConfigError("Use /team TASK.")
    return _planned(agent, given[0], Team)


async def _handoff(agent: Agent, given: list[str]) -> View:
    if not given:
        raise ConfigError(f"Use /handoff ROLE [WISHES]. The roles are: {', '.join(agent.setup.roles()) or 'none'}.")
    role, *wishes = given[0].split(maxsplit=1)
    return _planned(agent, "".join(wishes) or f"Hand over to {role}.", lambda delegation: Handoff(delegation, role))


async def _replicate(agent: Agent, given: list[str]) -> View:
    usage = "/replicate N [QUESTION]"
    words = "".join(given).split(maxsplit=1)
    count = number(words[:1], usage)
    question = "".join(words[1:])
    if not question and (turns := await agent.turns()):
        question = turns[-1].opening.text
    if not question:
        raise ConfigError(f"There is no earlier message to ask again. Use {usage}.")
    # A question that is asked again is asked without its first answer.
    return _planned(agent, question, lambda delegation: Replication(delegation, count, with_context=len(words) > 1))


async def _suggest_task(agent: Agent, earlier: list[str], word: str) -> Choices:
    tasks = agent.features.tasks
    if earlier == ["stop"]:
        return [*((task.id, task.title) for task in tasks.live()), ("all", "")]
    return [] if earlier else [*((task.id, task.title) for task in tasks.all.values()), ("stop", "")]


async def _suggest_role(agent: Agent, earlier: list[str], word: str) -> Choices:
    return [] if earlier else [(role.name, role.description) for role in agent.setup.roles().values()]


TASK_COMMANDS = (
    Command("tasks", "[ID|stop ID|stop all]", "Show or stop background commands and subagents", _tasks, _suggest_task),
    Command("agents", "[roles|ID]", "Show the subagents and their transcripts, or the roles", _agents),
    prompt_command("merge", "[TASK]", "Bring this session's worktree back into the project, or a subagent's", _merge),
    prompt_command("team", "TASK", "Split a task among specialists", _team),
    prompt_command("handoff", "ROLE [WISHES]", "Have another role go on from a brief", _handoff, _suggest_role),
    prompt_command("replicate", "N [QUESTION]", "Ask N times apart, and count who agrees", _replicate),
)
