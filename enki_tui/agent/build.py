"""Builds an Agent. The order of the features is decided here and nowhere else."""

import asyncio
import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from enki_tui.agent.agent import Agent
from enki_tui.agent.attachments import Attachments
from enki_tui.agent.children import run_child
from enki_tui.agent.memory import connect_memory, memory_of
from enki_tui.agent.models import Models
from enki_tui.agent.sessions import Sessions
from enki_tui.agent.setup import Setup
from enki_tui.agent.skills import skills_of
from enki_tui.agent.temporary import TemporaryFolder
from enki_tui.agent.toolbox import BUILT_IN, Toolbox
from enki_tui.core.entries import Prefix, Usage
from enki_tui.core.errors import ConfigError
from enki_tui.core.feature import Feature, feature_among
from enki_tui.core.ports import Approver
from enki_tui.core.tool import Tool
from enki_tui.features.audit import Audit
from enki_tui.features.checkpoints import AfterHooks, Checkpoints, ShadowStore
from enki_tui.features.compaction import Compaction
from enki_tui.features.conditions import Conditions
from enki_tui.features.continuation import Continuation
from enki_tui.features.environment_context import EnvironmentContext
from enki_tui.features.fallback import Fallback
from enki_tui.features.flow import FlowControl
from enki_tui.features.follow_ups import FollowUps
from enki_tui.features.hooks import HookRunner, ToolHooks, TurnHooks
from enki_tui.features.instructions import Instructions
from enki_tui.features.limits import Limits
from enki_tui.features.loop_guard import LoopGuard
from enki_tui.features.method import Method
from enki_tui.features.notices import Notices
from enki_tui.features.permissions import Gate, may_fit, surely_fits
from enki_tui.features.pins import Pins
from enki_tui.features.plan import Plan
from enki_tui.features.recall import Recall
from enki_tui.features.retry import Retry
from enki_tui.features.sandbox_prewarm import SandboxPrewarm
from enki_tui.features.scratch_cap import ScratchCap
from enki_tui.features.seen_files import SeenFiles
from enki_tui.features.spending import Spending
from enki_tui.features.spill import Spill
from enki_tui.features.tasks import Delegation, Tasks
from enki_tui.features.tasks.patterns import Patterns
from enki_tui.features.tasks.worktree import Worktrees
from enki_tui.features.titles import Titles
from enki_tui.features.workspace_guard import WorkspaceGuard
from enki_tui.features.written_calls import WrittenCalls
from enki_tui.mcp.feature import Mcp
from enki_tui.mcp.servers import Servers
from enki_tui.sandbox.policy import PathPolicy, real
from enki_tui.sandbox.sandbox import Sandbox
from enki_tui.sandbox.scratch import Scratch
from enki_tui.sessions.repository import SessionRepository, folder_key
from enki_tui.sessions.session import Session

_TITLE_SECONDS = 20  # How long a headless run waits for its title.


def build_agent(setup: Setup, approver: Approver | None = None) -> Agent:
    permissions, models = setup.permissions(), Models(setup)
    model = models.open(setup.endpoint())
    _check_models(setup, models, model.name)
    attachments = Attachments()
    for path in setup.options.images:
        attachments.add_file(path)
    with contextlib.ExitStack() as resources:
        root, cache = setup.app_paths.sessions, real(setup.app_paths.cache)
        temporary = resources.enter_context(contextlib.closing(TemporaryFolder(permissions.paths)))
        if not setup.options.save_session:
            cache = temporary.path
            root = cache / "sessions"
        sessions = Sessions(root, permissions.paths.workspace)
        session = _session(setup, sessions)
        resources.callback(session.close)
        setup.warnings += session.warnings
        sandbox = Sandbox(permissions, Scratch(cache / "scratch" / session.id))
        approver = approver if setup.options.approval else None
        features = _features(setup, sandbox, approver, models, sessions, cache)
        tools = Toolbox(setup, sandbox, models, features)
        if not setup.options.in_library:  # There the tools are registered later.
            setup.warnings += setup.strays([*tools(), *BUILT_IN])
            setup.warnings += _left_behind(session.conversation.prefix, tools, model.name, setup)
        agent = Agent(setup, sessions, session, models, model, sandbox, tools, features, temporary, resources.pop_all())
    agent.attachments = attachments
    agent.feature(Delegation).run_child = partial(run_child, agent)
    connect_memory(agent)
    return agent


