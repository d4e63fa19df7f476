"""The files of the workspace that a project's hooks and servers name, and so might run."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

from enki_tui.config.shell_syntax import program_name, split
from enki_tui.core.text import plain

# Whatever $PROJECT_DIR/ or $(git rev-parse --show-toplevel)/ comes to, it may be the workspace.
_EXPANDED_START = re.compile(r".*(?:\$\w+|[)}`])(?:/|\Z)", re.DOTALL)
# These programs do not run their arguments. Listing those would make a hook's own log file count as a change.
_RUN_NO_FILE = ("tee", "touch", "echo", "printf", "mkdir", "rm", "test", "ls", "stat", "wc")


def named_files(workspace: Path, scripts: Iterable[str], servers: Mapping[str, Any]) -> Iterator[str]:
    """The workspace files that these commands and servers name, as relative paths, whether or not they exist."""
    entries = [server for server in servers.values() if isinstance(server, dict)]
    commands = [words for words in map(_words_of, entries) if words]
    parsed = [split(script) for script in (*scripts, *(word for words in commands for word in words if " " in word))]
    commands += (words for each in parsed for words in each.words)
    folders = {"", *(str(server["cwd"]) for server in entries if server.get("cwd"))}
    folders |= {words[1] for words in commands if words[0] == "cd" and words[1:]}
    names = {*(name for each in parsed for name in each.inputs), *(n for words in commands for n in _names_in(words))}
    for named in (os.path.join(_expanded(folder), _expanded(name)) for folder in folders for name in names):
        if not os.path.isdir(workspace / named):
            for path in (Path(os.path.normpath(workspace / named)), Path(os.path.realpath(workspace / named))):
                if path.is_relative_to(workspace):
                    yield str(path.relative_to(workspace))
                    break


def _words_of(server: Mapping[str, Any]) -> tuple[str, ...]:
    given = (server.get("command") or [], server.get("args") or [])
    return tuple(str(word) for part in given for word in (part if isinstance(part, list) else [part]))


def _names_in(words: tuple[str, ...]) -> Iterator[str]:
    if program_name(words[0]) not in _RUN_NO_FILE or "/" in words[0]:
        yield from (name for word in words for name in (word, word.partition("=")[2]))
        for module in (name.replace(".", "/") for flag, name in pairwise(words) if flag == "-m"):
            yield from (f"{module}.py", f"{module}/__init__.py", f"{module}/__main__.py")


def _expanded(word: str) -> str:
    word = re.sub(r"^\$(HOME\b|\{HOME\})", "~", plain(word))
    if start := _EXPANDED_START.match(word):
        word = word[start.end() :]
    return os.path.expanduser(word)
