"""Builds an Agent from its setup."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from enki_tui.agent.agent import Agent
from enki_tui.agent.attachments import Attachments
from enki_tui.agent.background_requests import ask_in_background
from enki_tui.agent.children import run_child
from enki_tui.agent.features import Features
from enki_tui.agent.models import Models
from enki_tui.agent.own_commands import run_check
from enki_tui.agent.sessions import Sessions
from enki_tui.agent.setup import Setup
from enki_tui.agent.temporary import TemporaryFolder
from enki_tui.agent.toolbox import BUILT_IN, Toolbox
from enki_tui.core.entries import Prefix, Usage
from enki_tui.core.errors import ConfigError
from enki_tui.core.ports import User
from enki_tui.sandbox.policy import real
from enki_tui.sandbox.sandbox import Sandbox
from enki_tui.sandbox.scratch import Scratch
from enki_tui.sessions.repository import SessionRepository
from enki_tui.sessions.session import Session


def build_agent(setup: Setup, user: User) -> Agent:
    async def ask(purpose: str, system: str, text: str, most_bytes: int) -> str:
        return await ask_in_background(agent, purpose, system, text, most_bytes)

    def background_window() -> int:
        return agent.background_model.window

    permissions = setup.permissions()
    models = Models(setup)
    model = models.open(setup.endpoint())
    _check_models(setup, models, model.name)
    attachments = Attachments()
    for path in setup.options.images:
        attachments.add_file(path)
    with contextlib.ExitStack() as resources:
        temporary = resources.enter_context(contextlib.closing(TemporaryFolder(permissions.paths)))
        if setup.options.save_session:
            cache = real(setup.app_paths.cache)
            sessions = Sessions(setup.app_paths.sessions, permissions.paths.workspace)
        else:
            cache = temporary.path
            sessions = Sessions(cache / "sessions", permissions.paths.workspace)
        session = _session(setup, sessions)
        resources.callback(session.close)
        setup.warn(*session.warnings)
        sandbox = Sandbox(permissions, Scratch(cache / "scratch" / session.id))
        features = Features(setup, sandbox, models, sessions, cache, user, ask, background_window)
        toolbox = Toolbox(setup, sandbox, features)
        if not setup.options.in_library:  # There the tools are registered later.
            setup.warn(*setup.unmatched_rules([*toolbox(), *BUILT_IN]))
            setup.warn(*_left_behind(session.conversation.prefix, toolbox, model.name, setup))
            if setup.options.mode is None:
                setup.warn(*features.last_mode.restore(session))
        agent = Agent(
            setup, sessions, session, models, model, sandbox, toolbox, features, temporary, resources.pop_all()
        )
    agent.attachments = attachments
    features.delegation.run_child = partial(run_child, agent)
    features.goals.run_check = partial(run_check, agent)
    if features.own_worktree:
        features.own_worktree.run_setup = partial(run_check, agent, label="set-up")
    features.goals.change(agent.as_turn(), until=setup.options.until, text=setup.options.goal)
    if features.goals.goal and setup.options.until is None and setup.options.goal is None:
        setup.warn(f"This session's goal still holds: {features.goals.goal}. /goal off or --goal off ends it.")
    return agent


def _left_behind(last: Prefix | None, tools: Toolbox, model: str, setup: Setup) -> Iterator[str]:
    """Flags last for one run, which is easily forgotten on a resume."""
    if last is None:
        return
    if off := ",".join(tools.off_among({spec.name for spec in last.tools})):
        yield f"This session had tools that are off now. --toolset {off} or /tools brings them back."
    # A change of provider gets its own warning, just before the first request.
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
    """An agent's tools and features without an agent, for --list-tools and --recheck."""

    setup: Setup
    sandbox: Sandbox
    features: Features
    toolbox: Toolbox
    models: Models
    log: Session


@contextlib.contextmanager
def parts_without_a_session(setup: Setup) -> Iterator[Parts]:
    """What an agent would have. This needs no model, and leaves nothing behind."""

    async def without_a_model(purpose: str, system: str, text: str, most_bytes: int) -> str:
        raise ConfigError("No model can be asked outside a session.")

    permissions = setup.permissions()
    models = Models(setup)
    with contextlib.closing(TemporaryFolder(permissions.paths)) as temporary:
        sandbox = Sandbox(permissions, Scratch(temporary.path / "scratch"))
        sessions = Sessions(temporary.path / "sessions", permissions.paths.workspace)
        features = Features(setup, sandbox, models, sessions, temporary.path, None, without_a_model, lambda: 0)
        with contextlib.closing(sessions.new()) as log:
            yield Parts(setup, sandbox, features, Toolbox(setup, sandbox, features), models, log)


def _session(setup: Setup, repository: SessionRepository) -> Session:
    if setup.options.resume is not None:
        return repository.resume(setup.options.resume)
    if setup.options.continue_newest:
        if record := repository.newest():
            return repository.open(record)
        setup.warn("This folder has no session to continue, so a new one starts.")
        from enki_tui.agent.adoption import adoption_hints

        setup.warn(*adoption_hints(repository))
    return repository.new()
