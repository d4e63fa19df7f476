"""The Enkiball class."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar, overload

from enki_tui.api.arguments import check_text_or_none
from enki_tui.api.chatting import Chatting
from enki_tui.api.client import Client
from enki_tui.api.configured import Configured
from enki_tui.api.custom_tools import OneAtATime, ToolRisk, custom_tool
from enki_tui.api.delegating import Delegating
from enki_tui.api.engine import Engine
from enki_tui.api.exchange import PathLike
from enki_tui.api.history import WithHistory
from enki_tui.api.log import log_alert
from enki_tui.api.mcp import MCPManager
from enki_tui.api.operation import call_back
from enki_tui.api.own_store import OwnStore
from enki_tui.api.results import TokenUsage
from enki_tui.api.skills import WithSkills
from enki_tui.config.hook_settings import EVENTS, Hook, event_called, matcher_pattern
from enki_tui.config.options import Options
from enki_tui.config.settings import Mode, Risk
from enki_tui.core.approvals import Answer, Denial, Question
from enki_tui.core.entries import Reply, SideRequest
from enki_tui.core.events import Event
from enki_tui.core.feature import Feature
from enki_tui.runtime.configuration import Configuration
from enki_tui.runtime.controller import Controller
from enki_tui.runtime.extensions import Extensions
from enki_tui.runtime.history import HistoryActions
from enki_tui.runtime.mcp_servers import McpServers
from enki_tui.runtime.model_choice import ModelChoice

Function = TypeVar("Function", bound=Callable[..., Any])
OnApproval = Callable[[Question], Answer | bool | Awaitable[Answer | bool]]
_CHOICES = {"sandbox_network": ("none", "host"), "mode": ("auto", "plan", "ask"), "risk": ("strict", "auto", "danger")}


class Enkiball(Delegating, WithHistory, Configured, WithSkills):
    """An agent with a conversation of its own. See docs/library.md."""

    def __init__(
        self,
        config_path: PathLike | None = None,
        system_prompt: str | None = None,
        auto_start_mcp: bool = True,
        on_tool_event: Callable[[str], object] | None = None,
        session_dir: PathLike | None = None,
        cwd: PathLike | None = None,
        dir_permissions: Iterable[PathLike] | None = None,
        ro_permissions: Iterable[PathLike] | None = None,
        approval: bool = False,
        sandbox: bool = True,
        sandbox_network: str | None = None,
        sandbox_env: Mapping[str, str] | None = None,
        sandbox_inherit_env: Iterable[str] | None = None,
        state_path: PathLike | None = None,
        skill_dirs: Iterable[PathLike] | None = None,
        model: str | None = None,
        *,
        persist: bool = False,
        checkpoints: bool = False,
        tools: Iterable[str] | None = None,
        features: Sequence[Feature] = (),
        on_approval: OnApproval | None = None,
        mode: Mode | None = None,
        risk: Risk | None = None,
        max_steps: int | None = None,
        allow: Iterable[str] = (),
        deny: Iterable[str] = (),
        instructions: bool = False,
        all_skills: bool = False,
        memory: bool = False,
        toolsets: Iterable[str] = (),
        trust: bool = False,
        plugins: bool = False,
        mcp_servers: Mapping[str, Mapping[str, Any]] | None = None,
        hide: Iterable[str] = (),
    ) -> None:
        for name, value in (("sandbox_network", sandbox_network), ("mode", mode), ("risk", risk)):
            if value is not None and value not in _CHOICES[name]:
                raise ValueError(f"{name} must be one of {', '.join(_CHOICES[name])}, not {value!r}.")
        check_text_or_none(system_prompt=system_prompt, model=model)
        if max_steps is not None and not (isinstance(max_steps, int) and max_steps >= 0):
            raise ValueError(f"max_steps must be a whole number of 0 or more, not {max_steps!r}.")
        if on_approval is not None and not callable(on_approval):
            raise TypeError(f"on_approval must be a function, not {type(on_approval).__name__}.")
        folders = None if skill_dirs is None else [os.path.abspath(os.path.expanduser(n)) for n in _names(skill_dirs)]
        options = Options(
            in_library=True,
            config=_path(config_path),
            state=_path(state_path),
            session_dir=_path(session_dir),
            cwd=_path(cwd),
            system_prompt=system_prompt,
            model=model,
            dir_permissions=_names(dir_permissions),
            ro_permissions=_names(ro_permissions),
            approval=approval or on_approval is not None,
            sandbox=sandbox,
            sandbox_network=sandbox_network,
            set_variables={str(name): str(value) for name, value in (sandbox_env or {}).items()},
            required_variables=_names(sandbox_inherit_env),
            save_session=persist,
            checkpoints=checkpoints,
            tools=None if tools is None else _names(tools),
            features=tuple(map(_feature, features)),
            mode=mode,
            risk=risk,
            max_steps=max_steps,
            allow=_names(allow),
            deny=_names(deny),
            hide=_names(hide),
            instructions=instructions,
            auto_start_mcp=auto_start_mcp,
            all_skills=all_skills and folders != [],
            skill_dirs=folders,
            memory=memory,
            toolsets=_names(toolsets),
            trust=trust,
            plugins=plugins,
            mcp_servers=dict(mcp_servers or {}),
        )
        engine = Engine.shared()
        controller = Controller(Configuration(options), engine.loop)
        controller.set_fallback(log_alert)
        if on_approval:
            controller.requests.add_handler(Question, partial(_answer_of, on_approval))
        self._connect(Client(controller, engine))
        self.on_tool_event = on_tool_event
        servers = McpServers(controller)
        if servers.listed():
            engine.call(servers.start_in_background)

    def _connect(self, client: Client) -> None:
        Chatting.__init__(self, client)
        self.mcp = MCPManager(client)
        self._store = OwnStore(client)
        self._history = HistoryActions(client.controller)
        self._models = ModelChoice(client.controller)
        self._extensions = Extensions(client.controller)
        self._own_prompt = self._history.chosen_system_prompt
        self._one_tool = OneAtATime()
        self._counter = _Counter(TokenUsage())
        self._extensions.add_feature(self._counter)

    @property
    def token_usage(self) -> TokenUsage:
        return self._counter.usage

    def reset_token_usage(self) -> None:
        self._counter.usage = TokenUsage()

    @property
    def notice_queue(self) -> list[str]:
        """What is put here, from any thread, reaches the model with the next tool result."""
        return self._extensions.notices

    @notice_queue.setter
    def notice_queue(self, notices: list[str]) -> None:
        self._extensions.notices = notices

    @overload
    def register_tool(
        self,
        func: Function,
        name: str | None = None,
        description: str | None = None,
        parameters: dict[str, Any] | None = None,
        schema: dict[str, Any] | None = None,
        *,
        risk: ToolRisk = "external",
        parallel: bool = False,
    ) -> Function: ...

    @overload
    def register_tool(
        self,
        *,
        name: str | None = None,
        description: str | None = None,
        parameters: dict[str, Any] | None = None,
        schema: dict[str, Any] | None = None,
        risk: ToolRisk = "external",
        parallel: bool = False,
    ) -> Callable[[Function], Function]: ...

    def register_tool(
        self,
        func: Function | None = None,
        name: str | None = None,
        description: str | None = None,
        parameters: dict[str, Any] | None = None,
        schema: dict[str, Any] | None = None,
        *,
        risk: ToolRisk = "external",
        parallel: bool = False,
    ) -> Function | Callable[[Function], Function]:
        """Offer a function to the model, from the next turn on: one that takes a dict, or one with typed parameters."""

        def register(function: Function) -> Function:
            tool = custom_tool(
                function, name, description, parameters, schema, risk, None if parallel else self._one_tool
            )
            self._extensions.add_tool(tool)
            return function

        return register if func is None else register(func)

    def unregister_tool(self, name: str) -> bool:
        return self._extensions.remove_tool(name)

    def list_custom_tools(self) -> list[str]:
        return list(self._extensions.custom_tools)

    def add_hook(self, event: str, hook: Callable[[dict[str, Any]], Any], matcher: str = "*") -> Callable[[], None]:
        """It gets what a command would read, and returns None, False to block, or what a command would print.

        Call what is returned to remove it.
        """
        if (name := event_called(event)) is None:
            raise ValueError(f"The events are {', '.join(EVENTS)}, not {event!r}.")
        matcher_pattern(matcher)
        return self._extensions.add_hook(Hook(name, matcher, lambda payload: call_back(partial(hook, payload))))

    def mcp_enable(self, name: str, save: bool = False) -> tuple[bool, str]:
        return self.mcp.enable(name, save)

    def mcp_disable(self, name: str, save: bool = False) -> tuple[bool, str]:
        return self.mcp.disable(name, save)

    def shutdown(self) -> list[str]:
        """Stop all turns, MCP servers and connections. The conversation can still be read, saved or continued."""
        running = [server for server in McpServers(self._controller).listed() if server.is_up]
        self._client.cancel_background()
        self._client.suspend()
        return [f"{server.name} is stopped." for server in running]

    async def ashutdown(self) -> list[str]:
        return await asyncio.to_thread(self.shutdown)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.ashutdown()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.shutdown()

    def __repr__(self) -> str:
        counts = f"messages={len(self.messages)}, tokens={self.token_usage.total_tokens}"
        return f"Enkiball(provider={self.provider!r}, model={self.model!r}, {counts})"


def enkiball_around(controller: Controller, engine: Engine) -> Enkiball:
    """For a front end that has built the controller itself."""
    enkiball = Enkiball.__new__(Enkiball)
    enkiball._connect(Client(controller, engine))
    return enkiball


def client_of(enkiball: Enkiball) -> Client:
    """For our own front ends. It is no public attribute, since it may change in any release."""
    return enkiball._client


@dataclass(eq=False)
class _Counter(Feature):
    usage: TokenUsage

    def beside(self) -> None:
        """Not needed there: the main turn reports those requests as side requests."""

    def observe(self, event: Event) -> None:
        if isinstance(event, Reply | SideRequest) and event.usage:
            self.usage.add(event.usage.input_tokens, event.usage.output_tokens)


async def _answer_of(on_approval: OnApproval, question: Question) -> Answer:
    answer = await call_back(partial(on_approval, question))
    if isinstance(answer, Denial):
        return answer
    return "once" if answer is True else answer if answer in ("once", "always", "save", "public") else "deny"


def _feature(given: object) -> Feature:
    if not isinstance(given, Feature):
        raise TypeError(f"features takes instances of Feature, not {given!r}.")
    return given


def _path(path: PathLike | None) -> Path | None:
    return Path(path) if path else None


def _names(given: Iterable[PathLike] | None) -> list[str]:
    return [os.fspath(name) for name in ([given] if isinstance(given, str | os.PathLike) else given or ())]
