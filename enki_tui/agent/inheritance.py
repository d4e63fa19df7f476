"""What a subagent gets from its parent: a model, tools and features, and never more rights."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

from enki_tui.agent.agent import Agent
from enki_tui.config.settings import Risk
from enki_tui.core.errors import ConfigError
from enki_tui.core.events import Alert
from enki_tui.core.feature import CallTool, Feature
from enki_tui.core.ports import Model
from enki_tui.core.tool import CallContext, Outcome, Tool
from enki_tui.features.audit import Audit
from enki_tui.features.checkpoints import Checkpoints
from enki_tui.features.environment_context import EnvironmentContext
from enki_tui.features.hooks import ToolHooks
from enki_tui.features.limits import Limits
from enki_tui.features.permissions import Access, Gate, Rules
from enki_tui.features.skills import Skills
from enki_tui.features.tasks import Assignment, Task, Tasks
from enki_tui.features.tasks.roles import Role
from enki_tui.mcp.finding import CALL, FIND
from enki_tui.sandbox.policy import PathPolicy, within
from enki_tui.sandbox.sandbox import Permissions, Sandbox


class Inheritance:
    """Made as the subagent is started: one that waits for a slot may begin only after that turn."""

    def __init__(self, agent: Agent, assignment: Assignment, task: Task) -> None:
        self._agent, self._assignment, self._task = agent, assignment, task
        self._tasks = agent.feature(Tasks)
        self._model, self._tools = self._tasks.turn.model, self._tasks.turn.tools
        self._skills = agent.feature(Skills).beside()

    def sandbox(self, workspace: Path) -> Sandbox:
        permissions, assignment = self._agent.permissions, self._assignment
        paths, own = permissions.paths, permissions.paths.workspace
        if workspace != own:
            paths = replace(paths, workspace=workspace, grants=paths.grants | {own: False})
        narrowed = _Narrowed(permissions, paths, assignment.read_only or assignment.role.read_only)
        return self._agent.sandbox.with_permissions(cast(Permissions, narrowed))

    def model(self) -> Model:
        wanted, agent = self._assignment.role.model, self._agent
        if self._assignment.fork or wanted.lower() in ("", "inherit"):
            return self._model
        try:
            return agent.models.preferred(wanted, agent.model.endpoint)
        except ConfigError as error:
            self._tasks.turn.emit(Alert(f"{self._task.label} uses {self._model.name}, and not {wanted}: {error}"))
            return self._model

    def tools(self, sandbox: Sandbox) -> dict[str, Tool[Any]]:
        own, role = self._agent.toolbox.bound_to(sandbox), self._assignment.role
        tools = {name: own[name] if type(tool) is type(own.get(name)) else tool for name, tool in self._tools.items()}
        if self._assignment.fork:  # Its requests must start as its parent's do.
            return tools
        return {name: tool for name, tool in tools.items() if name != "agent" and _offers(role, name)}

    def features(self, sandbox: Sandbox) -> Iterator[Feature]:
        agent, assignment = self._agent, self._assignment
        role, limits = assignment.role, agent.setup.settings.limits
        for feature in agent.features:
            match feature:
                case Limits():
                    yield Limits(role.max_steps or limits.agent_steps, role.seconds or limits.agent_seconds)
                case EnvironmentContext():
                    yield EnvironmentContext(sandbox)
                case Audit():
                    yield from (feature, _RoleTools(role))
                case ToolHooks():
                    original = agent.permissions.paths.workspace if assignment.worktree else None
                    yield replace(feature, policy=sandbox.permissions.paths, copy_of=original)
                case Skills():
                    yield self._skills
                case Gate():
                    if assignment.worktree:
                        yield _DeniedOriginals(agent.setup.rules, sandbox.permissions.paths, agent.permissions.paths)
                    yield feature.with_sandbox(sandbox)
                case Checkpoints():
                    yield _Covered(feature, self._tasks, sandbox.permissions, assignment.worktree)
                case Tasks():
                    yield Tasks(keeps_commands=False, prefix=f"{self._task.id}-")
                case _:
                    yield from filter(None, [feature.beside()])


@dataclass
class _Narrowed:
    """A view of the parent's rights and no copy, since the user may take some away at any moment."""

    parents: Permissions
    paths: PathPolicy
    only_reads: bool

    @property
    def risk(self) -> Risk:
        return "strict" if self.only_reads else self.parents.risk

    @property
    def read_only(self) -> bool:
        return self.only_reads or self.parents.read_only

    def __getattr__(self, name: str) -> Any:
        return getattr(self.parents, name)


def _offers(role: Role, tool: str) -> bool:
    """Where a server's tools are behind the pair that finds and calls them, the call itself is checked."""
    wants_a_server = any(name.startswith("mcp__") for name in role.tools or ())
    return role.has(tool) or (tool in (FIND, CALL) and wants_a_server)


@dataclass
class _RoleTools(Feature):
    role: Role

    async def wrap_tool(self, context: CallContext, proceed: CallTool) -> Outcome:
        if _offers(self.role, context.call.name):
            return await proceed(context)
        return Outcome.refusal(f"The role {self.role.name} has no tool {json.dumps(context.call.name[:80])}.")


@dataclass
class _DeniedOriginals(Feature):
    """A rule that denies a file of the workspace, or asks for it, does so for its copy in a worktree too."""

    rules: Callable[[], Rules]
    own: PathPolicy
    parents: PathPolicy

    def _original(self, path: Path) -> Path:
        copy = self.own.workspace
        return self.parents.workspace / path.relative_to(copy) if within(path, copy) else path

    async def wrap_tool(self, context: CallContext, proceed: CallTool) -> Outcome:
        rules = self.rules()
        of_copies = Access.of(context, self.own)
        effects = of_copies.effects
        reads, writes = (tuple(map(self._original, paths)) for paths in (effects.reads, effects.writes))
        access = replace(of_copies, effects=replace(effects, reads=reads, writes=writes))
        if rule := rules.denying(access):
            context.trace.decision = "denied", "rule"
            return Outcome.refusal(f"The user's rule {rule.text} denies this. Do not try to get round it.")
        asking = rules.asking(access)
        if asking and not rules.asking(of_copies):
            context = replace(context, advice="ask", advice_reason=f"The rule {asking[0].text} asks for approval.")
        context.withheld.append(lambda path: rules.withholds(access.tool, self._original(path), asking))
        return await proceed(context)


@dataclass
class _Covered(Feature):
    """What a subagent changes is taken back with its parent's turn."""

    checkpoints: Checkpoints
    tasks: Tasks
    permissions: Permissions
    in_worktree: bool

    async def wrap_tool(self, context: CallContext, proceed: CallTool) -> Outcome:
        paths = self.permissions.paths
        effects = paths.resolve_effects(context.effects)
        if self.in_worktree:  # Only what its file tools write in the other grants is not in its patch.
            effects = replace(effects, writes=tuple(p for p in effects.writes if not within(p, paths.workspace)))
        if not self.permissions.read_only and (effects.writes or not self.in_worktree):
            await self.checkpoints.begin_call(self.tasks.turn, context.trace, effects)
        return await proceed(context)
