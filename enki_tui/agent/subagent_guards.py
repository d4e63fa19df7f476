"""The features that only a subagent's chain has."""

import contextlib
import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from pathlib import Path

from enki_tui.core.errors import ToolError
from enki_tui.core.feature import CallTool, Feature
from enki_tui.core.tool import CallContext, Outcome
from enki_tui.features.checkpoints import Checkpoints
from enki_tui.features.limits import Limits
from enki_tui.features.permissions import Access, Rules
from enki_tui.features.tasks import Tasks
from enki_tui.features.tasks.roles import Role
from enki_tui.mcp.finding import CALL, FIND
from enki_tui.sandbox.permissions import Permissions
from enki_tui.sandbox.policy import PathPolicy, within
from enki_tui.sandbox.sandbox import Sandbox


@dataclass(frozen=True)
class SubagentScope:
    """What sets one subagent's chain apart from its parent's."""

    task_id: str
    role: Role
    sandbox: Sandbox
    parent_policy: PathPolicy
    in_worktree: bool
    rules: Callable[[], Rules]
    limits: Limits
    skills: Feature
    fetch_messages: Callable[[], Awaitable[bool]]


def role_offers(role: Role, tool: str) -> bool:
    """Where a server's tools are behind the pair that finds and calls them, the call itself is checked."""
    wants_a_server = any(name.startswith("mcp__") for name in role.tools or ())
    return role.has(tool) or (tool in (FIND, CALL) and wants_a_server)


@dataclass
class RoleTools(Feature):
    """Refuses a tool that the role does not have. A fork is offered all of its parent's."""

    role: Role

    async def wrap_tool(self, context: CallContext, proceed: CallTool) -> Outcome:
        lacking = [] if role_offers(self.role, context.call.name) else [context.call.name]
        with contextlib.suppress(ToolError):
            lacking += filter(self.role.denies, context.effects.also_called)
        if lacking:
            return Outcome.refusal(f"The role {self.role.name} has no tool {json.dumps(lacking[0][:80])}.")
        return await proceed(context)


@dataclass
class RulesForCopies(Feature):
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
class ParentCheckpoints(Feature):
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
