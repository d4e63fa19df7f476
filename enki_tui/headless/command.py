"""A slash command as the one prompt."""

from enki_tui.commands.builtin import builtin_commands
from enki_tui.core.errors import ConfigError
from enki_tui.core.views import Said, Send
from enki_tui.runtime.controller import Controller


async def message_of(controller: Controller, prompt: str) -> str | Said:
    """Or what a command says that has done all its work without the model."""
    registry = builtin_commands(controller)
    command = registry.named_in(prompt) if registry.is_command(prompt) else None
    if command is None:
        return prompt
    if command.name in ("until", "goal"):  # As text it would promise a check that never runs.
        raise ConfigError(f"In headless mode, use --{command.name} in place of /{command.name}.")
    if not command.sends:
        controller.config.warn(f"/{command.name} runs only in the app or with --cli, so it is sent as text.")
        return prompt
    options = controller.config.options
    if command.name == "merge" and (options.until or options.goal):
        raise ConfigError(
            "/merge takes no goal. Run the session with its goal first, and merge once that exits with 0."
        )
    view = await registry.run(prompt.strip())
    if isinstance(view, Send):
        return view.text
    if isinstance(view, Said) and not view.failed and command.name == "merge":
        return view
    raise ConfigError(view.text if isinstance(view, Said) and view.failed else f"/{command.name} needs a question.")
