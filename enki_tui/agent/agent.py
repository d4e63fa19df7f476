"""An Agent holds the wiring, and nothing else."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field, replace
from importlib import resources
from typing import Any

from enki_tui.agent.attachments import Attachments
from enki_tui.agent.chains import failure_as_warning, leave_all, turn_chain
from enki_tui.agent.features import Features
from enki_tui.agent.models import Models
from enki_tui.agent.sessions import Sessions
from enki_tui.agent.setup import Setup
from enki_tui.agent.temporary import TemporaryFolder
from enki_tui.agent.toolbox import Toolbox
from enki_tui.core.entries import Prefix, Reply, TurnEnd
from enki_tui.core.errors import ConfigError, EnkiballError, Halt
from enki_tui.core.events import Alert, Event
from enki_tui.core.feature import CallModel, Feature, RunTurn
from enki_tui.core.inbox import Inbox
from enki_tui.core.loop import run_turn
from enki_tui.core.ports import Request
from enki_tui.core.text import well_formed
from enki_tui.core.time_limits import time_limit
from enki_tui.core.timeline import PastTurn, turns_of
from enki_tui.core.tool import Tool, specs_for
from enki_tui.core.turn import Turn
from enki_tui.plugins.loading import describe_error
from enki_tui.providers.model import ProviderModel
from enki_tui.sandbox.permissions import Permissions
from enki_tui.sandbox.sandbox import Sandbox
from enki_tui.sandbox.scratch import Scratch
from enki_tui.sessions.record import Record
from enki_tui.sessions.session import Session

_CLOSING_SECONDS = 1  # A turn whose reply is on screen may still be taking its last checkpoint.


@dataclass
class Agent:
    """A session's parts, wired together. Its controller decides when a turn runs."""

    setup: Setup
    sessions: Sessions
    session: Session
    models: Models
    model: ProviderModel
    sandbox: Sandbox
    toolbox: Toolbox
    features: Features
    temporary: TemporaryFolder
    resources: contextlib.ExitStack
    custom_tools: dict[str, Tool[Any]] = field(default_factory=dict)
    inbox: Inbox = field(default_factory=Inbox)
    attachments: Attachments = field(default_factory=Attachments)
    chosen_prompt: str | None = None  # Takes the place of the one that the session has frozen.
    _turn_lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    def __post_init__(self) -> None:
        self.chosen_prompt = self.setup.options.system_prompt
        self.resources.callback(lambda: self.session.close())
        self._enter()

    @property
    def busy(self) -> bool:
        return self._turn_lock.locked()

    @property
    def chain(self) -> list[Feature]:
        return turn_chain(self.features)

    @property
    def background_model(self) -> ProviderModel:
        """The one that writes titles and memories."""
        return self.models.of_role("fast") or self.model

    def emit(self, event: Event) -> None:
        self.setup.events.emit(event)

    @property
    def tools(self) -> dict[str, Tool[Any]]:
        return self.toolbox() | self.custom_tools

    @property
    def is_saved(self) -> bool:
        return self.sessions.root == self.setup.app_paths.sessions

    @property
    def system_prompt(self) -> str:
        """Without what the features add."""
        frozen = self.session.conversation.prefix
        if frozen and self.chosen_prompt is None:
            # An older log does not say what they added.
            return frozen.system.removesuffix(
                self._instructions if frozen.instructions is None else frozen.instructions
            )
        prompt = self.chosen_prompt or self.setup.settings.own_system_prompt or self.setup.prompt("system")
        return prompt or resources.files(__package__).joinpath("system_prompt.md").read_text("utf-8").strip()

    @property
    def _instructions(self) -> str:
        texts = (feature.instructions() for feature in self.chain)
        return well_formed("".join(f"\n\n{text}" for text in texts if text))

    def new_prefix(self) -> Prefix | None:
        """What the next request starts with, if the log does not say so already."""
        old = self.session.conversation.prefix
        tools = specs_for(self.model.name, self.tools)
        instructions = self._instructions
        system = well_formed(self.system_prompt) + instructions
        if old is None:
            return Prefix(system, tools, self.model.name, "start", instructions=instructions or None)
        changes = {
            "system prompt": system != old.system,
            "tools": tools != old.tools,
            "model": self.model.name != old.model,
        }
        reason = ", ".join(name for name, changed in changes.items() if changed)
        new = Prefix(system, tools, self.model.name, reason, instructions=instructions or None, first_time=old.began)
        return new if reason else None

    @property
    def record(self) -> Record:
        return Record(self.session.path)

    async def turns(self) -> list[PastTurn]:
        return turns_of(await asyncio.to_thread(self.record.outline))

    @property
    def permissions(self) -> Permissions:
        return self.sandbox.permissions

    def check_workspace(self) -> None:
        """Before a command writes there: fails if it has been deleted or renamed."""
        self.features.workspace_guard.check()

    def switch_model(self, model: ProviderModel) -> None:
        """From the next turn on, and for later runs."""
        self.model = model
        self.warm_up()
        endpoint = model.endpoint
        unlisted = "" if endpoint.model in endpoint.provider_settings.models else endpoint.model
        self.setup.remember(active_provider=endpoint.provider, active_model=endpoint.model, unlisted_model=unlisted)

    async def switch_provider(self, name: str) -> None:
        """To its first model."""
        endpoints = self.setup.endpoints
        name = endpoints.provider_called(name)
        model = endpoints.first_model(name) or next(iter((await self.models.offered_by(name))[0]), "")
        self.switch_model(self.models.open(endpoints.endpoint(name, model)))

    async def run_turn(self, outer: Sequence[Feature] = ()) -> TurnEnd:
        """Answer what is in the inbox, with `outer` around the usual features. Only the controller calls this."""
        self.warm_up()
        async with self._turn_lock:
            chain = [Opening(self), *outer, *self.chain]
            return await run_turn(Turn(self.session, self.model, self.tools, chain, self.inbox, self.emit))

    def as_turn(self) -> Turn:
        """For looking at the conversation or adding a note, which is safe while a turn runs."""
        return Turn(self.session, self.model, self.tools, self.chain, self.inbox, self.emit)

    async def wait_until_idle(self) -> None:
        async with self._turn_lock:
            pass

    @contextlib.asynccontextmanager
    async def between_turns(self) -> AsyncIterator[Turn]:
        """For changing the history or the session. A turn that is started meanwhile waits."""
        try:
            async with time_limit(_CLOSING_SECONDS):
                await self._turn_lock.acquire()
        except TimeoutError:
            raise ConfigError("That has to wait until the running work is done, or is interrupted.") from None
        try:
            self.session.recover()
            yield self.as_turn()
        finally:
            self._turn_lock.release()

    async def switch_session(self, session: Session) -> None:
        """Only between turns. The model, the grants and the tools stay."""
        await self.leave_session()
        self.session.close()
        self.session = session
        self.sandbox.use_scratch(Scratch(self.sandbox.scratch.folder.with_name(session.id)))
        self._enter()

    def _enter(self) -> None:
        features = self.features
        for feature in self.chain:
            if features.plugin_of(feature) is None:
                feature.enter(self.session)
        working = []
        for plugin, feature in features.of_plugins:
            with features.plugins.failure_as_warning(plugin, "A feature"):
                feature.enter(self.session)
                feature.instructions()  # If this fails, no turn could start.
                working.append((plugin, feature))
        features.of_plugins = working

    def refresh(self) -> list[str]:
        """Have each feature look for changed files. Returns messages for the user."""
        messages: list[str] = []
        for feature in self.chain:
            with failure_as_warning(feature, "refresh", self.setup.warn):
                messages += feature.refresh() or ()
        return messages

    async def leave_session(self) -> None:
        await leave_all(self.chain, self.setup.warn)

    def warm_up(self) -> None:
        self.model.transport.warm_up()
        for feature in self.chain:
            with failure_as_warning(feature, "warm_up", self.setup.warn):
                feature.warm_up()

    async def rest(self) -> None:
        """End the background work and the connections. A later turn starts them again."""

        async def rest(feature: Feature) -> None:
            with failure_as_warning(feature, "rest", self.setup.warn):
                await feature.rest()

        try:
            async with self._turn_lock:  # An undo runs to its end.
                await self.leave_session()
        finally:
            await asyncio.gather(self.models.aclose(), *map(rest, self.chain))
        if self.sandbox.scratch.folder.exists():
            await asyncio.to_thread(self.sandbox.scratch.prune_others)

    async def close(self) -> None:
        with self.resources:
            await self.rest()


