"""/login and --login, as a few prompts."""

import asyncio

from rich.console import Console

from enki_tui.config.options import Options
from enki_tui.config.presets import presets_for_login
from enki_tui.core.errors import ConfigError, EnkiballError
from enki_tui.core.views import Said
from enki_tui.repl.keys import Keyboard
from enki_tui.repl.printer import Printer
from enki_tui.repl.questions import typed_line
from enki_tui.runtime.configuration import Configuration
from enki_tui.runtime.onboarding import provider_from, try_and_save, usual_address


def run_login(options: Options) -> int:
    """It asks again after a failure, since an editor closes the terminal as soon as this ends."""
    config = Configuration(options)
    console = Console(highlight=False)
    printer = Printer(console, lambda: False)
    keyboard = Keyboard(console)
    while True:
        try:
            if (given := asked_provider(config, printer, keyboard)) is None:
                return 1
            asyncio.run(try_and_save(config, *given))
        except EnkiballError as error:
            if not keyboard.is_there:
                raise
            printer.present(Said(f"{error}\nTry again, or leave with Ctrl+C.", failed=True))
        else:
            saved = f"Now using {config.endpoint().name}; saved in {config.app_paths.config}."
            printer.present(Said("\n".join([*config.take_warnings(), saved])))
            return 0


def asked_provider(
    config: Configuration, printer: Printer, keyboard: Keyboard
) -> tuple[str, dict[str, str], str] | None:
    """Its name, its settings and a model. None if the user gives up."""
    if not keyboard.is_there:
        raise ConfigError(f"That needs a terminal. The settings are in {config.app_paths.config}.")
    presets = presets_for_login()
    printer.present(
        Said(f"One of {', '.join(presets)}, or nothing for another server. It is saved only if it answers.")
    )
    if (choice := typed_line("Provider: ", keyboard)) is None:
        return None
    if (preset := presets.get(choice := choice.lower())) is None and choice:
        raise ConfigError(f"There is no provider {choice!r}.")
    if (
        (address := typed_line("Address: ", keyboard, default=usual_address(config, choice))) is None
        or (key := typed_line("API key: ", keyboard, hidden=True)) is None
        or (model := typed_line("Model: ", keyboard, default=preset.model if preset else "")) is None
    ):
        return None
    return *provider_from(choice, key, address), model
