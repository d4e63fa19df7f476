"""What the text of a command says about the files that it shows, writes or moves."""

import glob
import os
import re
from dataclasses import dataclass, field
from itertools import dropwhile, islice
from pathlib import Path

from enki_tui.config.shell_syntax import program_name, split
from enki_tui.sandbox.names import as_os_text

_SHOWING = ("cat", "head", "tail", "nl", "sed")
# Each of these programs changes the files that it is given if one of its arguments matches the pattern.
# Unknown programs do not count: the user may save a file while one runs, and that must not count as the model's change.
_WRITERS = {
    **dict.fromkeys(("tee", "patch", "rm", "truncate", "dos2unix", "unix2dos", "black", "isort", "rustfmt"), ".*"),
    **dict.fromkeys(("sed", "perl", "clang-format", "autopep8", "yapf"), r"-[a-zA-Z]*i(\W.*)?|-i[Ernz]+|--in-place.*"),
    **dict.fromkeys(("gofmt", "goimports", "shfmt", "prettier", "biome"), "-w|--write"),
    "ruff": "format|--fix",
    "eslint": "--fix",
    "git": "checkout|restore|rm",
}
_ONLY_REPORTS = re.compile("--(check(-only)?|diff|dry-run|staged|cached)")
_WRAPPER = re.compile(r"timeout|time|env|nice|command|uvx?|poetry|pipx|pdm|hatch|npx|pnpm|yarn|bunx|python[\d.]*")
_WRAPPER_ARGUMENT = re.compile(r"run|exec|-.*|\w+=.*|[\d.]+[smh]?")
_REDIRECT = re.compile(r""">\|?[ \t]*(?:"([^"\n]+)"|'([^'\n]+)'|([^\s;&|<>()'"]+))""")
# A quick filter, so that most commands never load the shell parser.
_MAY_MATTER = re.compile(rf">(?!&|\s*/dev/null)|\b({'|'.join([*_SHOWING, *_WRITERS, 'cp', 'mv'])})\s")
_MAX_FILES = 200


@dataclass
class FileUse:
    """The files that one command line shows, writes and moves."""

    shown: list[Path] = field(default_factory=list)
    written: list[Path] = field(default_factory=list)
    moved: list[tuple[Path, Path]] = field(default_factory=list)  # A file or folder, and its new name.


def file_use(command: str, folder: Path) -> FileUse:
    """Call this before the command runs. Some returned paths are really other arguments, and name no file."""
    use = FileUse()
    if "\0" in command or not _MAY_MATTER.search(command):
        return use
    for words in split(command).words:
        program, *arguments = map(as_os_text, _without_wrappers(words))
        names = [argument for argument in arguments if not argument.startswith("-")]
        if program == "git" and names[:1] == ["mv"]:
            program = names.pop(0)
        if program == "cd" and names:
            folder /= names[0]
        elif program in ("cp", "mv") and names:
            for source in _expanded(names[:-1], folder):
                target = folder / names[-1]
                if os.path.isdir(target):
                    target /= source.name
                use.written.append(target)
                if program == "mv":
                    use.moved.append((source, target))
        elif _writes(program, arguments):
            use.written += [folder / name for name in names]
        elif program in _SHOWING:
            use.shown += _expanded(names, folder)
    use.written += [folder / as_os_text("".join(groups)) for groups in _REDIRECT.findall(command)[:_MAX_FILES]]
    return use


def _without_wrappers(words: tuple[str, ...]) -> tuple[str, ...]:
    while _WRAPPER.fullmatch(program_name(words[0])):
        wrapped = tuple(dropwhile(_WRAPPER_ARGUMENT.fullmatch, words[1:]))
        if not wrapped:
            break
        words = wrapped
    return (program_name(words[0]), *words[1:])


def _writes(program: str, arguments: list[str]) -> bool:
    if program not in _WRITERS or any(map(_ONLY_REPORTS.fullmatch, arguments)):
        return False
    return any(re.fullmatch(_WRITERS[program], argument) for argument in arguments)


def _expanded(names: list[str], folder: Path) -> list[Path]:
    """As in the shell, a name that matches nothing stands for itself."""
    matches = (list(islice(glob.iglob(name, root_dir=folder), _MAX_FILES)) or [name] for name in names)
    return [folder / name for found in matches for name in found]