def _left_behind(last: Prefix | None, tools: Toolbox, model: str, setup: Setup) -> Iterator[str]:
    """Flags last for one run, which is easily forgotten on a resume."""
    if last is None:
        return
    if off := ",".join(tools.off_among({spec.name for spec in last.tools})):
        yield f"This session had tools that are off now. --toolset {off} or /tools brings them back."
    # Another provider is told of when the conversation is about to go there.
    if not setup.options.model and last.model != model and last.model.partition("/")[0] == model.partition("/")[0]:
        yield f"This session was last with {last.model}, and {model} is in use now."


def _check_models(setup: Setup, models: Models, name: str) -> None:
    try:
        spare = models.spare_for(name)
    except ConfigError as error:
        raise ConfigError(f"The fallback_model of {name} cannot be used: {error}") from None
    if setup.options.max_cost is not None:
        for priced in (name, *([spare.name] if spare else [])):
            if models.price(priced, Usage(1, 0, 1)) is None:
                example = '"price": {"input": 3, "output": 15}'
                raise ConfigError(f"--max-cost needs the price of {priced}. Give that model {example} in enki.json.")


@dataclass
class Parts:
    setup: Setup
    sandbox: Sandbox
    features: list[Feature]
    toolbox: Toolbox
    log: Session


@contextlib.contextmanager
def parts_without_a_session(setup: Setup) -> Iterator[Parts]:
    """What an agent would have. This needs no model, and leaves nothing behind."""
    permissions, models = setup.permissions(), Models(setup)
    with contextlib.closing(TemporaryFolder(permissions.paths)) as temporary:
        sandbox = Sandbox(permissions, Scratch(temporary.path / "scratch"))
        sessions = Sessions(temporary.path / "sessions", permissions.paths.workspace)
        features = _features(setup, sandbox, None, models, sessions, temporary.path)
        with contextlib.closing(sessions.new()) as log:
            yield Parts(setup, sandbox, features, Toolbox(setup, sandbox, models, features), log)


def available_tools(setup: Setup, *, start_servers: bool = False) -> dict[str, Tool[Any]]:
    async def with_the_servers(parts: Parts) -> dict[str, Tool[Any]]:
        servers = feature_among(parts.features, Mcp).servers
        async with servers.running():
            setup.warnings += servers.take_warnings()
            return parts.toolbox()

    with parts_without_a_session(setup) as parts:
        return asyncio.run(with_the_servers(parts)) if start_servers else parts.toolbox()


def _features(
    setup: Setup, sandbox: Sandbox, approver: Approver | None, models: Models, sessions: Sessions, cache: Path
) -> list[Feature]:
    """Outermost first."""
    hooks = HookRunner(lambda: setup.layers.hooks, setup.untrusted_scripts, sandbox.permissions.paths)
    delegation = Delegation(setup.roles)
    checkpoints = Checkpoints(
        sandbox.permissions, _shadow_store(setup, sandbox.permissions.paths, cache), setup.warnings.append
    )
    workspace_guard = WorkspaceGuard(sandbox.permissions.paths.workspace, setup.app_paths.sessions)
    seen_files = SeenFiles(sandbox.permissions.paths)
    return [
        *_titles(setup, models),
        Limits(setup.max_steps, setup.options.timeout),
        *_structured_output(setup),
        TurnHooks(hooks, setup.warnings.append),
        Spending(models.price, setup.options.max_cost),
        Continuation(),
        WrittenCalls(),
        Fallback(models.spare_for),
        Compaction(setup.settings.auto_compact.model_copy(), lambda: setup.prompt("summary")),
        Retry(),
        *_tracing(setup),
        EnvironmentContext(sandbox),
        SandboxPrewarm(sandbox),
        ScratchCap(sandbox),
        *_instructions(setup, sandbox, seen_files),
        Pins(),
        Plan(),
        Method(lambda: setup.settings.method, lambda: setup.prompt("method")),
        Recall(sessions, lambda: sessions.index, after_turns=setup.options.interactive),
        *memory_of(setup, sandbox, models),
        Conditions(lambda: setup.settings.limits.spill_bytes),
        Notices(),
        Spill(lambda: setup.settings.limits.spill_bytes),
        Mcp(Servers(setup, auto_start=setup.options.auto_start_mcp)),
        LoopGuard(),
        FollowUps(),
        Audit(lambda: setup.settings.audit, setup.scrub),
        workspace_guard,
        AfterHooks(checkpoints),
        ToolHooks(hooks, sandbox.permissions.paths, may_fit, surely_fits),
        skills_of(setup, sandbox.permissions.paths, models, delegation),
        *setup.options.features,
        Gate(sandbox, approver, setup.rules, setup.save_rules),
        checkpoints,
        workspace_guard,  # Again, as a hook or a question may have taken long.
        Patterns(),
        delegation,
        Worktrees(sandbox, setup.app_paths),
        Tasks(keeps_commands=not setup.options.headless),
        FlowControl(lambda: setup.settings.limits),
        seen_files,  # Last, so that no wait comes between its check and the write.
    ]


