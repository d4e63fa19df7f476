"""The order of the features, and the chain of them that each kind of work runs through."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from enki_tui.agent.features import Features
from enki_tui.agent.subagent_guards import ParentCheckpoints, RoleTools, RulesForCopies, SubagentScope
from enki_tui.core.errors import failure_of
from enki_tui.core.events import Alert
from enki_tui.core.feature import Feature, RunTurn
from enki_tui.core.turn import Turn
from enki_tui.features.audit import Audit
from enki_tui.features.checkpoints import AfterHooks, Checkpoints
from enki_tui.features.compaction import Compaction
from enki_tui.features.continuation import Continuation
from enki_tui.features.environment_context import EnvironmentContext
from enki_tui.features.fallback import Fallback
from enki_tui.features.flow import FlowControl
from enki_tui.features.follow_ups import FollowUps
from enki_tui.features.goals import Goals
from enki_tui.features.hooks import ToolHooks, TurnHooks
from enki_tui.features.instructions import SubfolderInstructions
from enki_tui.features.limits import Limits
from enki_tui.features.loop_guard import LoopGuard
from enki_tui.features.loose_ends import LooseEnds
from enki_tui.features.method import Method
from enki_tui.features.notices import Notices
from enki_tui.features.patches import Patches
from enki_tui.features.permissions import Gate
from enki_tui.features.request_state import RequestState
from enki_tui.features.retry import Outages, Retry
from enki_tui.features.seen_files import SeenFiles
from enki_tui.features.skills import Skills
from enki_tui.features.spending import Spending
from enki_tui.features.spill import Spill
from enki_tui.features.steering import Steering
from enki_tui.features.tasks import Tasks
from enki_tui.features.translation import Translation
from enki_tui.features.workspace_guard import WorkspaceGuard
from enki_tui.features.written_calls import WrittenCalls
from enki_tui.mcp.feature import Mcp
from enki_tui.sandbox.sandbox import Sandbox


def turn_chain(features: Features) -> list[Feature]:
    """The one list, outermost first. Every other chain is made from it, and keeps its order."""
    ordered = (
        features.titles,
        features.limits,
        features.own_worktree,
        features.goals,
        features.structured_output,  # Inside the goal, whose check must follow any steps that a bad reply leads to.
        features.turn_hooks,
        features.loose_ends,
        features.spending,
        features.method,
        features.continuation,
        features.written_calls,
        features.outages,
        features.fallback,
        features.compaction,
        features.retry,
        features.tracing,
        features.environment,
        features.sandbox_prewarm,
        features.scratch_cap,
        features.instructions,
        features.late_commands,
        features.pins,
        features.plan,
        features.approved_plan,
        features.last_mode,
        features.ask_user,
        features.recall,
        features.saved_notes,
        features.memory,
        features.conditions,
        features.notices,
        features.spill,
        features.mcp,
        features.steering,
        features.loop_guard,
        features.translation,
        features.patches,
        features.follow_ups,
        features.audit,
        features.workspace_guard,
        features.after_hooks,
        features.tool_hooks,
        features.skills,
        *features.custom,  # Just outside the gate, which therefore judges whatever they change.
        features.gate,
        features.steering,  # Again, since a hook or a question may have taken long, and typed text is now a command.
        features.subfolder_instructions,
        features.checkpoints,
        features.workspace_guard,
        features.patterns,
        features.delegation,
        features.worktrees,
        features.tasks,
        features.request_state,
        features.flow,
        features.seen_files,
    )
    return [feature for feature in ordered if feature is not None]


class Constraint(NamedTuple):
    """In every chain that has both, `outer` comes before `inner`."""

    outer: type[Feature]
    inner: type[Feature]
    reason: str


CONSTRAINTS = (
    Constraint(Limits, TurnHooks, "The time limit covers the steps that a Stop hook asks for."),
    Constraint(Limits, Goals, "The limits cover all the rounds of a goal, and its checks."),
    Constraint(Goals, TurnHooks, "The check comes last, after any steps that a Stop hook asks for."),
    Constraint(TurnHooks, LooseEnds, "A Stop hook runs only when the model has really stopped."),
    Constraint(LooseEnds, Tasks, "Subagents are waited for before the model is told of its open plan."),
    Constraint(Limits, Tasks, "The time limit covers the wait for subagents."),
    Constraint(Spending, Compaction, "At the cost limit, no summary is paid for."),
    Constraint(Method, WrittenCalls, "A turn that gave no answer writes no report."),
    Constraint(Continuation, Fallback, "A cut-off reply is continued, whichever model wrote it."),
    Constraint(Outages, Fallback, "A fallback model takes over before an outage is waited out."),
    Constraint(Fallback, Compaction, "The request is fitted to the window of the model that gets it."),
    Constraint(Fallback, Retry, "A model is given up only after its retries."),
    Constraint(Fallback, RequestState, "What is left out of a request depends on the model that gets it."),
    Constraint(Compaction, Retry, "A retry resends the compacted request."),
    Constraint(Retry, FlowControl, "The pause before a retry holds no slot."),
    Constraint(Notices, Spill, "A notice is not cut away with a large result."),
    Constraint(Mcp, LoopGuard, "Everything that judges a call sees the real tool behind mcp__call."),
    Constraint(LoopGuard, FollowUps, "A redirect does not count as a repeated call."),
    Constraint(Translation, Audit, "The audit log, the hooks and the gate see a call without what is ignored in it."),
    Constraint(LoopGuard, Patches, "A repeated patch counts once, however many files it has."),
    Constraint(Patches, Audit, "Each file of a patch is recorded, and meets the hooks and the gate."),
    Constraint(FollowUps, Audit, "Each redirect is recorded, and meets the hooks and the gate."),
    Constraint(Audit, ToolHooks, "What a hook refuses is recorded."),
    Constraint(Audit, Gate, "What the gate refuses is recorded."),
    Constraint(WorkspaceGuard, ToolHooks, "No hook runs in a workspace that has gone."),
    Constraint(AfterHooks, ToolHooks, "What a hook changes after a call is undone with that call."),
    Constraint(ToolHooks, Gate, "The gate judges the arguments that a hook has rewritten."),
    Constraint(Skills, Gate, "A skill's tool list refuses a call before the user is asked about it."),
    Constraint(Gate, SubfolderInstructions, "A refused call reveals no folder's instructions."),
    Constraint(Gate, Checkpoints, "A refused call costs no checkpoint."),
    Constraint(Gate, WorkspaceGuard, "The workspace is checked again, as an approval may take long."),
    Constraint(Gate, Tasks, "A call is allowed before it goes to the background."),
    Constraint(Gate, FlowControl, "A call that waits for approval holds no slot."),
    Constraint(Checkpoints, Tasks, "Features leave in reverse order, so tasks end before the last checkpoint."),
    Constraint(FlowControl, SeenFiles, "No wait comes between the check for a stale file and the write."),
)


def side_question_chain(features: Features, outer: Sequence[Feature]) -> list[Feature]:
    """For a /btw turn, which may run at the same time as the main one. `outer` prepares all of its features."""
    lifecycle = _CustomLifecycle(features.custom, prepares=False)
    stand_ins = map(lifecycle.stand_in_for, turn_chain(features))
    return [lifecycle, *outer, *(feature for feature in stand_ins if feature is not None)]


def subagent_chain(features: Features, scope: SubagentScope) -> list[Feature]:
    """The parent's chain, with whatever depends on permissions bound to the subagent's own."""
    lifecycle = _CustomLifecycle(features.custom, prepares=True)
    sandbox = scope.sandbox

    def stand_ins(feature: Feature) -> Iterator[Feature]:
        if feature is features.limits:
            yield scope.limits
        elif feature is features.environment:
            yield EnvironmentContext(sandbox)
        elif isinstance(feature, SubfolderInstructions):
            yield feature.with_policy(sandbox.permissions.paths)
        elif feature is features.steering:
            yield Steering(scope.fetch_messages)
        elif feature is features.audit:
            yield feature
            yield RoleTools(scope.role)
        elif feature is features.tool_hooks:
            original = scope.parent_policy.workspace if scope.in_worktree else None
            yield replace(features.tool_hooks, policy=sandbox.permissions.paths, copy_of=original)
        elif feature is features.skills:
            yield scope.skills
        elif feature is features.gate:
            if scope.in_worktree:
                yield RulesForCopies(scope.rules, sandbox.permissions.paths, scope.parent_policy)
            yield features.gate.with_sandbox(sandbox)
        elif feature is features.checkpoints:
            yield ParentCheckpoints(features.checkpoints, features.tasks, sandbox.permissions, scope.in_worktree)
        elif feature is features.tasks:
            yield Tasks(keeps_commands=False, prefix=f"{scope.task_id}-")
        elif (stand_in := lifecycle.stand_in_for(feature)) is not None:
            yield stand_in

    return [lifecycle, *(stand_in for feature in turn_chain(features) for stand_in in stand_ins(feature))]


def user_command_chain(features: Features, *, is_approved: bool = False) -> list[Feature]:
    """For `!COMMAND`. Hooks and custom features are about the model's calls."""
    gate = features.gate.for_typed_command() if is_approved else features.gate
    stand_ins: dict[int, Feature] = {
        id(features.audit): replace(features.audit, caller="user"),
        id(features.gate): gate,
    }
    return [stand_ins.get(id(each), each) for each in _only(features, features.spill, features.audit, features.gate)]


