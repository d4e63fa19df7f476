"""Fills in the placeholders of a command's or a skill's text, and finds the commands and the files that it names."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from enki_tui.config.front_matter import FrontMatter

_FENCED = r"^[ \t]*(?P<fence>`{3,}+(?![^\n`]*`)|~{3,}).*?(?:^[ \t]*(?P=fence)|\Z)"
_CODE = re.compile(rf"{_FENCED}|``[^\n]+?``|`[^`\n]+`", re.MULTILINE | re.DOTALL)
_INLINE_COMMAND = re.compile(r"^[ \t]*```![ \t]*\n(.*?)\n[ \t]*```|(?<!\S)!`([^`\n]+)`", re.MULTILINE | re.DOTALL)
# Amounts such as $10 and $1.50 are no placeholders.
_PLACEHOLDER = re.compile(
    r"(?P<escape>\\)?\$(?:ARGUMENTS\[(?P<index>\d{1,3})\]|(?P<digit>\d)(?![\d.,]\d|\d)|\{(?P<braced>\w+)\}|(?P<name>[A-Za-z_]\w*))"
)
_MENTION = re.compile(r'(?<![^\s(\[*\u2e80-\uffff])@(?:"([^"\n]+)"|((?:\\ |[^\s"`])+))')
_CLOSED_QUOTES = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*"|[^'"\\]+""", re.DOTALL)
# Where the shell reads a text twice, or quotes do not count, quoting cannot keep an argument from being code.
_DEFEATS_QUOTING = re.compile(r"\$\(|`|<<|(?<!\S)#|\$'|\b(?:eval|ssh|su|watch)\b|\s-[a-z]*[ce]\s")
_HARMLESS = re.compile(r"[\w@%+=:,./ -]*")
_WORD = re.compile(r"""(?>(?:[^\s'"\\]++|\\.?|'[^']*+'|"(?>(?:[^"\\]++|\\.)*)")+)|(?P<open_quote>\S)""", re.DOTALL)
_QUOTING = re.compile(r"""\\([\s'"])|'([^']*)'|"((?:[^"\\]|\\.)*)\"""", re.DOTALL)
_LONGEST_PATH = 1_000


@dataclass(frozen=True)
class InlineCommand:
    """Stands for its output."""

    line: str
    is_unsafe: bool = False  # An argument could be taken for code, so it must not run.


@dataclass(frozen=True)
class Filled:
    """A template with its arguments in place."""

    pieces: tuple[str | InlineCommand, ...]
    unused_arguments: str = ""

    @property
    def text(self) -> str:
        """With its commands not run."""
        return "".join(piece if isinstance(piece, str) else f"!`{piece.line}`" for piece in self.pieces)

    @property
    def needs_tools(self) -> bool:
        return any(isinstance(piece, InlineCommand) for piece in self.pieces) or bool(mentions_in(self.text))


@dataclass(frozen=True)
class Template:
    """The body of a skill, or of a command that was written for Claude Code."""

    text: str
    first: int = 0  # The number of the first argument.
    names: Sequence[str] = ()  # Those that its header gives to the arguments.
    variables: Mapping[str, str] = field(default_factory=dict)
    numbers_in_code: bool = True  # Whether $1 in a code block is an argument, and not the script's own.

    @classmethod
    def of_command(cls, path: Path, matter: FrontMatter) -> "Template":
        return cls(matter.body, names=matter.names("arguments"), variables={"CLAUDE_SKILL_DIR": str(path.parent)})

    def fill(self, arguments: str, **variables: str) -> Filled:
        """It goes over the text once, so nothing in the arguments is taken for a placeholder or a command."""
        filler = _Filler(self, arguments, {**self.variables, **variables})
        pieces: list[str | InlineCommand] = []
        start = 0
        for command in _INLINE_COMMAND.finditer(self.text):
            pieces.append(filler.prose(self.text[start : command.start()]))
            pieces.append(filler.command(command[1] or command[2] or ""))
            start = command.end()
        pieces.append(filler.prose(self.text[start:]))
        return Filled(tuple(pieces), filler.unused_arguments)


