"""Slash commands that a program registers. The front end runs them, since they want its console."""

import inspect
import re
import shlex
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from enki_tui.commands.registry import Choices, Command
from enki_tui.core.errors import ConfigError
from enki_tui.core.views import Open, View
from enki_tui.runtime.signals import Signalled

if TYPE_CHECKING:
    from rich.console import Console

    from enki_tui.api.enkiball import Enkiball
    from enki_tui.api.store import SessionStore


@dataclass
class CommandContext:
    """The second argument of a command that a program registers."""

    agent: "Enkiball"
    console: "Console"
    session_store: "SessionStore"
    prompt_session: Any  # prompt_toolkit's PromptSession; None in the full-screen app.


CommandFunction = Callable[[list[str], CommandContext], bool | None]


@dataclass(frozen=True)
class _Custom:
    name: str
    function: CommandFunction
    summary: str
    completions: tuple[str, ...]

    async def open(self, agent: object, given: list[str]) -> View:
        return Open("custom", " ".join([f"/{self.name}", *given]))

    async def suggest(self, agent: object, earlier: list[str], word: str) -> Choices:
        return [] if earlier else [(text, "") for text in self.completions]


class CustomCommands:
    """The commands that a program has registered, by name."""

    def __init__(self) -> None:
        self._commands: dict[str, _Custom] = {}

    def register(self, name: str, function: CommandFunction, summary: str, completions: Iterable[str] | None) -> None:
        """It takes the place of any other of its name, so that a new built-in breaks no program."""
        if not re.fullmatch(r"/?[A-Za-z][\w-]*", name):
            raise ValueError(f"{name!r} cannot be a command's name: start with a letter, and use no spaces.")
        if not callable(function) or inspect.iscoroutinefunction(function):
            raise ValueError("A command must be a plain function, and not an async one.")
        summary = summary or (function.__doc__ or "").strip().partition("\n")[0]
        self._commands[_key(name)] = _Custom(_key(name), function, summary, tuple(completions or ()))

    def unregister(self, name: str) -> bool:
        return self._commands.pop(_key(name), None) is not None

    @property
    def names(self) -> list[str]:
        return list(self._commands)

    def as_commands(self) -> list[Command]:
        return [
            Command(custom.name, "", custom.summary, custom.open, custom.suggest, free_text=True, interruptible=True)
            for custom in list(self._commands.values())  # Another thread may register one meanwhile.
        ]

    def run(self, line: str, context: CommandContext) -> bool:
        """Blocking. Whether to go on: only False ends the program, and not a forgotten `return`."""
        try:
            argv = shlex.split(line)
        except ValueError as error:
            raise ConfigError(f"{line.split()[0]}: {error}.") from None
        try:
            return self._commands[_key(argv[0])].function(argv, context) is not False
        except Signalled:
            raise
        except SystemExit as leaving:
            if leaving.code:  # As argparse does after a typing mistake.
                raise ConfigError(f"{argv[0]} failed: {leaving.code}") from None
            return False


def _key(name: str) -> str:
    return name.removeprefix("/").lower()