def check_chain(features: Features, sandbox: Sandbox, *, is_in_the_workspace: bool) -> list[Feature]:
    """For a command that the user has named beforehand, such as a goal's check. Undo covers what it writes."""
    gate = features.gate.with_sandbox(sandbox)
    stand_ins: dict[int, Feature | None] = {
        id(features.audit): replace(features.audit, caller="check"),
        # Naming it has approved it for the sandbox, and not for the host.
        id(features.gate): gate if sandbox.is_broken else gate.for_typed_command(),
        id(features.checkpoints): features.checkpoints.beside() if is_in_the_workspace else None,
    }
    wanted = (features.spill, features.audit, features.after_hooks, features.gate, features.checkpoints)
    return list(filter(None, (stand_ins.get(id(each), each) for each in _only(features, *wanted))))


def recheck_chain(features: Features, session_log: Path) -> list[Feature]:
    """For a stored call that is made again."""
    audit = replace(features.audit, caller="recheck", session_log=session_log)
    chain = _only(
        features, features.translation, features.follow_ups, features.audit, features.tool_hooks, features.gate
    )
    return [audit if feature is features.audit else feature for feature in chain]


def background_request_chain(features: Features) -> list[Feature]:
    """For a title or a memory. A side request within a turn, such as a summary, takes the same from the turn's chain.

    Retries and the fallback are left out, as their reports would puzzle the user between turns.
    """
    left_out = (Retry, Outages, Fallback)
    return [each for each in turn_chain(features) if each.wraps_side_requests and not isinstance(each, left_out)]