@dataclass
class Opening(Feature):
    """Makes the log ready for a turn: closes a broken one, and records the prefix if it is new or has changed."""

    agent: Agent

    async def wrap_model(self, turn: Turn, request: Request, proceed: CallModel) -> Reply:
        try:
            return await proceed(request)
        except EnkiballError as error:
            if error.kind != "not_found" or request.model is not self.agent.model:
                raise
            successor = await self.agent.models.in_place_of_default(request.model.name)
            if successor is None:
                raise
        turn.emit(Alert(f"{request.model.name} is no longer served, so {successor.name} is used. /model sets another."))
        turn.model = self.agent.model = successor
        if prefix := turn.log.conversation.prefix:
            turn.record(replace(prefix, model=successor.name, reason="model", first_time=prefix.began))
        return await proceed(turn.request())

    async def wrap_turn(self, turn: Turn, proceed: RunTurn) -> None:
        if turn.log is self.agent.session:
            self.agent.session.recover()
        if successor := await self.agent.models.successor_of(turn.model.name):
            turn.emit(Alert(f"{turn.model.name} is no longer configured or served, so {successor.name} is used."))
            turn.model = self.agent.model = successor
        for feature in turn.features:
            try:
                await feature.prepare(turn)
            except (Halt, EnkiballError):
                raise
            except Exception as error:
                if plugin := self.agent.features.plugin_of(feature):
                    message = f"A feature of the plug-in {plugin.name} failed in prepare(). {describe_error(error)}"
                    raise EnkiballError("internal", message) from error
                raise
        old = turn.log.conversation.prefix
        turn.tools = self.agent.tools
        if prefix := self.agent.new_prefix():
            if old and old.model and old.model.partition("/")[0] != prefix.model.partition("/")[0]:
                turn.emit(Alert(f"This session was last with {old.model}; it now goes to {prefix.model}."))
            turn.record(prefix)
        await proceed()
