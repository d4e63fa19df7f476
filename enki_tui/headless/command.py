"""A slash command as the one prompt."""

import asyncio

from enki_tui.agent.agent import Agent
from enki_tui.commands.builtin import builtin_commands
from enki_tui.core.errors import ConfigError
from enki_tui.core.views import Said, Send


def message_of(agent: Agent, prompt: str) -> str:
    registry = builtin_commands(agent)
    command = registry.named_in(prompt) if registry.is_command(prompt) else None
    if command is None:
        return prompt
    if not command.sends:
        agent.setup.warnings.append(f"/{command.name} runs only in the app or with --cli, so it is sent as text.")
        return prompt
    view = asyncio.run(registry.run(agent, prompt.strip()))
    if isinstance(view, Send):
        return view.text
    raise ConfigError(view.text if isinstance(view, Said) and view.failed else f"/{command.name} needs a question.")
