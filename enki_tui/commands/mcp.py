"""/mcp, and the servers' prompts as commands."""

import asyncio
import re
from collections.abc import Iterator
from functools import partial
from typing import cast

from enki_tui.agent.agent import Agent
from enki_tui.commands.registry import Choices, Command
from enki_tui.config.templates import words_of
from enki_tui.core.errors import ConfigError
from enki_tui.core.events import Alert
from enki_tui.core.text import one_line
from enki_tui.core.views import Listing, Printed, Said, Send, View
from enki_tui.mcp.names import PREFIX
from enki_tui.mcp.offer import Json
from enki_tui.mcp.results import Content
from enki_tui.mcp.server import Server
from enki_tui.runtime.mcp_servers import Action, McpServers

_OF_ALL = {"list": "The servers", "status": "Their states", "path": "Where they are configured"}
_OF_ONE = {
    "enable": "Start it, now and in later runs",
    "disable": "Stop it, now and in later runs",
    "start": "Start it for this run",
    "stop": "Stop it for this run",
    "restart": "Stop it and start it",
    "tools": "Its tools and what they cost",
    "log": "What it wrote last",
    "login": "Sign in, in a browser",
    "logout": "Forget its tokens",
}
_LOG_LINES = 60


async def _mcp(agent: Agent, arguments: list[str]) -> View:
    servers = McpServers(agent)
    servers.start_in_background()
    action = arguments[0].lower() if arguments else "list"
    name = " ".join(arguments[1:])
    if action not in (_OF_ONE if name else _OF_ALL):
        raise ConfigError(f"Use /mcp {'|'.join(_OF_ALL)}, or /mcp {'|'.join(_OF_ONE)} with a server's name or number.")
    match action:
        case "path":
            return _config_files(agent)
        case "list" | "status":
            return _listing(servers, with_targets=action == "list")
        case "log":
            return Printed(
                "\n".join(servers.log(name)[-_LOG_LINES:]) or f"{servers.status(name).name} has written nothing."
            )
        case "tools":
            return await _tools(servers, name)
        case "login":
            worked, message = await servers.sign_in(name, partial(_show_sign_in, agent))
        case _:
            worked, message = await servers.change(cast(Action, action), name, save=True)
    return Said(message, failed=not worked)


def _config_files(agent: Agent) -> Said:
    project = agent.setup.project
    files = [agent.setup.app_paths.config]
    if project.servers:
        files += (project.workspace / file for file in project.files if file.endswith(".json"))
    return Said("\n".join(map(str, files)))


def _listing(servers: McpServers, *, with_targets: bool) -> View:
    rows = []
    for place, server in enumerate(servers.listed(), 1):
        lines = (server.summary, server.target if with_targets else server.about, server.error)
        rows.append((f"{place} {server.name}", "\n".join(filter(None, lines))))
    if not rows:
        return Said(servers.how_to_add_one())
    return Listing(f"MCP servers. {servers.describe_cost()}".strip(), tuple(rows))


async def _tools(servers: McpServers, name: str) -> Listing:
    await servers.wait_for_start(name)
    server = servers.status(name)
    rows = (
        (tool.spec.name, f"{tool.tokens:>5,}  {one_line(tool.spec.description, 200)}") for tool in servers.tools(name)
    )
    return Listing(f"{server.name}: {server.summary}", tuple(rows))


async def _show_sign_in(agent: Agent, url: str) -> None:
    agent.emit(Alert(f"Sign in with a browser on this machine, within five minutes: {url}"))
    McpServers(agent).open_in_browser(url)


async def _suggest(agent: Agent, earlier: list[str], word: str) -> Choices:
    if not earlier:
        return list((_OF_ALL | _OF_ONE).items())
    if len(earlier) == 1 and earlier[0] in _OF_ONE:
        return [(server.name, server.summary) for server in McpServers(agent).listed()]
    return []


MCP_COMMAND = Command("mcp", "[ACTION [SERVER]]", "Show and manage the MCP servers", _mcp, _suggest, interruptible=True)


def prompt_commands(agent: Agent) -> Iterator[Command]:
    for server in agent.features.mcp.servers:
        for prompt in server.offer.prompts if server.offer else ():
            name = re.sub(r"[^\w-]+", "_", f"{PREFIX}{server.name}__{prompt['name']}".lower())
            summary = one_line(prompt.get("description") or prompt.get("title") or f"A prompt of {server.name}", 80)
            yield Command(
                name, _usage(prompt), summary, partial(_send, server, prompt), free_text=True, interruptible=True
            )


def _usage(prompt: Json) -> str:
    words = (
        a["name"].upper() if a.get("required") else f"[{a['name'].upper()}]" for a in prompt.get("arguments") or ()
    )
    return one_line(" ".join(words), 60)


def _values(prompt: Json, line: str) -> dict[str, str]:
    """Each is given as NAME=VALUE or by its place. The last takes all the words that are left."""
    names = {argument["name"].lower(): argument["name"] for argument in prompt.get("arguments") or ()}
    values = {}
    unnamed = []
    for word in words_of(line):
        name, is_named, value = word.partition("=")
        if is_named and name.lower() in names:
            values[names[name.lower()]] = value
        else:
            unnamed.append(word)
    free = [name for name in names.values() if name not in values]
    if free and unnamed[len(free) :]:
        unnamed[len(free) - 1 :] = [" ".join(unnamed[len(free) - 1 :])]
    values |= dict(zip(free, unnamed, strict=False))
    lacking = any(a.get("required") and a["name"] not in values for a in prompt.get("arguments") or ())
    if lacking or len(unnamed) > len(free):
        raise ConfigError(f"The prompt {one_line(prompt['name'], 80)} takes {_usage(prompt) or 'no arguments'}.")
    return values


async def _send(server: Server, prompt: Json, agent: Agent, given: list[str]) -> View:
    values = _values(prompt, "".join(given))
    messages = (await server.ask(lambda connection: connection.get_prompt(prompt["name"], values)))["messages"]
    content = await asyncio.to_thread(Content.of, [message["content"] for message in messages])
    if any(message["role"] != "user" for message in messages):
        content.parts = [f"[{m['role']}]\n{part}" for m, part in zip(messages, content.parts, strict=True)]
    if not content.text.strip():
        raise ConfigError(f"{server.name} gave an empty prompt.")
    for image in content.images:
        agent.attachments.add(image.content, image.name)
    return Send(content.text)
