"""The prefixes for which "always" is offered on a machine that has no sandbox."""

import re

from enki_tui.config.shell_syntax import program_name, split

_MOST_PARTS = 4
_PLAIN_WORD = re.compile(r"[\w./+@:-]+")
_SUBCOMMAND = re.compile(r"[a-z][a-z0-9:_-]*")
# These run whatever follows them, so their name alone would allow every command.
_RUNS_ITS_ARGUMENT = re.compile(
    r"(ba|da|z|k|fi)?sh|python[\d.]*|node|deno|ruby|perl|php|[gm]?awk|sudo|doas|env|xargs|nohup|time|timeout|command|builtin"
    r"|exec|eval|source|\.|nice|setsid|stdbuf|watch|find|busybox|ssh|npx|uvx|git|docker"
)
_RUNS_WHAT_FOLLOWS = ("run", "exec", "-m")


def command_prefixes(command: str) -> list[str]:
    """One for each part of the command, such as `git status` or `python -m pytest`. Empty if a part has none."""
    parts = split(command)
    prefixes = [_prefix(part.split()) for part in parts.written]
    return list(dict.fromkeys(prefixes)) if parts.is_plain and all(prefixes) and len(prefixes) <= _MOST_PARTS else []


def _prefix(words: list[str]) -> str:
    program, second, third = (*words, "", "")[:3]
    if second in _RUNS_WHAT_FOLLOWS:
        kept = [program, second, third]
    elif _SUBCOMMAND.fullmatch(second) or _RUNS_ITS_ARGUMENT.fullmatch(program_name(program)):
        kept = [program, second]
    else:
        kept = [program]
    is_open_ended = kept[-1].startswith("-") or _RUNS_ITS_ARGUMENT.fullmatch(program_name(kept[-1]))
    return " ".join(kept) if all(map(_PLAIN_WORD.fullmatch, kept)) and not is_open_ended else ""
