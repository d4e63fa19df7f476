"""Makes an agent's features from its settings. Their order is in chains.py."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from enki_tui.agent.inline import expand
from enki_tui.agent.models import Models
from enki_tui.agent.plugin_host import PluginHost
from enki_tui.agent.sessions import Sessions
from enki_tui.agent.setup import Setup
from enki_tui.agent.skills import skills_of
from enki_tui.config.options import Options
from enki_tui.core.errors import ConfigError
from enki_tui.core.feature import Feature
from enki_tui.core.ports import User
from enki_tui.core.side_requests import AskInBackground
from enki_tui.core.text import well_formed
from enki_tui.features.approved_plan import ApprovedPlan
from enki_tui.features.ask_user import AskUser
from enki_tui.features.audit import Audit
from enki_tui.features.checkpoints import AfterHooks, Checkpoints, ShadowStore
from enki_tui.features.compaction import Compaction
from enki_tui.features.conditions import Conditions
from enki_tui.features.continuation import Continuation
from enki_tui.features.environment_context import EnvironmentContext
from enki_tui.features.fallback import Fallback
from enki_tui.features.flow import FlowControl
from enki_tui.features.follow_ups import FollowUps
from enki_tui.features.goals import Goals
from enki_tui.features.hooks import HookRunner, ToolHooks, TurnHooks
from enki_tui.features.instructions import InstructionFiles, Instructions, SubfolderInstructions
from enki_tui.features.last_mode import LastMode
from enki_tui.features.late_commands import LateCommands
from enki_tui.features.limits import Limits
from enki_tui.features.loop_guard import LoopGuard
from enki_tui.features.loose_ends import LooseEnds
from enki_tui.features.memory import Remembering, SavedNotes
from enki_tui.features.method import Method
from enki_tui.features.notices import Notices
from enki_tui.features.own_worktree import OwnWorktree
from enki_tui.features.patches import Patches
from enki_tui.features.permissions import Asker, Gate, WeakerBackendConsent, may_fit, surely_fits
from enki_tui.features.pins import Pins
from enki_tui.features.plan import Plan
from enki_tui.features.recall import Recall
from enki_tui.features.request_state import RequestState
from enki_tui.features.retry import Outages, Retry
from enki_tui.features.sandbox_prewarm import SandboxPrewarm
from enki_tui.features.scratch_cap import ScratchCap
from enki_tui.features.seen_files import SeenFiles
from enki_tui.features.spending import Spending
from enki_tui.features.spill import Spill, step_budget
from enki_tui.features.steering import Steering
from enki_tui.features.tasks import Delegation, Tasks
from enki_tui.features.tasks.patterns import Patterns
from enki_tui.features.tasks.worktree import Worktrees
from enki_tui.features.titles import Titles
from enki_tui.features.translation import Translation
from enki_tui.features.workspace_guard import WorkspaceGuard
from enki_tui.features.written_calls import WrittenCalls
from enki_tui.mcp.feature import Mcp
from enki_tui.mcp.servers import Servers
from enki_tui.plugins.plugin import Plugin
from enki_tui.providers.embeddings import Embedder, LocalEmbedder, ProviderEmbedder
from enki_tui.sandbox.policy import PathPolicy, within
from enki_tui.sandbox.sandbox import Sandbox
from enki_tui.sessions.repository import folder_key

if TYPE_CHECKING:
    from enki_tui.features.memory.store import MemoryStore
    from enki_tui.features.structured_output import StructuredOutput

_TITLE_SECONDS = 20  # How long a headless run waits for its title.
_LONGEST_MEMORY_REPLY = 20_000


class Features:
    """Each feature by name. One that is switched off is None."""

    def __init__(
        self,
        setup: Setup,
        sandbox: Sandbox,
        models: Models,
        sessions: Sessions,
        cache: Path,
        user: User | None,
        ask: AskInBackground,
        background_window: Callable[[], int],
    ) -> None:
        options = setup.options
        policy = sandbox.permissions.paths

        self.limits = Limits(setup.max_steps, options.timeout)
        self.spending = Spending(models.price, options.max_cost)
        self.structured_output = _structured_output(setup)
        self.continuation = Continuation()
        self.written_calls = WrittenCalls()
        self.translation = Translation()
        self.outages = Outages(models.max_wait, lambda name: models.spare_for(name) is not None)
        self.fallback = Fallback(models.spare_for)
        self.compaction = Compaction(setup.settings.auto_compact.model_copy(), lambda: setup.prompt("summary"))
        self.request_state = RequestState()
        self.retry = Retry()
        self.flow = FlowControl(lambda: setup.settings.limits)
        self.tracing = _tracing(setup)
        self.titles = _titles(setup, ask)

        self.seen_files = SeenFiles(policy)
        self.environment = EnvironmentContext(sandbox)
        self.instructions = _instructions(setup, sandbox, self.seen_files)
        self.subfolder_instructions = self.instructions and SubfolderInstructions(self.instructions.files)
        self.pins = Pins()
        self.plan = Plan()
        self.approved_plan = ApprovedPlan()
        self.last_mode = LastMode(sandbox.permissions, is_interactive=options.interactive)
        self.ask_user = AskUser(user)
        self.steering = Steering()
        self.method = Method(lambda: setup.settings.method, lambda: setup.prompt("method"), setup.scrub)
        embedder = partial(_embedder, setup, models)
        self.recall = Recall(
            sessions,
            lambda: sessions.index,
            embedder,
            setup.secrets,
            setup.events.emit,
            after_turns=options.interactive,
        )
        memory = self.memory = _memory(setup, sandbox, models, ask, background_window)
        self.saved_notes = None
        if memory:
            self.saved_notes = SavedNotes(
                lambda: memory.store,
                setup.app_paths.memories,
                lambda: memory.switch() is not False,
                lambda: options.interactive or bool(memory.switch()),
            )

        self.conditions = Conditions(lambda: setup.settings.limits.spill_bytes, step_budget)
        self.notices = Notices()
        self.spill = Spill(lambda: setup.settings.limits.spill_bytes)
        self.mcp = Mcp(Servers(setup, user, auto_start=options.auto_start_mcp))
        self.loop_guard = LoopGuard()
        self.patches = Patches()
        self.follow_ups = FollowUps()
        self.sandbox_prewarm = SandboxPrewarm(sandbox)
        self.scratch_cap = ScratchCap(sandbox)

        self.hook_runner = HookRunner(lambda: setup.layers.hooks, setup.untrusted_scripts, policy)
        self.turn_hooks = TurnHooks(self.hook_runner, setup.warn)
        self.tool_hooks = ToolHooks(self.hook_runner, policy, may_fit, surely_fits)
        self.audit = Audit(lambda: setup.settings.audit, setup.scrub)
        self.workspace_guard = WorkspaceGuard(policy.workspace, setup.app_paths.sessions)
        consent = WeakerBackendConsent(
            lambda: setup.state.accepted_sandboxes, lambda names: setup.remember(accepted_sandboxes=names)
        )
        self.gate = Gate(sandbox, Asker(user, setup.save_rules), setup.rules, consent)
        self.checkpoints = Checkpoints(sandbox.permissions, _shadow_store(setup, policy, cache), setup.warn)
        self.after_hooks = AfterHooks(self.checkpoints)

        def is_withheld() -> Callable[[Path], bool]:
            return partial(setup.rules().withholds, "read_file")

        self.patterns = Patterns()
        self.worktrees = Worktrees(sandbox, setup.app_paths, lambda: setup.settings.worktree, is_withheld)
        self.own_worktree = None
        if setup.worktree:
            self.own_worktree = OwnWorktree(
                setup.worktree,
                sandbox,
                lambda: setup.settings.worktree,
                is_withheld,
                lambda: setup.trusted_scripts,
                lambda: self.goals.goal.until,
            )
        self.tasks = Tasks(
            keeps_commands=True, user=user, is_only_turn=options.headless, outlive_the_run=options.keep_running
        )
        self.delegation = Delegation(setup.roles, self.tasks, self.worktrees)
        self.goals = Goals(
            policy, self.spending.cost_of_this_run, self.spending.enforce_limit, lambda: self.turn_hooks.has_halted
        )
        self.loose_ends = LooseEnds(
            applies=lambda: options.headless or bool(self.goals.goal),
            # Where nothing can be changed, an open plan is the answer.
            open_steps=lambda conversation: [] if sandbox.permissions.read_only else self.plan.open_steps(conversation),
            running_commands=lambda: {task.id: task.title for task in self.tasks.live("command")},
            fate_of_commands=_fate_of_commands(options),
        )
        self.late_commands = LateCommands(expand)
        self.skills = skills_of(setup, policy, models, self.delegation)

        self.plugins = PluginHost(setup, sandbox, models)
        self.of_plugins = self.plugins.make_features()
        self.of_program: list[Feature] = list(options.features)

    @property
    def custom(self) -> list[Feature]:
        """Those that are not Enkiball's own."""
        return [*(feature for _, feature in self.of_plugins), *self.of_program]

    def plugin_of(self, feature: Feature) -> Plugin | None:
        return next((plugin for plugin, one in self.of_plugins if one is feature), None)

    def is_custom(self, feature: Feature) -> bool:
        return any(feature is one for one in self.custom)


