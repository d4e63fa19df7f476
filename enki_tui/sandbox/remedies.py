"""Tells the model what to do when it was the sandbox that made a command fail."""

import re
from collections.abc import Iterator
from pathlib import Path

from enki_tui.sandbox.policy import deepest
from enki_tui.sandbox.sandbox import Finished, Rights

_NO_NETWORK = re.compile(
    r"network is unreachable|could not resolve|temporary failure (in name resolution|resolving)"
    r"|name or service not known|EAI_AGAIN|ENOTFOUND|ENETUNREACH|ECONNREFUSED"
    r"|failed to (lookup|resolve)|unable to resolve|dns error|dial tcp"
    r"|connection refused|(failed to|couldn't|could not) connect|failed to establish a new connection"
    r"|\(from versions: none\)",
    re.IGNORECASE,
)
_NOT_WRITABLE = re.compile(r"^.*(read-only file system|EROFS|device or resource busy).*$", re.IGNORECASE | re.MULTILINE)
_GIT_SETTINGS = re.compile(r"\.git/(hooks|config)|config file")
_GIT = re.compile(r"\.git\b|\.lock\b|\bref\b")
_MISSING = re.compile(r"^.*(no such file or directory|cannot access).*$", re.IGNORECASE | re.MULTILINE)
_ABSOLUTE_PATH = re.compile(r"(?<![\w./])/[\w.@+-]+(?:/[\w.@+-]+)*")
NEEDS_MORE_THAN_READING = "In this mode commands can change nothing and have no network. Say what you would do instead."


def remedies(output_end: str, finished: Finished, rights: Rights) -> Iterator[str]:
    """The exit status is no guide, since `| tail` hides it."""
    unwritable = "\n".join(match[0] for match in _NOT_WRITABLE.finditer(output_end))
    offline = not finished.network and _NO_NETWORK.search(output_end)
    if rights.read_only and (unwritable or offline):
        yield NEEDS_MORE_THAN_READING
    elif offline:
        yield 'The sandbox has no network. If the command requires it, repeat it with needs=["network"].'
    elif _GIT_SETTINGS.search(unwritable):
        yield "Git's hooks and settings are always read-only in the sandbox. Changing them takes privilleged=true."
    elif not finished.git_writable and (_GIT.search(unwritable) or _failed_quietly_in_git(output_end, finished)):
        yield '.git is read-only in the sandbox. To change it, repeat the command with needs=["git"].'
    elif unwritable:
        yield (
            "That place is read-only in the sandbox. Write in the workspace or /tmp (install packages into a "
            "virtualenv there), ask the user to /grant the folder, or as a last resort use privilleged=true."
        )
    missing = (Path(name) for line in _MISSING.finditer(output_end) for name in _ABSOLUTE_PATH.findall(line[0]))
    if unseen := next((path for path in missing if _is_unseen(path, finished, rights)), None):
        yield (
            f"The sandbox does not show the host's {unseen}. If you need it, use read_file or list_dir on it, or make "
            "its folder the cwd; the user is then asked."
        )
    if finished.disarmed:
        names = ", ".join(map(rights.paths.label, finished.disarmed))
        yield f"Commands may not create what the host would later run or obey. Renamed to *.blocked: {names}."


def _failed_quietly_in_git(output_end: str, finished: Finished) -> bool:
    return bool(finished.status and not output_end.strip() and re.search(r"\bgit stash\b", finished.command))


def _is_unseen(path: Path, finished: Finished, rights: Rights) -> bool:
    holder = deepest(finished.visible, path)
    if holder == Path("/tmp"):
        return rights.paths.access(rights.paths.resolve(str(path))) == "outside"
    return holder is None
