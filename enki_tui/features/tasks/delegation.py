"""Hands work to subagents."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from enki_tui.config.front_matter import UNRUN_HOOKS
from enki_tui.config.tool_names import ROLES
from enki_tui.core.entries import Carried, UserMessage
from enki_tui.core.errors import ToolError
from enki_tui.core.events import Alert
from enki_tui.core.feature import Feature
from enki_tui.core.sizes import BYTES_A_TOKEN, fair_share
from enki_tui.core.text import byte_size, head, inside_notice, one_line, well_formed
from enki_tui.core.tool import Outcome, Tool
from enki_tui.core.turn import Turn
from enki_tui.features.tasks.board import Tasks, tasks_of
from enki_tui.features.tasks.roles import DEFAULT_ROLE, Role
from enki_tui.features.tasks.task import Task
from enki_tui.features.tasks.worktree import Worktrees
from enki_tui.features.tasks.worktree_merge import WorktreeMerge
from enki_tui.sessions.family import child_log
from enki_tui.sessions.record import Record

_SHARE_OF_WINDOW = 40  # For the roles' descriptions, of which a collection has hundreds.
_LEAST_ROOM = 2_000
_TOPIC = "roles"
_NO_SPAWNING = "Only the main conversation can start or resume a subagent. Do this part yourself."


@dataclass(frozen=True)
class Assignment:
    """The work to give a subagent, and how to run it."""

    prompt: str
    role: Role
    name: str = ""
    fork: bool = False
    worktree: bool = False
    read_only: bool = False
    inherited: Sequence[Carried] = ()  # The conversation that a fork starts from.
    title: str = ""  # Shown in task lists instead of the prompt.
    progress: Callable[[str], None] = lambda text: None


RunChild = Callable[[Assignment, Task], Awaitable[Outcome]]


class Delegation(Feature):
    """Offers the `agent` and `task` tools, and starts and resumes subagents."""

    run_child: RunChild  # It needs the whole agent, so it is set once that is built.

    def __init__(self, roles: Callable[[], dict[str, Role]], tasks: Tasks, worktrees: Worktrees) -> None:
        from enki_tui.features.tasks.tools import AgentTool, TaskTool  # They refer back to this class.

        self.roles = roles
        self._tasks = tasks
        self._worktrees = worktrees
        self._agent_tool = AgentTool(self)
        self._task_tool = TaskTool(self)

    def beside(self) -> None:
        """Disabled in subagents and side turns: only the main conversation can start a subagent."""

    def tools(self) -> Sequence[Tool[Any]]:
        return [self._agent_tool, self._task_tool] if self.roles() else [self._task_tool]

    async def facts(self, turn: Turn) -> Mapping[str, str]:
        if turn.tools.get(self._agent_tool.name) is not self._agent_tool:
            return {}
        roles = self.roles().values()
        room = max(turn.model.window * BYTES_A_TOKEN // _SHARE_OF_WINDOW, _LEAST_ROOM)
        cap = fair_share((byte_size(role.description) for role in roles), room)
        listed = "; ".join(f"{role.name}: {head(role.description, cap)}" for role in roles)
        return {_TOPIC: inside_notice(f"Roles for agent: {listed}")}

    def role(self, name: str) -> Role:
        roles = self.roles()
        default = DEFAULT_ROLE if DEFAULT_ROLE in roles else next(iter(roles), DEFAULT_ROLE)
        wanted = name.strip().lower() or default
        if role := roles.get(wanted) or roles.get(ROLES.get(wanted, "")):
            return role
        raise ToolError(f"There is no role {name[:80]!r}. The roles are: {', '.join(roles) or 'none'}.")

    def start(self, turn: Turn, assignment: Assignment) -> Task:
        self._check_may_spawn(turn)
        role = assignment.role
        if role.has_hooks:
            turn.emit(Alert(f"The role {role.name}: {UNRUN_HOOKS}."))
        assignment = replace(
            assignment,
            prompt=well_formed(assignment.prompt),
            worktree=assignment.worktree or (role.worktree and not assignment.read_only),
            inherited=turn.log.conversation.settled() if assignment.fork else (),
        )
        terms = {key: getattr(assignment, key) for key in ("fork", "worktree", "read_only")}
        name = one_line(assignment.name, 40) or role.name
        task = tasks_of(turn).new("agent", assignment.title or assignment.prompt, name, role=role.name, **terms)
        tasks_of(turn).start(task, partial(self.run_child, assignment))
        return task

    def resume(self, turn: Turn, task: Task, message: str) -> None:
        self._check_may_spawn(turn)
        entries = (entry for entry, _ in Record(child_log(turn.log.path, task.id)).forwards())
        if not any(isinstance(entry, UserMessage) for entry in entries):
            raise ToolError(f"{task.label} ended before it had read its prompt. Start it again with the agent tool.")
        terms = {key: task.terms.get(key, False) for key in ("fork", "worktree", "read_only")}
        assignment = Assignment(well_formed(message), self.role(task.terms.get("role", "")), **terms)
        tasks_of(turn).start(task, partial(self.run_child, assignment))

    def merge_of(self, name: str) -> WorktreeMerge:
        task = self._tasks.named(name)
        if task.is_live:
            raise ToolError(f"{task.label} is still at work. Wait for it first.")
        return WorktreeMerge(self._worktrees.of(task.id))

    async def run(self, turn: Turn, assignment: Assignment) -> Outcome:
        return await tasks_of(turn).finish(self.start(turn, assignment))

    def _check_may_spawn(self, turn: Turn) -> None:
        if self not in turn.features:
            raise ToolError(_NO_SPAWNING)