def _fate_of_commands(options: Options) -> str:
    if not options.headless:
        return "The goal is checked without waiting for it."
    return "It stays running after your final reply." if options.keep_running else "Your final reply kills it."


def _titles(setup: Setup, ask: AskInBackground) -> Titles | None:
    options = setup.options
    is_wanted = options.interactive if setup.settings.titles is None else setup.settings.titles
    if not (is_wanted and options.save_session):
        return None
    return Titles(ask, 0 if options.interactive else _TITLE_SECONDS, lambda: setup.prompt("title"))


def _tracing(setup: Setup) -> Feature | None:
    settings = setup.settings.otel
    is_asked_for = any(os.environ.get(f"OTEL_EXPORTER_OTLP_{kind}ENDPOINT") for kind in ("", "TRACES_"))
    if not (settings.endpoint or is_asked_for):
        return None
    try:
        from enki_tui.features.tracing import Tracing

        headers = {
            name: setup.endpoints.header_value(text, f"otel.headers.{name}") for name, text in settings.headers.items()
        }
        return Tracing(setup.endpoints.expanded(settings.endpoint, "otel.endpoint"), headers, setup.warn)
    except ImportError:
        if settings.endpoint:  # The variables alone may be meant for other programs.
            setup.warn("No traces are sent: that needs the extra enki-tui[otel].")
    except ConfigError as error:
        setup.warn(f"No traces are sent: {error}.")
    return None