class _Filler:
    def __init__(self, template: Template, arguments: str, variables: Mapping[str, str]) -> None:
        self._used: set[int] = set()  # The places of the words.
        self._template = template
        self._arguments = arguments
        self._words = words_of(arguments)
        self._variables = variables

    @property
    def unused_arguments(self) -> str:
        unused = (word for place, word in enumerate(self._words) if place not in self._used)
        return " ".join(unused) if self._used else self._arguments

    def prose(self, text: str) -> str:
        def filled(part: str, *, numbers: bool) -> str:
            return _PLACEHOLDER.sub(lambda found: self._in_prose(found, numbers), part)

        parts = []
        start = 0
        for code in _CODE.finditer(text):
            parts.append(filled(text[start : code.start()], numbers=True))
            parts.append(filled(code[0], numbers=self._template.numbers_in_code))
            start = code.end()
        return "".join([*parts, filled(text[start:], numbers=True)])

    def _in_prose(self, found: re.Match[str], numbers: bool) -> str:
        if found["digit"] and not numbers:
            return found[0]
        if found["escape"]:
            is_a_placeholder = found["digit"] or found["index"] or found["name"] == "ARGUMENTS"
            return found[0][1:] if is_a_placeholder else found[0]
        value = self._value_of(found)
        return found[0] if value is None else value

    def command(self, line: str) -> InlineCommand:
        """Each value is quoted, so that the shell takes it as text."""
        special = []

        def quoted(found: re.Match[str]) -> str:
            open_quote = _open_quote(line[: found.start()])
            is_the_scripts = found["digit"] and open_quote == "'" and not self._template.numbers_in_code
            if found["escape"] or is_the_scripts or (value := self._value_of(found)) is None:
                return found[0]
            if not _HARMLESS.fullmatch(value):
                special.append(value)
                if open_quote:
                    return f"{open_quote}{shlex.quote(value)}{open_quote}"
            if open_quote:
                return value
            return shlex.join(self._words) if found["name"] == "ARGUMENTS" else shlex.quote(value)

        filled = _PLACEHOLDER.sub(quoted, line)
        return InlineCommand(filled, is_unsafe=bool(special and _DEFEATS_QUOTING.search(line)))

    def _value_of(self, found: re.Match[str]) -> str | None:
        """None leaves it as it is written, which is also what Claude Code does with a number that has no argument."""
        name = found["braced"] or found["name"]
        if name in self._variables:
            return self._variables[name]
        if name == "ARGUMENTS":
            self._used.update(range(len(self._words)))
            return self._arguments
        if name in self._template.names:
            place = self._template.names.index(name)
        elif name is None:
            place = int(found["index"]) if found["index"] else int(found["digit"]) - self._template.first
        else:
            return None
        if not 0 <= place < len(self._words):
            return "" if name else None
        self._used.add(place)
        return self._words[place]


def _open_quote(start_of_line: str) -> str:
    at = 0
    while closed := _CLOSED_QUOTES.match(start_of_line, at):
        at = closed.end()
    return start_of_line[at : at + 1].strip("\\")


def words_of(text: str) -> list[str]:
    """Quotes group words, unless one is left open, as an apostrophe is. A pattern's backslashes stay."""
    words = []
    for word in _WORD.finditer(text):
        if word["open_quote"]:
            return text.split()
        words.append(_QUOTING.sub(lambda part: part[1] or part[2] or (part[3] or "").replace('\\"', '"'), word[0]))
    return words


def mentions_in(text: str) -> list[str]:
    """What follows each @ outside code. Only the caller can tell which of them are files."""
    found = _MENTION.findall(_CODE.sub(" ", text))
    names = (
        quoted or bare.replace("\\ ", " ").partition("#")[0].rstrip(".,;:!?)]*'。，；）") for quoted, bare in found
    )
    return list(dict.fromkeys(name for name in names if 0 < len(name) < _LONGEST_PATH and "\0" not in name))
