"""The commands that ship with Enkiball."""

from collections.abc import Callable, Iterable
from typing import Any, get_args

from enki_tui.agent.agent import Agent
from enki_tui.commands.context import CONTEXT_COMMANDS
from enki_tui.commands.doctor import examine
from enki_tui.commands.file_names import suggest_path
from enki_tui.commands.files import file_commands
from enki_tui.commands.goals import GOAL_COMMANDS
from enki_tui.commands.images import IMAGE_COMMAND
from enki_tui.commands.mcp import MCP_COMMAND, prompt_commands
from enki_tui.commands.memory import MEMORY_COMMAND
from enki_tui.commands.method import METHOD_COMMANDS
from enki_tui.commands.metrics import METRIC_COMMANDS
from enki_tui.commands.models import MODEL_COMMANDS
from enki_tui.commands.planning import PLAN_COMMAND
from enki_tui.commands.plugins import plugin_commands
from enki_tui.commands.project import PROJECT_COMMANDS
from enki_tui.commands.registry import Choices, Command, Registry, chosen, opening, unquoted
from enki_tui.commands.review import REVIEW_COMMANDS
from enki_tui.commands.sessions import SESSION_COMMANDS
from enki_tui.commands.skills import SKILLS_COMMAND, skill_commands
from enki_tui.commands.tasks import TASK_COMMANDS
from enki_tui.commands.undo import UNDO_COMMANDS
from enki_tui.config.host_names import LOCALHOST
from enki_tui.config.rule_syntax import NETWORK, parse_rule
from enki_tui.config.settings import Mode, Risk
from enki_tui.core.errors import ConfigError
from enki_tui.core.text import counted, one_line
from enki_tui.core.tool import GRANTABLE_NEEDS, Tool
from enki_tui.core.views import Listing, Open, Quit, Said, View
from enki_tui.runtime.controller import Controller

COPY_COMMAND = opening("copy", "[code] [N]", "Copy the last reply, the Nth from the end, or a code block of it")
_FINDERS: tuple[Callable[[Agent], Iterable[Command]], ...] = (prompt_commands, skill_commands, file_commands)
_OF_FRONT_ENDS = ("copy", "debug", "theme")
MODES = {
    "auto": "the model works freely within its grants",
    "plan": "nothing can be changed",
    "ask": "each edit, and each command that may write, is shown first",
}
_RISKS = {
    "strict": "nothing can be changed",
    "auto": "high-risk calls are refused",
    "danger": "high-risk calls are asked for",
}


def _fixed_commands() -> list[Command]:
    return [
        *MODEL_COMMANDS,
        *CONTEXT_COMMANDS,
        *SESSION_COMMANDS,
        *UNDO_COMMANDS,
        *PROJECT_COMMANDS,
        *TASK_COMMANDS,
        *GOAL_COMMANDS,
        *METHOD_COMMANDS,
        *METRIC_COMMANDS,
        PLAN_COMMAND,
        *REVIEW_COMMANDS,
        MEMORY_COMMAND,
        IMAGE_COMMAND,
        SKILLS_COMMAND,
        MCP_COMMAND,
        Command("btw", "QUESTION", "Ask beside the conversation, which does not keep it", _btw, free_text=True),
        Command("notice", "[show|add TEXT|clear]", "Words that go with the next tool result", _notice, free_text=True),
        Command("mode", "[auto|plan|ask]", "Show or set the mode: plan is read-only, and ask asks first", _mode),
        Command("risk", "[strict|auto|danger]", "Show or set the risk policy", _risk),
        Command(
            "grant",
            "[PATH [ro]|network [HOST]|git]",
            "List the grants, or add one until you quit",
            _grant,
            suggest_path,
        ),
        Command("tools", "[TOOLSET [on|off]]", "List the model's tools, or switch a toolset", _tools, _suggest_toolset),
        Command("doctor", "", "Check the sandbox, config, provider and tools", _doctor),
        Command("exit", "", "Leave", _quit),
        Command("quit", "", "Leave", _quit),
    ]


def fixed_names() -> set[str]:
    """Those that no file can replace."""
    return {"help", *_OF_FRONT_ENDS, *(command.name for command in _fixed_commands())}