def _titles(setup: Setup, models: Models) -> list[Feature]:
    options, wanted = setup.options, setup.settings.titles
    if not options.save_session or not (options.interactive if wanted is None else wanted):
        return []
    return [
        Titles(
            lambda: models.of_role("fast"), 0 if options.interactive else _TITLE_SECONDS, lambda: setup.prompt("title")
        )
    ]


def _tracing(setup: Setup) -> list[Feature]:
    settings, endpoints = setup.settings.otel, setup.endpoints
    is_asked_for = any(os.environ.get(f"OTEL_EXPORTER_OTLP_{kind}ENDPOINT") for kind in ("", "TRACES_"))
    if not (settings.endpoint or is_asked_for):
        return []
    try:
        from enki_tui.features.tracing import Tracing

        headers = {
            name: endpoints.header_value(text, f"otel.headers.{name}") for name, text in settings.headers.items()
        }
        return [Tracing(endpoints.expanded(settings.endpoint, "otel.endpoint"), headers, setup.warnings.append)]
    except ImportError:  # The variables may be meant for other programs.
        setup.warnings += ["No traces are sent: that needs the extra enki-tui[otel]."] * bool(settings.endpoint)
    except ConfigError as error:
        setup.warnings.append(f"No traces are sent: {error}.")
    return []


def _instructions(setup: Setup, sandbox: Sandbox, seen_files: SeenFiles) -> list[Feature]:
    def is_denied(path: Path) -> bool:
        return setup.rules().withholds("read_file", path)

    feature = Instructions(
        setup.app_paths.folder, sandbox.repository.top, sandbox.permissions.paths, is_denied, seen_files.shown_in_prompt
    )
    return [feature] if setup.options.instructions else []


def _shadow_store(setup: Setup, policy: PathPolicy, cache: Path) -> ShadowStore | None:
    nobody_could_revert = setup.options.headless and not setup.options.save_session
    wanted = setup.settings.checkpoints if setup.options.checkpoints is None else setup.options.checkpoints
    if nobody_could_revert or not wanted:
        return None
    return ShadowStore(cache / "checkpoints" / folder_key(policy.workspace), policy)


def _structured_output(setup: Setup) -> list[Feature]:
    if setup.options.json_schema is None:
        return []
    from enki_tui.features.structured_output import StructuredOutput  # Its validator is slow to import.

    return [StructuredOutput.from_file(setup.options.json_schema)]


def _session(setup: Setup, repository: SessionRepository) -> Session:
    if setup.options.resume is not None:
        return repository.resume(setup.options.resume)
    if setup.options.continue_newest:
        if record := repository.newest():
            return repository.open(record)
        setup.warnings.append("This folder has no session to continue, so a new one starts.")
        from enki_tui.agent.adoption import adoption_hints

        setup.warnings += adoption_hints(repository)
    return repository.new()
