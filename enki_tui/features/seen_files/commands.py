"""What the text of a command says about the files that it shows or changes."""

import re

from enki_tui.core.shell import program_name, split

_SHOWING = ("cat", "head", "tail", "nl", "sed")
_MAY_SHOW = re.compile(rf"\b({'|'.join(_SHOWING)})\s")
# They only read or run a file that is their argument, and may take long enough for the user to save it meanwhile.
_NOT_CHANGING = re.compile(
    r"cat|head|tail|nl|wc|grep|rg|diff|cmp|ls|stat|file|echo|python[\d.]*|pytest|mypy|node|bash|sh|gcc|g\+\+|javac"
)


def shown_by(command: str) -> list[str]:
    """The words that may be names of files which it prints."""
    if not _MAY_SHOW.search(command):
        return []
    return [word for words in split(command).words if program_name(words[0]) in _SHOWING for word in words[1:]]


def mentions(command: str, name: str) -> int:
    return len(re.findall(rf"(?<![\w.-]){re.escape(name)}(?![\w.-])", command)) if name in command else 0


def may_change(command: str, name: str) -> bool:
    """Whether it names the file in any other way than as an argument of a program that leaves it alone."""
    harmless = sum(
        program_name(word.partition("::")[0]) == name
        for words in split(command).words
        if _leaves_arguments_alone(words)
        for word in words
    )
    return mentions(command, name) > harmless


def _leaves_arguments_alone(words: tuple[str, ...]) -> bool:
    program = program_name(words[0])
    if program.startswith("python") and words[1:2] == ("-m",) and words[2:]:
        program = words[2]
    if program == "sed":
        return not any(re.match(r"-[a-zA-Z]*i|--in-place", word) for word in words)
    return bool(_NOT_CHANGING.fullmatch(program))