def builtin_commands(controller: Controller) -> Registry:
    agent = controller.agent
    registry = Registry(agent, _fixed_commands(), lambda: (command for find in _FINDERS for command in find(agent)))
    for command in plugin_commands(agent, fixed_names()):
        registry.add(command)
    return registry


def tool_listing(tools: Iterable[Tool[Any]]) -> Listing:
    return Listing("Tools", tuple((tool.name, tool.spec.description) for tool in tools))


async def _btw(agent: Agent, given: list[str]) -> View:
    if not given:
        raise ConfigError("Use /btw QUESTION.")
    return Open("btw", given[0])


async def _mode(agent: Agent, arguments: list[str]) -> View:
    mode = agent.permissions.mode = chosen(arguments, get_args(Mode), agent.permissions.mode)
    return Said(f"Mode {mode}: {MODES[mode]}.")


async def _risk(agent: Agent, arguments: list[str]) -> View:
    risk = agent.permissions.risk = chosen(arguments, get_args(Risk), agent.permissions.risk)
    return Said(f"Risk policy {risk}: {_RISKS[risk]}.")


async def _grant(agent: Agent, arguments: list[str]) -> View:
    permissions = agent.permissions
    if not arguments:
        rows = [
            ("read and write" if writable else "read", str(path)) for path, writable in permissions.paths.grants.items()
        ]
        rows += [(need, "for commands that ask") for need in sorted(permissions.needs)]
        rows += [
            (rule.tool, rule.text.partition("(")[2][:-1]) for rule in map(parse_rule, sorted(permissions.granted_rules))
        ]
        if permissions.host_network:
            rows.append(("network", "for every command"))
        return Listing("Grants", tuple(rows))
    name, *access = arguments
    for need in GRANTABLE_NEEDS:
        if arguments == [need]:
            permissions.needs.add(need)
            return Said(f"Commands that ask for {need} now get it without a question.")
    if arguments == ["credentials"]:
        raise ConfigError("Credentials cannot be granted: you are asked each time that a command needs them.")
    if name == NETWORK and len(access) == 1:
        rule = parse_rule(f"{NETWORK}({access[0]})")
        if rule.glob == LOCALHOST and rule.port is None:
            raise ConfigError("Name the service's port, as in /grant network localhost:5432.")
        permissions.granted_rules.add(rule.text)
        return Said(f"Commands now reach {access[0]} without a question.")
    writable = chosen(access, ("rw", "ro"), "rw") == "rw"
    path = permissions.paths.grant_named(name, writable=writable)
    return Said(f"Granted {path} for {'reading and writing' if permissions.paths.grants[path] else 'reading'}.")


async def _notice(agent: Agent, arguments: list[str]) -> View:
    queue = agent.features.notices.queue
    action, *text = "".join(arguments).split(maxsplit=1) or ["show"]
    match action.lower(), text:
        case "add", [notice]:
            queue.append(unquoted(notice))
        case "clear", []:
            queue.clear()
        case "show", []:
            if rows := tuple((str(place), one_line(str(notice), 500)) for place, notice in enumerate(queue, 1)):
                return Listing("Notices that wait for the next tool result", rows)
        case _:
            raise ConfigError("Use /notice show, /notice add TEXT or /notice clear.")
    return Said(f"{counted(len(queue), 'notice')} will go with the next tool result.")


async def _tools(agent: Agent, arguments: list[str]) -> View:
    box = agent.toolbox
    if arguments:
        box.switch(name := arguments[0].lower(), on=chosen(arguments[1:], ("on", "off"), "on") == "on")
        return Said(f"The toolset {name} is {'on' if box.is_on(name) else 'off'} from the next turn, until you quit.")
    off = (name for name in box.toolset_names if not box.is_on(name))
    rows = ((name, f"A toolset that is off. /tools {name} switches it on.") for name in off)
    return Listing("Tools", (*tool_listing(agent.tools.values()).rows, *rows))


async def _suggest_toolset(agent: Agent, earlier: list[str], word: str) -> Choices:
    return [(name, "") for name in (("on", "off") if earlier else agent.toolbox.toolset_names)]


async def _doctor(agent: Agent, arguments: list[str]) -> View:
    return await examine(agent.setup.options, fixed_names())


async def _quit(agent: Agent, arguments: list[str]) -> View:
    return Quit()