async def leave_all(chain: Sequence[Feature], warn: Callable[[str], None]) -> None:
    """Innermost first. One that fails keeps no other from leaving."""
    for feature in reversed(chain):
        with failure_as_warning(feature, "leave", warn):
            await feature.leave()


@contextlib.contextmanager
def failure_as_warning(feature: Feature, method: str, warn: Callable[[str], None]) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        # A feature that awaits a task which it has cancelled raises CancelledError, and that is no interrupt.
        if isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()) and task.cancelling():
            raise
        reason = failure_of(error).message if isinstance(error, Exception) else repr(error)
        warn(f"The feature {type(feature).__name__} failed in {method}(). {reason}")


def _only(features: Features, *wanted: Feature) -> list[Feature]:
    return [feature for feature in turn_chain(features) if any(feature is one for one in wanted)]


class _CustomLifecycle(Feature):
    """Calls `enter`, `prepare` and `leave` of the custom features in work that runs alongside the main turn."""

    def __init__(self, custom: Sequence[Feature], *, prepares: bool) -> None:
        self._custom = custom
        self._prepares = prepares
        self._stand_ins: list[Feature] = []

    def stand_in_for(self, feature: Feature) -> Feature | None:
        stand_in = feature.beside()
        if stand_in is not None and self._is_custom(feature):
            self._stand_ins.append(stand_in)
        return stand_in

    def _is_custom(self, feature: Feature) -> bool:
        return any(feature is one for one in self._custom)

    async def wrap_turn(self, turn: Turn, proceed: RunTurn) -> None:
        # A shared instance is in use by the main session, whose state `enter` would overwrite.
        new_instances = [feature for feature in self._stand_ins if not self._is_custom(feature)]
        entered = []
        try:
            for feature in new_instances:
                feature.enter(turn.log)
                entered.append(feature)
            if self._prepares:
                for feature in self._stand_ins:
                    await feature.prepare(turn)
            await proceed()
        finally:
            await leave_all(entered, lambda text: turn.emit(Alert(text)))
