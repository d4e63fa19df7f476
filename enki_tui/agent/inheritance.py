"""What a subagent gets from its parent: a model, tools and features, and never more permissions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

from enki_tui.agent.agent import Agent
from enki_tui.agent.chains import subagent_chain
from enki_tui.agent.subagent_guards import SubagentScope, role_offers
from enki_tui.config.settings import Mode, Risk
from enki_tui.core.errors import ConfigError
from enki_tui.core.events import Alert
from enki_tui.core.feature import Feature
from enki_tui.core.ports import Model
from enki_tui.core.tool import Tool
from enki_tui.features.limits import Limits
from enki_tui.features.tasks import Assignment, Task
from enki_tui.sandbox.permissions import Permissions
from enki_tui.sandbox.policy import PathPolicy
from enki_tui.sandbox.sandbox import Sandbox


class Inheritance:
    """Made as the subagent is started: one that waits for a slot may begin only after that turn."""

    def __init__(self, agent: Agent, assignment: Assignment, task: Task) -> None:
        self._agent = agent
        self._assignment = assignment
        self._task = task
        self._tasks = agent.features.tasks
        self._model = self._tasks.turn.model
        self._tools = self._tasks.turn.tools
        self._skills = agent.features.skills.beside()

    def sandbox(self, workspace: Path, python_path: Sequence[Path] = ()) -> Sandbox:
        permissions = self._agent.permissions
        assignment = self._assignment
        paths = permissions.paths
        own = permissions.paths.workspace
        if workspace != own:
            paths = replace(paths, workspace=workspace, grants=paths.grants | {own: False})
        narrowed = _Narrowed(
            permissions,
            paths,
            assignment.read_only or assignment.role.read_only,
            (*python_path, *permissions.python_path),
        )
        return self._agent.sandbox.with_permissions(cast(Permissions, narrowed))

    def model(self) -> Model:
        wanted = self._assignment.role.model
        agent = self._agent
        if self._assignment.fork or wanted.lower() in ("", "inherit"):
            return self._model
        try:
            return agent.models.preferred(wanted, agent.model.endpoint)
        except ConfigError as error:
            self._tasks.turn.emit(Alert(f"{self._task.label} uses {self._model.name}, and not {wanted}: {error}"))
            return self._model

    def tools(self, sandbox: Sandbox) -> dict[str, Tool[Any]]:
        own = self._agent.toolbox.bound_to(sandbox)
        role = self._assignment.role
        tools = {name: own[name] if _is_same_kind(tool, own.get(name)) else tool for name, tool in self._tools.items()}
        if self._assignment.fork:  # Its requests must start as its parent's do.
            return tools
        return {
            name: tool for name, tool in tools.items() if name not in ("agent", "ask_user") and role_offers(role, name)
        }

    def features(self, sandbox: Sandbox) -> list[Feature]:
        agent = self._agent
        role = self._assignment.role
        limits = agent.setup.settings.limits
        scope = SubagentScope(
            task_id=self._task.id,
            role=role,
            sandbox=sandbox,
            parent_policy=agent.permissions.paths,
            in_worktree=bool(self._assignment.worktree),
            rules=agent.setup.rules,
            limits=Limits(role.max_steps or limits.agent_steps, role.seconds or limits.agent_seconds),
            skills=self._skills,
            fetch_messages=self._task.fetch_messages,
        )
        return subagent_chain(agent.features, scope)


def _is_same_kind(tool: Tool[Any], other: Tool[Any] | None) -> bool:
    """By the class's name, since a plug-in may define the class anew each time it makes its tools."""
    return (type(tool).__module__, type(tool).__qualname__) == (type(other).__module__, type(other).__qualname__)


@dataclass
class _Narrowed:
    """A live view of the parent's permissions, not a copy, since the user may take some away at any moment."""

    parents: Permissions
    paths: PathPolicy
    only_reads: bool
    python_path: Sequence[Path]

    @property
    def mode(self) -> Mode:
        return self.parents.mode

    @mode.setter
    def mode(self, mode: Mode) -> None:
        self.parents.mode = mode

    @property
    def risk(self) -> Risk:
        return "strict" if self.only_reads else self.parents.risk

    @property
    def read_only(self) -> bool:
        return self.only_reads or self.parents.read_only

    def __getattr__(self, name: str) -> Any:
        return getattr(self.parents, name)
