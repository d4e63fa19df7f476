"""The slash commands of plug-ins."""

from collections.abc import Iterator
from functools import partial

from enki_tui.agent.agent import Agent
from enki_tui.commands.registry import Command
from enki_tui.core.errors import EnkiballError
from enki_tui.core.views import Said, Send, View
from enki_tui.plugins.loading import describe_error, name_is_taken
from enki_tui.plugins.plugin import Plugin, PluginCommand


def plugin_commands(agent: Agent, taken: set[str]) -> Iterator[Command]:
    for plugin in agent.setup.plugins:
        for command in plugin.commands:
            if command.name in taken:
                agent.setup.warn(name_is_taken(plugin, "command", f"/{command.name}"))
                continue
            taken.add(command.name)
            yield Command(
                command.name,
                command.usage,
                command.summary,
                partial(_run, plugin, command),
                free_text=True,
                interruptible=True,
                sends=command.sends,
            )


async def _run(plugin: Plugin, command: PluginCommand, agent: Agent, given: list[str]) -> View:
    try:
        text = await command.run(agent.features.plugins.context_of(plugin), "".join(given))
    except EnkiballError:
        raise
    except (Exception, SystemExit) as error:
        return Said(f"/{command.name} of the plug-in {plugin.name} failed. {describe_error(error)}", failed=True)
    if not text:
        return None
    return Send(str(text)) if command.sends else Said(str(text))
