"""The commands that only the app has, or that open a screen there in place of printing a list."""

import asyncio
import shlex
from collections.abc import Callable
from dataclasses import replace

from enki_tui.agent.agent import Agent
from enki_tui.commands.builtin import COPY_COMMAND, builtin_commands
from enki_tui.commands.debug import DEBUG_COMMAND
from enki_tui.commands.registry import Choices, Command, Registry, opening
from enki_tui.commands.review import scope_and_paths
from enki_tui.core.views import Open, View
from enki_tui.runtime.controller import Controller


def app_commands(controller: Controller, themes: Callable[[], list[str]], *, in_browser: bool) -> Registry:
    async def suggest_theme(agent: Agent, earlier: list[str], word: str) -> Choices:
        return [] if earlier else [(name, "") for name in themes()]

    commands = builtin_commands(controller)
    commands.add(_opening_when(commands["model"], "models", ""))
    commands.add(_opening_when(_switching(commands["resume"], controller), "sessions", ""))
    commands.add(opening("running", "[ID|new [PROMPT]|stop ID]", "Go to another live session, start one, or stop one"))
    commands.add(opening("detach", "", "Leave the terminal, and let the work go on"))
    commands.add(_opening_when(commands["image"], "images", "", "list"))
    commands.add(_opening_when(commands["mcp"], "mcp", ""))
    commands.add(_opening_when(commands["tasks"], "tasks", ""))
    commands.add(_opening_when(commands["agents"], "agents", ""))
    commands.add(opening("evidence", "ID", commands["evidence"].summary))
    commands.add(_playing(commands["experiments"]))
    commands.add(_opening_when(commands["rewind"], "rewind", ""))
    commands.add(_reviewing(commands["diff"]))
    commands.add(opening("sessions", "[QUERY]", "Browse and search the sessions"))
    commands.add(opening("help", "", "Show the commands and keys"))
    commands.add(COPY_COMMAND)
    commands.add(replace(opening("theme", "[NAME]", "Choose the colours"), suggest=suggest_theme))
    if not in_browser:
        commands.add(DEBUG_COMMAND)
    return commands


def _switching(command: Command, controller: Controller) -> Command:
    """A session that is running is shown as it is, and not opened a second time."""

    async def run(agent: Agent, given: list[str]) -> View:
        name = "".join(given).strip()
        if name.isdecimal():
            name = (await asyncio.to_thread(agent.sessions.resolve, name)).id
        others = await asyncio.to_thread(controller.presence.others)
        is_running = any(other.session_id == name and other.is_live and other.token for other in others)
        return Open("running", name) if is_running else await command.run(agent, given)

    return replace(command, run=run)


def _reviewing(command: Command) -> Command:
    async def run(agent: Agent, given: list[str]) -> View:
        scope, paths = await scope_and_paths(agent, given)
        return Open("review", shlex.join([scope, *paths]))

    return replace(command, run=run)


def _playing(command: Command) -> Command:
    async def run(agent: Agent, given: list[str]) -> View:
        plays = [word.lower() for word in given[:1]] == ["play"]
        return Open("playback", " ".join(given[1:])) if plays else await command.run(agent, given)

    return replace(command, run=run)


def _opening_when(command: Command, screen: str, *bare: str) -> Command:
    async def run(agent: Agent, given: list[str]) -> View:
        return Open(screen) if " ".join(given).lower() in bare else await command.run(agent, given)

    return replace(command, run=run)
