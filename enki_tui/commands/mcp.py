"""/mcp, and the servers' prompts as commands."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterator
from functools import partial

from enki_tui.agent.agent import Agent
from enki_tui.commands.registry import Choices, Command, words_of
from enki_tui.core.errors import ConfigError
from enki_tui.core.events import Alert
from enki_tui.core.text import counted, one_line
from enki_tui.core.views import Listing, Printed, Said, Send, View
from enki_tui.mcp.browser import open_in_browser
from enki_tui.mcp.feature import Mcp
from enki_tui.mcp.names import PREFIX
from enki_tui.mcp.offer import Json
from enki_tui.mcp.results import Content
from enki_tui.mcp.server import Server
from enki_tui.mcp.servers import Report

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


def standing(mcp: Mcp, server: Server) -> str:
    """Its state, in a few words."""
    tools = mcp.tools_of(server)
    parts: list[str] = ["disabled" if server.state == "stopped" and not server.enabled else server.state]
    parts += [counted(len(tools), "tool"), counted(sum(tool.tokens for tool in tools), "token")] * bool(server.offer)
    return " · ".join(parts + ["project"] * server.of_project)


def total_cost(agent: Agent) -> str:
    mcp, window = agent.feature(Mcp), agent.model.window
    tokens = sum(tool.tokens for tool in mcp.catalogue().values())
    if mcp.crowds(window):
        return f"Too much for each request ({tokens:,} tokens), so the model searches the tools."
    return f"The tools take about {tokens:,} of {window:,} tokens in each request." * bool(tokens)


def none_configured(agent: Agent) -> str:
    example = '"mcp": {"servers": {"NAME": {"command": "npx", "args": ["-y", "PACKAGE"]}}}'
    return f"There is no MCP server. Add one to {agent.setup.app_paths.config}:\n{example}"


async def _mcp(agent: Agent, arguments: list[str]) -> View:
    mcp = agent.feature(Mcp)
    mcp.servers.warm_up()
    action, name = (arguments or ["list"])[0].lower(), " ".join(arguments[1:])
    if action not in (_OF_ONE if name else _OF_ALL):
        raise ConfigError(f"Use /mcp {'|'.join(_OF_ALL)}, or /mcp {'|'.join(_OF_ONE)} with a server's name or number.")
    if action == "path":
        project = agent.setup.project
        others = [project.workspace / file for file in project.files if file.endswith(".json")]
        return Said("\n".join(map(str, [agent.setup.app_paths.config, *others * bool(project.servers)])))
    if action in _OF_ALL:
        rows = tuple(
            (f"{place} {server.name}", "\n".join(filter(None, (standing(mcp, server), *_details(server, action)))))
            for place, server in enumerate(mcp.servers, 1)
        )
        return Listing(f"MCP servers. {total_cost(agent)}".strip(), rows) if rows else Said(none_configured(agent))
    server = mcp.servers.named(name)
    if action == "log":
        return Printed("\n".join(list(server.log.lines)[-_LOG_LINES:]) or f"{server.name} has written nothing.")
    if action == "tools":
        await server.started()
        rows = tuple((t.name, f"{t.tokens:>5,}  {one_line(t.spec.description, 200)}") for t in mcp.tools_of(server))
        return Listing(f"{server.name}: {standing(mcp, server)}", rows)
    worked, said = await _changes(agent)[action](server)
    return Said(said, failed=not worked)


def _details(server: Server, action: str) -> tuple[str, ...]:
    return (server.target if action == "list" else server.offer.about if server.offer else "", server.trouble)


def _changes(agent: Agent) -> dict[str, Callable[[Server], Awaitable[Report]]]:
    async def show(url: str) -> None:
        agent.listener(Alert(f"Sign in with a browser on this machine, within five minutes: {url}"))
        open_in_browser(url, agent.permissions.paths)

    servers = agent.feature(Mcp).servers
    return {
        "enable": partial(servers.switch, on=True, save=True),
        "disable": partial(servers.switch, on=False, save=True),
        "start": servers.start,
        "stop": servers.stop,
        "restart": servers.restart,
        "login": partial(servers.sign_in, show=show),
        "logout": servers.sign_out,
    }


async def _suggest(agent: Agent, earlier: list[str], word: str) -> Choices:
    mcp = agent.feature(Mcp)
    if not earlier:
        return list((_OF_ALL | _OF_ONE).items())
    return [(server.name, standing(mcp, server)) for server in mcp.servers if earlier[0] in _OF_ONE and not earlier[1:]]


MCP_COMMAND = Command("mcp", "[ACTION [SERVER]]", "Show and manage the MCP servers", _mcp, _suggest, interruptible=True)


def prompt_commands(agent: Agent) -> Iterator[Command]:
    for server in agent.feature(Mcp).servers:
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
    values, unnamed = {}, []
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
