"""The flags that print something and exit."""

import asyncio

from enki_tui.commands.builtin import fixed_names, tool_listing
from enki_tui.commands.doctor import examine
from enki_tui.config.options import Options
from enki_tui.headless import output
from enki_tui.runtime.configuration import Configuration
from enki_tui.runtime.inquiries import available_models, available_tools


def doctor(options: Options) -> int:
    checkup = asyncio.run(examine(options, fixed_names()))
    output.print_checkup(checkup)
    return output.exit_status(failed=not all(check.ok for check in checkup.checks))


def list_tools(options: Options) -> int:
    config = Configuration(options)
    tools = asyncio.run(available_tools(config, start_servers=True))
    output.print_warnings(config.take_warnings())
    output.print_listing(tool_listing(tools))
    return output.exit_status()


def list_models(options: Options) -> int:
    config = Configuration(options)
    if not config.settings.providers:
        config.endpoint()  # Raises, with the ways to get one.
    for provider, (names, error) in asyncio.run(available_models(config)).items():
        if error:
            config.warn(f"{provider}: {error}")
        for name in names:
            output.print_text(f"{provider}/{name}")
    output.print_warnings(config.take_warnings())
    return output.exit_status()