def instruction_files(setup: Setup, sandbox: Sandbox) -> InstructionFiles:
    policy = sandbox.permissions.paths
    top = sandbox.repository.top
    top = top if top and within(policy.workspace, top) else policy.workspace
    return InstructionFiles(setup.app_paths.folder, top, policy, setup.denies_reading)


def _instructions(setup: Setup, sandbox: Sandbox, seen_files: SeenFiles) -> Instructions | None:
    if not setup.options.instructions:
        return None
    return Instructions(instruction_files(setup, sandbox), seen_files.shown_in_prompt)


def _embedder(setup: Setup, models: Models) -> Embedder | None:
    if model := models.of_role("embedding"):
        return ProviderEmbedder(model)
    return LocalEmbedder() if setup.settings.memory.local_embedder else None


def _memory(
    setup: Setup, sandbox: Sandbox, models: Models, ask: AskInBackground, window: Callable[[], int]
) -> Remembering | None:
    options = setup.options

    def open_store() -> "MemoryStore":
        from enki_tui.features.memory.store import MemoryStore

        top = setup.worktree.top if setup.worktree else sandbox.repository.top
        project = top or sandbox.permissions.paths.workspace
        return MemoryStore(setup.app_paths.memories, well_formed(str(project)), setup.secrets)

    def learns() -> bool:
        settings = setup.settings.memory
        return bool(settings.enabled) and options.save_session and (options.interactive or settings.headless)

    if not options.memory:
        return None
    return Remembering(
        open_store=open_store,
        embedder=partial(_embedder, setup, models),
        switch=lambda: setup.settings.memory.enabled,
        learns=learns,
        in_background=options.interactive,
        ask=lambda system, text: ask("memory", system, text, _LONGEST_MEMORY_REPLY),
        emit=setup.events.emit,
        window=window,
    )


def _shadow_store(setup: Setup, policy: PathPolicy, cache: Path) -> ShadowStore | None:
    nobody_could_revert = setup.options.headless and not setup.options.save_session
    wanted = setup.settings.checkpoints if setup.options.checkpoints is None else setup.options.checkpoints
    if nobody_could_revert or not wanted:
        return None
    return ShadowStore(cache / "checkpoints" / folder_key(policy.workspace), policy)


def _structured_output(setup: Setup) -> "StructuredOutput | None":
    if setup.options.json_schema is None:
        return None
    from enki_tui.features.structured_output import StructuredOutput  # Its validator is slow to import.

    return StructuredOutput.from_file(setup.options.json_schema)
