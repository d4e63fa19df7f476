"""The one registry of slash commands, for every front end."""

import difflib
import re
import shlex
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from enki_tui.agent.agent import Agent
from enki_tui.core.errors import ConfigError, EnkiballError
from enki_tui.core.text import well_formed
from enki_tui.core.views import Listing, Open, Said, View

Choice = TypeVar("Choice", bound=str)
Choices = Sequence[tuple[str, str]]  # Each with a hint.
Run = Callable[[Agent, list[str]], Awaitable[View]]
Suggest = Callable[[Agent, list[str], str], Awaitable[Choices]]  # Gets the words before, and this one.


def chosen(arguments: list[str], choices: tuple[Choice, ...], default: Choice) -> Choice:
    wanted = " ".join(arguments).lower() or default
    for choice in choices:
        if choice == wanted:
            return choice
    raise ConfigError(f"Choose one of: {', '.join(choices)}.")


def number(arguments: list[str], usage: str, default: int | None = None) -> int:
    text = " ".join(arguments) or str(default)
    if not re.fullmatch(r"0*[1-9][0-9]{0,8}", text):
        raise ConfigError(f"Use {usage}, with a number from 1.")
    return int(text)


def with_lowered_action(arguments: list[str]) -> list[str]:
    """Only the first word: a name or a path keeps its case."""
    return [word.lower() for word in arguments[:1]] + arguments[1:]


def unquoted(text: str) -> str:
    try:
        words = shlex.split(text) if text[:1] in "'\"" else []
    except ValueError:
        return text
    return words[0] if len(words) == 1 else text


@dataclass(frozen=True)
class Command:
    """A slash command. `arguments` is its usage, as /help shows it."""

    name: str
    arguments: str
    summary: str
    run: Run
    suggest: Suggest | None = None
    free_text: bool = False  # All that follows the name is one argument, quotes and all.
    interruptible: bool = False
    sends: bool = False  # It makes a message for the model, and so needs no screen.
    short_name: str = ""  # It answers to this too, if no other command does.

    @property
    def needs_arguments(self) -> bool:
        return bool(self.arguments) and not self.arguments.startswith("[")

    @property
    def help_row(self) -> tuple[str, str]:
        return f"/{self.name}", f"{self.summary}: {self.arguments}" if self.arguments else self.summary


def prompt_command(name: str, arguments: str, summary: str, run: Run, suggest: Suggest | None = None) -> Command:
    return Command(name, arguments, summary, run, suggest, free_text=True, sends=True)


def opening(name: str, arguments: str, summary: str) -> Command:
    """A command that the front end carries out."""

    async def run(agent: Agent, given: list[str]) -> View:
        return Open(name, "".join(given))

    return Command(name, arguments, summary, run, free_text=True)


class Registry:
    """The slash commands of one session."""

    def __init__(
        self, agent: Agent, commands: Iterable[Command], find: Callable[[], Iterable[Command]] = lambda: ()
    ) -> None:
        """`find` gives those that come and go, such as the user's files. They replace none of the others."""
        self._agent = agent
        own_help = Command("help", "", "List the commands", self._help)
        self._fixed = {command.name: command for command in (own_help, *commands)}
        self._find = find
        self.overriding: Callable[[], Iterable[Command]] = lambda: ()  # These come and go too, and replace any other.

    @property
    def _commands(self) -> dict[str, Command]:
        first = self._fixed | {command.name: command for command in self.overriding()}
        return first | {command.name: command for command in self._find() if command.name not in first}

    def __iter__(self) -> Iterator[Command]:
        return iter(self._commands.values())

    def __getitem__(self, name: str) -> Command:
        return self._commands[name]

    def add(self, command: Command) -> None:
        """It replaces one of the same name."""
        self._fixed[command.name] = command

    def remove(self, *names: str) -> None:
        for name in names:
            del self._fixed[name]

    @staticmethod
    def is_command(line: str) -> bool:
        """A message may well start with a path, such as /etc/hosts."""
        return bool(re.match(r"/[A-Za-z][\w-]*(:[\w-]+)*(\s|$)", line))

    def named_in(self, line: str) -> Command | None:
        """Claude Code writes a colon where we write a dash, between a command's folder and its name."""
        name = line.split()[0][1:].lower().replace(":", "-")
        commands = self._commands
        by_short_name = [command for command in commands.values() if command.short_name == name]
        return commands.get(name) or (by_short_name[0] if len(by_short_name) == 1 else None)

    async def run(self, line: str) -> View:
        name, *rest = line[1:].split(maxsplit=1)
        command = self.named_in(line)
        if command is None:
            close = difflib.get_close_matches(name.lower(), self._commands, n=1)
            advice = (
                f"Did you mean /{close[0]}?"
                if close
                else "/help lists them. To send such a line as a message, start it with a space."
            )
            return Said(f"There is no command /{name}. {advice}", failed=True)
        try:
            arguments = [well_formed(text) for text in rest] if command.free_text else shlex.split("".join(rest))
        except ValueError as error:
            return Said(f"/{name}: {error}.", failed=True)
        try:
            return await command.run(self._agent, arguments)
        except EnkiballError as error:
            return Said(str(error), failed=True)

    async def _help(self, agent: Agent, arguments: list[str]) -> View:
        return Listing("Commands", tuple(command.help_row for command in self))
